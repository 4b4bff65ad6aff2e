//! The calls that a capture forbids, and that spoil it. While there is none, each check is one load.

use std::cell::Cell;
use std::sync::atomic::Ordering::Acquire;
use std::thread;

use super::capture::Capture;
use super::{CaptureMode, CapturePoint};
use crate::{Result, Runtime, Stream, ensure};

thread_local! {
    /// Which captures this thread lets forbid its calls.
    static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
}

impl CaptureMode {
    /// Makes this the calling thread's mode, and returns the one that it had.
    pub fn exchange(self) -> Self {
        THREAD_MODE.replace(self)
    }
}

impl Capture {
    fn forbids_this_thread(&self) -> bool {
        match (self.mode, THREAD_MODE.get()) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => self.thread == thread::current().id(),
        }
    }
}

impl Runtime {
    /// Spoils the chosen captures. True if there was one.
    #[inline]
    fn invalidate(&self, chosen: impl Fn(&Capture) -> bool) -> bool {
        self.graphs.capture_count.load(Acquire) > 0 && self.spoil(&chosen)
    }

    #[cold]
    fn spoil(&self, chosen: &dyn Fn(&Capture) -> bool) -> bool {
        let mut store = self.store();
        let chosen = store.captures.active.iter_mut().filter(|capture| chosen(capture));
        chosen.map(|capture| capture.valid = false).count() > 0
    }

    pub(crate) fn invalidate_capture(&self, stream: &Stream) {
        self.invalidate(|capture| capture.position(stream).is_some());
    }

    /// Spoils the capture that a point is in. False if that has ended.
    pub(crate) fn invalidate_capture_at(&self, point: &CapturePoint) -> bool {
        self.invalidate(|capture| capture.id == point.capture)
    }

    /// Fails, and spoils the captures concerned, if any forbids this thread what cannot be captured.
    #[inline]
    pub fn forbid_during_capture(&self, action: &str) -> Result<()> {
        ensure!(
            !self.invalidate(Capture::forbids_this_thread),
            StreamCaptureUnsupported,
            "{action} is not allowed during a stream capture, which is now spoilt; do it outside the capture, or \
             capture with hipStreamCaptureModeRelaxed"
        );
        Ok(())
    }

    /// Fails, and spoils the captures concerned, if a wait for `device` is forbidden or would cover one.
    #[inline]
    pub(crate) fn forbid_device_wait(&self, device: usize) -> Result<()> {
        let covers = |capture: &Capture| capture.streams().any(|stream| stream.device() == device);
        ensure!(
            !self.invalidate(|capture| covers(capture) || capture.forbids_this_thread()),
            StreamCaptureUnsupported,
            "a device cannot be waited for during a stream capture, which is now spoilt; end the capture first"
        );
        Ok(())
    }

    /// Fails, and spoils the captures concerned, if work on the null stream would have to follow one.
    #[inline]
    pub(crate) fn forbid_implicit_capture(&self, device: usize) -> Result<()> {
        ensure!(
            !self.invalidate(|capture| capture.blocks_null(device)),
            StreamCaptureImplicit,
            "work on the null stream would follow a blocking stream that is being captured, whose capture is now \
             spoilt; queue it on a stream of your own, or capture a stream made with hipStreamNonBlocking"
        );
        Ok(())
    }
}
