//! Making, finding and waiting for streams.

mod hints;
mod order;
mod progress;
mod tickets;
mod words;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hipshare_os::sync::Mutex;
pub use progress::Stream;
pub(crate) use tickets::{Submitted, Touches};
pub use words::{MAX_WORD_OPERATIONS, WordAction, WordOperation};

use crate::handle::{Handled, handle};
use crate::{Map, Result, Runtime, bail, ensure};

/// How many streams can be alive at once, besides the null streams.
const MAX_STREAMS: usize = 1 << 16;
const GENERATIONS: u32 = (1 << 24) - 1;
/// How many destroyed streams a creation usually asks the device about before it makes a new one.
const REUSE_ATTEMPTS: usize = 8;

handle!(
    /// Names a stream other than a null stream.
    StreamHandle for Stream, 0x51, "stream", ContextIsDestroyed
);

/// How a stream is ordered with the others of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// The device's null stream, whose work follows all earlier work on blocking streams.
    Null = 0,
    /// Its work follows all earlier work on the null stream.
    Blocking = 1,
    /// It is ordered with no other.
    NonBlocking = 2,
}

#[derive(Default)]
pub(crate) struct Streams {
    all: boxcar::Vec<Stream>,
    stock: Mutex<Stock>,
    /// Held while a null stream is made.
    starting: Mutex<()>,
}

#[derive(Default)]
struct Stock {
    /// How many streams have a handle, or are about to get one.
    alive: usize,
    /// Destroyed streams, by device and priority. Their work may still be running.
    spare: Map<(usize, i32), VecDeque<u32>>,
}

impl Streams {
    #[inline]
    pub(crate) fn at(&self, index: u32) -> &Stream {
        &self.all[index as usize]
    }

    /// Every stream, destroyed ones too.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.all.iter().map(|(_, stream)| stream)
    }

    pub(crate) fn on(&self, device: usize) -> impl Iterator<Item = &Stream> {
        self.iter().filter(move |stream| stream.device() == device)
    }
}

impl Stream {
    /// Its handle; 0 for a null stream.
    pub fn handle(&self) -> StreamHandle {
        let generation = u64::from(self.generation.load(Acquire) & GENERATIONS);
        let bits = u64::from(Self::TAG) << 56 | generation << 32 | u64::from(self.index);
        StreamHandle(if generation % 2 == 1 { bits } else { 0 })
    }

    /// A number that no other stream of this runtime has, or has had.
    pub fn id(&self) -> u64 {
        (u64::from(self.generation.load(Acquire)) << 32) + u64::from(self.index) + 1
    }
}

impl Runtime {
    /// The stream that a handle names.
    #[inline]
    pub fn stream(&'static self, handle: StreamHandle) -> Result<&'static Stream> {
        match self.streams.all.get(handle.0 as u32 as usize) {
            Some(stream) if handle.0 != 0 && stream.handle() == handle => Ok(stream),
            _ => Err(Stream::unknown(handle.0)),
        }
    }

    /// A device's null stream.
    #[inline]
    pub fn null_stream(&'static self, device: usize) -> Result<&'static Stream> {
        match self.devices[device].null_stream.get() {
            Some(stream) => Ok(stream),
            None => self.start_null_stream(device),
        }
    }

    #[cold]
    fn start_null_stream(&'static self, device: usize) -> Result<&'static Stream> {
        let _starting = self.streams.starting.lock();
        let cell = &self.devices[device].null_stream;
        if let Some(stream) = cell.get() {
            return Ok(stream);
        }
        let stream = self.add_stream(device, None)?;
        Ok(cell.get_or_init(|| stream))
    }

    /// Makes a stream object; the null stream's, if it has no priority.
    fn add_stream(&'static self, device: usize, priority: Option<i32>) -> Result<&'static Stream> {
        let fences = [self.backend.create_fence(device, false)?, self.backend.create_fence(device, false)?];
        let queue = match priority {
            Some(priority) => self.backend.create_queue(device, priority)?,
            None => self.backend.default_queue(device)?,
        };
        self.devices[device].in_use.store(true, Relaxed);
        let place = (device, priority.unwrap_or(0));
        let index = self.streams.all.push_with(|index| {
            let queue = match self.settings.checked {
                // `hipshare check` would take the trace's polls for the program's own waits, and miss races.
                true => queue,
                false => {
                    hipshare_trace::watch_queue(self.backend(), device, priority.and(Some(index)), queue)
                }
            };
            Stream::new(self.backend(), index as u32, place, queue, fences)
        });
        Ok(&self.streams.all[index])
    }

    /// A new stream. The priority is clamped to the device's range.
    pub fn create_stream(
        &'static self,
        device: usize,
        blocking: bool,
        priority: i32,
    ) -> Result<&'static Stream> {
        let range = &self.info(device).priorities;
        let priority = priority.clamp(*range.start(), *range.end());
        let mut stock = self.streams.stock.lock();
        ensure!(
            stock.alive < MAX_STREAMS,
            OutOfMemory,
            "there are {MAX_STREAMS} streams already, which is the limit; destroy some"
        );
        stock.alive += 1;
        let reused = self.take_idle(stock.spare.entry((device, priority)).or_default());
        drop(stock);
        let stream = match reused {
            Some(stream) => stream,
            None => self
                .add_stream(device, Some(priority))
                .inspect_err(|_| self.streams.stock.lock().alive -= 1)?,
        };
        // A failure that the object's last stream never reported is not this one's.
        let _ = self.take_failure(stream);
        *stream.hints.lock() = Default::default();
        stream.set_kind(if blocking { StreamKind::Blocking } else { StreamKind::NonBlocking });
        stream.generation.fetch_add(1, Release);
        Ok(stream)
    }

    /// Busy ones go to the back, so that a few that stay busy do not hide all the others.
    fn take_idle(&'static self, spare: &mut VecDeque<u32>) -> Option<&'static Stream> {
        // Asking about all of them at each doubling keeps their number within twice that of the busy ones.
        let attempts =
            if spare.len().is_power_of_two() { spare.len() } else { REUSE_ATTEMPTS.min(spare.len()) };
        for _ in 0..attempts {
            let stream = self.streams.at(spare.pop_front()?);
            if stream.is_idle().unwrap_or(false) {
                return Some(stream);
            }
            spare.push_back(stream.index);
        }
        None
    }

    /// Destroys a stream without waiting. Its work still runs, and a capture that it began is dropped.
    pub fn destroy_stream(&'static self, handle: StreamHandle) -> Result<()> {
        let stream = self.stream(handle)?;
        self.leave_capture(stream);
        let mut stock = self.streams.stock.lock();
        // Of two threads that destroy one stream, the second finds it gone.
        self.stream(handle)?.generation.fetch_add(1, Release);
        stock.alive -= 1;
        stock.spare.entry((stream.device(), stream.priority())).or_default().push_back(stream.index);
        Ok(())
    }

    /// Waits for the stream's work, and reports what went wrong in it.
    pub fn synchronize_stream(&'static self, stream: &'static Stream) -> Result<()> {
        self.prepare_to_wait(stream)?;
        stream.drain()?;
        self.settle();
        self.take_failure(stream)
    }

    /// Whether the stream's work is done. If so, it reports what went wrong in it.
    pub fn query_stream(&'static self, stream: &'static Stream) -> Result<bool> {
        self.prepare_to_wait(stream)?;
        let idle = stream.is_idle()?;
        if idle {
            self.release_finished();
        }
        self.take_failure(stream).map(|()| idle)
    }

    /// Fails, and spoils the capture, if the stream is in one.
    #[inline]
    pub fn refuse_capture(&self, stream: &Stream, what: &str) -> Result<()> {
        if stream.capturing.load(Acquire) {
            self.invalidate_capture(stream);
            bail!(StreamCaptureUnsupported, "{what} cannot be captured; end the stream's capture first");
        }
        Ok(())
    }

    #[inline]
    fn prepare_to_wait(&'static self, stream: &'static Stream) -> Result<()> {
        self.refuse_capture(stream, "the host's wait for a stream")?;
        match stream.kind() {
            StreamKind::Null => self.order(stream),
            _ => self.forbid_during_capture("waiting for a stream, or asking about one,"),
        }
    }
}
