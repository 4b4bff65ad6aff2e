//! The process's exit, at which AMD's runtime would tear itself down.
//!
//! That waits for the null stream, for good if a gate stays closed, and frees what other threads' calls are using (6.3
//! to 7.2). It also frees a cooperative kernel's scratch memory twice (6.3 and 6.4). The gates cannot be opened, or
//! peers would be told of work that was done too early. But the runtime leaves everything to the kernel when it finds
//! itself in a forked child (6.3 to 7.2), so it is made to think so.

use std::ffi::c_void;
use std::sync::{Once, OnceLock};

use hipshare_os::{exit, fork, linkage};

use super::loader;

/// Call it after the runtime has started. Handlers run in the reverse of their order, so calls stop first.
pub(super) fn watch() {
    extern "C" fn other_process() -> libc::pid_t {
        0
    }
    extern "C" fn at_exit() {
        for slot in SLOTS.get().into_iter().flatten().filter(|_| !fork::in_child()) {
            // SAFETY: the signature is the same.
            unsafe { slot.redirect(other_process as *mut c_void) };
        }
    }
    static SLOTS: OnceLock<Vec<linkage::Slot>> = OnceLock::new();
    static ONCE: Once = Once::new();
    SLOTS.get_or_init(|| {
        linkage::slots(loader::loaded().inside(), |name| name == b"getpid").unwrap_or_default()
    });
    exit::once_at_exit(&ONCE, at_exit);
    exit::watch();
}
