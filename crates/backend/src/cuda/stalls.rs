//! Keeps clear of driver calls that wait while any stream is stalled.
//!
//! A stream that waits for a counter or a host function may stay stalled until the caller's next
//! step. Yet the driver waits for every stream when it loads code into a context, enlarges its stock
//! of streams, or unloads code. So the first two are done before a stream can stall, and unloading
//! is put off until none is stalled.

use std::sync::Arc;

use hipshare_os::sync::Mutex;

use super::context::Context;
use super::deferred::Deferred;
use super::fence::CudaFence;
use super::{module, streams};
use crate::Fence;

/// For each stream that has had work that can stall, a fence after the latest such work.
static MARKS: Mutex<Vec<Arc<CudaFence>>> = Mutex::new(Vec::new());
static POSTPONED: Deferred<Box<dyn FnOnce() + Send>> = Deferred::new();

/// Counts a stream as stalled whenever `mark` is not done, and forgets it once nobody else has it.
pub(super) fn watch(mark: &Arc<CudaFence>) {
    let mut marks = MARKS.lock();
    if marks.len() == marks.capacity() {
        marks.retain(|mark| Arc::strong_count(mark) > 1 || is_pending(mark));
    }
    marks.push(mark.clone());
}

fn is_pending(mark: &CudaFence) -> bool {
    mark.is_done().is_ok_and(|done| !done)
}

/// Whether a stream may be stalled now.
pub(super) fn any() -> bool {
    MARKS.lock().iter().any(|mark| is_pending(mark))
}

/// Does what could not be done once a stream of `context` has stalled.
pub(super) fn prepare(context: &Context) {
    module::load_all(context);
    streams::stock_up(context);
}

/// Runs `release` now, or at a later wait if a stream is stalled.
pub(super) fn release_when_clear(release: impl FnOnce() + Send + 'static) {
    if !hipshare_os::fork::in_child() {
        POSTPONED.push(Box::new(release));
        release_postponed();
    }
}

#[inline]
pub(super) fn release_postponed() {
    if !POSTPONED.is_empty() && !any() {
        POSTPONED.take().into_iter().for_each(|release| release());
    }
}
