//! The short wait that comes before a sleep, since waking a thread takes longer than most work.

use std::cell::Cell;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_micros(50);
/// A yield this long gave the core to somebody's whole time slice, which a sleeper would have cut short.
const LOST_SLICE: Duration = Duration::from_micros(500);
const MOST_CROWDING: u32 = 1024;

thread_local! {
    /// Doubles at each lost slice, and falls at each spin that loses none.
    static CROWDING: Cell<u32> = const { Cell::new(0) };
    /// How many of this thread's next waits go straight to sleep.
    static SKIPS: Cell<u32> = const { Cell::new(0) };
}

/// Polls `ready` for a moment, and returns its last answer. It yields, so that on a single core the
/// thread that it waits for can run.
pub(crate) fn briefly(ready: impl Fn() -> bool) -> bool {
    for_at_most(PATIENCE, ready)
}

/// [`briefly`], for a moment of the caller's choice.
#[inline]
pub(crate) fn for_at_most(patience: Duration, ready: impl Fn() -> bool) -> bool {
    if ready() {
        return true;
    }
    if let Some(skips) = SKIPS.get().checked_sub(1) {
        SKIPS.set(skips);
        return false;
    }
    let start = Instant::now();
    let (mut done, mut spent, mut turn) = (false, Duration::ZERO, Duration::ZERO);
    while !done && spent < patience && turn < LOST_SLICE {
        std::thread::yield_now();
        done = ready();
        turn = start.elapsed() - spent;
        spent += turn;
    }
    if turn < LOST_SLICE {
        CROWDING.set(CROWDING.get().saturating_sub(1));
    } else {
        SKIPS.set(CROWDING.replace(MOST_CROWDING.min(2 * CROWDING.get() + 4)));
    }
    done
}
