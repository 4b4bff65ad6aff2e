//! The shared state of an event that several processes record and wait on.
//!
//! Records can land out of order, so each recording stream has a counter of its own, which only grows,
//! and which the stream writes and others wait on. One word names the latest record. When a recorder dies,
//! anyone may mark its unfinished records as failed and raise the counter, which frees the waiters.

use std::time::Duration;

use hipshare_os::{fail_point, sabotaged};
use rustix::thread::futex;

use crate::atomic::Ordering::SeqCst;
use crate::atomic::{AtomicU32, AtomicU64};
use crate::{Error, Result, Tenant};

const COUNTERS: usize = 31;
const VALUE_BITS: u32 = 64 - Tenant::BITS;
const VALUES: u64 = (1 << VALUE_BITS) - 1;
const COUNTS: u64 = (1 << Tenant::BITS) - 1;

#[repr(C)]
struct Counter {
    /// The last value whose record has landed. Streams write it and wait on it.
    reached: AtomicU64,
    /// The last recorder, above the last value that it took.
    claim: AtomicU64,
    /// The last run of failed values: its end, above its length.
    failed: AtomicU64,
    /// The end of the run before that. What became of values up to here is no longer known.
    forgotten: AtomicU64,
}

/// An event in shared memory. All zeros is one that was never recorded, and any bytes are safe.
#[repr(C)]
pub struct EventState {
    /// A counter's index, above one of its values; 0 for no record.
    latest: AtomicU64,
    _reserved: [AtomicU64; 3],
    counters: [Counter; COUNTERS],
}

/// One record of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventRecord {
    counter: usize,
    /// The record has landed when its counter is at least this.
    pub value: u64,
}

/// What has become of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It waits for this process's stream.
    Pending(Tenant),
    Done,
    /// Its recorder died first.
    Failed,
}

fn claim_of(tenant: Tenant, value: u64) -> u64 {
    u64::from(tenant.0) << VALUE_BITS | value
}

impl EventState {
    /// Makes it an event that was never recorded. Nobody else may be using it.
    pub fn reset(&self) {
        self.latest.store(0, SeqCst);
        for Counter { reached, claim, failed, forgotten } in &self.counters {
            [reached, claim, failed, forgotten].iter().for_each(|word| word.store(0, SeqCst));
        }
    }

    /// Takes a value for a new record. `previous` is the same stream's last record of this event.
    /// Queue the write of the counter, and then call [`Self::publish`] or [`Self::abandon`].
    pub fn claim(&self, recorder: Tenant, previous: Option<EventRecord>) -> Result<EventRecord> {
        let take = |counter: usize, claim: u64| {
            let value = (claim & VALUES) + 1;
            let swap = || {
                self.counters[counter].claim.compare_exchange(
                    claim,
                    claim_of(recorder, value),
                    SeqCst,
                    SeqCst,
                )
            };
            (value < VALUES && swap().is_ok()).then_some(EventRecord { counter, value })
        };
        let take_idle = |(index, counter): (usize, &Counter)| {
            let claim = counter.claim.load(SeqCst);
            if counter.reached.load(SeqCst) == claim & VALUES { take(index, claim) } else { None }
        };
        let record = previous
            .and_then(|previous| take(previous.counter, claim_of(recorder, previous.value)))
            .or_else(|| self.counters.iter().enumerate().find_map(take_idle));
        fail_point("event.claimed");
        record.ok_or(Error::TooManyRecords(COUNTERS))
    }

    /// Makes `record` the one that later waits and queries are about.
    pub fn publish(&self, record: EventRecord) {
        fail_point("event.publishing");
        self.latest.store((record.counter as u64) << VALUE_BITS | record.value, SeqCst);
    }

    /// Gives back a value whose write could not be queued.
    pub fn abandon(&self, recorder: Tenant, record: EventRecord) {
        let (taken, before) = (claim_of(recorder, record.value), claim_of(recorder, record.value - 1));
        let _ = self.counters[record.counter].claim.compare_exchange(taken, before, SeqCst, SeqCst);
    }

    /// The latest record, if there has been one.
    pub fn latest(&self) -> Option<EventRecord> {
        let latest = self.latest.load(SeqCst);
        (latest != 0).then_some(EventRecord {
            counter: (latest >> VALUE_BITS) as usize % COUNTERS,
            value: latest & VALUES,
        })
    }

    /// The last record that was begun on each counter.
    pub fn last_claims(&self) -> impl Iterator<Item = EventRecord> {
        (0..COUNTERS)
            .map(|counter| EventRecord { counter, value: self.counters[counter].claim.load(SeqCst) & VALUES })
    }

    /// Where the counter of `record` is, in bytes from the start of the event.
    pub fn counter_offset(&self, record: EventRecord) -> usize {
        self.counters[record.counter].reached.as_ptr() as usize - self as *const Self as usize
    }

    /// What has become of `record`. One so old that two recorders of its counter have died since
    /// counts as failed.
    pub fn outcome(&self, record: EventRecord) -> Outcome {
        let counter = &self.counters[record.counter];
        // Read first, so that it cannot be a recorder who took the counter after `record` landed.
        let claim = counter.claim.load(SeqCst);
        if counter.reached.load(SeqCst) < record.value {
            // Only a scribble leaves a record that nobody claimed. Tenant 0 is never alive.
            let claimed = claim & VALUES >= record.value;
            return Outcome::Pending(Tenant(if claimed { (claim >> VALUE_BITS) as u32 } else { 0 }));
        }
        let failed = counter.failed.load(SeqCst);
        let (end, length) = (failed >> Tenant::BITS, failed & COUNTS);
        let in_run = end.checked_sub(record.value).is_some_and(|back| back < length);
        if in_run || record.value <= counter.forgotten.load(SeqCst) { Outcome::Failed } else { Outcome::Done }
    }

    /// Fails `record` and the later records of its counter, if `dead`, who can write nothing more, still owes it.
    /// Every step only raises a word, so any number of processes may do this at any speed.
    pub fn fail(&self, record: EventRecord, dead: Tenant) {
        let counter = &self.counters[record.counter];
        let (claim, reached) = (counter.claim.load(SeqCst), counter.reached.load(SeqCst));
        if self.outcome(record) != Outcome::Pending(dead) || sabotaged("await-the-dead") {
            return;
        }
        let end = record.value.max(claim & VALUES);
        let earlier_end = counter.failed.load(SeqCst) >> Tenant::BITS;
        if earlier_end < end {
            raise(&counter.forgotten, earlier_end);
        }
        raise(&counter.failed, end << Tenant::BITS | end.saturating_sub(reached).min(COUNTS));
        fail_point("event.marked_failed");
        raise(&counter.reached, end);
        let _ = futex::wake(low_half(&counter.reached), futex::Flags::empty(), i32::MAX as u32);
    }

    /// Sleeps until `record` may have landed, or for `timeout`. A GPU's write wakes nobody.
    pub fn nap(&self, record: EventRecord, timeout: Duration) {
        let reached = &self.counters[record.counter].reached;
        let seen = reached.load(SeqCst);
        if seen < record.value {
            let timeout = futex::Timespec::try_from(timeout).ok();
            let _ = futex::wait(low_half(reached), futex::Flags::empty(), seen as u32, timeout.as_ref());
        }
    }
}

/// Unlike `fetch_max`, this writes nothing to a word that is high enough, which a GPU may be writing.
fn raise(word: &AtomicU64, value: u64) {
    let _ = word.fetch_update(SeqCst, SeqCst, |now| (now < value).then_some(value));
}

fn low_half(counter: &AtomicU64) -> &AtomicU32 {
    const { assert!(cfg!(target_endian = "little")) };
    // SAFETY: the half is in bounds and aligned, and only the kernel reads it through this reference.
    unsafe { AtomicU32::from_ptr(counter.as_ptr().cast()) }
}
