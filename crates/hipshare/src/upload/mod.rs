//! Fills a new buffer from a source that is slower than the link, such as files.
//!
//! Several threads read, a chunk at a time. The caller's thread alone calls the driver, for whose locks they would
//! otherwise queue.

mod readers;
mod staging;

use std::num::NonZero;
use std::thread;
use std::time::Duration;

pub use readers::Contents;
use readers::{Chunk, Readers};
use staging::Staging;

use crate::process::runtime;
use crate::wait::check_interruption;
use crate::{Backend, Buffer, Device, Pool};

/// Smaller ones take more calls, and larger ones longer to pin.
const CHUNK: usize = 2 << 20;
/// A disk wants several requests at once, however few processors there are.
const FEWEST_THREADS: usize = 4;
/// About eight fill PCIe 5 from the page cache.
const MOST_THREADS: usize = 12;
/// The longest wait between two looks for an interruption.
const TICK: Duration = Duration::from_millis(25);

/// A buffer in a pool of its own, mapped so that a write faults. `contents` is called once for each thread, and
/// `progress` is told how many bytes have been read. All the threads have ended when this returns.
pub fn upload<C: Contents>(
    device: Device,
    size: usize,
    contents: impl Fn() -> C,
    progress: impl FnMut(usize),
) -> Result<Buffer, C::Error> {
    let _beside = runtime()?.devices.beside_captures();
    let buffer = Pool::new(device)?.allocate(size)?;
    buffer.bytes().synchronize(Duration::MAX)?;
    if size > 0 {
        fill(&buffer, contents, progress)?;
    }
    Ok(buffer.protected()?)
}

fn fill<C: Contents>(
    buffer: &Buffer,
    contents: impl Fn() -> C,
    mut progress: impl FnMut(usize),
) -> Result<(), C::Error> {
    let (device, size, start) = (buffer.device(), buffer.size(), buffer.as_ptr());
    let (processors, chunks) =
        (thread::available_parallelism().map_or(1, NonZero::get), size.div_ceil(CHUNK));
    let threads = processors.clamp(FEWEST_THREADS, MOST_THREADS).min(chunks);
    let at_once = chunks.min(2 * threads);
    // The cpu back end's memory is the host's, and is read straight into.
    let mut staging =
        if device.backend() == Backend::Cpu { None } else { Some(Staging::new(device, at_once)?) };
    // These are dropped first, and so end before the memory that they write goes.
    let readers = Readers::start(threads, contents)?;
    let (mut asked, mut done) = (0, 0);
    while done < size {
        while asked < size && asked - done < at_once * CHUNK {
            let on_host = match &mut staging {
                Some(staging) => staging.take()?,
                None => Some(start.addr() + asked),
            };
            let Some(on_host) = on_host else { break };
            let chunk = Chunk { offset: asked, size: CHUNK.min(size - asked), on_host };
            asked += chunk.size;
            // SAFETY: nothing else uses this slot until the chunk comes back, or this part of a buffer that no
            // other process knows yet. Both outlast the readers.
            unsafe { readers.ask(chunk) };
        }
        // The end of a copy wakes nobody, and is only microseconds away.
        let awaits_slot = asked < size && staging.as_ref().is_some_and(Staging::is_copying);
        match readers.next(if awaits_slot { Duration::ZERO } else { TICK })? {
            Some(chunk) => {
                if let Some(staging) = &mut staging {
                    // SAFETY: the chunk has the slot that it was given, and lies within the buffer.
                    unsafe { staging.copy(chunk.on_host, start.wrapping_add(chunk.offset), chunk.size)? };
                }
                done += chunk.size;
                progress(done);
            }
            None => thread::yield_now(),
        }
        check_interruption()?;
    }
    Ok(staging.as_ref().map_or(Ok(()), Staging::finish)?)
}
