//! A forked child's exit.
//!
//! Once a kernel that may print has run, one of the runtime's destructors spins until the thread for that has ended (6.3
//! and 6.4 at least). A child has no such thread. So there those destructors have a time limit, after which the exit goes
//! on with the next.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use hipshare_os::fork;

/// Of the processor's time.
const MICROSECONDS: libc::suseconds_t = 50_000;

static STATUS: AtomicI32 = AtomicI32::new(0);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn set_timer(microseconds: libc::suseconds_t) {
    let [it_interval, it_value] = [0, microseconds].map(|tv_usec| libc::timeval { tv_sec: 0, tv_usec });
    // SAFETY: it reads one structure.
    unsafe {
        libc::setitimer(libc::ITIMER_VIRTUAL, &libc::itimerval { it_interval, it_value }, ptr::null_mut())
    };
}

extern "C" fn go_on(_signal: c_int) {
    // SAFETY: glibc takes an exit within an exit to the handlers that are left.
    unsafe { libc::exit(STATUS.load(Relaxed)) }
}

extern "C" fn start_timer(status: c_int, _: *mut c_void) {
    if fork::in_child() {
        STATUS.store(status, Relaxed);
        // SAFETY: the handler is a plain function, and the set is ours.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigaddset(&mut signals, libc::SIGVTALRM);
            libc::signal(libc::SIGVTALRM, go_on as *const () as libc::sighandler_t);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
        }
        set_timer(MICROSECONDS);
    }
}

extern "C" fn stop_timer(_status: c_int, _: *mut c_void) {
    if fork::in_child() {
        set_timer(0);
    }
}

/// Sets the limit for the destructors of what `load` loads. Handlers run in the reverse of their order.
pub(super) fn limit_destructors<T>(load: impl FnOnce() -> T) -> T {
    // SAFETY: both are plain functions.
    let register = |handler| unsafe { on_exit(handler, ptr::null_mut()) };
    register(stop_timer);
    let loaded = load();
    register(start_timer);
    loaded
}
