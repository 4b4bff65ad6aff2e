//! What a host thread does while its block spins, in case that waits for another block or for the clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::{Job, pool};

/// How long a launch makes no progress before later blocks are started beside those that spin.
const LONG_SPIN: Duration = Duration::from_millis(4);
/// And before lanes are taken to be waiting for others of their own warp.
const STUCK: Duration = Duration::from_millis(50);
/// How much sooner a block of a cooperative launch gives way, for which it needs no system call.
const EAGERNESS: usize = 16;

#[derive(Default)]
pub struct Spin {
    turns: usize,
    /// When the launch was last seen to make progress, and how much it had made.
    since: Option<(Instant, u64)>,
    /// Set when it is time for the next block of a cooperative launch.
    pub gives_way: bool,
}

impl Spin {
    /// Counts `turns`. After `patience` of them it lets other blocks run.
    pub fn turn(&mut self, job: &Job, turns: usize, patience: usize) {
        self.turns += if job.cooperation.is_some() { EAGERNESS * turns } else { turns };
        if self.turns < patience {
            return;
        }
        self.turns = 0;
        let progress = pool::progress();
        let since =
            self.since.filter(|&(_, seen)| seen == progress).map_or_else(Instant::now, |(since, _)| since);
        self.since = Some((since, progress));
        if since.elapsed() > STUCK {
            job.is_stuck.store(true, Relaxed);
        }
        if job.cooperation.is_some() {
            self.gives_way = true;
            return;
        }
        if since.elapsed() > LONG_SPIN {
            pool::invite_guest();
        }
        std::thread::yield_now();
    }

    pub fn restart(&mut self) {
        self.since = None;
    }
}
