//! What each thread has to itself: its current device and its per-thread streams.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use hipshare_runtime::{Code, Error, Runtime, Stream, StreamHandle};

use crate::call::Result;
use crate::pointers::handle;
use crate::process::{runtime, started};
use crate::types::{hipStream_t, hipStreamLegacy, hipStreamPerThread};

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    /// Whether the thread has set its device.
    static CHOSEN: Cell<bool> = const { Cell::new(false) };
    static STREAMS: RefCell<PerThreadStreams> = const { RefCell::new(PerThreadStreams(Vec::new())) };
}

/// One for each device that the thread has used one on. A reset of the device destroys it.
struct PerThreadStreams(Vec<(usize, StreamHandle)>);

impl Drop for PerThreadStreams {
    fn drop(&mut self) {
        if let Some(runtime) = started() {
            self.0.iter().for_each(|&(_, stream)| drop(runtime.streams.destroy(stream)));
        }
    }
}

/// The runtime and the current device.
#[inline(always)]
pub fn current() -> Result<(&'static Runtime, usize)> {
    Ok((runtime()?, DEVICE.get()))
}

/// The runtime and the device with this number.
pub fn device(number: c_int) -> Result<(&'static Runtime, usize)> {
    let runtime = runtime()?;
    Ok((runtime, runtime.devices.index(number)?))
}

/// Changes the current device.
pub fn set_device(number: c_int) -> Result<()> {
    DEVICE.set(device(number)?.1);
    CHOSEN.set(true);
    Ok(())
}

/// Changes the current device, unless the thread has set one.
pub fn suggest_device(device: usize) {
    if !CHOSEN.get() {
        DEVICE.set(device);
    }
}

/// The runtime and the stream that C code names.
#[inline(always)]
pub fn stream(stream: hipStream_t) -> Result<(&'static Runtime, &'static Stream)> {
    let runtime = runtime()?;
    let found = if stream > hipStreamPerThread {
        runtime.streams.get(handle(stream))
    } else if stream == hipStreamPerThread {
        per_thread_stream(runtime)
    } else {
        runtime.streams.null(DEVICE.get())
    };
    Ok((runtime, found?))
}

/// A few calls have another code for a stream that does not exist.
pub fn as_bad_handle(error: Error) -> Error {
    error.recode(Code::ContextIsDestroyed, Code::InvalidHandle)
}

/// What a stream means in a call whose name ends in `_spt`.
pub fn or_per_thread(stream: hipStream_t) -> hipStream_t {
    if stream.is_null() { hipStreamPerThread } else { stream }
}

/// The null stream, whatever the program's default stream is.
pub const NULL_STREAM: hipStream_t = hipStreamLegacy;

fn per_thread_stream(runtime: &'static Runtime) -> Result<&'static Stream> {
    let device = DEVICE.get();
    let find = |streams: &RefCell<PerThreadStreams>| {
        let streams = &mut streams.borrow_mut().0;
        let own = streams.iter().find(|(home, _)| *home == device);
        if let Some(stream) = own.and_then(|&(_, stream)| runtime.streams.get(stream).ok()) {
            return Ok(stream);
        }
        streams.retain(|(home, _)| *home != device);
        runtime.streams.create(device, true, 0).inspect(|stream| streams.push((device, stream.handle())))
    };
    // A thread that is exiting has lost its own, and the null stream comes after all their work.
    STREAMS.try_with(find).unwrap_or_else(|_| runtime.streams.null(device))
}
