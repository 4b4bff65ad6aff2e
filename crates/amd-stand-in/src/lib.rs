//! Stands in for AMD's kernel driver and its gfx90a GPUs, under AMD's real runtime. `scripts/with-amd` preloads it.
//!
//! | Part | Stands in for |
//! | --- | --- |
//! | `hooks`, `libdrm` | The ways into the kernel: the C library's calls, and libdrm_amdgpu |
//! | `driver` | amdkfd and amdgpu: topology, buffers, page tables and events |
//! | `gpu` | The command processor and the copy engines |
//! | `isa` | The compute units |
//!
//! Every process has a driver and GPUs of its own. Processes meet in the buffers, which are memfds, and in the count
//! of used memory. Nothing runs until a process opens a device. The crate knows nothing of hipshare or of any test.

mod driver;
mod gpu;
mod hooks;
mod isa;
mod libdrm;
mod settings;
mod worker;

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

/// Ends the process at once, with `message` as its last line.
fn quit(status: i32, message: &str) -> ! {
    // SAFETY: null flushes every stream, which is always allowed.
    unsafe { libc::fflush(ptr::null_mut()) };
    eprintln!("{message}");
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(status) }
}

/// Ends the process with the status of a skipped test.
fn skip(what: &str) -> ! {
    quit(77, &format!("skipped: the stand-in cannot interpret {what}"))
}

/// A panic ends the process, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
