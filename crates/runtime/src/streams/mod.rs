//! Streams: making and finding them, and the order of their work.

mod active;
mod foreign;
mod hints;
mod order;
mod progress;
mod tickets;

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use active::ActiveList;
use hipshare_os::sync::OnceCell;
pub use progress::Stream;
pub use tickets::Submitted;

use crate::capture::{Captures, StreamKind};
use crate::collections::Map;
use crate::devices::Devices;
use crate::handle::{Handle, StreamHandle};
use crate::lock::{Mutex, STREAM};
use crate::{Result, ensure, observer};

/// How many streams can be alive at once, besides the null streams.
const MAX_STREAMS: usize = 1 << 16;
const GENERATIONS: u32 = (1 << 24) - 1;
/// How many destroyed streams a creation usually asks the device about before it makes a new one.
const REUSE_ATTEMPTS: usize = 8;

/// Every stream that there is, or has been.
pub struct Streams {
    devices: &'static Devices,
    captures: &'static Captures,
    all: boxcar::Vec<Stream>,
    of_device: Box<[DeviceStreams]>,
    spares: Mutex<STREAM, Spares>,
}

#[derive(Default)]
struct DeviceStreams {
    null: OnceCell<&'static Stream>,
    /// Counts work queued on its blocking streams.
    blocking_work: AtomicU64,
    /// What that count was when the null stream last waited for them.
    blocking_work_joined: AtomicU64,
    active: ActiveList,
}

#[derive(Default)]
struct Spares {
    /// How many streams have a handle, or are about to get one.
    alive: usize,
    /// Destroyed streams, by device and priority. Their work may still be running.
    destroyed: Map<(usize, i32), VecDeque<u32>>,
}

impl Stream {
    /// Its handle; 0 for a null stream.
    pub fn handle(&self) -> StreamHandle {
        let generation = u64::from(self.generation.load(Acquire) & GENERATIONS);
        let bits = u64::from(StreamHandle::TAG) << 56 | generation << 32 | u64::from(self.index);
        StreamHandle(if generation % 2 == 1 { bits } else { 0 })
    }

    /// A number that no other stream of this runtime has, or has had.
    pub fn id(&self) -> u64 {
        (u64::from(self.generation.load(Acquire)) << 32) + u64::from(self.index) + 1
    }
}

impl Streams {
    pub(crate) fn new(devices: &'static Devices, captures: &'static Captures) -> Self {
        let of_device = (0..devices.count()).map(|_| DeviceStreams::default()).collect();
        Self { devices, captures, all: boxcar::Vec::new(), of_device, spares: Mutex::default() }
    }

    /// The stream with a [number](Stream::number), which may have been destroyed.
    #[inline]
    pub fn at(&self, index: u32) -> &Stream {
        &self.all[index as usize]
    }

    /// The stream that a handle names.
    #[inline]
    pub fn get(&'static self, handle: StreamHandle) -> Result<&'static Stream> {
        match self.all.get(handle.0 as u32 as usize) {
            Some(stream) if handle.0 != 0 && stream.handle() == handle => Ok(stream),
            _ => Err(StreamHandle::unknown(handle.0)),
        }
    }

    /// A device's null stream.
    #[inline]
    pub fn null(&'static self, device: usize) -> Result<&'static Stream> {
        self.of_device[device].null.get_or_try_init(|| self.add(device, None)).copied()
    }

    /// Makes a stream object; the null stream's, if it has no priority.
    #[cold]
    fn add(&'static self, device: usize, priority: Option<i32>) -> Result<&'static Stream> {
        let backend = self.devices.backend;
        let fences = [backend.create_fence(device, false)?, backend.create_fence(device, false)?];
        let queue = match priority {
            Some(priority) => backend.create_queue(device, priority)?,
            None => backend.default_queue(device)?,
        };
        self.devices.mark_in_use(device);
        let place = (device, priority.unwrap_or(0));
        let index = self.all.push_with(|index| {
            let queue = match observer::get() {
                Some(observer) => observer.wrap_queue(backend, device, priority.and(Some(index)), queue),
                None => queue,
            };
            Stream::new(backend, &self.of_device[device].active, index as u32, place, queue, fences)
        });
        Ok(&self.all[index])
    }

    /// A new stream. The priority is clamped to the device's range.
    pub fn create(&'static self, device: usize, blocking: bool, priority: i32) -> Result<&'static Stream> {
        let range = &self.devices.info(device).priorities;
        let priority = priority.clamp(*range.start(), *range.end());
        let mut spares = self.spares.lock();
        ensure!(
            spares.alive < MAX_STREAMS,
            OutOfMemory,
            "there are {MAX_STREAMS} streams already, which is the limit; destroy some"
        );
        spares.alive += 1;
        let reused = self.take_idle(spares.destroyed.entry((device, priority)).or_default());
        drop(spares);
        let stream = match reused {
            Some(stream) => stream,
            None => self.add(device, Some(priority)).inspect_err(|_| self.spares.lock().alive -= 1)?,
        };
        // A failure that the object's last stream never reported is not this one's.
        stream.forget_failures();
        *stream.hints.lock() = Default::default();
        stream.capturable.set_kind(if blocking { StreamKind::Blocking } else { StreamKind::NonBlocking });
        stream.generation.fetch_add(1, Release);
        Ok(stream)
    }

    /// Busy ones go to the back, so that a few that stay busy do not hide all the others.
    fn take_idle(&'static self, spare: &mut VecDeque<u32>) -> Option<&'static Stream> {
        // Asking about all of them at each doubling keeps their number within twice that of the busy ones.
        let attempts =
            if spare.len().is_power_of_two() { spare.len() } else { REUSE_ATTEMPTS.min(spare.len()) };
        for _ in 0..attempts {
            let stream = self.at(spare.pop_front()?);
            if stream.is_idle().unwrap_or(false) {
                return Some(stream);
            }
            spare.push_back(stream.index);
        }
        None
    }

    /// Destroys a stream without waiting. Its work still runs, and a capture that it began is dropped.
    pub fn destroy(&'static self, handle: StreamHandle) -> Result<()> {
        let stream = self.get(handle)?;
        self.captures.leave(&stream.capturable);
        let mut spares = self.spares.lock();
        // Of two threads that destroy one stream, the second finds it gone.
        self.get(handle)?.generation.fetch_add(1, Release);
        spares.alive -= 1;
        spares.destroyed.entry((stream.device(), stream.priority())).or_default().push_back(stream.index);
        Ok(())
    }

    /// Destroys a device's streams, waits for their work, and forgets what went wrong in it.
    pub(crate) fn reset(&'static self, device: usize) -> Result<()> {
        for (_, stream) in self.all.iter().filter(|(_, stream)| stream.device() == device) {
            // Another thread may destroy it first, which is as good.
            let _ = self.destroy(stream.handle());
        }
        if self.devices.is_in_use(device) {
            // A fault that is reported twice has spoilt the device for the life of the process.
            self.drain_device(device).or_else(|_| self.drain_device(device))?;
        }
        self.active_on(device).into_iter().for_each(Stream::forget_failures);
        Ok(())
    }
}
