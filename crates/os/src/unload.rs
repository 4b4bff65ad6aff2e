//! Tells a library's unloading from the process's exit, since both run the library's destructors.

use std::ffi::{CStr, CString, c_int, c_void};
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

/// Makes sure that no destructor's `dlclose` unmaps code that is still running.
fn keep_every_library() {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader gives a description with a name, and the pointer from below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into()) };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: `note` takes that list, and these flags load nothing.
    unsafe {
        libc::dl_iterate_phdr(Some(note), (&raw mut names).cast());
        for name in names {
            libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// Whether a destructor is being run by the process's exit, which unmaps nothing.
pub fn is_exit() -> bool {
    IS_EXIT.load(Relaxed)
}
