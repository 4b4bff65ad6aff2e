//! The numbers that say what comes before what in a stream.
//!
//! No lock is held while work is queued: a copy to pageable memory, or any work on a full queue, stays in
//! the back end until earlier work is done, and that work may be waiting for another thread's next call.
//! So two threads' work may run in another order than that of its tickets, and two rules make up for it.
//!
//! - A ticket is given after its work is queued. So whoever reads a ticket, and then asks the device or
//!   queues something, is behind the work of that ticket and of all before it.
//! - Work may be running before its thread gets the ticket. So whoever asks for the latest ticket meanwhile
//!   gets a new one, which nobody can have seen done.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Where a piece of work stands in its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Submitted {
    /// The work is done when this is.
    pub(crate) ticket: u64,
    /// This is done when the work is. It is less than `ticket` if another thread took one meanwhile.
    pub(crate) proves: u64,
}

#[derive(Default)]
pub(super) struct Tickets {
    /// How many submissions have begun, and how many have ended. The second is the latest ticket.
    begun: AtomicU64,
    ended: AtomicU64,
    /// How many submissions of work that touches memory are under way, and the last one's ticket.
    memory_under_way: AtomicU32,
    last_memory_work: AtomicU64,
}

impl Tickets {
    /// Has `queue_work` queue some work, and gives that its ticket. Work that fails may be queued in part,
    /// so it takes one too.
    #[inline(always)]
    pub(super) fn issue<E>(
        &self,
        touches_memory: bool,
        queue_work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Submitted, E> {
        let before = self.ended.load(Acquire);
        self.begun.fetch_add(1, SeqCst);
        if touches_memory {
            self.memory_under_way.fetch_add(1, AcqRel);
        }
        let outcome = queue_work();
        let ticket = self.ended.fetch_add(1, AcqRel) + 1;
        if touches_memory {
            self.last_memory_work.fetch_max(ticket, Relaxed);
            self.memory_under_way.fetch_sub(1, Release);
        }
        outcome.map(|()| Submitted { ticket, proves: if ticket == before + 1 { ticket } else { before } })
    }

    /// The latest ticket, unless some work is still to get its own.
    #[inline]
    pub(super) fn settled(&self) -> Option<u64> {
        let ended = self.ended.load(Acquire);
        (self.begun.load(SeqCst) == ended).then_some(ended)
    }

    /// A ticket that covers all the work queued so far.
    #[inline]
    pub(super) fn latest(&self) -> u64 {
        self.settled().unwrap_or_else(|| self.take_new())
    }

    #[cold]
    fn take_new(&self) -> u64 {
        self.begun.fetch_add(1, AcqRel);
        self.ended.fetch_add(1, AcqRel) + 1
    }

    /// Whether work that touches memory may have been queued after `ticket`.
    pub(super) fn has_memory_work_after(&self, ticket: u64) -> bool {
        self.memory_under_way.load(Acquire) > 0 || self.last_memory_work.load(Relaxed) > ticket
    }
}
