//! Locks whose whole state is their own word.
//!
//! A forked child makes calls, with locks of its own. Locks that park their waiters in one table for the
//! process would find parts of that table locked by threads that the child lacks.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};
pub use rustix_futex_sync::{Mutex, MutexGuard, RawMutex, RawRwLock, RwLock, lock_api};

/// A condition variable that makes no system call when nobody is asleep. Its word is odd while somebody may be,
/// and counts the notifications, so that one which clears the mark also ends the sleep that set it.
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
        let (marked, timeout) = (self.0.fetch_or(1, Relaxed) | 1, Timespec::try_from(timeout).ok());
        MutexGuard::unlocked(guard, || futex::wait(&self.0, Flags::PRIVATE, marked, timeout.as_ref()))
            != Err(Errno::TIMEDOUT)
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
        if self.0.fetch_update(Relaxed, Relaxed, |word| (word & 1 == 1).then(|| word.wrapping_add(1))).is_ok()
        {
            let _ = futex::wake(&self.0, Flags::PRIVATE, i32::MAX as u32);
        }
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

/// A value that is made on first use, by one thread, in a way that may fail.
pub struct Lazy<T>(std::sync::OnceLock<T>, Mutex<()>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(std::sync::OnceLock::new(), Mutex::new(()))
    }
}

impl<T> Lazy<T> {
    /// The value, if it has been made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// The value. If `make` fails, the next call tries again.
    #[inline]
    pub fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _making = self.1.lock();
        self.get().map_or_else(|| make().map(|value| self.0.get_or_init(|| value)), Ok)
    }

    /// Waits for another thread to finish making it.
    pub fn wait(&self) -> &T {
        self.0.wait()
    }
}
