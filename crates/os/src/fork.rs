//! What happens at `fork`: the child closes our descriptors and refuses further work.

use std::collections::BTreeSet;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// The number of live [`Exclusion`]s, or [`FORKING`]. Not an `RwLock`, because exclusions nest.
static GATE: AtomicIsize = AtomicIsize::new(0);
const FORKING: isize = -1;
static IN_CHILD: AtomicBool = AtomicBool::new(false);
/// Locked only under an [`Exclusion`], so a child never finds it locked.
static DESCRIPTORS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

/// Makes every later fork of this process a child in the sense of [`in_child`].
pub fn watch() {
    static ONCE: Once = Once::new();
    // SAFETY: the handlers are plain functions, and glibc drops them if this library is unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(after_in_parent), Some(after_in_child));
    });
}

/// Whether this process was forked from one that had called [`watch`].
#[inline]
pub fn in_child() -> bool {
    IN_CHILD.load(Ordering::Relaxed)
}

/// Keeps other threads from forking while it lives. Hold it briefly, and never across a wait.
#[must_use]
pub struct Exclusion(());

/// Holds forks back, so that a descriptor or mapping can be made and protected in one step.
pub fn exclude() -> Exclusion {
    watch();
    let enter = |count| (count != FORKING).then_some(count + 1);
    while GATE.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_err() {
        std::thread::yield_now();
    }
    Exclusion(())
}

impl Exclusion {
    pub(crate) fn descriptors(&self) -> MutexGuard<'_, BTreeSet<RawFd>> {
        DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        GATE.fetch_sub(1, Ordering::Release);
    }
}

extern "C" fn before() {
    while GATE.compare_exchange_weak(0, FORKING, Ordering::Acquire, Ordering::Relaxed).is_err() {
        std::thread::yield_now();
    }
}

extern "C" fn after_in_parent() {
    GATE.store(0, Ordering::Release);
}

extern "C" fn after_in_child() {
    // A grandchild must not close the numbers again: they may name the child's own files by now.
    if !IN_CHILD.swap(true, Ordering::Relaxed) {
        for &descriptor in DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            // SAFETY: an `Fd` owns the descriptor, and does not close it in a child.
            unsafe { libc::close(descriptor) };
        }
    }
    GATE.store(0, Ordering::Release);
}
