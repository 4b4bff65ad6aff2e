//! Fences, as the driver's events.

use std::any::Any;
use std::ffi::c_uint;
use std::sync::OnceLock;
use std::time::Duration;

use super::context::Context;
use super::loader;
use super::status::Status;
use super::sys::Handle;
use crate::{Fence, Result};

const DISABLE_TIMING: c_uint = 2;

pub(super) struct CudaFence {
    context: &'static Context,
    event: Handle,
}

impl CudaFence {
    pub fn new(context: &'static Context, timed: bool) -> Result<Self> {
        let flags = if timed { 0 } else { DISABLE_TIMING };
        // SAFETY: the driver writes one handle.
        let event =
            context.fetch("create an event", |driver, out| unsafe { (driver.cuEventCreate)(out, flags) })?;
        Ok(Self { context, event })
    }
}

/// The driver's event for a fence of this back end.
#[inline]
pub(super) fn event(fence: &dyn Fence) -> Handle {
    (fence as &dyn Any).downcast_ref::<CudaFence>().expect("a fence of the cuda back end").event
}

impl Fence for CudaFence {
    fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        let status = self.context.with_handle(|driver| unsafe { (driver.cuEventQuery)(self.event) });
        status.is_ready("query an event")
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        let status = self.context.with_handle(|driver| unsafe { (driver.cuEventSynchronize)(self.event) });
        status.settle("wait for an event")
    }

    fn since(&self, earlier: &dyn Fence) -> Result<(Duration, bool)> {
        // SAFETY: both events are live, and the driver writes one number.
        let milliseconds =
            self.context.fetch("measure the time between two events", |driver, out| unsafe {
                (driver.cuEventElapsedTime)(out, event(earlier), self.event)
            })?;
        let time = Duration::try_from_secs_f64(f64::from(milliseconds).abs() / 1e3).unwrap_or_default();
        Ok((time, milliseconds >= 0.0))
    }

    fn signal_device(&self) -> Result<bool> {
        /// `cuCtxRecordEvent`, which came with CUDA 12.5.
        static RECORD: OnceLock<Option<unsafe extern "C" fn(Handle, Handle) -> Status>> = OnceLock::new();
        // SAFETY: that is the function's signature.
        let record = RECORD.get_or_init(|| unsafe { loader::optional(b"cuCtxRecordEvent") });
        // SAFETY: the context and the event are live, and belong together.
        let status = self.context.with(|driver| unsafe {
            match record.map(|record| record(self.context.handle, self.event)) {
                None | Some(Status::NOT_SUPPORTED) => (driver.cuCtxSynchronize)(),
                Some(status) => status,
            }
        });
        status.settle("mark the work of a whole device").map(|()| true)
    }

    unsafe fn signal_native(&self, native: usize) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        let status =
            self.context.with(|driver| unsafe { (driver.cuEventRecord)(self.event, Handle(native)) });
        status.settle("record an event on another library's stream")
    }

    unsafe fn hold_back_native(&self, native: usize) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        let status =
            self.context.with(|driver| unsafe { (driver.cuStreamWaitEvent)(Handle(native), self.event, 0) });
        status.settle("make another library's stream wait for an event")
    }
}

impl Drop for CudaFence {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the driver keeps it until its record is done.
        self.context.dispose(|driver| unsafe { (driver.cuEventDestroy_v2)(self.event) });
    }
}
