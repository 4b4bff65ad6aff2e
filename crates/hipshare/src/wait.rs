//! Waiting with a deadline.

use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::note::Note;

/// How long a wait looks without sleeping. A GPU takes some 150 µs to turn to another process.
const SPIN: Duration = Duration::from_micros(400);
const LONGEST_NAP: Duration = Duration::from_millis(5);
/// The least time that a process which exists gets to answer, however short the caller's timeout.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// A timeout that is running.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) began: Instant,
    timeout: Duration,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout }
    }

    /// The deadline for a question to another process, which a later call would have to ask anew.
    pub(crate) fn for_answer(self) -> Self {
        Self::after(self.left().max(LEAST_PATIENCE))
    }

    pub(crate) fn left(self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// Fails if it has passed. `awaited` finishes the sentence "timed out waiting for".
    pub(crate) fn check(self, awaited: &str) -> Result<()> {
        ensure!(!self.has_passed(), Timeout, "timed out after {:.1?} waiting for {awaited}", self.timeout);
        Ok(())
    }

    /// Waits for something that wakes nobody, with naps that stay short beside the wait so far.
    pub(crate) fn poll(
        self,
        awaited: &str,
        mut note: Option<Note<'_>>,
        mut is_done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        while !is_done()? {
            self.check(awaited)?;
            match self.began.elapsed() {
                waited if waited < SPIN => thread::yield_now(),
                waited => {
                    note.iter_mut().for_each(|note| note.post(self.began));
                    thread::sleep((waited / 16).min(LONGEST_NAP).min(self.left()));
                }
            }
        }
        Ok(())
    }
}
