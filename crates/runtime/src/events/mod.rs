//! Events: points in a stream that the host, other streams and other processes can wait for.

mod rescuer;
mod shared;

use std::sync::Arc;

use hipshare_backend::{Command, Fence};
use rescuer::Rescuer;
use shared::SharedEvent;

use crate::capture::{Action, CapturePoint, Captures};
use crate::devices::Devices;
use crate::handle::{EventHandle, Table};
use crate::lock::{EVENT, Mutex, RwLock};
use crate::memory::Memory;
use crate::report::Reporter;
use crate::streams::{Stream, Streams, Submitted};
use crate::{Result, bail, ensure, error};

/// Every event, and the streams' waits for those of other processes.
pub struct Events {
    devices: &'static Devices,
    captures: &'static Captures,
    streams: &'static Streams,
    memory: &'static Memory,
    reporter: &'static Reporter,
    table: RwLock<EVENT, Table<EventHandle, Arc<Event>>>,
    rescuer: Rescuer,
}

/// What an event can do besides ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Plain,
    Timed,
    /// Other processes can open, record and wait for it.
    Interprocess,
}

pub(crate) struct Event {
    device: usize,
    signal: Signal,
    /// Held across a record or a wait, so that it agrees with the fence.
    last: Mutex<EVENT, Last>,
}

enum Signal {
    Local { fence: Box<dyn Fence>, timed: bool },
    Shared(Arc<SharedEvent>),
}

/// This process's latest record of an event.
#[derive(Clone)]
enum Last {
    Never,
    Queued(&'static Stream, Submitted),
    Captured(CapturePoint),
}

impl Event {
    /// The stream and place of the latest record, which the host can wait for unless it was captured.
    fn recorded(&self, captures: &Captures) -> Result<Option<(&'static Stream, Submitted)>> {
        let last = self.last.lock().clone();
        match last {
            Last::Queued(stream, record) => Ok(Some((stream, record))),
            Last::Captured(point) if captures.invalidate_at(&point) => {
                bail!(
                    CapturedEvent,
                    "the event was last recorded in a capture, so it stands for no real work"
                )
            }
            _ => Ok(None),
        }
    }

    /// Raises the mark of a record's stream, now that the fence has been seen done.
    #[inline]
    fn note_done(&self, stream: &Stream, record: Submitted) {
        // If another thread has recorded the event since, the fence may have answered for that record.
        let is_latest = |last: &Last| matches!(*last, Last::Queued(other, latest) if other.index == stream.index && latest == record);
        if record.proves > stream.done() && is_latest(&self.last.lock()) {
            stream.reached(record.proves);
        }
    }
}

impl Events {
    pub(crate) fn new(
        devices: &'static Devices,
        captures: &'static Captures,
        streams: &'static Streams,
        memory: &'static Memory,
        reporter: &'static Reporter,
    ) -> Self {
        Self {
            devices,
            captures,
            streams,
            memory,
            reporter,
            table: RwLock::default(),
            rescuer: Rescuer::default(),
        }
    }

    /// A new event, for the streams of `device` to record.
    pub fn create(&'static self, device: usize, kind: EventKind) -> Result<EventHandle> {
        let timed = kind == EventKind::Timed;
        let signal = match kind {
            EventKind::Interprocess => Signal::Shared(SharedEvent::create(self, device)?),
            _ => Signal::Local { fence: self.devices.backend.create_fence(device, timed)?, timed },
        };
        Ok(self.add_event(device, signal))
    }

    fn add_event(&self, device: usize, signal: Signal) -> EventHandle {
        self.table.write().insert(Arc::new(Event { device, signal, last: Mutex::new(Last::Never) }))
    }

    fn event(&self, handle: EventHandle) -> Result<Arc<Event>> {
        self.table.read().get(handle).cloned()
    }

    pub(crate) fn device(&self, handle: EventHandle) -> Result<usize> {
        Ok(self.table.read().get(handle)?.device)
    }

    /// Destroys an event without waiting. Queued records and waits still take effect.
    pub fn destroy(&self, handle: EventHandle) -> Result<()> {
        let event = self.table.write().remove(handle);
        event.map(drop)
    }

    /// The bytes by which another process opens an interprocess event.
    pub fn ipc_handle(&self, handle: EventHandle) -> Result<[u8; 64]> {
        match &self.event(handle)?.signal {
            Signal::Shared(shared) => shared.export(),
            Signal::Local { .. } => bail!(
                InvalidConfiguration,
                "only an interprocess event has a handle; create it with hipEventInterprocess | hipEventDisableTiming"
            ),
        }
    }

    /// A new event of `device` that is the same as another process's.
    pub fn open_ipc_handle(&'static self, device: usize, handle: &[u8; 64]) -> Result<EventHandle> {
        Ok(self.add_event(device, Signal::Shared(SharedEvent::open(self, device, handle)?)))
    }

    pub(crate) fn reset(&self, device: usize) {
        let doomed = self.table.read().select(|event| event.device == device);
        doomed.into_iter().for_each(|event| drop(self.destroy(event)));
    }

    /// The event, if `stream` can record it.
    #[inline]
    pub(crate) fn recordable(&self, handle: EventHandle, stream: &Stream) -> Result<Arc<Event>> {
        let event = self.event(handle)?;
        ensure!(
            matches!(event.signal, Signal::Shared(_)) || event.device == stream.device(),
            InvalidHandle,
            "the event belongs to device {} and the stream to device {}; create it on the stream's device",
            event.device,
            stream.device()
        );
        Ok(event)
    }

    /// Makes the event stand for the work queued on `stream` so far.
    pub fn record(&self, handle: EventHandle, stream: &'static Stream) -> Result<()> {
        let event = self.recordable(handle, stream)?;
        let is_shared = matches!(event.signal, Signal::Shared(_));
        if stream.is_capturing() {
            if is_shared {
                self.captures.add(&stream.capturable, Action::Record(handle))?;
            }
            let point = self.captures.point(&stream.capturable)?;
            *event.last.lock() = Last::Captured(point);
            return Ok(());
        }
        let mut last = event.last.lock();
        let record = match &event.signal {
            // SAFETY: it uses no address.
            Signal::Local { fence, .. } => unsafe { self.streams.submit(stream, Command::Signal(&**fence))? },
            Signal::Shared(shared) => shared.record(stream)?,
        };
        *last = Last::Queued(stream, record);
        Ok(())
    }

    /// Holds the stream's later work back until what the event stands for now is done.
    pub fn wait(&self, stream: &'static Stream, handle: EventHandle) -> Result<()> {
        let event = self.event(handle)?;
        let (mut last, is_shared) = (event.last.lock(), matches!(event.signal, Signal::Shared(_)));
        if let Last::Captured(point) = &*last {
            let point = point.clone();
            drop(last);
            // Once the capture is over, what counts is an interprocess event's latest record anywhere.
            if !is_shared || self.captures.is_active_at(&point) {
                return self.captures.wait(&stream.capturable, &point);
            }
            last = event.last.lock();
        }
        if stream.is_capturing() && is_shared {
            drop(last);
            return self.captures.add(&stream.capturable, Action::Wait(handle)).map(drop);
        }
        if stream.is_capturing() && matches!(*last, Last::Queued(..)) {
            drop(last);
            self.captures.invalidate(&stream.capturable);
            bail!(
                StreamCaptureIsolation,
                "a capturing stream can wait only for events recorded in the same capture; for others, pass \
                 hipEventWaitExternal"
            );
        }
        match (&event.signal, &*last) {
            (Signal::Shared(shared), _) => shared.hold_back(stream),
            (Signal::Local { fence, .. }, &Last::Queued(other, record)) if record.ticket > other.done() => {
                // SAFETY: it uses no address.
                unsafe { self.streams.submit(stream, Command::Wait(&**fence))? };
                stream.note_awaited(other, record.proves);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Whether what the event stands for is done.
    pub fn query(&self, handle: EventHandle) -> Result<bool> {
        let event = self.event(handle)?;
        let recorded = event.recorded(self.captures)?;
        let fence = match &event.signal {
            Signal::Shared(shared) => return shared.query(),
            Signal::Local { fence, .. } => fence,
        };
        let Some((stream, record)) = recorded else { return Ok(true) };
        let done = fence.is_done()?;
        if done {
            event.note_done(stream, record);
            self.memory.release_finished();
        }
        Ok(done)
    }

    /// The process that an interprocess event is waiting for, if any.
    pub fn recorder(&self, handle: EventHandle) -> Option<hipshare_ipc::Who> {
        match &self.event(handle).ok()?.signal {
            Signal::Shared(shared) => shared.latest_recorder(),
            Signal::Local { .. } => None,
        }
    }

    /// Waits until what the event stands for is done.
    pub fn synchronize(&self, handle: EventHandle) -> Result<()> {
        let event = self.event(handle)?;
        match (&event.signal, event.recorded(self.captures)?) {
            (Signal::Shared(shared), recorded) => {
                shared.synchronize()?;
                if let Some((stream, _)) = recorded {
                    stream.poll();
                }
            }
            (Signal::Local { fence, .. }, Some((stream, record))) => {
                fence.synchronize()?;
                event.note_done(stream, record);
            }
            (Signal::Local { .. }, None) => {}
        }
        self.memory.settle();
        Ok(())
    }

    /// The milliseconds from one timed event's record to another's.
    pub fn elapsed_milliseconds(&self, start: EventHandle, stop: EventHandle) -> Result<f32> {
        let (start, stop) = (self.event(start)?, self.event(stop)?);
        ensure!(
            start.device == stop.device,
            InvalidHandle,
            "the events belong to different devices, whose clocks differ"
        );
        let (earlier, later) = (start.timer(self.captures)?, stop.timer(self.captures)?);
        ensure!(
            earlier.is_done()? && later.is_done()?,
            NotReady,
            "an event has not been reached yet; synchronise it first"
        );
        let (time, in_order) = later.since(earlier)?;
        Ok(time.as_secs_f32() * if in_order { 1000.0 } else { -1000.0 })
    }
}

impl Event {
    fn timer(&self, captures: &Captures) -> Result<&dyn Fence> {
        let Signal::Local { fence, timed: true } = &self.signal else {
            bail!(InvalidHandle, "the event keeps no time; create it without hipEventDisableTiming");
        };
        self.recorded(captures)?
            .map(|_| &**fence)
            .ok_or_else(|| error!(InvalidHandle, "the event has not been recorded"))
    }
}
