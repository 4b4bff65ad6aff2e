//! A queue's shared memory: a slot for each item. Any values in it are safe.
//!
//! Each step of an item is one compare-and-swap of its slot's state, which names the member that has the slot. So
//! nobody waits for a stopped member, and anyone can undo what a dead one left. Nothing is counted, since a death
//! could spoil a count: each call looks at all the slots up to the highest in use, and the lowest are used first.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use hipshare_ipc::{Bell, Kind, NameRecord};
use hipshare_os::{Context, Fd, Mapping, fail_point, memfd};

use super::Depth;
use crate::Result;
use crate::message::entry;
use crate::wire::damaged;

pub(super) const MOST_ITEMS: usize = 1 << 16;
pub(super) const MOST_ATTEMPTS: u32 = u16::MAX as u32;
/// How many items can be set aside before they take the room of others.
pub(super) const SPARE_SLOTS: usize = 1024;
const DEFAULT_CAPACITY: usize = 64;
const DEFAULT_ATTEMPTS: u32 = 3;
const SLOTS: usize = MOST_ITEMS + SPARE_SLOTS;

/// The words of the header, in cache lines of eight.
#[derive(Clone, Copy)]
pub(super) enum Word {
    /// 0 for the default, as in the next.
    Capacity = 0,
    MaxAttempts = 1,
    /// Its lower half is the slot from which on none has an item, and its upper half counts the changes to that.
    Used = 2,
    /// How many members have ever joined.
    Joined = 3,
    /// How many numbers items have been given.
    Numbered = 8,
    /// When anyone last looked for dead members' items, and for producers that are done with.
    Recovered = 16,
    Tidied = 17,
    /// How many lists of producers have been begun.
    Lists = 18,
    /// Raised to end the successor that an exit has left.
    Successor = 19,
}

const ARRIVALS: usize = 24;
const DEPARTURES: usize = 32;
/// After the header come the slots' states, their items' numbers, and then each one's producer and entry.
const STATES: usize = 40;
const NUMBERS: usize = STATES + SLOTS;
const CONTENTS: usize = NUMBERS + SLOTS;
const CONTENT: usize = 1 + entry::WORDS;
const BYTES: usize = (CONTENTS + SLOTS * CONTENT) * size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Free,
    /// Its producer is writing it.
    Filling,
    Waiting,
    /// A worker has it.
    Taken,
    /// It has had all its attempts.
    Aside,
    /// It has been set aside, and a member is looking at it.
    Examined,
}

/// A slot's state: its phase, how often it has been taken, and the member that last changed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State(u64);

impl State {
    const FREE: Self = Self(0);

    fn new(phase: Phase, attempts: u32, member: u64) -> Self {
        Self(phase as u64 | u64::from(attempts.min(MOST_ATTEMPTS)) << 8 | member << 24)
    }

    #[inline]
    pub(super) fn phase(self) -> Phase {
        match self.0 as u8 {
            0 => Phase::Free,
            1 => Phase::Filling,
            2 => Phase::Waiting,
            3 => Phase::Taken,
            4 => Phase::Aside,
            _ => Phase::Examined,
        }
    }

    pub(super) fn attempts(self) -> u32 {
        u32::from((self.0 >> 8) as u16)
    }

    pub(super) fn member(self) -> u64 {
        (self.0 >> 24) % NameRecord::VERSIONS
    }

    /// Whether only its member moves it on, for as long as that lives.
    pub(super) fn is_claimed(self) -> bool {
        matches!(self.phase(), Phase::Filling | Phase::Taken | Phase::Examined)
    }
}

/// A slot, and the state in which it was seen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) index: usize,
    pub(super) state: State,
}

pub(super) struct Table {
    mapping: Arc<Mapping>,
    file: Arc<Fd>,
    /// Wakes workers.
    pub(super) arrivals: Bell,
    /// Wakes producers.
    pub(super) departures: Bell,
}

impl Table {
    /// The descriptors of a new one.
    pub(super) fn create() -> hipshare_ipc::Result<[Arc<Fd>; 3]> {
        let file = memfd::create("hipshare-queue", BYTES).to("create shared memory")?;
        Ok([file, Bell::create_file()?, Bell::create_file()?].map(Arc::new))
    }

    pub(super) fn open([file, arrivals, departures]: [Arc<Fd>; 3]) -> Result<Self> {
        if memfd::sealed_size(&file) != Some(BYTES) {
            return Err(damaged(Kind::JoinAnswer));
        }
        let mapping = Arc::new(Mapping::shared(&file, BYTES).to("map shared memory")?);
        let arrivals = Bell::new(mapping.clone(), ARRIVALS, arrivals);
        let departures = Bell::new(mapping.clone(), DEPARTURES, departures);
        Ok(Self { mapping, file, arrivals, departures })
    }

    /// The header, for a successor.
    pub(super) fn inheritable_header(&self) -> Result<Mapping> {
        Ok(Mapping::inheritable(&self.file, STATES * size_of::<u64>()).to("map shared memory")?)
    }

    pub(super) fn word(&self, word: Word) -> &AtomicU64 {
        &self.mapping.words()[word as usize]
    }

    pub(super) fn capacity(&self) -> usize {
        match self.word(Word::Capacity).load(SeqCst) {
            0 => DEFAULT_CAPACITY,
            stated => stated.min(MOST_ITEMS as u64) as usize,
        }
    }

    pub(super) fn max_attempts(&self) -> u32 {
        match self.word(Word::MaxAttempts).load(SeqCst) {
            0 => DEFAULT_ATTEMPTS,
            stated => stated.min(MOST_ATTEMPTS.into()) as u32,
        }
    }

    /// True for one caller in each `interval`, of all the members.
    pub(super) fn is_due(&self, last: Word, interval: Duration) -> bool {
        let (then, now) = (self.word(last).load(Relaxed), hipshare_os::now());
        u128::from(now.abs_diff(then)) >= interval.as_nanos()
            && self.word(last).compare_exchange(then, now, Relaxed, Relaxed).is_ok()
    }

    fn state(&self, index: usize) -> &AtomicU64 {
        &self.mapping.words()[STATES + index]
    }

    /// The slots that may be in use.
    #[inline]
    pub(super) fn slots(&self) -> impl ExactSizeIterator<Item = Slot> {
        let used = (self.word(Word::Used).load(SeqCst) as u32 as usize).min(SLOTS);
        let states = self.mapping.words()[STATES..][..used].iter().enumerate();
        states.map(|(index, state)| Slot { index, state: State(state.load(SeqCst)) })
    }

    /// The number of a slot's item.
    #[inline]
    pub(super) fn number(&self, index: usize) -> u64 {
        self.mapping.words()[NUMBERS + index].load(SeqCst)
    }

    fn content(&self, index: usize) -> &[AtomicU64] {
        &self.mapping.words()[CONTENTS + index * CONTENT..][..CONTENT]
    }

    /// The member that put a slot's item.
    pub(super) fn producer(&self, index: usize) -> u64 {
        self.content(index)[0].load(SeqCst)
    }

    /// The message of a slot that the caller has taken.
    pub(super) fn read(&self, index: usize) -> Vec<u8> {
        entry::read(&self.content(index)[1..])
    }

    pub(super) fn depth(&self) -> Depth {
        let mut depth = Depth::default();
        for Slot { state, .. } in self.slots() {
            match state.phase() {
                Phase::Free => {}
                Phase::Filling | Phase::Waiting => depth.waiting += 1,
                Phase::Taken => depth.in_progress += 1,
                Phase::Aside | Phase::Examined => depth.set_aside += 1,
            }
        }
        depth
    }

    pub(super) fn is_empty(&self) -> bool {
        self.has_only(|phase| phase == Phase::Free)
    }

    /// Whether every item has been done or set aside.
    pub(super) fn is_idle(&self) -> bool {
        self.has_only(|phase| matches!(phase, Phase::Free | Phase::Aside | Phase::Examined))
    }

    /// A look could miss an item that a worker puts behind it, just before it finishes one that lies ahead.
    fn has_only(&self, is_allowed: impl Fn(Phase) -> bool) -> bool {
        let numbered = self.word(Word::Numbered).load(SeqCst);
        self.slots().all(|slot| is_allowed(slot.state.phase()))
            && self.word(Word::Numbered).load(SeqCst) == numbered
    }

    /// Whether an item that was put in this slot is still there.
    pub(super) fn has(&self, (number, index): (u64, usize)) -> bool {
        let phase = State(self.state(index).load(SeqCst)).phase();
        !matches!(phase, Phase::Free | Phase::Filling) && self.number(index) == number
    }

    /// The lowest free slot, unless the queue is full. Producers that see the same room all choose this one.
    pub(super) fn room(&self) -> Option<usize> {
        let slots = self.slots();
        let (mut lowest, mut items, mut aside) = (slots.len(), 0, 0);
        for Slot { index, state } in slots {
            match state.phase() {
                Phase::Free => lowest = lowest.min(index),
                Phase::Aside | Phase::Examined => aside += 1,
                _ => items += 1,
            }
        }
        let capacity = self.capacity();
        (items < capacity && lowest < capacity + aside.min(SPARE_SLOTS)).then_some(lowest)
    }

    /// Producer: takes [`Self::room`], and gives the item its number. `None` if another was first.
    pub(super) fn begin(&self, member: u64) -> Option<(u64, Slot)> {
        let index = self.room()?;
        let slot = self.change(Slot { index, state: State::FREE }, State::new(Phase::Filling, 0, member));
        fail_point("table.begun");
        // Also for another's sake, who may have died just here.
        let cover = |used| Some(with_end(used, (used as u32).max(index as u32 + 1)));
        let _ = self.word(Word::Used).fetch_update(SeqCst, SeqCst, cover);
        let slot = slot?;
        let number = self.word(Word::Numbered).fetch_add(1, SeqCst);
        self.mapping.words()[NUMBERS + index].store(number, SeqCst);
        Some((number, slot))
    }

    /// Spares later calls the free slots that a burst has left at the end, unless an item has been begun meanwhile.
    pub(super) fn shorten(&self) {
        let used = self.word(Word::Used).load(SeqCst);
        let end =
            self.slots().filter(|slot| slot.state != State::FREE).last().map_or(0, |slot| slot.index + 1);
        fail_point("table.shortening");
        let _ = self.word(Word::Used).compare_exchange(used, with_end(used, end as u32), SeqCst, SeqCst);
    }

    /// Producer: lets workers have the slot that it has begun.
    pub(super) fn fill(&self, slot: Slot, message: &[u8]) {
        let (content, member) = (self.content(slot.index), slot.state.member());
        content[0].store(member, SeqCst);
        entry::write(&content[1..], message);
        fail_point("table.written");
        self.change(slot, State::new(Phase::Waiting, 0, member));
        fail_point("table.filled");
        self.arrivals.ring();
    }

    /// The item with the lowest number in a phase.
    pub(super) fn oldest(&self, phase: Phase) -> Option<Slot> {
        let look = || {
            self.slots().filter(|slot| slot.state.phase() == phase).min_by_key(|slot| self.number(slot.index))
        };
        // A look may pass a slot just before one item comes, and find the next. A second look finds both.
        look().and_then(|_| look())
    }

    /// Takes what [`Self::oldest`] found, unless another member has.
    pub(super) fn take(&self, slot: Slot, member: u64) -> Option<Slot> {
        let attempts = slot.state.attempts();
        let taken = match slot.state.phase() {
            Phase::Waiting => self.change(slot, State::new(Phase::Taken, attempts + 1, member)),
            _ => self.change(slot, State::new(Phase::Examined, attempts, member)),
        };
        fail_point("table.taken");
        taken
    }

    /// Frees a slot. False if it has changed meanwhile.
    pub(super) fn free(&self, slot: Slot) -> bool {
        let is_freed = self.change(slot, State::FREE).is_some();
        fail_point("table.freed");
        self.departures.ring();
        is_freed
    }

    /// Undoes a claim on a slot. True if that has set its item aside. An attempt that has not been made is not
    /// counted.
    pub(super) fn give_back(&self, slot: Slot, was_attempted: bool) -> bool {
        let (attempts, member) = (slot.state.attempts(), slot.state.member());
        let state = match slot.state.phase() {
            Phase::Taken if !was_attempted => State::new(Phase::Waiting, attempts.saturating_sub(1), member),
            Phase::Taken if attempts < self.max_attempts() => State::new(Phase::Waiting, attempts, member),
            Phase::Taken | Phase::Examined => State::new(Phase::Aside, attempts, member),
            _ => State::FREE,
        };
        let is_changed = self.change(slot, state).is_some();
        fail_point("table.given_back");
        self.arrivals.ring();
        self.departures.ring();
        is_changed && slot.state.phase() == Phase::Taken && state.phase() == Phase::Aside
    }

    fn change(&self, slot: Slot, state: State) -> Option<Slot> {
        let changed = self.state(slot.index).compare_exchange(slot.state.0, state.0, SeqCst, SeqCst);
        changed.ok().map(|_| Slot { state, ..slot })
    }
}

/// The next value of [`Word::Used`].
fn with_end(used: u64, end: u32) -> u64 {
    ((used >> 32) + 1) << 32 | u64::from(end)
}
