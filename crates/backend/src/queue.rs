//! Ordered, asynchronous execution.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Address, Condition, Fill, HostFunction, Kernel, Processor, Result, Shape, Transfer, Word};

/// How long the caller of a copy or fill is prepared to stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Return as soon as possible.
    Queued,
    /// Never wait for earlier work, but feel free to do this work on the spot if there is none.
    Eager,
    /// Return when this work, and so all before it, is done; report faults as `synchronize` does.
    Finished,
}

/// Runs work in order, apart from the caller. Dropping a queue does not wait, and its work still runs.
///
/// The caller of an unsafe method keeps every address that the work uses valid until it is done.
/// Pageable memory is the exception: a copy has finished with it when the call returns.
pub trait Queue: Send + Sync {
    /// Queues a kernel of this queue's device. The arguments are copied before the call returns.
    ///
    /// # Safety
    /// See the trait. `arguments` holds a pointer to a value for each of the kernel's parameters.
    unsafe fn launch(
        &self,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()>;
    /// Queues a copy.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn copy(&self, transfer: &Transfer, pace: Pace) -> Result<()>;
    /// Queues a fill.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn fill(&self, fill: &Fill, pace: Pace) -> Result<()>;
    /// Queues a move of managed memory to where it will be used.
    fn prefetch(&self, address: Address, size: usize, to: Processor) -> Result<()>;
    /// Queues host code. While it runs it holds up this queue, and as few others as the driver allows.
    fn call(&self, function: HostFunction) -> Result<()>;
    /// Queues a replay, and keeps `program` alive for it. If it copies pageable memory, the caller may
    /// have to wait for earlier work.
    fn replay(&self, program: &Arc<dyn Program>) -> Result<()>;
    /// Makes `fence` stand for all the work queued so far, in place of what it stood for.
    fn signal(&self, fence: &dyn Fence) -> Result<()>;
    /// Holds later work back until what `fence` stands for at this moment is done.
    fn wait(&self, fence: &dyn Fence) -> Result<()>;
    /// Queues a store of `value` to a 64-bit counter in registered host memory, which other
    /// processes may map. Whoever sees the value sees all earlier work's writes.
    ///
    /// # Safety
    /// See the trait. `counter` is aligned, and is the address that the devices use.
    unsafe fn write_counter(&self, counter: Address, value: u64) -> Result<()>;
    /// Holds later work back until such a counter is at least `value`, which is below 2^63. A host
    /// thread that raises the counter follows that with `FUTEX_WAKE` on its low half.
    ///
    /// # Safety
    /// As for [`Self::write_counter`].
    unsafe fn wait_counter(&self, counter: Address, value: u64) -> Result<()>;
    /// Queues a store of `value`, which fits the word. Whoever sees it sees all earlier work's writes.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn write_word(&self, word: Word, value: u64) -> Result<()>;
    /// Holds later work back until `condition` holds, whoever writes the word.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn wait_word(&self, word: Word, condition: Condition) -> Result<()>;
    /// Whether all the work queued so far is done. It reports no fault that would be reported only once.
    fn is_idle(&self) -> Result<bool>;
    /// Waits for all the work queued so far, and reports a fault in it.
    fn synchronize(&self) -> Result<()>;
    /// False while a question or a fence would spoil a capture that another library has begun.
    fn may_be_asked(&self) -> bool {
        true
    }
    /// The driver's handle for this queue, for other libraries; 0 on cpu.
    fn native(&self) -> usize;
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
    /// Makes it stand for the work so far on another library's queue, if the back end has such.
    ///
    /// # Safety
    /// `native` is the driver's handle for a live queue of the fence's device.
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
