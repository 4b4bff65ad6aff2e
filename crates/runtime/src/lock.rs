//! The runtime's locks, and the order in which a thread may take them. Debug builds check it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use hipshare_os::rank::{Ranked, SPINNING};
use hipshare_os::sync::lock_api::{self, GuardNoSend, RawMutex};
use hipshare_os::sync::{self};

pub(crate) type Mutex<const RANK: u32, T> = lock_api::Mutex<Ranked<sync::RawMutex, RANK>, T>;
pub(crate) type MutexGuard<'a, const RANK: u32, T> =
    lock_api::MutexGuard<'a, Ranked<sync::RawMutex, RANK>, T>;
pub(crate) type RwLock<const RANK: u32, T> = lock_api::RwLock<Ranked<sync::RawRwLock, RANK>, T>;
/// The lock on the memory's tables, under which no other is taken.
pub(crate) type SpinMutex<T> = lock_api::Mutex<Ranked<Spin, SPINNING>, T>;
pub(crate) type SpinGuard<'a, T> = lock_api::MutexGuard<'a, Ranked<Spin, SPINNING>, T>;

/// A graph's launch, or a cooperative one on several devices.
pub(crate) const GRAPH_LAUNCH: u32 = 0;
pub(crate) const GRAPH_STORE: u32 = 1;
/// The table of executable graphs, or one of their compiled programs or lists of launches.
pub(crate) const GRAPH_EXEC: u32 = 2;
pub(crate) const GRAPH_AREAS: u32 = 3;
/// The table of kernels and variables, or an image that is being loaded.
pub(crate) const REGISTRY: u32 = 4;
/// The table of events, or one event.
pub(crate) const EVENT: u32 = 5;
/// What streams have done with an interprocess event, or the rescuer's list.
pub(crate) const SHARED_EVENT: u32 = 6;
pub(crate) const VIRTUAL_MEMORY: u32 = 7;
pub(crate) const GROWTH: u32 = 8;
/// A heap's sockets, or its watch for dead peers.
pub(crate) const PEERS: u32 = 9;
/// The destroyed streams, or one stream's fence.
pub(crate) const STREAM: u32 = 10;
/// Captures, lists of streams, settings and notices, under which none of the above is needed.
pub(crate) const LEAF: u32 = 11;

const SPINS: u32 = 24;
const YIELDS: u32 = 100;
/// Backing off lets the holder's core keep the cache lines, and going further would starve waiters.
const MOST_PAUSES: u32 = 16;
const NAP: Duration = Duration::from_micros(20);

/// An allocation is a few dozen nanoseconds of work, and the two atomic exchanges of an ordinary mutex
/// would be a third of that. This one releases with a plain store. In return nobody is woken: waiters
/// spin, then yield, then poll, which suits a lock that is never held across a wait.
pub(crate) struct Spin(AtomicBool);

impl Spin {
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
unsafe impl RawMutex for Spin {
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
        !self.0.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
