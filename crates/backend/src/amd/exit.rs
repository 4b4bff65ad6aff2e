//! The process's exit, at which AMD's runtime tears itself down.
//!
//! That waits for the null stream, for good if a gate stays closed, and frees what other threads' calls are using.
//! The gates cannot be opened, or peers would be told of work that was done too early. But the runtime leaves
//! everything to the kernel when it finds itself in a forked child (6.3 to 7.2), so it is made to think so.

use std::ffi::c_void;
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use hipshare_os::{exit, fork, linkage};

use super::loader;

static USES: AtomicUsize = AtomicUsize::new(0);

/// Something that a teardown would wait for, or break: a call that has not returned, or a gate.
pub(super) struct InUse(());

impl InUse {
    #[inline]
    pub fn new() -> Self {
        USES.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for InUse {
    #[inline]
    fn drop(&mut self) {
        USES.fetch_sub(1, SeqCst);
    }
}

/// Call it after the runtime has started. Handlers run in the reverse of their order, so calls stop first.
pub(super) fn watch() {
    extern "C" fn other_process() -> libc::pid_t {
        0
    }
    extern "C" fn at_exit() {
        if !fork::in_child() && USES.load(SeqCst) > 0 {
            for slot in
                linkage::slots(loader::loaded().inside(), |name| name == b"getpid").unwrap_or_default()
            {
                // SAFETY: the signature is the same.
                unsafe { slot.redirect(other_process as *mut c_void) };
            }
        }
    }
    static ONCE: Once = Once::new();
    exit::once_at_exit(&ONCE, at_exit);
    exit::watch();
}
