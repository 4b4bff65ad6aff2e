//! Keeps background work out of the way of the process's exit, during which drivers tear themselves down.

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::fork::PerProcess;

/// How long an exit waits for work, which may never end.
const PATIENCE: Duration = Duration::from_secs(1);

static EXITING: PerProcess<AtomicBool> = PerProcess::new();
static WORKING: PerProcess<AtomicUsize> = PerProcess::new();

/// Starts to watch for the exit. Call it after a driver has started, so that we hear of the exit first.
pub fn watch() {
    extern "C" fn at_exit() {
        EXITING.store(true, SeqCst);
        wait_until(|| WORKING.load(SeqCst) == 0);
    }
    static ONCE: Once = Once::new();
    once_at_exit(&ONCE, at_exit);
}

/// Whether the process is exiting, as far as [`watch`] has heard.
pub fn has_begun() -> bool {
    EXITING.load(SeqCst)
}

/// Holds an exit back for a while, from one of its handlers. False if the work was not done by then.
pub fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() >= PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}

/// Has an exit call `handler`, unless `once` has done that.
#[inline]
pub fn once_at_exit(once: &Once, handler: extern "C" fn()) {
    if !once.is_completed() {
        // A child would wait for ever for a thread that was in the middle of this.
        let _exclusion = crate::fork::exclude();
        // SAFETY: the handler is a plain function, which glibc runs before it unloads this library.
        once.call_once(|| unsafe {
            libc::atexit(handler);
        });
    }
}

/// Runs `work` unless the process is exiting, and holds the exit back meanwhile.
pub fn unless_exiting(work: impl FnOnce()) {
    struct Working;

    impl Drop for Working {
        fn drop(&mut self) {
            WORKING.fetch_sub(1, SeqCst);
        }
    }
    WORKING.fetch_add(1, SeqCst);
    let _working = Working;
    if !has_begun() {
        work();
    }
}
