//! What capture knows of a stream.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::{Error, Result};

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

/// The part of a stream that captures see. It is told from others by its address.
pub(crate) struct Capturable {
    pub(crate) device: usize,
    kind: AtomicU8,
    is_capturing: AtomicBool,
}

impl Capturable {
    /// That of a null stream.
    pub(crate) fn new(device: usize) -> Self {
        Self { device, kind: AtomicU8::new(StreamKind::Null as u8), is_capturing: AtomicBool::new(false) }
    }

    #[inline]
    pub(crate) fn kind(&self) -> StreamKind {
        match self.kind.load(Relaxed) {
            0 => StreamKind::Null,
            1 => StreamKind::Blocking,
            _ => StreamKind::NonBlocking,
        }
    }

    pub(crate) fn set_kind(&self, kind: StreamKind) {
        self.kind.store(kind as u8, Relaxed);
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> bool {
        self.is_capturing.load(Acquire)
    }

    pub(super) fn set_capturing(&self, is_capturing: bool) {
        self.is_capturing.store(is_capturing, Release);
    }

    /// Runs the check of work for this stream. Captured work may use what a launch has yet to allocate.
    #[inline(always)]
    pub(crate) fn check<T>(&self, check: impl Fn() -> Result<T>) -> Result<T> {
        check().or_else(|error| self.check_again(error, &check))
    }

    #[cold]
    fn check_again<T>(&self, error: Error, check: &dyn Fn() -> Result<T>) -> Result<T> {
        if self.is_capturing() { for_later(check) } else { Err(error) }
    }
}

thread_local! {
    static IS_FOR_LATER: Cell<bool> = const { Cell::new(false) };
}

/// Runs the checks of work that is for later, to which memory that is not allocated yet looks as if it were.
pub(crate) fn for_later<T>(check: impl FnOnce() -> T) -> T {
    let before = IS_FOR_LATER.replace(true);
    let outcome = check();
    IS_FOR_LATER.set(before);
    outcome
}

/// Whether this thread is in [`for_later`].
pub(crate) fn is_for_later() -> bool {
    IS_FOR_LATER.get()
}
