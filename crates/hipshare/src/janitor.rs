//! The thread that lets go of things while the program makes no calls.
//!
//! Whoever leaves it something asks for a round. A chore that is not finished asks for the next one, so
//! with nothing under way the thread sleeps without a timeout.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::process::{self, Lazy};
use crate::{passing, pool};

/// The milliseconds until a round that a peer may be waiting for.
pub(crate) const SOON: u64 = 10;
/// The milliseconds until a round that only gives memory back.
pub(crate) const LATER: u64 = 200;
const NEVER: u64 = u64::MAX;

type Chore = Box<dyn FnMut() -> bool + Send>;

static WANTED: AtomicU64 = AtomicU64::new(NEVER);
static THREAD: Lazy<Thread> = Lazy::new();
static CHORES: Mutex<Vec<Chore>> = Mutex::new(Vec::new());

/// Asks for a round within this many milliseconds.
#[inline]
pub(crate) fn rouse(within: u64) {
    if WANTED.load(SeqCst) > within
        && let Ok(thread) = THREAD.get_or_make(|| process::spawn("hipshare-tidy", run))
    {
        WANTED.fetch_min(within, SeqCst);
        thread.unpark();
    }
}

/// Calls `chore` now, and then at each round until it says that it is finished.
pub(crate) fn persist(mut chore: impl FnMut() -> bool + Send + 'static) {
    if !chore() {
        CHORES.lock().push(Box::new(chore));
        rouse(SOON);
    }
}

fn run() {
    loop {
        while WANTED.load(SeqCst) == NEVER {
            thread::park();
        }
        let began = Instant::now();
        while let Some(left) = Duration::from_millis(WANTED.load(SeqCst)).checked_sub(began.elapsed()) {
            thread::park_timeout(left);
        }
        WANTED.store(NEVER, SeqCst);
        // A bug in one round must not pin memory for good.
        let _ = catch_unwind(AssertUnwindSafe(round));
    }
}

/// Lets go of all that this process need no longer hold.
pub(crate) fn let_go() {
    let mut chores = std::mem::take(&mut *CHORES.lock());
    chores.retain_mut(|chore| !chore());
    passing::end_finished_pins();
    if !chores.is_empty() {
        CHORES.lock().append(&mut chores);
        rouse(LATER);
    }
}

fn round() {
    let_go();
    passing::tidy();
    pool::tidy();
    if process::known().catch_up() {
        rouse(LATER);
    }
}
