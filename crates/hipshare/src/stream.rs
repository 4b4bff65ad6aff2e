//! Streams and events.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::fork::Generation;
use hipshare_os::sync::Mutex;
use hipshare_runtime::observer::{Shared, Way};
use hipshare_runtime::report::WaitKind;
use hipshare_runtime::{EventHandle, EventKind};

use crate::process::{Local, runtime, started};
use crate::wait::{self, Deadline, WaitNotice};
use crate::{Device, Result};

/// The runtime's stream. It stays valid, and its work runs on, after it is destroyed.
pub(crate) type Queue = &'static hipshare_runtime::Stream;

/// An ordered queue of work on one device. Clones are the same stream. Dropping it does not wait.
#[derive(Clone)]
pub struct Stream {
    /// What it was in the process that made it.
    pub(crate) made: Queue,
    generation: Generation,
    /// `None` for a default stream.
    owner: Option<Arc<Local<Owner>>>,
}

struct Owner(Queue);

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = started().map(|runtime| runtime.streams.destroy(self.0.handle()));
    }
}

impl Stream {
    /// A stream that is ordered with no other, not even the default one.
    pub fn new(device: Device) -> Result<Self> {
        traced!("Stream::new", [device: device.0], {
            let queue = runtime()?.streams.create(device.0, false, 0)?;
            Ok(Self { owner: Some(Arc::new(Local::new(Owner(queue)))), ..Self::unowned(queue) })
        })
    }

    pub(crate) fn unowned(queue: Queue) -> Self {
        Self { made: queue, generation: Generation::current(), owner: None }
    }

    /// The runtime's stream. A forked child has default streams of its own, and none of its parent's others.
    #[inline]
    pub(crate) fn queue(&self) -> Result<Queue> {
        match &self.owner {
            Some(owner) => Ok(owner.get("stream")?.0),
            None if self.generation.is_inherited() => self.device().default_queue(),
            None => Ok(self.made),
        }
    }

    /// The device that runs its work.
    pub fn device(&self) -> Device {
        Device(self.made.device())
    }

    /// Its `CUstream`, for your own kernels. It is 0 for the default stream, and on the cpu back end.
    pub fn native(&self) -> usize {
        self.made.native()
    }

    /// Waits for the work that has been queued so far, by any library.
    pub fn synchronize(&self, timeout: Duration) -> Result<()> {
        traced!("Stream::synchronize", [stream: self], finish(self.queue()?, Deadline::after(timeout)))
    }

    /// Holds later work back until what the event stands for now is done.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        traced!("Stream::wait_event", [stream: self], Ok(runtime()?.events.wait(self.queue()?, event.handle()?)?))
    }

    /// Queues host code, which holds up later work while it runs. It must not use the device, nor drop
    /// anything of this crate's.
    pub fn call(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        traced!("Stream::call", [stream: self], {
            let function = Mutex::new(Some(function));
            // A panic has been printed, and must not take the stream's thread with it.
            let once =
                move || drop(function.lock().take().map(|function| catch_unwind(AssertUnwindSafe(function))));
            runtime()?.streams.call_on_host(self.queue()?, Arc::new(once))?;
            Ok(())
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
        unsafe { Ok(runtime()?.streams.follow_native(self.queue()?, native)?) }
    }

    /// Holds the later work of another library's stream back until this one has done what it has now.
    ///
    /// # Safety
    /// As for [`Self::wait_native`].
    pub unsafe fn hold_back_native(&self, native: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { Ok(runtime()?.streams.hold_back_native(self.queue()?, native)?) }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stream")
            .field("device", &self.device())
            .field("number", &self.made.number())
            .finish()
    }
}

/// Waits for the work that a stream has now, whatever is added later.
pub(crate) fn finish(queue: Queue, deadline: Deadline) -> Result<()> {
    finish_by(queue, |mark| wait::poll((deadline, "work on the device"), || (), || mark.is_done()))
}

/// [`finish`] for work that is sure to end. It returns with no delay, and no signal interrupts it.
pub(crate) fn drain(queue: Queue) -> Result<()> {
    finish_by(queue, |mark| Ok(runtime()?.events.synchronize(mark.handle()?)?))
}

fn finish_by(queue: Queue, wait_for: impl FnOnce(&Event) -> Result<()>) -> Result<()> {
    let runtime = runtime()?;
    if !runtime.waits.query_stream(queue)? {
        let mark = Event::of_kind(Device(queue.device()), EventKind::Plain)?;
        runtime.events.record(mark.handle()?, queue)?;
        wait_for(&mark)?;
        runtime.waits.query_stream(queue)?;
    }
    Ok(queue.take_fault()?)
}

/// A point in a stream. One that was never recorded is done.
#[derive(Debug)]
pub struct Event(Local<OwnedEvent>, EventKind);

#[derive(Debug)]
struct OwnedEvent(EventHandle);

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        let _ = started().map(|runtime| runtime.events.destroy(self.0));
    }
}

impl Event {
    /// An event for this process, which also keeps the time.
    pub fn new(device: Device) -> Result<Self> {
        Self::of_kind(device, EventKind::Timed)
    }

    /// An event that other processes can open, record and wait for. If a process dies before its
    /// record is done, every wait for that record fails as [`PeerExited`](crate::ErrorKind::PeerExited).
    pub fn shared(device: Device) -> Result<Self> {
        Self::of_kind(device, EventKind::Interprocess)
    }

    pub(crate) fn of_kind(device: Device, kind: EventKind) -> Result<Self> {
        Ok(runtime()?.events.create(device.0, kind).map(|handle| Self::own(handle, kind))?)
    }

    fn own(handle: EventHandle, kind: EventKind) -> Self {
        Self(Local::new(OwnedEvent(handle)), kind)
    }

    pub(crate) fn handle(&self) -> Result<EventHandle> {
        Ok(self.0.get("event")?.0)
    }

    /// The bytes by which another process opens a [`Self::shared`] event.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        traced!("Event::to_bytes", [], {
            match runtime()?.events.ipc_handle(self.handle()?) {
                Err(error) if error.code() == hipshare_runtime::Code::InvalidConfiguration => {
                    Err(error!(Invalid, "this event is private to the process; make it with Event::shared"))
                }
                handle => {
                    Ok(handle.inspect(|handle| Shared::Token(handle).passed(Way::Export)).map(Vec::from)?)
                }
            }
        })
    }

    /// Opens another process's event. It fails as [`Expired`](crate::ErrorKind::Expired) if the event has been
    /// dropped, as [`PeerExited`](crate::ErrorKind::PeerExited) if its creator has gone, and as
    /// [`Timeout`](crate::ErrorKind::Timeout) if that gives no answer in five seconds.
    pub fn from_bytes(device: Device, bytes: &[u8]) -> Result<Self> {
        traced!("Event::from_bytes", [], {
            let handle = bytes
                .try_into()
                .map_err(|_| error!(Invalid, "these are not the bytes of a hipshare event"))?;
            let event = runtime()?.events.open_ipc_handle(device.0, handle)?;
            Shared::Token(handle).passed(Way::Import);
            Ok(Self::own(event, EventKind::Interprocess))
        })
    }

    /// Makes it stand for the work queued on `stream` so far.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        traced!("Event::record", [stream], Ok(runtime()?.events.record(self.handle()?, stream.queue()?)?))
    }

    /// Whether what it stands for is done.
    pub fn is_done(&self) -> Result<bool> {
        let runtime = runtime()?;
        let _beside = runtime.devices.beside_captures();
        Ok(runtime.events.query(self.handle()?)?)
    }

    /// Waits until [`Self::is_done`].
    pub fn synchronize(&self, timeout: Duration) -> Result<()> {
        traced!("Event::synchronize", [], {
            let (runtime, handle, deadline) = (runtime()?, self.handle()?, Deadline::after(timeout));
            let mut notice = WaitNotice::new(WaitKind::Event, None, deadline);
            let before_sleep = || {
                if self.1 == EventKind::Interprocess {
                    notice.post(|| Vec::from_iter(runtime.events.recorder(handle)));
                }
            };
            wait::poll((deadline, "an event"), before_sleep, || self.is_done())
        })
    }

    /// The time from an earlier event to this one, or zero if it was not earlier. Both must be done.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let milliseconds = runtime()?.events.elapsed_milliseconds(earlier.handle()?, self.handle()?)?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
