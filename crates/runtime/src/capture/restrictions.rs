//! The calls that a capture forbids, and that spoil it. While there is none, each check is one load.

use std::cell::Cell;
use std::thread;

use super::{Capturable, Capture, CaptureMode, CapturePoint, Captures};
use crate::{Error, Result, ensure, error};

thread_local! {
    /// Which captures this thread lets forbid its calls.
    static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
}

impl CaptureMode {
    /// Makes this the calling thread's mode, and returns the one that it had.
    pub fn exchange(self) -> Self {
        THREAD_MODE.replace(self)
    }

    /// Runs a series of calls that no capture may stop halfway.
    pub(crate) fn relaxed<T>(calls: impl FnOnce() -> T) -> T {
        let mode = Self::Relaxed.exchange();
        let outcome = calls();
        mode.exchange();
        outcome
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

impl Captures {
    /// Spoils the chosen captures. True if there was one.
    #[inline]
    fn invalidate_if(&self, chosen: impl Fn(&Capture) -> bool) -> bool {
        self.any() && self.spoil(&chosen)
    }

    #[cold]
    fn spoil(&self, chosen: &dyn Fn(&Capture) -> bool) -> bool {
        let mut state = self.state.lock();
        let chosen = state.active.iter_mut().filter(|capture| chosen(capture));
        chosen.map(|capture| capture.valid = false).count() > 0
    }

    pub(crate) fn invalidate(&self, stream: &Capturable) {
        self.invalidate_if(|capture| capture.position(stream).is_some());
    }

    /// Spoils a stream's capture, and gives the error for `what` it cannot have.
    #[cold]
    pub(crate) fn refusal(&self, stream: &Capturable, what: &str) -> Error {
        self.invalidate(stream);
        error!(StreamCaptureUnsupported, "{what} cannot be captured; end the stream's capture first")
    }

    /// Spoils the capture that a point is in. False if that has ended.
    pub(crate) fn invalidate_at(&self, point: &CapturePoint) -> bool {
        self.invalidate_if(|capture| capture.id == point.capture)
    }

    /// Fails, and spoils the captures concerned, if any forbids this thread what cannot be captured.
    #[inline]
    pub fn forbid(&self, action: &str) -> Result<()> {
        ensure!(
            !self.invalidate_if(Capture::forbids_this_thread),
            StreamCaptureUnsupported,
            "{action} is not allowed during a stream capture, which is now spoilt; do it outside the capture, or \
             capture with hipStreamCaptureModeRelaxed"
        );
        Ok(())
    }

    /// Fails, and spoils the captures concerned, if a wait for `device` is forbidden or would cover one.
    #[inline]
    pub(crate) fn forbid_device_wait(&self, device: usize) -> Result<()> {
        let covers = |capture: &Capture| capture.streams().any(|stream| stream.device == device);
        ensure!(
            !self.invalidate_if(|capture| covers(capture) || capture.forbids_this_thread()),
            StreamCaptureUnsupported,
            "a device cannot be waited for during a stream capture, which is now spoilt; end the capture first"
        );
        Ok(())
    }

    /// Fails, and spoils the captures concerned, if work on the null stream would have to follow one.
    #[inline]
    pub(crate) fn forbid_null_stream(&self, device: usize) -> Result<()> {
        ensure!(
            !self.invalidate_if(|capture| capture.blocks_null(device)),
            StreamCaptureImplicit,
            "work on the null stream would follow a blocking stream that is being captured, whose capture is now \
             spoilt; queue it on a stream of your own, or capture a stream made with hipStreamNonBlocking"
        );
        Ok(())
    }
}
