//! Ordered, asynchronous execution.

use std::any::Any;
use std::time::{Duration, Instant};

use crate::{Command, HostFunction, Result};

/// Runs work in order, apart from the caller. Dropping a queue does not wait, and its work still runs.
pub trait Queue: Send + Sync {
    /// Queues one piece of work.
    ///
    /// # Safety
    /// Every address that the work uses stays valid until it is done. Pageable memory is the exception: a copy
    /// has finished with it when the call returns.
    unsafe fn submit(&self, command: Command<'_>) -> Result<()>;
    /// Whether all the work queued so far is done. It reports no fault that would be reported only once.
    fn is_idle(&self) -> Result<bool>;
    /// Waits for all the work queued so far, and reports a fault in it.
    fn synchronize(&self) -> Result<()>;
    /// Reports a fault that [`Self::is_idle`] does not, in the work that is done. It does not wait.
    fn take_fault(&self) -> Result<()> {
        Ok(())
    }
    /// False while a question or a fence would spoil a capture that another library has begun.
    fn may_be_asked(&self) -> bool {
        true
    }
    /// The driver's handle for this queue, for other libraries; 0 on cpu.
    fn native(&self) -> usize;
}

/// The commands that use no address.
impl dyn Queue + '_ {
    /// Submits [`Command::Call`].
    pub fn call(&self, function: HostFunction) -> Result<()> {
        // SAFETY: it uses no address.
        unsafe { self.submit(Command::Call(&function)) }
    }

    /// Submits [`Command::Signal`].
    pub fn signal(&self, fence: &dyn Fence) -> Result<()> {
        // SAFETY: it uses no address.
        unsafe { self.submit(Command::Signal(fence)) }
    }

    /// Submits [`Command::Wait`].
    pub fn wait(&self, fence: &dyn Fence) -> Result<()> {
        // SAFETY: it uses no address.
        unsafe { self.submit(Command::Wait(fence)) }
    }
}

/// A point in a queue. One that was never signalled is done. It may be dropped at any time.
pub trait Fence: Any + Send + Sync {
    /// Whether the queue has got there.
    fn is_done(&self) -> Result<bool>;
    /// Waits until the queue has got there.
    fn synchronize(&self) -> Result<()>;
    /// The time between two timed fences that are done, and whether `earlier` really came first.
    fn since(&self, earlier: &dyn Fence) -> Result<(Duration, bool)>;
    /// When a timed fence that is done was reached, if the back end runs on the host's clock.
    fn instant(&self) -> Option<Instant> {
        None
    }
    /// Makes it stand for the work queued so far on its device, other libraries' too. False if this back
    /// end has no queues but its own. An old driver makes the caller wait for that work.
    fn signal_device(&self) -> Result<bool> {
        Ok(false)
    }
    /// Makes it stand for the work so far on another library's queue, if the back end has such. It is good only for
    /// a question and a wait that are made at once.
    ///
    /// # Safety
    /// `native` is the driver's handle for a queue of the fence's device, which lives until then.
    unsafe fn signal_native(&self, _native: usize) -> Result<()> {
        Ok(())
    }
    /// Holds later work on another library's queue back until what it stands for is done.
    ///
    /// # Safety
    /// As for [`Self::signal_native`].
    unsafe fn hold_back_native(&self, _native: usize) -> Result<()> {
        Ok(())
    }
}

/// A graph in the form in which the back end replays it.
pub trait Program: Any + Send + Sync {}

/// The driver's number for what a thread may do during another library's capture.
#[derive(Clone, Copy, Debug)]
pub struct CaptureRule(pub(crate) i32);

impl CaptureRule {
    /// It may ask about and wait for work that is not being captured.
    pub const RELAXED: Self = Self(2);
}

/// Waits for all the work on a device, whoever queued it, and disturbs no capture.
pub trait ForeignWork: Send + Sync {
    /// Has another thread call `then` when the work queued so far is done, or has failed. This makes no driver
    /// call.
    fn after(&self, then: Box<dyn FnOnce() + Send>);

    /// How often [`Self::after`] has been called.
    fn count(&self) -> u64;

    /// Says that the work is done which was queued before the count reached `count`. Those of its functions
    /// that still wait are called on this thread.
    fn reached(&self, count: u64);
}
