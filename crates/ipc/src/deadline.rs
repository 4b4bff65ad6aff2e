//! Waiting for a limited time, in a way that the program which hosts us can interrupt.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// The least time that a process which exists gets to answer, however short the caller's timeout.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// How long an interruption may go unnoticed.
const SLICE: Duration = Duration::from_millis(50);

/// A language whose threads share a lock and take signals between steps, as Python's do.
pub struct Host {
    /// Runs something slow without that lock.
    pub unlocked: fn(&mut (dyn FnMut() + Send)),
    /// Handles the signals that have come, with the lock or without. True if the call must end.
    pub is_interrupted: fn() -> bool,
}

#[derive(Clone, Copy)]
struct Hosted {
    host: &'static Host,
    /// When the host was last asked, if its lock has been released.
    unlocked: Option<Instant>,
    /// Whether it has said that the call must end.
    is_interrupted: bool,
}

thread_local! {
    static HOSTED: Cell<Option<Hosted>> = const { Cell::new(None) };
    static PATIENCE: Cell<Duration> = const { Cell::new(LEAST_PATIENCE) };
}

/// Runs `call` with another least time for answers. It is for an event loop, which would rather ask again.
pub fn with_patience<T>(patience: Duration, call: impl FnOnce() -> T) -> T {
    let outer = PATIENCE.replace(patience);
    let outcome = call();
    PATIENCE.set(outer);
    outcome
}

/// Runs `call` with this thread's state replaced.
fn with_state<T>(state: Hosted, call: impl FnOnce() -> T) -> T {
    struct Restore(Option<Hosted>);

    impl Drop for Restore {
        fn drop(&mut self) {
            HOSTED.set(self.0);
        }
    }
    let _restore = Restore(HOSTED.replace(Some(state)));
    call()
}

impl Host {
    /// Makes a call on a thread that has the host's lock.
    pub fn run<T>(&'static self, call: impl FnOnce() -> T) -> T {
        with_state(Hosted { host: self, unlocked: None, is_interrupted: false }, call)
    }
}

/// Runs the part of a call that may wait, and that changes nothing for others.
///
/// Under a [`Host`] it fails if a signal came meanwhile. So what follows it, and takes effect, is never
/// reported as interrupted.
pub fn interruptible<T: Send>(slow: impl FnOnce() -> T + Send) -> Result<T> {
    let Some(Hosted { host, unlocked: None, .. }) = HOSTED.get() else { return Ok(slow()) };
    let (mut slow, mut outcome) = (Some(slow), None);
    (host.unlocked)(&mut || {
        outcome = with_state(Hosted { host, unlocked: Some(Instant::now()), is_interrupted: false }, || {
            slow.take().map(|it| it())
        });
    });
    outcome.filter(|_| !(host.is_interrupted)()).ok_or(Error::Interrupted)
}

/// A timeout that is running.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub began: Instant,
    timeout: Duration,
}

impl Deadline {
    /// One that starts now. `Duration::MAX` never passes.
    pub fn after(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout }
    }

    /// The deadline for a question to another process, which a later call would have to ask anew.
    #[must_use]
    pub fn for_answer(self) -> Self {
        self.at_least(PATIENCE.get())
    }

    /// The same, but it passes after `slice` from now at the earliest.
    #[must_use]
    pub fn at_least(self, slice: Duration) -> Self {
        Self { timeout: self.timeout.max(self.began.elapsed() + slice), ..self }
    }

    /// The same, but it passes after `slice` from now at the latest.
    #[must_use]
    pub fn within(self, slice: Duration) -> Self {
        Self { timeout: self.timeout.min(self.began.elapsed() + slice), ..self }
    }

    /// The time until it passes.
    pub fn left(self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    /// Whether no time is left.
    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// How long to sleep before the next [`Self::check`], given that `wanted` would do.
    pub fn nap(self, wanted: Duration) -> Duration {
        wanted.min(SLICE).min(self.left())
    }

    /// Fails if it has passed, or the call is interrupted. `awaited` finishes the sentence "timed out waiting
    /// for". The host's signal handlers may run here, so the caller holds no lock.
    pub fn check(self, awaited: &str) -> Result<()> {
        if let Some(Hosted { host, unlocked: Some(asked), mut is_interrupted }) = HOSTED.get() {
            if !is_interrupted && asked.elapsed() >= SLICE {
                is_interrupted = (host.is_interrupted)();
                HOSTED.set(Some(Hosted { host, unlocked: Some(Instant::now()), is_interrupted }));
            }
            if is_interrupted {
                return Err(Error::Interrupted);
            }
        }
        if self.has_passed() {
            return Err(Error::Timeout { after: self.timeout, awaited: awaited.into() });
        }
        Ok(())
    }

    /// [`Self::check`], and then a sleep of at most `wanted`.
    pub fn pause(self, wanted: Duration, awaited: &str) -> Result<()> {
        self.check(awaited)?;
        std::thread::sleep(self.nap(wanted));
        Ok(())
    }
}
