//! Order with work that other libraries queue.
//!
//! Such work takes no tickets, so these calls ask the device, and take a ticket for what they find.

use hipshare_backend::{Command, Fence};

use super::{Stream, Streams};
use crate::Result;

impl Stream {
    /// Its place among the runtime's streams. A later stream may take the same place, and
    /// then the work of the two runs in order.
    pub fn number(&self) -> usize {
        self.index as usize
    }

    /// Whether it can be used now without spoiling a capture that another library has begun.
    pub fn may_be_asked(&self) -> bool {
        self.queue.may_be_asked()
    }

    /// The driver's handle for it; 0 for a null stream, and on cpu.
    pub fn native(&self) -> usize {
        self.queue.native()
    }
}

impl Streams {
    /// Whether the stream has unfinished work, whoever queued it. If so, its ticket now covers that.
    pub fn is_busy(&self, stream: &Stream) -> Result<bool> {
        if stream.is_idle()? {
            return Ok(false);
        }
        // SAFETY: it uses no address.
        unsafe { self.submit(stream, Command::Nothing) }.map(|_| true)
    }

    /// Holds `waiter`'s later work back until `other` has done what it has now.
    pub fn follow(&self, waiter: &Stream, other: &Stream) -> Result<()> {
        if waiter.index == other.index { Ok(()) } else { waiter.follow(other) }
    }

    /// Holds the stream's later work back until all that any library has queued on its device is done.
    /// False if that is done already. The stream must be a non-blocking one.
    pub fn follow_device(&self, stream: &Stream) -> Result<bool> {
        let link = stream.link.lock();
        if link.signal_device()? {
            return self.follow_fence(stream, &**link);
        }
        drop(link);
        let mut any_is_busy = false;
        for other in self.active_on(stream.device()) {
            if !other.is_idle()? {
                self.follow(stream, other)?;
                any_is_busy = true;
            }
        }
        Ok(any_is_busy)
    }

    /// Holds the stream's later work back until another library's stream has done what it has now.
    ///
    /// # Safety
    /// `native` is the driver's handle for a live stream of the same device.
    pub unsafe fn follow_native(&self, stream: &Stream, native: usize) -> Result<()> {
        let fence = self.devices.backend.create_fence(stream.device(), false)?;
        // SAFETY: the caller's promise.
        unsafe { fence.signal_native(native)? };
        self.follow_fence(stream, &*fence).map(drop)
    }

    /// [`Self::follow_native`], the other way round.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn hold_back_native(&self, stream: &Stream, native: usize) -> Result<()> {
        let fence = self.devices.backend.create_fence(stream.device(), false)?;
        stream.queue.signal(&*fence)?;
        // SAFETY: the caller's promise.
        unsafe { fence.hold_back_native(native) }.map_err(Into::into)
    }

    /// Even a wait that is over would cost an idle GPU a switch to this process, so none is queued.
    fn follow_fence(&self, stream: &Stream, fence: &dyn Fence) -> Result<bool> {
        if fence.is_done()? {
            return Ok(false);
        }
        // SAFETY: it uses no address.
        unsafe { self.submit(stream, Command::Wait(fence)) }.map(|_| true)
    }
}
