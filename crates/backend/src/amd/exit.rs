//! The process's exit, at which AMD's runtime would tear itself down.
//!
//! That waits for the null stream, for good if a gate stays closed, and frees what other threads' calls are using (6.3
//! to 7.2). It also frees a cooperative kernel's scratch memory twice (6.3 and 6.4). The gates cannot be opened, or
//! peers would be told of work that was done too early. But the runtime leaves everything to the kernel when it finds
//! itself in a forked child (6.3 to 7.2), so it is made to think so.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Once, OnceLock};

use hipshare_os::{exit, fork, linkage};

use super::device::{self, Gpu};
use super::status::Status;
use super::sys::Handle;
use super::{gate, loader};

/// Set when calls have stopped.
static WAS_DRAINED: OnceLock<bool> = OnceLock::new();

thread_local!(static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) });

pub(super) fn mark_own_thread() {
    IS_OWN_THREAD.set(true);
}

/// Whether a call that the exit has stopped may count as done. The jobs of our threads may not, since their work never ran.
pub(super) fn leaves_nothing_to_wait_for() -> bool {
    !IS_OWN_THREAD.get() && WAS_DRAINED.get() == Some(&true)
}

/// Static destructors may yet let go of memory that peers reuse at once.
fn drain() -> bool {
    let driver = &loader::loaded().driver;
    let is_idle = |gpu: &Arc<Gpu>| {
        let null = (!gpu.private_queues().is_empty()).then_some(Handle::NULL);
        let mut streams = gpu.streams.lock().clone().into_iter().chain(null);
        // SAFETY: the streams are never destroyed, and the runtime's destructors have not run.
        streams.all(|stream| unsafe {
            let _ = (driver.hipSetDevice)(gpu.index() as c_int);
            (driver.hipStreamQuery)(stream) != Status::NOT_READY
        })
    };
    !gate::any_is_closed() && exit::wait_until(|| device::all().iter().all(is_idle))
}

/// Call it after the runtime has started. Handlers run in the reverse of their order, so calls stop first.
pub(super) fn watch() {
    extern "C" fn other_process() -> libc::pid_t {
        0
    }
    extern "C" fn at_exit() {
        if fork::in_child() {
            return;
        }
        WAS_DRAINED.get_or_init(drain);
        for slot in SLOTS.get().into_iter().flatten() {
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
