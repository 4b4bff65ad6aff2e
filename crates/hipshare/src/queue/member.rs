//! This process's part in a queue: what it has put, and what it undoes for the dead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hipshare_ipc::{Attachments, Kind, NameRecord, Role, VersionSeat};
use hipshare_os::sync::Mutex;
use hipshare_os::{fail_point, sabotaged, stdio};
use hipshare_runtime::report::{self, Notice};

use super::producers::Producers;
use super::table::{Phase, Slot, Table, Word};
use super::{Depth, KIND, PATIENCE};
use crate::chores::DroppedElsewhere;
use crate::joined::JoinedName;
use crate::message::{self, Backlog, Escrows, HasBacklog, Incoming, Outgoing, POOL_LINGER};
use crate::process::runtime;
use crate::wait::{self, Deadline, NAP};
use crate::wire::damaged;
use crate::{Result, endpoint};

/// How many of its items a producer looks at for each that it puts, on average, to find those that are done.
const CHECKS_FOR_A_PUT: usize = 64;
/// The least time between two looks for producers that are done with.
const TIDY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Member {
    pub(super) name: String,
    /// No other member has ever had it. It is the version at which this one is seated.
    pub(super) id: u64,
    pub(super) table: Table,
    producers: Producers,
    /// Its items, by their numbers and slots. No thread waits under this lock.
    backlog: Mutex<Backlog<(u64, usize)>>,
    puts: AtomicUsize,
    is_listed: AtomicBool,
    _seat: VersionSeat,
    joined: Arc<JoinedName>,
    _notice: Notice,
}

fn create() -> hipshare_ipc::Result<Attachments> {
    Ok(Table::create()?.into_iter().chain(Producers::create()?).collect())
}

impl HasBacklog for Member {
    fn release_finished(&self) {
        let mut backlog = self.backlog.lock();
        let done: Vec<_> = backlog.keys().filter(|&item| !self.table.has(item)).collect();
        let taken = backlog.take_out(done);
        drop((backlog, taken));
    }
}

impl Member {
    pub(super) fn join(name: &str, deadline: Deadline) -> Result<Arc<Self>> {
        let whom = format!("a process that has the queue {name:?}");
        let joined = JoinedName::create_with(&wait::name(KIND, name)?, create, (deadline, &whom))?;
        let [file, arrivals, departures, sender, receiver] = joined.record.attachments() else {
            return Err(damaged(Kind::JoinAnswer));
        };
        let table = Table::open([file, arrivals, departures].map(Arc::clone))?;
        let producers = Producers([sender, receiver].map(Arc::clone));
        let (runtime, id, backlog) = (
            runtime()?,
            table.word(Word::Joined).fetch_add(1, SeqCst).wrapping_add(1),
            Mutex::new(Backlog::new()?),
        );
        let _seat = joined.record.sit(Role::Holder, id, endpoint::get()?.number)?;
        Ok(Arc::new_cyclic(|weak: &Weak<Self>| {
            let weak = weak.clone();
            let _notice = runtime.reporter.post(move |report| {
                report.queues.extend(weak.upgrade().map(DroppedElsewhere::new).map(|it| it.describe()));
            });
            Self {
                name: name.into(),
                id,
                table,
                producers,
                backlog,
                puts: 0.into(),
                is_listed: false.into(),
                _seat,
                joined,
                _notice,
            }
        }))
    }

    pub(super) fn record(&self) -> &NameRecord {
        &self.joined.record
    }

    /// Shows that the program has the queue open.
    pub(super) fn sit_open(&self) -> Result<VersionSeat> {
        Ok(self.record().sit(Role::Follower, 0, endpoint::get()?.number)?)
    }

    /// Whether any program has the queue open. A failed probe counts as one.
    pub(super) fn is_open_anywhere(&self) -> bool {
        self.record().seated(Role::Follower, 0..1).next().is_some()
    }

    /// A failed probe counts as life.
    fn is_alive(&self, member: u64) -> bool {
        member == self.id || self.record().holders(member % NameRecord::VERSIONS).next().is_some()
    }

    /// Undoes the claims of dead members, if that is `urgent` or nobody has done it lately.
    pub(super) fn recover(&self, urgent: bool) {
        if !(self.table.is_due(Word::Recovered, NAP) || urgent) || sabotaged("forget-dead-workers") {
            return;
        }
        let mut lives = BTreeMap::new();
        for slot in self.table.slots().filter(|slot| slot.state.is_claimed()) {
            let member = slot.state.member();
            if !*lives.entry(member).or_insert_with(|| self.is_alive(member)) {
                self.give_back(slot, true);
            }
        }
    }

    pub(super) fn give_back(&self, slot: Slot, was_attempted: bool) {
        let number = self.table.number(slot.index);
        if self.table.give_back(slot, was_attempted) {
            stdio::complain(format_args!(
                "hipshare: item {number} of the queue {:?} has been set aside: it was taken {} times and never done",
                self.name,
                slot.state.attempts()
            ));
        }
    }

    /// The slow part of [`Self::put`], which changes nothing for workers.
    pub(super) fn prepare(&self, message: &Outgoing, deadline: Deadline) -> Result<Escrows> {
        if message.needs_backlog() && !self.is_listed.load(SeqCst) && !sabotaged("put-unlisted") {
            let awaited =
                "a process that was changing the queue's producers, and may be stopped; continue or end it";
            let limit = (deadline.for_answer().within(PATIENCE), awaited);
            let holder = endpoint::get()?.number;
            let _turn = self.joined.wait_for(limit, || Ok(self.record().take_turn(holder)?))?;
            let mailbox = self.backlog.lock().descriptor().clone();
            self.producers.change(
                self.begin_list(),
                &self.finished_producers()?,
                Some((self.id, &mailbox)),
            )?;
            fail_point("member.listed");
            self.is_listed.store(true, SeqCst);
        }
        let lacking = self.backlog.lock().lacking_escrows(message, &Escrows::default())?;
        Escrows::open(lacking)
    }

    fn begin_list(&self) -> u64 {
        self.table.word(Word::Lists).fetch_add(1, SeqCst)
    }

    /// Adds an item, and gives its number. `None` if what was prepared no longer does, or the room has gone.
    pub(super) fn put(self: &Arc<Self>, message: &Outgoing, escrows: Escrows) -> Result<Option<u64>> {
        let mut backlog = self.backlog.lock();
        if !backlog.lacking_escrows(message, &escrows)?.is_empty() {
            return Ok(None);
        }
        let Some((number, slot)) = self.table.begin(self.id) else { return Ok(None) };
        let entry = backlog
            .push((number, slot.index), message, escrows)
            .inspect_err(|_| _ = self.table.free(slot))?;
        self.table.fill(slot, &entry);
        let is_due = self.puts.fetch_add(1, Relaxed).is_multiple_of(1 + backlog.len() / CHECKS_FOR_A_PUT);
        drop(backlog);
        if is_due {
            self.release_finished();
            message::release_at_next_allocation(Arc::<Self>::downgrade(self));
        }
        Ok(Some(number))
    }

    pub(super) fn has_own_items(&self) -> bool {
        self.backlog.lock().len() > 0
    }

    /// Takes its own items out of a queue that nobody has open.
    pub(super) fn withdraw(&self) {
        let is_unclaimed = |slot: &Slot| matches!(slot.state.phase(), Phase::Waiting | Phase::Aside);
        let own =
            self.table.slots().filter(is_unclaimed).filter(|slot| self.table.producer(slot.index) == self.id);
        let count = own.filter(|&slot| self.table.free(slot)).count();
        if count > 0 {
            stdio::complain(format_args!(
                "hipshare: {count} items of the queue {:?} are dropped: nobody has had it open for HIPSHARE_PIN_SECONDS",
                self.name
            ));
        }
    }

    /// Holds the message of a slot that this member has taken. `None` if its memory has been freed.
    pub(super) fn open(&self, slot: Slot) -> Result<Option<Incoming>> {
        let mailbox = || Ok(self.producers.mailbox_of(self.table.producer(slot.index))?.map(Arc::new));
        Incoming::open(&self.table.read(slot.index), &mailbox)
    }

    /// Those on the list that have gone, and have no item left.
    fn finished_producers(&self) -> Result<Vec<u64>> {
        let mut gone = self.producers.members()?;
        gone.retain(|&member| !self.is_alive(member));
        if !gone.is_empty() {
            let items =
                self.table.slots().filter(|slot| !matches!(slot.state.phase(), Phase::Free | Phase::Filling));
            let busy: BTreeSet<_> = items.map(|slot| self.table.producer(slot.index)).collect();
            gone.retain(|member| !busy.contains(member));
        }
        Ok(gone)
    }

    /// The chores of each round. What fails is tried again in the next.
    pub(super) fn tidy(&self) -> Result<()> {
        let idle = self.backlog.lock().forget_idle_pools(POOL_LINGER);
        drop(idle);
        if !self.table.is_due(Word::Tidied, TIDY_INTERVAL) {
            return Ok(());
        }
        self.recover(false);
        self.table.shorten();
        self.dismiss_idle_successor();
        let finished = self.finished_producers()?;
        if !finished.is_empty()
            && let Some(_turn) = self.record().take_turn(endpoint::get()?.number)?
        {
            self.producers.change(self.begin_list(), &finished, None)?;
        }
        Ok(())
    }

    /// Ends the successor that an exit has left, if the queue is empty. True if it is.
    pub(super) fn dismiss_idle_successor(&self) -> bool {
        let latest = self.table.word(Word::Successor).load(SeqCst);
        let is_empty = self.table.is_empty();
        if is_empty {
            // One that has been left since the look may have items.
            let _ = self.table.word(Word::Successor).compare_exchange(
                latest,
                latest.wrapping_add(1),
                SeqCst,
                SeqCst,
            );
        }
        is_empty
    }

    /// Leaves a process that keeps the queue while it has items, in place of an earlier exit's.
    pub(super) fn leave_successor(&self, longest_life: Duration) -> Result<()> {
        if self.dismiss_idle_successor() {
            return Ok(());
        }
        let own = self.table.word(Word::Successor).fetch_add(1, SeqCst).wrapping_add(1);
        let awaited = (Word::Successor as usize, own.wrapping_add(1));
        Ok(self.record().leave_successor(&self.table.inheritable_header()?, awaited, longest_life)?)
    }

    fn describe(&self) -> report::Queue {
        let Depth { waiting, in_progress, set_aside } = self.table.depth();
        let is_ours = |slot: &Slot| slot.state.phase() == Phase::Taken && slot.state.member() == self.id;
        report::Queue {
            name: self.name.clone(),
            id: self.record().latest().record_id(),
            members: self.joined.sockets_of(Role::Holder, 0..NameRecord::VERSIONS).unwrap_or_default(),
            capacity: self.table.capacity(),
            max_attempts: self.table.max_attempts(),
            put: self.table.word(Word::Numbered).load(SeqCst),
            waiting,
            in_progress,
            set_aside,
            taken: self.table.slots().filter(is_ours).count(),
            kept: self.backlog.lock().sizes().collect(),
        }
    }
}
