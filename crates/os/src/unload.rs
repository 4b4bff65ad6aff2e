//! Tells a library's unloading from the process's exit, since both run the library's destructors.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_EXIT: AtomicBool = AtomicBool::new(false);

/// Makes [`is_exit`] reliable in the destructors of all that has been constructed so far. An exit runs
/// handlers in the reverse of their order, and `dlclose` runs only the library's own.
pub fn watch() {
    extern "C" fn at_exit() {
        if !IS_EXIT.swap(true, Relaxed) {
            keep_every_library();
        }
    }
    // SAFETY: the handler is a plain function, which glibc runs before it unloads this library.
    unsafe { libc::atexit(at_exit) };
}

/// Makes sure that no destructor's `dlclose` unmaps code that is still running, or registered.
pub fn keep_every_library() {
    for name in crate::linkage::loaded_libraries() {
        // SAFETY: these flags load nothing.
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// Whether a destructor is being run by the process's exit, which unmaps nothing.
pub fn is_exit() -> bool {
    IS_EXIT.load(Relaxed)
}
