//! Locks whose whole state is their own word.
//!
//! A forked child makes calls, with locks of its own. Locks that park their waiters in one table for the
//! process would find parts of that table locked by threads that the child lacks.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

pub use once_cell::sync::OnceCell;
use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};
pub use rustix_futex_sync::{Mutex, MutexGuard, RawMutex, RawRwLock, RwLock, lock_api};

/// A word to sleep on, which costs its wakers no system call while nobody does. It is odd while somebody may be
/// asleep, and its upper bits count the wake-ups, so that a second sleeper cannot hide one from the first. In
/// shared memory any value is safe, and a sleeper's death costs one needless wake-up.
#[derive(Clone, Copy)]
pub struct Waker<'a>(pub &'a AtomicU32, pub Flags);

impl Waker<'_> {
    /// Says that this thread will sleep. It then looks once more for what it waits for.
    pub fn prepare(self) -> u32 {
        self.0.fetch_or(1, SeqCst) | 1
    }

    /// Sleeps, unless there has been a wake-up since [`Self::prepare`]. False if `timeout` has passed.
    pub fn sleep(self, prepared: u32, timeout: Duration) -> bool {
        futex::wait(self.0, self.1, prepared, Timespec::try_from(timeout).ok().as_ref())
            != Err(Errno::TIMEDOUT)
    }

    /// Wakes the sleepers, after a `SeqCst` store, or one under their lock, of what they wait for.
    #[inline]
    pub fn wake(self) {
        if self.0.fetch_update(SeqCst, SeqCst, |word| (word & 1 == 1).then(|| word.wrapping_add(1))).is_ok() {
            let _ = futex::wake(self.0, self.1, i32::MAX as u32);
        }
    }
}

/// A condition variable.
#[derive(Default)]
pub struct Condvar(AtomicU32);

impl Condvar {
    /// One that nobody waits on.
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Releases the lock and sleeps, until it is notified or for no reason.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_for(guard, Duration::MAX);
    }

    /// [`Self::wait`] for at most `timeout`. False if that has passed.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, timeout: Duration) -> bool {
        let waker = Waker(&self.0, Flags::PRIVATE);
        let prepared = waker.prepare();
        MutexGuard::unlocked(guard, || waker.sleep(prepared, timeout))
    }

    /// Waits while `condition` holds, for at most `timeout`.
    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: impl Fn(&T) -> bool,
        timeout: Duration,
    ) {
        let began = Instant::now();
        while condition(guard)
            && let Some(left) = timeout.checked_sub(began.elapsed())
        {
            self.wait_for(guard, left);
        }
    }

    /// Wakes all who wait. The caller has changed what they wait for under their lock.
    #[inline]
    pub fn notify_all(&self) {
        Waker(&self.0, Flags::PRIVATE).wake();
    }
}

/// Locks `mutex`, unless that takes longer than `patience`.
pub fn lock_within<Raw: lock_api::RawMutex, T>(
    mutex: &lock_api::Mutex<Raw, T>,
    patience: Duration,
) -> Option<lock_api::MutexGuard<'_, Raw, T>> {
    let began = Instant::now();
    loop {
        let guard = mutex.try_lock();
        if guard.is_some() || began.elapsed() >= patience {
            return guard;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}
