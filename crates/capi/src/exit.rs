//! Gives the work that is queued when `main` returns a moment to finish, so that a last kernel still prints.

use std::ffi::{c_int, c_void};

use crate::process::started;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// A program that gives up may have destroyed what its work uses. And while another thread's exit waited, `main` could
/// return, and replace the status.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    // SAFETY: the call has no preconditions.
    let is_main_thread = unsafe { libc::gettid() } as u32 == std::process::id();
    if let Some(runtime) = started().filter(|_| status == 0 && is_main_thread) {
        runtime.backend().finish_before_exit();
    }
}

pub fn watch() {
    // SAFETY: the handler is a plain function, and this library is never unloaded.
    unsafe { on_exit(at_exit, std::ptr::null_mut()) };
}
