//! What happens at `fork`: the child closes our descriptors, and starts a new generation.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicIsize, AtomicPtr, AtomicU32, Ordering};

use rustix::mm::{Advice, madvise};

use crate::sync::{Mutex, MutexGuard};

/// The number of live [`Exclusion`]s, or [`FORKING`]. Not an `RwLock`, because exclusions nest.
static GATE: AtomicIsize = AtomicIsize::new(0);
const FORKING: isize = -1;
static GENERATION: AtomicU32 = AtomicU32::new(0);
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
    Generation::current().0 != 0
}

/// Says which process of a line of forks made something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    /// This process's.
    #[inline]
    pub fn current() -> Self {
        Self(GENERATION.load(Ordering::Relaxed))
    }

    /// Whether it is an ancestor's, whose threads, descriptors and mappings this process lacks.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self != Self::current()
    }
}

/// A value that a forked child starts afresh. The parent's is left as it is there, since a thread that
/// the child lacks may have been changing it.
pub struct PerProcess<T>(AtomicPtr<(Generation, T)>, PhantomData<T>);

impl<T: Default> PerProcess<T> {
    /// One that makes its value at first use.
    #[expect(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    #[cold]
    fn start(&self, old: *mut (Generation, T)) -> &T {
        watch();
        let new = Box::into_raw(Box::new((Generation::current(), T::default())));
        if self.0.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: another thread was first, so nobody else has seen this box.
            drop(unsafe { Box::from_raw(new) });
        }
        self
    }
}

impl<T: Default> std::ops::Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        let pointer = self.0.load(Ordering::Acquire);
        // SAFETY: it is null, or a box that is not freed while `self` lives.
        match unsafe { pointer.as_ref() } {
            Some((generation, value)) if !generation.is_inherited() => value,
            _ => self.start(pointer),
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let pointer = *self.0.get_mut();
        // SAFETY: it is null, or a box that nothing borrows any more.
        unsafe {
            if pointer.as_ref().is_some_and(|(generation, _)| !generation.is_inherited()) {
                drop(Box::from_raw(pointer));
            }
        }
    }
}

/// Says whether children get a range that is whole shared mappings. By default they get none of ours.
pub fn set_inherited(range: &Range<usize>, is_inherited: bool) -> std::io::Result<()> {
    let advice = if is_inherited { Advice::LinuxDoFork } else { Advice::LinuxDontFork };
    // SAFETY: the advice leaves the contents alone.
    Ok(unsafe { madvise(range.start as _, range.len(), advice) }?)
}

/// Keeps other threads from forking while it lives. Hold it briefly, and never across a wait.
#[must_use]
pub struct Exclusion(());

/// Holds forks back, so that a descriptor or mapping can be made and protected in one step.
pub fn exclude() -> Exclusion {
    crate::rank::may_be_slow();
    watch();
    let enter = |count| (count != FORKING).then_some(count + 1);
    while GATE.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_err() {
        std::thread::yield_now();
    }
    Exclusion(())
}

impl Exclusion {
    pub(crate) fn descriptors(&self) -> MutexGuard<'_, BTreeSet<RawFd>> {
        DESCRIPTORS.lock()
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
    GENERATION.fetch_add(1, Ordering::Relaxed);
    for descriptor in std::mem::take(&mut *DESCRIPTORS.lock()) {
        // SAFETY: an `Fd` owns the descriptor, and does not close one that it has inherited.
        unsafe { libc::close(descriptor) };
    }
    GATE.store(0, Ordering::Release);
}
