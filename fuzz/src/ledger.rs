//! An owner and an importer at work while a third peer scribbles on their ledgers and events.
//!
//! Their calls may fail, but must not panic or fault, and the owner's allocations must stay apart.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use hipshare_ipc::{EventState, Ledger, Token, TokenKind};
use hipshare_os::Mapping;
use hipshare_runtime::backend::{Address, GRANULARITY};
use hipshare_runtime::{EventHandle, EventKind, PoolHandle};
use rustix::thread::futex;

use crate::input::Input;
use crate::peers::{Peer, SIZES};

const SEATS: usize = Ledger::OFFSETS[0];
const SLOTS: usize = Ledger::OFFSETS[1];
const BLOCKS: usize = Ledger::OFFSETS[2];
const DIRTY: usize = Ledger::OFFSETS[3];
/// The first words of the dirty set's three levels.
const DIRTY_LEVELS: [usize; 3] = [DIRTY, DIRTY + 64, DIRTY + 64 + 4096];
/// The parts that are in use, as an offset and a count of words.
const TARGETS: [(usize, usize); 9] = [
    (0, 2),
    (SEATS, 8),
    (SEATS, (SLOTS - SEATS) / 8),
    (SLOTS, 32),
    (SLOTS, 256),
    (BLOCKS, 4),
    (DIRTY_LEVELS[0], 8),
    (DIRTY_LEVELS[1], 2),
    (DIRTY_LEVELS[2], 2),
];
/// Of the header's second word, this keeps the count of used slots small. A large one only makes each
/// eviction read all the slots, which would take most of the fuzzer's time.
const FEW_SLOTS: u64 = u64::MAX >> 20;
const EVENT_WORDS: usize = size_of::<EventState>() / 8;

struct Shared(Mapping);

impl Shared {
    fn ledger(file: impl AsFd) -> Self {
        Self(Mapping::shared(file, Ledger::OFFSETS[4]).unwrap())
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.0.size());
        // SAFETY: the word is aligned and mapped, and everybody accesses it atomically.
        unsafe { AtomicU64::from_ptr((self.0.address() + offset) as _) }
    }

    fn scribble(&self, offset: usize, mask: u64, input: &mut Input) {
        self.word(offset).store(input.alter(self.word(offset).load(SeqCst)) & mask, SeqCst);
    }
}

/// The events' heap outlives an input, so its ledger is mended after each.
struct Rig {
    peers: [Peer; 2],
    ledger: Shared,
    states: Shared,
    /// The ledger up to the end of its first slot, whose event stays open.
    sound_start: Vec<u64>,
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let peers = [Peer::start(), Peer::start()];
    let (_, handle) = new_event(peers[0]);
    peers[1].runtime.events.open_ipc_handle(0, &handle).unwrap();
    let sent =
        hipshare_ipc::request_block(&Token::decode(&handle, TokenKind::Event).unwrap(), |_, _| ()).unwrap();
    let ledger = Shared::ledger(&sent.ledger);
    let sound_start = (0..SLOTS + 64).step_by(8).map(|offset| ledger.word(offset).load(SeqCst)).collect();
    Rig { peers, ledger, states: Shared(Mapping::shared(&sent.block, GRANULARITY).unwrap()), sound_start }
});

fn new_event(owner: Peer) -> (EventHandle, [u8; 64]) {
    let event = owner.runtime.events.create(0, EventKind::Interprocess).unwrap();
    (event, owner.runtime.events.ipc_handle(event).unwrap())
}

pub fn run(input: &[u8]) {
    let input = &mut Input(input);
    input.pick::<fn(&mut Input)>(&[spoil_pool, spoil_events])(input);
}

fn scribble_on_ledger(ledger: &Shared, input: &mut Input) {
    let (start, words) = input.pick(&TARGETS);
    let offset = start + 8 * input.below(words);
    ledger.scribble(offset, if offset == 8 { FEW_SLOTS } else { u64::MAX }, input);
}

struct PoolRun {
    descriptor: OwnedFd,
    /// The owner's pool, and then the imported ones.
    pools: Vec<(Peer, PoolHandle)>,
    tokens: Vec<[u8; 64]>,
    allocated: Vec<Range<Address>>,
    imported: Vec<(Peer, Address)>,
}

fn spoil_pool(input: &mut Input) {
    let [owner, importer] = RIG.peers;
    let (pool, descriptor) = owner.export_pool();
    let ledger = Shared::ledger(hipshare_ipc::peek(&descriptor, 0).unwrap().ledger);
    let pools = vec![(owner, pool), (importer, importer.import_pool(&descriptor).unwrap())];
    let mut run =
        PoolRun { descriptor, pools, tokens: Vec::new(), allocated: Vec::new(), imported: Vec::new() };
    while !input.is_empty() {
        match input.below(3) {
            0 => scribble_on_ledger(&ledger, input),
            _ => run.step(input),
        }
    }
    run.imported.into_iter().for_each(|(peer, address)| peer.free(address));
    run.allocated.into_iter().for_each(|range| owner.free(range.start));
    run.pools.into_iter().rev().for_each(|(peer, pool)| peer.runtime.memory.destroy_pool(pool).unwrap());
    mend(&ledger, 0);
    owner.runtime.waits.synchronize_device(0).unwrap();
}

impl PoolRun {
    fn step(&mut self, input: &mut Input) {
        let ((owner, pool), importer) = (self.pools[0], RIG.peers[1]);
        match input.below(10) {
            0 | 1 if self.tokens.len() < 32 => {
                // One large allocation is enough, since its block is slow to make.
                let size = input.pick(&SIZES[..if self.tokens.len() == 3 { SIZES.len() } else { 4 }]);
                let start = owner.allocate(pool, size);
                let apart = |other: &Range<_>| other.end <= start || start + size <= other.start;
                assert!(self.allocated.iter().all(apart), "two live allocations overlap");
                self.allocated.push(start..start + size);
                self.tokens.push(owner.runtime.memory.export_pointer(start).unwrap());
            }
            2..=4 if !self.tokens.is_empty() => {
                let (peer, pool) = input.pick(&self.pools);
                let address = peer.runtime.memory.import_pointer(pool, &input.pick(&self.tokens), None);
                self.imported.extend(address.map(|address| (peer, address)));
            }
            5 => input.take(&mut self.allocated).into_iter().for_each(|range| owner.free(range.start)),
            6 => input.take(&mut self.imported).into_iter().for_each(|(peer, address)| peer.free(address)),
            7 => owner.runtime.memory.trim_pool(pool, 0).unwrap(),
            8 if self.pools.len() < 4 => {
                self.pools.extend(importer.import_pool(&self.descriptor).map(|pool| (importer, pool)));
            }
            9 if self.pools.len() > 1 => {
                importer.runtime.memory.destroy_pool(self.pools.remove(1).1).unwrap()
            }
            _ => {}
        }
        self.imported.iter().for_each(|&(peer, address)| peer.touch(address));
    }
}

fn spoil_events(input: &mut Input) {
    let Rig { peers, ledger, states, sound_start } = &*RIG;
    let (mut events, mut handles) = (Vec::new(), Vec::new());
    let state_of = |handle: &[u8; 64]| Token::decode(handle, TokenKind::Event).unwrap().offset;
    while !input.is_empty() {
        let choice = input.below(10);
        if choice == 0 || events.is_empty() {
            let (event, handle) = new_event(peers[0]);
            events.push((peers[0], event));
            handles.push(handle);
        }
        let ((Peer { runtime, stream }, event), handle) = (input.pick(&events), input.pick(&handles));
        match choice {
            1 => {
                events.extend(peers[1].runtime.events.open_ipc_handle(0, &handle).map(|new| (peers[1], new)))
            }
            2 => drop(runtime.events.record(event, stream)),
            3 => drop(runtime.events.query(event)),
            4 => drop(runtime.events.wait(stream, event)),
            5 => input.take(&mut events).into_iter().for_each(destroy),
            6 => scribble_on_ledger(ledger, input),
            7..=9 => {
                let words = input.pick(&[12, EVENT_WORDS]);
                states.scribble(state_of(&handle) + 8 * input.below(words), u64::MAX, input);
            }
            _ => {}
        }
    }
    // A living peer may keep a waiter waiting, with a scribble as with a kernel. This one now lets go.
    while !peers.iter().all(|peer| matches!(peer.runtime.waits.query_stream(peer.stream), Ok(true))) {
        let counters = |handle| (4..EVENT_WORDS).step_by(4).map(move |word| state_of(handle) + 8 * word);
        for counter in handles.iter().flat_map(counters).map(|offset| states.word(offset)) {
            counter.store(u64::MAX >> 1, SeqCst);
            // SAFETY: the half is aligned, and only the kernel reads it through this reference.
            let _ = futex::wake(
                unsafe { AtomicU32::from_ptr(counter.as_ptr().cast()) },
                futex::Flags::empty(),
                2,
            );
        }
        std::thread::yield_now();
    }
    events.into_iter().for_each(destroy);
    sound_start.iter().enumerate().for_each(|(word, &sound)| ledger.word(8 * word).store(sound, SeqCst));
    mend(ledger, 1);
    peers.iter().rev().for_each(|peer| drop(peer.runtime.waits.synchronize_device(0)));
}

fn destroy((peer, event): (Peer, EventHandle)) {
    peer.runtime.events.destroy(event).unwrap();
}

/// Drops the scribbled holds from slot `first` on, and tells the owner, so that no input leaves memory behind.
fn mend(ledger: &Shared, first: usize) {
    (SLOTS + 64 * first..SLOTS + 64 * 64).step_by(8).for_each(|offset| ledger.word(offset).store(0, SeqCst));
    ledger.word(DIRTY_LEVELS[2]).store(u64::MAX, SeqCst);
    [1, 0].into_iter().for_each(|level| ledger.word(DIRTY_LEVELS[level]).store(1, SeqCst));
}
