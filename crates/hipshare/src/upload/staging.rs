//! Slots of pinned memory, and their copies to a GPU.

use std::collections::VecDeque;

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::HostKind;
use hipshare_runtime::{Direction, EventKind};

use super::CHUNK;
use crate::process::runtime;
use crate::{Device, Event, Result, Stream, tensor};

/// The slots that no upload has. To free one would wait for all the work on every device, and spoil another
/// thread's graph capture.
static IDLE: PerProcess<Mutex<Vec<usize>>> = PerProcess::new();

/// A slot is known by its address, and has room for a chunk. Dropping this waits for the copies.
pub(super) struct Staging {
    stream: Stream,
    all: Vec<usize>,
    free: Vec<usize>,
    /// Oldest first, each with the end of its copy.
    copying: VecDeque<(usize, Event)>,
    spare_events: Vec<Event>,
}

impl Staging {
    pub fn new(device: Device, slots: usize) -> Result<Self> {
        let (stream, all) = (Stream::new(device)?, take_slots(device, slots)?);
        Ok(Self { stream, free: all.clone(), all, copying: VecDeque::new(), spare_events: Vec::new() })
    }

    /// A slot to write, if one is free or its copy is done.
    pub fn take(&mut self) -> Result<Option<usize>> {
        if self.free.is_empty()
            && self.copying.front().map_or(Ok(false), |(_, end)| end.is_done())?
            && let Some((slot, end)) = self.copying.pop_front()
        {
            self.free.push(slot);
            self.spare_events.push(end);
        }
        Ok(self.free.pop())
    }

    /// Starts to copy a slot to the device.
    ///
    /// # Safety
    /// The slot is from [`Self::take`], is given up, and has `size` bytes. So has `to`, until this is dropped.
    pub unsafe fn copy(&mut self, slot: usize, to: *mut u8, size: usize) -> Result<()> {
        let (device, queue) = (self.stream.device(), self.stream.queue()?);
        let end = self.spare_events.pop().map_or_else(|| Event::of_kind(device, EventKind::Plain), Ok)?;
        // SAFETY: the caller's promise.
        unsafe { tensor::copy(queue, (to, slot as *const u8), size, Direction::Inferred)? };
        runtime()?.events.record(end.handle()?, queue)?;
        self.copying.push_back((slot, end));
        Ok(())
    }

    pub fn is_copying(&self) -> bool {
        !self.copying.is_empty()
    }

    /// Waits for the copies.
    pub fn finish(&self) -> Result<()> {
        Ok(runtime()?.waits.synchronize_stream(self.stream.queue()?)?)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.finish().is_ok() {
            IDLE.lock().append(&mut self.all);
        }
    }
}

fn take_slots(device: Device, count: usize) -> Result<Vec<usize>> {
    let mut idle = IDLE.lock();
    let lacking = count.saturating_sub(idle.len());
    if lacking > 0 {
        let start = runtime()?.memory.allocate_host(device.0, lacking * CHUNK, HostKind::Pinned, 0)?;
        idle.extend((0..lacking).map(|slot| start + slot * CHUNK));
    }
    let left = idle.len() - count;
    Ok(idle.split_off(left))
}
