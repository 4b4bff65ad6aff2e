//! Fences, as the driver's events.

use std::any::Any;
use std::ffi::c_uint;
use std::time::Duration;

use super::context::Context;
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
        self.context.with(|driver| unsafe { (driver.cuEventQuery)(self.event) }).is_ready("query an event")
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.context
            .with(|driver| unsafe { (driver.cuEventSynchronize)(self.event) })
            .settle("wait for an event")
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
}

impl Drop for CudaFence {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the driver keeps it until its record is done.
        self.context.dispose(|driver| unsafe { (driver.cuEventDestroy_v2)(self.event) });
    }
}
