//! Creates streams so that the driver always has some to spare.
//!
//! It makes them in batches of about 40, waits for every stream when it does, and reuses destroyed ones.

use std::ffi::c_uint;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::context::Context;
use super::stalls;
use super::sys::Handle;
use crate::Result;

const NON_BLOCKING: c_uint = 1;
/// At least this many streams can be created while one is stalled.
const SPARE: usize = 64;

#[derive(Default)]
pub(super) struct Stock {
    live: AtomicUsize,
    /// The most that have been live at once.
    peak: AtomicUsize,
}

pub(super) fn create(context: &Context, priority: i32) -> Result<Handle> {
    // SAFETY: the driver writes one handle.
    let stream = context.fetch("create a stream", |driver, out| unsafe {
        (driver.cuStreamCreateWithPriority)(out, NON_BLOCKING, priority)
    })?;
    context.streams.peak.fetch_max(context.streams.live.fetch_add(1, Relaxed) + 1, Relaxed);
    Ok(stream)
}

/// # Safety
/// `stream` comes from [`create`], and is not used again. The driver keeps it until its work is done.
pub(super) unsafe fn destroy(context: &Context, stream: Handle) {
    // SAFETY: as the caller promises.
    context.dispose(|driver| unsafe { (driver.cuStreamDestroy_v2)(stream) });
    context.streams.live.fetch_sub(1, Relaxed);
}

pub(super) fn stock_up(context: &Context) {
    let Stock { live, peak } = &context.streams;
    if live.load(Relaxed) + SPARE > peak.load(Relaxed) && !stalls::any() {
        for stream in (0..2 * SPARE).map_while(|_| create(context, 0).ok()).collect::<Vec<_>>() {
            // SAFETY: it was created just now.
            unsafe { destroy(context, stream) };
        }
    }
}
