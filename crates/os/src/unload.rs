//! Tells a library's unloading from the process's exit, since both run the library's destructors.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_EXIT: AtomicBool = AtomicBool::new(false);

/// Makes [`is_exit`] reliable in the destructors of all that has been constructed so far. An exit runs
/// handlers in the reverse of their order, and `dlclose` runs only the library's own.
pub fn watch() {
    extern "C" fn at_exit() {
        IS_EXIT.store(true, Relaxed);
    }
    // SAFETY: the handler is a plain function, which glibc runs before it unloads this library.
    unsafe { libc::atexit(at_exit) };
}

/// Whether a destructor is being run by the process's exit.
pub fn is_exit() -> bool {
    IS_EXIT.load(Relaxed)
}
