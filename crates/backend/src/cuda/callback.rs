//! Host code that the driver calls.
//!
//! No driver call may be made on the driver's thread, and any destructor might make one. So what the
//! driver has finished with is put aside, and dropped by the next thread that waits or queues host code.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::deferred::Deferred;
use crate::HostFunction;

static RETIRED: Deferred<Box<dyn Send>> = Deferred::new();

/// Drops what the driver has finished with.
#[inline]
pub(super) fn sweep() {
    if !RETIRED.is_empty() {
        drop(RETIRED.take());
    }
}

/// # Safety
/// `data` comes from `Box::<T>::into_raw`, and is not used again.
pub(super) unsafe extern "C" fn retire<T: Send + 'static>(data: *mut c_void) {
    // SAFETY: as the caller promises.
    RETIRED.push(unsafe { Box::from_raw(data.cast::<T>()) });
}

/// # Safety
/// `data` points at a live [`HostFunction`].
pub(super) unsafe extern "C" fn run(data: *mut c_void) {
    // SAFETY: as the caller promises.
    let function = unsafe { &*data.cast::<HostFunction>() };
    // The panic has been printed, and must not unwind into the driver.
    let _ = catch_unwind(AssertUnwindSafe(&**function));
}

/// # Safety
/// `data` comes from `Box::<HostFunction>::into_raw`, and is not used again.
pub(super) unsafe extern "C" fn run_once(data: *mut c_void) {
    // SAFETY: as the caller promises.
    unsafe {
        run(data);
        retire::<HostFunction>(data);
    }
}
