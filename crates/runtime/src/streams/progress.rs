//! A stream, and how far it is known to have got.
//!
//! Each piece of queued work takes a ticket. Whatever shows that work is done raises the stream's
//! mark, so most questions about order are two loads and no call to the device.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use hipshare_backend::{Backend, Command, Fence, HostFunction, Queue};

use super::active::ActiveList;
use super::hints::Hints;
use super::tickets::{Submitted, Tickets};
use crate::Result;
use crate::capture::{Capturable, StreamKind};
use crate::collections::Map;
use crate::lock::{LEAF, Mutex, STREAM};

/// An ordered queue of work on one device.
///
/// The object outlives its handle and is used again for a later stream, with its tickets running on.
/// So a reference never dangles, and finding one takes no lock.
pub struct Stream {
    pub(crate) index: u32,
    pub(crate) capturable: Capturable,
    pub(super) queue: Box<dyn Queue>,
    backend: &'static dyn Backend,
    priority: i32,
    /// Odd while a handle names it.
    pub(super) generation: AtomicU32,
    active: &'static ActiveList,
    pub(super) is_listed: AtomicBool,
    /// The ticket of its last wait for a process that died, until that is reported. Up to `forgiven` none is.
    failed: AtomicU64,
    forgiven: AtomicU64,
    /// How many of its waits for other processes have an unknown outcome.
    pub(crate) open_waits: AtomicU32,
    /// The ticket of its last wait for a word in memory, which only the program can end.
    last_word_wait: AtomicU64,
    tickets: Tickets,
    done: AtomicU64,
    /// The null stream's ticket that this stream last waited for.
    pub(super) null_joined: AtomicU64,
    /// For each stream that this one has waited for, the ticket that it waited for.
    pub(super) awaited: Mutex<LEAF, Map<u32, u64>>,
    /// A fence for other streams to wait on.
    pub(super) link: Mutex<STREAM, Box<dyn Fence>>,
    /// A fence that measures the progress of a stream that is never idle, and its ticket.
    marker: Mutex<STREAM, (Box<dyn Fence>, u64)>,
    pub(super) hints: Mutex<LEAF, Hints>,
}

impl Stream {
    pub(super) fn new(
        backend: &'static dyn Backend,
        active: &'static ActiveList,
        index: u32,
        (device, priority): (usize, i32),
        queue: Box<dyn Queue>,
        [link, marker]: [Box<dyn Fence>; 2],
    ) -> Self {
        Self {
            index,
            queue,
            backend,
            capturable: Capturable::new(device),
            priority,
            generation: AtomicU32::new(0),
            active,
            is_listed: AtomicBool::new(false),
            failed: AtomicU64::new(0),
            forgiven: AtomicU64::new(0),
            open_waits: AtomicU32::new(0),
            last_word_wait: AtomicU64::new(0),
            tickets: Tickets::default(),
            done: AtomicU64::new(0),
            null_joined: AtomicU64::new(0),
            awaited: Mutex::default(),
            link: Mutex::new(link),
            marker: Mutex::new((marker, 0)),
            hints: Mutex::default(),
        }
    }

    /// The device that runs its work.
    #[inline]
    pub fn device(&self) -> usize {
        self.capturable.device
    }

    /// Its priority; a lower number runs first.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// How it is ordered with the null stream.
    #[inline]
    pub fn kind(&self) -> StreamKind {
        self.capturable.kind()
    }

    /// Whether its work becomes nodes.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.capturable.is_capturing()
    }

    /// Queues work and gives it its ticket, with no regard to the null stream. It holds no lock, so the back end
    /// may wait. `counter` is raised before another thread can see the work run.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    #[inline(always)]
    pub(super) unsafe fn push(&self, command: Command<'_>, counter: Option<&AtomicU64>) -> Result<Submitted> {
        let submitted = self.tickets.issue(command.touches_memory(), || {
            self.active.add(self);
            if let Some(counter) = counter {
                counter.fetch_add(1, Release);
            }
            // SAFETY: the caller's promise.
            unsafe { self.queue.submit(command) }
        })?;
        if command.is_awaited() {
            self.reached(submitted.proves);
        } else if let Command::WaitWord(..) = command {
            self.last_word_wait.fetch_max(submitted.ticket, Relaxed);
        }
        Ok(submitted)
    }

    /// Runs `function` after the work so far, even in a capture. A stream that takes no more work has failed,
    /// and runs none either.
    pub(crate) fn call_when_done(&self, function: HostFunction) {
        // SAFETY: it uses no address.
        let _ = unsafe { self.push(Command::Call(&function), None) };
    }

    /// Whether its work is known to be done, and it has nothing to report.
    pub(super) fn is_at_rest(&self) -> bool {
        let is_done = self.tickets.settled().is_some_and(|ticket| ticket <= self.done());
        is_done && self.open_waits.load(Acquire) == 0 && self.failed.load(Acquire) == 0
    }

    /// Says that the wait with this ticket was for a process that has died.
    pub(crate) fn fail(&self, ticket: u64) {
        self.failed.fetch_max(ticket, Release);
    }

    /// Whether such a wait has failed since the last call.
    #[inline]
    pub(crate) fn take_failure(&self) -> bool {
        self.failed.load(Acquire) != 0 && self.failed.swap(0, AcqRel) > self.forgiven.load(Acquire)
    }

    /// Has no failure of the work so far reported, even one that is found later.
    pub(super) fn forget_failures(&self) {
        self.forgiven.store(self.ticket(), Release);
    }

    /// Whether a thread is in [`Self::push`].
    pub(super) fn is_submitting(&self) -> bool {
        self.tickets.settled().is_none()
    }

    /// A ticket that covers all the work queued so far.
    #[inline]
    pub(crate) fn ticket(&self) -> u64 {
        self.tickets.latest()
    }

    /// Whether it has a kernel, copy, fill or graph that is not known to be done.
    pub(crate) fn has_memory_work(&self) -> bool {
        self.tickets.has_memory_work_after(self.done())
    }

    /// Whether it may be waiting for the program's next step, or for another process.
    pub(crate) fn may_be_stalled(&self) -> bool {
        self.last_word_wait.load(Relaxed) > self.done() || self.open_waits.load(Relaxed) > 0
    }

    /// The last ticket that is known to be done.
    #[inline]
    pub(crate) fn done(&self) -> u64 {
        self.done.load(Acquire)
    }

    /// [`Self::ticket`], unless that is known to be done.
    #[inline]
    pub(crate) fn unfinished(&self) -> Option<u64> {
        Some(self.ticket()).filter(|&ticket| ticket > self.done())
    }

    /// Notes that `ticket` is done.
    #[inline]
    pub(crate) fn reached(&self, ticket: u64) {
        if ticket > self.done() {
            self.done.fetch_max(ticket, Release);
        }
    }

    /// Asks the device whether all the work is done.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        let ticket = self.ticket();
        let idle = self.queue.is_idle()?;
        if idle {
            self.reached(ticket);
        }
        Ok(idle)
    }

    /// Waits for all the work.
    pub(crate) fn drain(&self) -> Result<()> {
        let ticket = self.ticket();
        self.queue.synchronize()?;
        self.reached(ticket);
        Ok(())
    }

    /// Reports a kernel's fault in the work that is done, for a caller that has waited in its own way.
    pub fn take_fault(&self) -> Result<()> {
        Ok(self.queue.take_fault()?)
    }

    /// Brings [`Self::done`] up to date without waiting. A stream that stays busy shows its
    /// progress up to the previous poll.
    pub(crate) fn poll(&self) {
        if self.unfinished().is_none() || self.is_idle().unwrap_or(true) {
            return;
        }
        let Some(mut marker) = self.marker.try_lock() else { return };
        let (fence, marked) = &mut *marker;
        if fence.is_done().unwrap_or(false) {
            self.reached(*marked);
            let ticket = self.ticket();
            if ticket > *marked && self.queue.signal(&**fence).is_ok() {
                *marked = ticket;
            }
        }
    }

    /// Holds later work back until `other` has done what it has queued so far.
    pub(crate) fn follow(&self, other: &Self) -> Result<()> {
        // The link's user may be held up by a full queue, for as long as the program likes.
        match other.link.try_lock() {
            Some(link) => self.follow_by(other, &**link),
            None => self.follow_by(other, &*self.backend.create_fence(other.device(), false)?),
        }
    }

    fn follow_by(&self, other: &Self, fence: &dyn Fence) -> Result<()> {
        let ticket = other.ticket();
        other.queue.signal(fence)?;
        // SAFETY: it uses no address.
        unsafe { self.push(Command::Wait(fence), None)? };
        self.note_awaited(other, ticket);
        Ok(())
    }

    pub(crate) fn note_awaited(&self, other: &Self, ticket: u64) {
        let mut awaited = self.awaited.lock();
        let known = awaited.entry(other.index).or_default();
        *known = ticket.max(*known);
    }

    /// The last ticket of the stream with this index that our later work is known to come after.
    pub(crate) fn awaited(&self, index: u32) -> u64 {
        self.awaited.lock().get(&index).copied().unwrap_or(0)
    }
}
