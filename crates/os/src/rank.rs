//! Locks that a thread must take in the order of their ranks. A debug build panics if it does not.

use crate::sync::lock_api::{GuardNoSend, RawMutex, RawRwLock};

/// The last rank, for a lock whose waiters spin.
pub const SPINNING: u32 = u64::BITS - 1;

thread_local! {
    /// A bit for each rank that this thread holds.
    static HELD: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// Marks something slow. A debug build panics if this thread holds a lock whose waiters spin.
#[inline(always)]
#[track_caller]
pub fn may_be_slow() {
    debug_assert!(HELD.get() >> SPINNING == 0, "a slow call was made under a spinning lock");
}

/// A raw lock with a rank.
pub struct Ranked<Raw, const RANK: u32>(Raw);

impl<Raw, const RANK: u32> Ranked<Raw, RANK> {
    #[inline(always)]
    fn enter(lock: impl FnOnce()) {
        debug_assert!(
            HELD.get() >> RANK == 0,
            "a lock of rank {RANK} was taken under one of rank {}",
            HELD.get().ilog2()
        );
        lock();
        Self::set_held(true);
    }

    /// An attempt that does not wait cannot deadlock, so it is allowed in any order.
    #[inline(always)]
    fn attempted(is_taken: bool) -> bool {
        if is_taken {
            Self::set_held(true);
        }
        is_taken
    }

    #[inline(always)]
    fn set_held(is_held: bool) {
        if cfg!(debug_assertions) {
            HELD.set(HELD.get() & !(1 << RANK) | u64::from(is_held) << RANK);
        }
    }
}

// SAFETY: the inner lock does all the locking.
unsafe impl<Raw: RawMutex, const RANK: u32> RawMutex for Ranked<Raw, RANK> {
    const INIT: Self = Self(Raw::INIT);
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        Self::enter(|| self.0.lock());
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        Self::attempted(self.0.try_lock())
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        Self::set_held(false);
        // SAFETY: the caller's promise.
        unsafe { self.0.unlock() }
    }
}

// SAFETY: the inner lock does all the locking.
unsafe impl<Raw: RawRwLock, const RANK: u32> RawRwLock for Ranked<Raw, RANK> {
    const INIT: Self = Self(Raw::INIT);
    type GuardMarker = GuardNoSend;

    fn lock_shared(&self) {
        Self::enter(|| self.0.lock_shared());
    }

    fn try_lock_shared(&self) -> bool {
        Self::attempted(self.0.try_lock_shared())
    }

    unsafe fn unlock_shared(&self) {
        Self::set_held(false);
        // SAFETY: the caller's promise.
        unsafe { self.0.unlock_shared() }
    }

    fn lock_exclusive(&self) {
        Self::enter(|| self.0.lock_exclusive());
    }

    fn try_lock_exclusive(&self) -> bool {
        Self::attempted(self.0.try_lock_exclusive())
    }

    unsafe fn unlock_exclusive(&self) {
        Self::set_held(false);
        // SAFETY: the caller's promise.
        unsafe { self.0.unlock_exclusive() }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::sync::{self, lock_api};

    #[test]
    fn locks_are_taken_in_the_order_of_their_ranks() {
        let outer = lock_api::RwLock::<Ranked<sync::RawRwLock, 1>, _>::new(());
        let [inner, twin] = [(); 2].map(lock_api::Mutex::<Ranked<sync::RawMutex, 2>, _>::new);
        let panics = |take: &dyn Fn()| catch_unwind(AssertUnwindSafe(take)).is_err();
        assert!(!panics(&|| drop((outer.read(), inner.lock()))));
        assert!(!panics(&|| drop((inner.lock(), outer.try_write()))));
        assert!(panics(&|| drop((inner.lock(), outer.read()))));
        assert!(panics(&|| drop((inner.lock(), twin.lock()))));
        assert!(!panics(&|| drop(outer.write())), "a panic leaves no rank held");
    }

    #[test]
    #[should_panic = "under a spinning lock"]
    fn nothing_slow_runs_under_a_spinning_lock() {
        let lock = lock_api::Mutex::<Ranked<sync::RawMutex, SPINNING>, _>::new(());
        let _held = lock.lock();
        may_be_slow();
    }
}
