//! Streams and events.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hipshare_runtime::report::WaitKind;
use hipshare_runtime::{EventHandle, EventKind};
use hipshare_trace::{Shared, Way};
use parking_lot::Mutex;

use crate::error::Lift;
use crate::note::Note;
use crate::process::{runtime, started};
use crate::wait::Deadline;
use crate::{Device, Result};

/// The runtime's stream. It stays valid, and its work runs on, after it is destroyed.
pub(crate) type Queue = &'static hipshare_runtime::Stream;

/// An ordered queue of work on one device. Clones are the same stream. Dropping it does not wait.
#[derive(Clone)]
pub struct Stream {
    pub(crate) queue: Queue,
    _owner: Option<Arc<Owner>>,
}

struct Owner(Queue);

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = started().map(|runtime| runtime.destroy_stream(self.0.handle()));
    }
}

impl Stream {
    /// A stream that is ordered with no other, not even the default one.
    pub fn new(device: Device) -> Result<Self> {
        traced!("Stream::new", [device: device.0], {
            let queue = runtime()?.create_stream(device.0, false, 0).lift()?;
            Ok(Self { queue, _owner: Some(Arc::new(Owner(queue))) })
        })
    }

    pub(crate) fn unowned(queue: Queue) -> Self {
        Self { queue, _owner: None }
    }

    /// The device that runs its work.
    pub fn device(&self) -> Device {
        Device(self.queue.device())
    }

    /// Its `CUstream`, for your own kernels. It is 0 for the default stream, and on the cpu back end.
    pub fn native(&self) -> usize {
        self.queue.native()
    }

    /// Waits for the work that has been queued so far, by any library.
    pub fn synchronize(&self, timeout: Duration) -> Result<()> {
        traced!("Stream::synchronize", [stream: self], finish(self.queue, Deadline::after(timeout)))
    }

    /// Holds later work back until what the event stands for now is done.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        traced!("Stream::wait_event", [stream: self], runtime()?.wait_for_event(self.queue, event.0).lift())
    }

    /// Queues host code, which holds up later work while it runs. It must not use the device, nor drop
    /// anything of this crate's.
    pub fn call(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        traced!("Stream::call", [stream: self], {
            let function = Mutex::new(Some(function));
            // A panic has been printed, and must not take the stream's thread with it.
            let once =
                move || drop(function.lock().take().map(|function| catch_unwind(AssertUnwindSafe(function))));
            runtime()?.call_on_host(self.queue, Arc::new(once)).lift()
        })
    }

    /// Holds later work back until another library's stream has done what it has now. On the cpu back
    /// end there are no such streams, and this does nothing.
    ///
    /// # Safety
    /// `native` is a live `CUstream` of this device's primary context. As in DLPack, 0 and 1 are the
    /// legacy default stream, and 2 is the calling thread's.
    pub unsafe fn wait_native(&self, native: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { runtime()?.follow_native(self.queue, native) }.lift()
    }

    /// Holds the later work of another library's stream back until this one has done what it has now.
    ///
    /// # Safety
    /// As for [`Self::wait_native`].
    pub unsafe fn hold_back_native(&self, native: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { runtime()?.hold_back_native(self.queue, native) }.lift()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stream").field("device", &self.device()).field("native", &self.native()).finish()
    }
}

/// Waits for the work that a stream has now, whatever is added later.
pub(crate) fn finish(queue: Queue, deadline: Deadline) -> Result<()> {
    let runtime = runtime()?;
    if runtime.query_stream(queue).lift()? {
        return Ok(());
    }
    let mark = Event::of_kind(Device(queue.device()), EventKind::Plain)?;
    runtime.record_event(mark.0, queue).lift()?;
    deadline.poll("work on the device", None, || mark.is_done())?;
    runtime.query_stream(queue).lift().map(drop)
}

/// A point in a stream. One that was never recorded is done.
#[derive(Debug)]
pub struct Event(EventHandle, EventKind);

impl Event {
    /// An event for this process, which also keeps the time.
    pub fn new(device: Device) -> Result<Self> {
        Self::of_kind(device, EventKind::Timed)
    }

    /// An event that other processes can open, record and wait for. If a process dies before its
    /// record is done, every wait for that record ends with an error.
    pub fn shared(device: Device) -> Result<Self> {
        Self::of_kind(device, EventKind::Interprocess)
    }

    pub(crate) fn of_kind(device: Device, kind: EventKind) -> Result<Self> {
        runtime()?.create_event(device.0, kind).lift().map(|handle| Self(handle, kind))
    }

    /// The bytes by which another process opens a [`Self::shared`] event.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        traced!("Event::to_bytes", [], {
            match runtime()?.event_ipc_handle(self.0) {
                Err(error) if error.code() == hipshare_runtime::Code::InvalidConfiguration => {
                    Err(error!(Invalid, "this event is private to the process; make it with Event::shared"))
                }
                handle => {
                    handle.lift().inspect(|handle| Shared::Token(handle).passed(Way::Export)).map(Vec::from)
                }
            }
        })
    }

    /// Opens another process's event. Its creator must be alive, and gets five seconds to answer.
    pub fn from_bytes(device: Device, bytes: &[u8]) -> Result<Self> {
        traced!("Event::from_bytes", [], {
            let handle = bytes
                .try_into()
                .map_err(|_| error!(Invalid, "these are not the bytes of a hipshare event"))?;
            let event = runtime()?.open_event_ipc_handle(device.0, handle).lift()?;
            Shared::Token(handle).passed(Way::Import);
            Ok(Self(event, EventKind::Interprocess))
        })
    }

    /// Makes it stand for the work queued on `stream` so far.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        traced!("Event::record", [stream], runtime()?.record_event(self.0, stream.queue).lift())
    }

    /// Whether what it stands for is done.
    pub fn is_done(&self) -> Result<bool> {
        runtime()?.query_event(self.0).lift()
    }

    /// Waits until [`Self::is_done`].
    pub fn synchronize(&self, timeout: Duration) -> Result<()> {
        traced!("Event::synchronize", [], {
            let runtime = runtime()?;
            let recorder = || Vec::from_iter(runtime.event_recorder(self.0));
            let note = (self.1 == EventKind::Interprocess).then(|| Note::on(WaitKind::Event, &recorder));
            Deadline::after(timeout).poll("an event", note, || self.is_done())
        })
    }

    /// The time from an earlier event to this one, or zero if it was not earlier. Both must be done.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let milliseconds = runtime()?.elapsed_milliseconds(earlier.0, self.0).lift()?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = started().map(|runtime| runtime.destroy_event(self.0));
    }
}
