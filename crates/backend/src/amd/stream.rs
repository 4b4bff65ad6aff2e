//! The runtime's streams and events, and the host's waits for them.

use std::ffi::c_uint;
use std::time::{Duration, Instant};

use hipshare_os::stdio;

use super::device::Gpu;
use super::status::{Status, call, dispose};
use super::sys::{Driver, Handle};
use crate::{Result, spin};

/// Waits until `ready` says so or fails. A GPU wakes nobody when it writes, and the runtime's own waits spin for as
/// long as they last, with a lock that questions need. So this spins for a while, and then naps in proportion.
pub(super) fn poll(ready: impl Fn() -> Result<bool>) -> Result<()> {
    const SPIN: Duration = Duration::from_millis(2);
    const LONGEST_NAP: Duration = Duration::from_millis(1);
    let began = Instant::now();
    if spin::for_at_most(SPIN, || ready().unwrap_or(true)) && ready()? {
        return Ok(());
    }
    while !ready()? {
        std::thread::sleep(LONGEST_NAP.min(began.elapsed() / 64));
    }
    Ok(())
}

/// [`poll`] for a limited time. It returns the last answer.
pub(super) fn poll_for(patience: Duration, ready: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    let _ = poll(|| Ok(ready() || began.elapsed() >= patience));
    ready()
}

/// A stream of the runtime's. Ours are never destroyed: that waits for their work, and until 6.4 at least an event
/// reads the stream that it was recorded on at each query. The layer above reuses its queues.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub gpu: &'static Gpu,
    pub handle: Handle,
}

impl Stream {
    /// One that is not ordered with the null stream.
    pub fn create(gpu: &'static Gpu, priority: i32) -> Result<Self> {
        const NON_BLOCKING: c_uint = 1;
        // SAFETY: the runtime writes one handle.
        let create = |driver: &Driver, out| unsafe {
            (driver.hipStreamCreateWithPriority)(out, NON_BLOCKING, priority)
        };
        // The compiler that it runs for a first stream leaves a file open (7.2).
        let handle = stdio::keeping_clear(|| gpu.fetch("create a stream", create))?;
        gpu.streams.lock().push(handle);
        Ok(Self { gpu, handle })
    }

    pub fn null(gpu: &'static Gpu) -> Self {
        Self { gpu, handle: Handle::NULL }
    }

    /// Makes a call that takes the stream.
    #[inline]
    pub fn call(self, body: impl FnOnce(&Driver, Handle) -> Status) -> Status {
        self.gpu.call(|driver| body(driver, self.handle))
    }

    /// The runtime answers by a marker that it queues, so its first answer after a kernel is always no.
    pub fn is_idle(self) -> Result<bool> {
        // SAFETY: the stream is live.
        self.call(|driver, stream| unsafe { (driver.hipStreamQuery)(stream) }).is_ready("query a stream")
    }

    /// An event after its work so far.
    pub fn mark(self) -> Result<Event> {
        let event = Event::create(self.gpu, false)?;
        self.record(&event).map(|()| event)
    }

    /// Waits for its work so far.
    pub fn finish(self) -> Result<()> {
        if self.is_idle()? { Ok(()) } else { self.mark()?.wait() }
    }

    pub fn record(self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        self.call(|driver, stream| unsafe { (driver.hipEventRecord)(event.0, stream) })
            .settle("record an event")
    }

    pub fn follow(self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        let status = self.call(|driver, stream| unsafe { (driver.hipStreamWaitEvent)(stream, event.0, 0) });
        status.settle("make a stream wait for an event")
    }

    /// See [`crate::Queue::may_be_asked`].
    pub fn may_be_asked(self) -> bool {
        let mut capturing = 0;
        // SAFETY: the runtime writes one integer. It refuses while a stream that the null stream waits for is being
        // captured, and that alone does the capture no harm.
        let status =
            self.call(|driver, stream| unsafe { (driver.hipStreamIsCapturing)(stream, &mut capturing) });
        status != Status::CAPTURE_IMPLICIT && capturing == 0
    }
}

/// Recording one writes the GPU's caches back and drops their lines, for the whole system.
pub(super) struct Event(pub Handle);

impl Event {
    pub fn create(gpu: &Gpu, timed: bool) -> Result<Self> {
        const DISABLE_TIMING: c_uint = 2;
        let flags = if timed { 0 } else { DISABLE_TIMING };
        let mut handle = Handle::NULL;
        // SAFETY: the runtime writes one handle.
        let status = gpu.call(|driver| unsafe { (driver.hipEventCreateWithFlags)(&mut handle, flags) });
        status.settle("create an event").map(|()| Self(handle))
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        call(|driver| unsafe { (driver.hipEventQuery)(self.0) }).is_ready("query an event")
    }

    pub fn wait(&self) -> Result<()> {
        poll(|| self.is_done())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the runtime keeps its marker until that is done.
        dispose(|driver| unsafe { (driver.hipEventDestroy)(self.0) });
    }
}
