//! A name's record against a model, with each holder as a real member that has joined through a socket.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hipshare_ipc::{Deadline, Name, NameRecord, Role, VersionSeat};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

#[derive(Clone, Debug)]
enum Step {
    Join,
    JoinOrCreate,
    /// Takes a number, which may be published later or never.
    Number(Index),
    /// Holds any version that has been given, as a holder with this number.
    Sit(Index, Index, u32),
    Stand(Index, Index),
    /// As a death does, with no word to anyone.
    Leave(Index),
}

fn step() -> impl Strategy<Value = Step> {
    let (index, last) = (any::<Index>, (1u32 << NameRecord::HOLDER_BITS) - 1);
    // Neighbours' locks may be merged, and those at the edges lie next to another version's.
    let holder = prop_oneof![0..3u32, last - 2..=last, 0..=last];
    prop_oneof![
        1 => Just(Step::Join),
        2 => Just(Step::JoinOrCreate),
        3 => index().prop_map(Step::Number),
        6 => (index(), index(), holder).prop_map(|(member, version, holder)| Step::Sit(member, version, holder)),
        2 => (index(), index()).prop_map(|(member, seat)| Step::Stand(member, seat)),
        2 => index().prop_map(Step::Leave),
    ]
}

struct Member {
    /// Each with its version and its holder.
    seats: Vec<(u64, u32, VersionSeat)>,
    record: NameRecord,
}

#[derive(Default)]
struct Model {
    members: Vec<Member>,
    given: u64,
    published: u64,
}

impl Model {
    fn take(&mut self, step: Step, name: &Name) {
        let (limit, count) = ((Deadline::after(Duration::from_secs(60)), "a member"), self.members.len());
        match step {
            Step::Join => {
                let joined = NameRecord::join(name, limit, &mut || ()).unwrap();
                assert_eq!(joined.is_some(), count > 0);
                self.members.extend(joined.map(|record| Member { seats: Vec::new(), record }));
            }
            Step::JoinOrCreate => {
                let record = NameRecord::join_or_create(name, limit, &mut || (), || Ok(Vec::new())).unwrap();
                self.members.push(Member { seats: Vec::new(), record });
            }
            _ if count == 0 => {}
            Step::Number(member) => {
                self.given += 1;
                assert_eq!(member.get(&self.members).record.next_version().unwrap(), self.given);
            }
            Step::Sit(member, version, holder) if self.given > 0 => {
                let (member, version) =
                    (member.get_mut(&mut self.members), 1 + version.index(self.given as usize) as u64);
                member.seats.push((
                    version,
                    holder,
                    member.record.sit(Role::Holder, version, holder).unwrap(),
                ));
                self.published = self.published.max(version);
            }
            Step::Sit(..) => {}
            Step::Stand(member, seat) => {
                let seats = &mut member.get_mut(&mut self.members).seats;
                if !seats.is_empty() {
                    seats.swap_remove(seat.index(seats.len()));
                }
            }
            Step::Leave(_) if count == 1 => *self = Self::default(),
            Step::Leave(member) => drop(self.members.swap_remove(member.index(count))),
        }
    }

    /// Every member sees the same.
    fn check(&self) {
        let seats = self.members.iter().flat_map(|member| &member.seats);
        let held: BTreeSet<_> = seats.map(|&(version, holder, _)| (version, holder)).collect();
        for Member { record, .. } in &self.members {
            assert_eq!(record.latest().record_id(), self.members[0].record.latest().record_id());
            assert_eq!(record.latest().version(), self.published);
            assert_eq!(record.newest().unwrap(), held.last().map(|&(version, _)| version));
            let holders = |version| record.holders(version).map(move |holder| (version, holder.unwrap()));
            let mut found: Vec<_> = (1..=self.given).flat_map(holders).collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(held.iter().copied()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_record_numbers_and_shows_what_its_model_does(steps in vec(step(), 1..60)) {
        static CASES: AtomicUsize = AtomicUsize::new(0);
        let name = Name::new('s', &format!("model {} {}", std::process::id(), CASES.fetch_add(1, Relaxed)));
        let mut model = Model::default();
        for step in steps {
            model.take(step, &name);
            model.check();
        }
    }
}
