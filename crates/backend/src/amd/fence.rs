//! Fences. A queue may still be holding a signal back on the host, so an event alone would not do.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::sync::Mutex;

use super::device::{Executor, Gpu};
use super::gate::Gate;
use super::status::fetch;
use super::stream::{Event, Stream};
use super::sys::Handle;
use super::{foreign, helpers};
use crate::executor::Ticket;
use crate::{Error, ErrorKind, Fence, Result};

/// A point that is reached when a job has run, and then an event is done.
#[derive(Clone, Default)]
pub(super) struct Mark {
    pub job: Option<(Arc<Executor>, Ticket)>,
    pub event: Option<Arc<Event>>,
    /// The stream that the event was recorded on, if that is another library's.
    pub foreign: Option<Stream>,
}

impl Mark {
    /// Whether its event has been recorded, and so stands for all of it.
    pub fn is_recorded(&self) -> bool {
        self.job.as_ref().is_none_or(|(executor, ticket)| executor.has_reached(*ticket))
    }

    pub fn is_done(&self) -> Result<bool> {
        Ok(self.is_recorded() && self.event.as_ref().map_or(Ok(true), |event| event.is_done())?)
    }

    pub fn wait(&self) -> Result<()> {
        if let Some((executor, ticket)) = &self.job {
            executor.wait_for(*ticket);
        }
        self.event.as_ref().map_or(Ok(()), |event| event.wait())
    }

    /// Makes a stream that other libraries use wait for it.
    pub fn hold_back(self, public: Stream) -> Result<()> {
        let turn = (!self.is_recorded()).then(|| Gate::await_turn(public));
        let Some(turn) = turn.filter(|_| !self.is_recorded()) else {
            return self.event.map_or(Ok(()), |event| public.follow(&event));
        };
        let gate = Gate::close(public, &turn)?;
        helpers::run(public.gpu, move || self.wait().map(|()| gate.open()))
    }
}

pub(super) struct AmdFence {
    gpu: &'static Gpu,
    timed: bool,
    is_shared: bool,
    /// One, unless it stands for a whole device.
    marks: Mutex<Vec<Mark>>,
}

impl AmdFence {
    /// `is_shared` says whether other libraries use the device.
    pub fn new(gpu: &'static Gpu, timed: bool, is_shared: bool) -> Self {
        Self { gpu, timed, is_shared, marks: Mutex::default() }
    }

    #[inline]
    pub fn of(fence: &dyn Fence) -> &Self {
        (fence as &dyn Any).downcast_ref().expect("a fence of the amd back end")
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.marks.lock().clone()
    }

    /// Makes it stand for an event that `record` records, or has a job record. The last event is used again unless
    /// somebody is still waiting for it.
    pub fn signal(&self, record: impl FnOnce(Arc<Event>) -> Result<Mark>) -> Result<()> {
        let mut marks = self.marks.lock();
        let unused =
            marks.first().and_then(|mark| mark.event.as_ref()).filter(|it| Arc::strong_count(it) == 1);
        let event = match unused {
            Some(event) => event.clone(),
            None => Arc::new(Event::create(self.gpu, self.timed)?),
        };
        let mark = record(event)?;
        marks.clear();
        marks.push(mark);
        Ok(())
    }

    fn event(&self) -> Result<Arc<Event>> {
        let event = self.marks.lock().first().and_then(|mark| mark.event.clone());
        event.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the event has no time: record it, and wait for it")
        })
    }

    /// DLPack calls the null stream 1 on CUDA, as HIP does its legacy stream.
    fn stream(&self, native: usize) -> Stream {
        Stream { gpu: self.gpu, handle: if native == 1 { Handle::NULL } else { Handle(native) } }
    }
}

impl Fence for AmdFence {
    fn is_done(&self) -> Result<bool> {
        self.marks.lock().iter().try_fold(true, |so_far, mark| Ok(so_far && mark.is_done()?))
    }

    fn synchronize(&self) -> Result<()> {
        self.marks().iter().try_for_each(Mark::wait)
    }

    fn since(&self, earlier: &dyn Fence) -> Result<(Duration, bool)> {
        let (start, end) = (Self::of(earlier).event()?, self.event()?);
        // SAFETY: both events are live, and the runtime writes one number.
        let milliseconds = fetch("measure the time between two events", |driver, out| unsafe {
            (driver.hipEventElapsedTime)(out, start.0, end.0)
        })?;
        let time = Duration::try_from_secs_f64(f64::from(milliseconds).abs() / 1e3).unwrap_or_default();
        Ok((time, milliseconds >= 0.0))
    }

    fn signal_device(&self) -> Result<bool> {
        if self.is_shared {
            *self.marks.lock() = foreign::mark_device(self.gpu)?;
        }
        Ok(self.is_shared)
    }

    unsafe fn signal_native(&self, native: usize) -> Result<()> {
        self.signal(|event| {
            let stream = self.stream(native);
            stream.record(&event).map(|()| Mark { job: None, event: Some(event), foreign: Some(stream) })
        })
    }

    unsafe fn hold_back_native(&self, native: usize) -> Result<()> {
        self.marks().into_iter().try_for_each(|mark| mark.hold_back(self.stream(native)))
    }
}
