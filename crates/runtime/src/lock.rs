//! The lock on the allocation paths.
//!
//! An allocation is a few dozen nanoseconds of work, and the two atomic exchanges of an ordinary mutex
//! would be a third of that. This one releases with a plain store. In return nobody is woken: waiters
//! spin, then yield, then poll, which suits a lock that is never held across a wait.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use hipshare_os::sync::lock_api::{self, GuardNoSend, RawMutex};
use hipshare_os::sync::note_spinning_lock;

pub(crate) type BriefMutex<T> = lock_api::Mutex<Brief, T>;
pub(crate) type BriefGuard<'a, T> = lock_api::MutexGuard<'a, Brief, T>;

const SPINS: u32 = 24;
const YIELDS: u32 = 100;
/// Backing off lets the holder's core keep the cache lines, and going further would starve waiters.
const MOST_PAUSES: u32 = 16;
const NAP: Duration = Duration::from_micros(20);

pub(crate) struct Brief(AtomicBool);

impl Brief {
    #[cold]
    fn wait(&self) {
        let mut attempt = 0u32;
        loop {
            match attempt {
                ..SPINS => (0..MOST_PAUSES.min(1 << attempt)).for_each(|_| std::hint::spin_loop()),
                SPINS..YIELDS => std::thread::yield_now(),
                _ => std::thread::sleep(NAP),
            }
            if !self.0.load(Relaxed) && self.try_lock() {
                return;
            }
            attempt = attempt.saturating_add(1);
        }
    }
}

// SAFETY: the flag is set by one acquiring exchange at a time, and cleared with a releasing store.
unsafe impl RawMutex for Brief {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let is_taken = !self.0.swap(true, Acquire);
        if is_taken {
            note_spinning_lock(true);
        }
        is_taken
    }

    #[inline]
    unsafe fn unlock(&self) {
        note_spinning_lock(false);
        self.0.store(false, Release);
    }
}
