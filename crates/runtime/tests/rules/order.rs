//! Stream-ordered reuse. Gates hold the streams still, and the model knows which gates each one is behind.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use hipshare_runtime::backend::Address;
use hipshare_runtime::{EventKind, PoolAttribute, PoolHandle, Runtime, Stream};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::rig::{self, Gate, MIB, eventually, for_all, new_spy, overlap, shareable_pool};
use crate::spy::Spy;

/// The owner has the first three streams, and an importer the last.
const IMPORTER: usize = 3;
const REUSE: [PoolAttribute; 3] = [
    PoolAttribute::ReuseFollowEventDependencies,
    PoolAttribute::ReuseAllowOpportunistic,
    PoolAttribute::ReuseAllowInternalDependencies,
];

#[derive(Clone, Debug)]
enum Step {
    Block(usize),
    Open(Index),
    Follow(usize, usize),
    Allocate(usize, usize),
    Share(Index),
    Free(usize, Index),
    Query(usize),
    Trim,
}

fn step() -> impl Strategy<Value = Step> {
    let (own, any_stream) = (0..IMPORTER, 0..=IMPORTER);
    // The largest fills a block, so that the next allocation must search or grow.
    let sizes = select(&[256, MIB, 16 * MIB, 32 * MIB, 32 * MIB, 32 * MIB][..]);
    prop_oneof![
        4 => any_stream.clone().prop_map(Step::Block),
        2 => any::<Index>().prop_map(Step::Open),
        2 => (own.clone(), own.clone()).prop_map(|(waiter, other)| Step::Follow(waiter, other)),
        8 => (own.clone(), sizes).prop_map(|(stream, size)| Step::Allocate(stream, size)),
        2 => any::<Index>().prop_map(Step::Share),
        9 => (own, any::<Index>()).prop_map(|(stream, index)| Step::Free(stream, index)),
        1 => any_stream.prop_map(Step::Query),
        1 => Just(Step::Trim),
    ]
}

/// One process's use of an allocation. The range is in the owner's addresses.
struct Use {
    stream: usize,
    address: Address,
    range: Range<Address>,
}

struct Model {
    spy: Spy,
    streams: [(&'static Runtime, &'static Stream); 4],
    pools: [PoolHandle; 2],
    gates: Vec<Gate>,
    /// For each stream, the gates that its next work is behind.
    behind: [BTreeSet<usize>; 4],
    live: Vec<Use>,
    /// Ranges that are in use until these gates are open.
    freed: Vec<(Range<Address>, BTreeSet<usize>)>,
    /// Whether the runtime has made a stream wait, of which the model knows no more.
    has_added_waits: bool,
    ran_too_soon: Arc<AtomicBool>,
}

impl Model {
    fn run(&mut self, step: Step) {
        let owner = self.streams[0].0;
        match step {
            Step::Block(index) => {
                let ((runtime, stream), gate) = (self.streams[index], Gate::default());
                runtime.streams.call_on_host(stream, gate.work()).unwrap();
                self.behind[index].insert(self.gates.len());
                self.gates.push(gate);
            }
            Step::Open(index) if !self.gates.is_empty() => index.get(&self.gates).open(),
            Step::Follow(waiter, other) => self.follow(waiter, other),
            Step::Allocate(stream, size) => self.allocate(stream, size),
            Step::Share(index) if !self.live.is_empty() => {
                let Use { stream, address, range } = index.get(&self.live);
                let token = self.streams[*stream].0.memory.export_pointer(*address).unwrap();
                let address =
                    self.streams[IMPORTER].0.memory.import_pointer(self.pools[1], &token, None).unwrap();
                self.live.push(Use { stream: IMPORTER, address, range: range.clone() });
            }
            Step::Free(stream, index) if !self.live.is_empty() => {
                self.free(stream, index.index(self.live.len()))
            }
            Step::Query(index) => {
                _ = self.streams[index].0.waits.query_stream(self.streams[index].1).unwrap()
            }
            Step::Trim => owner.memory.trim_pool(self.pools[0], 0).unwrap(),
            _ => {}
        }
        // An address that is not in a mapped block is foreign, which is no error.
        let is_mapped = |address| !matches!(owner.memory.locate(address), Ok(None));
        let in_use =
            self.freed.iter().filter(|(_, gates)| gates.iter().any(|&gate| !self.gates[gate].is_open()));
        assert!(in_use.map(|(range, _)| range.start).all(is_mapped), "unmapped before earlier work ended");
    }

    fn follow(&mut self, waiter: usize, other: usize) {
        let owner = self.streams[0].0;
        let event = owner.events.create(0, EventKind::Plain).unwrap();
        owner.events.record(event, self.streams[other].1).unwrap();
        owner.events.wait(self.streams[waiter].1, event).unwrap();
        owner.events.destroy(event).unwrap();
        self.behind[waiter].extend(self.behind[other].clone());
    }

    fn allocate(&mut self, index: usize, size: usize) {
        let (owner, stream) = self.streams[index];
        // An allocation that finds no room would wait a second for the gates.
        let is_shut = |gate: &usize| !self.gates[*gate].is_open();
        let waiting =
            self.freed.iter().filter(|(_, gates)| gates.iter().any(is_shut)).map(|(range, _)| range);
        if self.live.iter().map(|used| &used.range).chain(waiting).map(Range::len).sum::<usize>() + size
            > LIMIT
        {
            return;
        }
        // An owner does not wait for a living importer to notice that its stream has passed a free.
        let all_open = self.gates.iter().all(Gate::is_open);
        if all_open {
            self.streams[IMPORTER].0.waits.synchronize_device(0).unwrap();
        }
        self.spy.lock().calls.clear();
        let allocated = owner.memory.malloc_async(Some(self.pools[0]), size, stream);
        self.has_added_waits |= self.spy.lock().calls.contains(&"wait");
        // The runtime may not learn that a stream has passed a free while later work holds that stream.
        let Ok(address) = allocated else {
            return assert!(!all_open, "{allocated:?}");
        };
        let range = address..address + size;
        assert!(self.live.iter().all(|other| !overlap(&other.range, &range)), "reused while live");

        let earlier = self.freed.iter().filter(|(other, _)| overlap(other, &range));
        let needed: BTreeSet<_> = earlier.flat_map(|(_, gates)| gates).copied().filter(is_shut).collect();
        assert!(self.has_added_waits || needed.is_subset(&self.behind[index]), "reused out of order");
        if !needed.is_subset(&self.behind[index]) {
            let gates: Vec<_> = needed.iter().map(|&gate| self.gates[gate].clone()).collect();
            let too_soon = self.ran_too_soon.clone();
            let probe = move || _ = too_soon.fetch_or(!gates.iter().all(Gate::is_open), SeqCst);
            owner.streams.call_on_host(stream, Arc::new(probe)).unwrap();
        }
        self.live.push(Use { stream: index, address, range });
    }

    /// A correct program frees on a stream that follows the allocation.
    fn free(&mut self, chosen: usize, index: usize) {
        let Use { stream, address, range } = self.live.swap_remove(index);
        let chosen = if stream == IMPORTER { IMPORTER } else { chosen };
        if chosen != stream {
            self.follow(chosen, stream);
        }
        self.streams[chosen].0.memory.free_async(address, self.streams[chosen].1).unwrap();
        self.freed.push((range, self.behind[chosen].clone()));
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.gates.iter().for_each(Gate::open);
    }
}

const LIMIT: usize = 256 * MIB;

#[test]
fn memory_is_reused_only_after_earlier_work() {
    let spy = new_spy(true);
    let [owner, importer] = [(); 2].map(|()| rig::start(spy));
    let streams =
        [owner, owner, owner, importer].map(|side| (side, side.streams.create(0, false, 0).unwrap()));
    for_all((vec(step(), 0..100), any::<[bool; 4]>()), |(steps, [limited, reuse @ ..])| {
        let pool = shareable_pool(owner, limited.then_some(LIMIT));
        for (attribute, allowed) in REUSE.into_iter().zip(reuse) {
            owner.memory.set_pool_attribute(pool, attribute, allowed.into()).unwrap();
        }
        let imported = importer.memory.import_pool(owner.memory.export_pool(pool).unwrap().as_fd()).unwrap();
        let mut model = Model {
            spy,
            streams,
            pools: [pool, imported],
            gates: Vec::new(),
            behind: Default::default(),
            live: Vec::new(),
            freed: Vec::new(),
            has_added_waits: false,
            ran_too_soon: Arc::default(),
        };
        steps.into_iter().for_each(|step| model.run(step));
        (0..model.live.len()).for_each(|_| model.free(0, 0));
        model.gates.iter().for_each(Gate::open);
        [importer, owner].into_iter().for_each(|side| side.waits.synchronize_device(0).unwrap());
        assert!(!model.ran_too_soon.load(SeqCst), "reused out of order");
        assert!(eventually(
            || owner.memory.pool_attribute(pool, PoolAttribute::ReservedMemCurrent).unwrap() == 0
        ));
        importer.memory.destroy_pool(imported).and_then(|()| owner.memory.destroy_pool(pool)).unwrap();
    });
}

#[test]
fn destroyed_streams_that_stay_busy_do_not_keep_idle_ones_from_reuse() {
    let (spy, gate) = (new_spy(false), Gate::default());
    let runtime = rig::start(spy);
    for round in 0..1000 {
        let stream = runtime.streams.create(0, false, 0).unwrap();
        if round < 20 {
            runtime.streams.call_on_host(stream, gate.work()).unwrap();
        }
        runtime.streams.destroy(stream.handle()).unwrap();
    }
    let queues = spy.lock().live.queues;
    gate.open();
    assert!(queues < 40, "{queues} queues");
}
