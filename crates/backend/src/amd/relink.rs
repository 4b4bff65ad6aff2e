//! Sends some of the runtime's calls elsewhere, in a HIP program.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use hipshare_os::linkage;
use libloading::Library;

const AT_THREAD_EXIT: &[u8] = b"__cxa_thread_atexit";

type Destructor = unsafe extern "C" fn(*mut c_void);

struct Destructors(Vec<(Destructor, *mut c_void)>);

impl Drop for Destructors {
    fn drop(&mut self) {
        // SAFETY: the runtime has asked for each, and is never unloaded.
        self.0.drain(..).rev().for_each(|(destructor, object)| unsafe { destructor(object) });
    }
}

/// The C library's takes the loader's lock at a thread's first call of the runtime (6.3 to 7.2). A plug-in's constructor
/// holds that, and may be waiting for the thread. Our C library's own thread-locals do without it.
extern "C" fn at_thread_exit(destructor: Destructor, object: *mut c_void, _library: *mut c_void) -> c_int {
    thread_local!(static LISTED: RefCell<Destructors> = const { RefCell::new(Destructors(Vec::new())) });
    let _ = LISTED.try_with(|listed| listed.borrow_mut().0.push((destructor, object)));
    0
}

fn symbol(library: &Library, name: &[u8]) -> Option<NonNull<c_void>> {
    // SAFETY: only the address is taken.
    NonNull::new(*unsafe { library.get::<*mut c_void>(name) }.ok()?)
}

/// The runtime calls some of its own exports, and the loader gives it ours (6.3 to 7.2). `RTLD_DEEPBIND` would cure
/// that too, and break a program that has its own `malloc` or a sanitizer. False if it could not be done.
pub(super) fn beside_our_library(library: &Library) -> bool {
    // SAFETY: it only looks.
    let first = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"hipInit".as_ptr()) };
    let Some(own) = symbol(library, b"hipInit").filter(|own| !first.is_null() && own.as_ptr() != first)
    else {
        return true;
    };
    // SAFETY: each is the function that the library meant, or has its contract.
    let redirect = |slot: &linkage::Slot| unsafe {
        match slot.name.to_bytes() {
            AT_THREAD_EXIT => slot.redirect(at_thread_exit as *mut c_void),
            name => symbol(library, name).is_none_or(|function| slot.redirect(function.as_ptr())),
        }
    };
    let slots = linkage::slots(own, |name| name.starts_with(b"hip") || name == AT_THREAD_EXIT);
    slots.is_some_and(|slots| slots.iter().all(redirect))
}
