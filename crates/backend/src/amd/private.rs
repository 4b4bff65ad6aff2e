//! Streams that only hipshare uses, and the work that is held back from them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::device::{self, Executor, Gpu};
use super::fence::Mark;
use super::stream::{Event, Stream};
use super::{gate, transfer};
use crate::executor::Ticket;
use crate::{Result, Transfer};

/// A stream that no other library knows, and the jobs that are ahead of it.
pub(super) struct Private {
    pub stream: Stream,
    pub executor: Arc<Executor>,
    /// The last of the jobs that may give a copy engine work.
    last_copy: AtomicU64,
}

/// Waits until the runtime has been given the work that private queues hold back now: all, or that for copy engines.
pub(super) fn await_held_work(is_all: bool) {
    let queues = device::all().iter().flat_map(|gpu| gpu.private_queues());
    let last =
        |queue: &Private| if is_all { queue.executor.last_ticket() } else { queue.last_copy.load(Relaxed) };
    let jobs: Vec<_> = queues.map(|queue| (last(&queue), queue)).collect();
    jobs.into_iter().for_each(|(ticket, queue)| queue.executor.wait_for(ticket));
}

impl Private {
    /// `is_shared` says whether other libraries use the device.
    pub fn new(gpu: &'static Arc<Gpu>, priority: i32, is_shared: bool) -> Result<Arc<Self>> {
        let stream = Stream::create(gpu, if is_shared { gate::PRIVATE } else { priority })?;
        let private = Arc::new(Self { stream, executor: Executor::new(gpu), last_copy: AtomicU64::new(0) });
        if is_shared {
            let mut queues = gpu.queues.lock();
            queues.retain(|queue| queue.strong_count() > 0);
            queues.push(Arc::downgrade(&private));
        }
        Ok(private)
    }

    /// Says that its latest job may give a copy engine work.
    pub fn note_copy(&self) {
        self.last_copy.fetch_max(self.executor.last_ticket(), Relaxed);
    }

    pub fn is_held(&self) -> bool {
        !self.executor.is_idle()
    }

    /// Runs `step` now if no job is before it. False if one is.
    #[inline]
    pub fn try_step(&self, step: impl FnOnce(Stream) -> Result<()>) -> Result<bool> {
        let mut outcome = Ok(());
        let has_run = self.executor.run_if_idle(|| outcome = step(self.stream));
        outcome.map(|()| has_run)
    }

    pub fn push(&self, step: impl FnOnce(Stream) -> Result<()> + Send + 'static) -> Result<Ticket> {
        let stream = self.stream;
        self.executor.push(move |_| step(stream))
    }

    pub fn record(&self, event: Arc<Event>) -> Result<Mark> {
        let mut job = None;
        if !self.try_step(|stream| stream.record(&event))? {
            let event = event.clone();
            job = Some((self.executor.clone(), self.push(move |stream| stream.record(&event))?));
        }
        Ok(Mark { job, event: Some(event), foreign: None })
    }

    /// A mark after its work so far.
    pub fn mark(&self) -> Result<Mark> {
        self.record(Arc::new(Event::create(self.stream.gpu, false)?))
    }
}

/// A copy that a gate stalls must not stall a private stream's hardware queue in turn.
///
/// # Safety
/// As for [`transfer::copy`].
pub(super) unsafe fn copy_clear_of_gates(
    stream: Stream,
    transfer: &Transfer,
    is_private: bool,
) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        if !(is_private && gate::any_is_closed() && transfer::may_need_engine(transfer)) {
            return transfer::copy(stream, transfer);
        }
        let errands = stream.finish().and_then(|()| stream.gpu.errands())?;
        transfer::copy(errands, transfer).and_then(|()| errands.finish())?;
    }
    // The kernels after it must not read lines that were cached before.
    stream.mark().map(drop)
}
