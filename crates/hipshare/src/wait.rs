//! Waits, and telling `hipshare ps` what a thread waits for. A wait that never sleeps tells nothing.

use std::thread;
use std::time::{Duration, Instant};

use hipshare_ipc::Bell;
pub(crate) use hipshare_ipc::Deadline;
use hipshare_runtime::report::{Notice, Wait, WaitKind, Who};

use crate::Result;
use crate::process::known;

/// How long a wait looks without sleeping. A GPU takes some 150 µs to turn to another process.
const SPIN: Duration = Duration::from_micros(400);
/// The same for a wait that a bell ends.
const BELL_SPIN: Duration = Duration::from_micros(50);
/// A death wakes nobody, so a sleeper looks for one this often.
pub(crate) const NAP: Duration = Duration::from_millis(20);
const LONGEST_NAP: Duration = Duration::from_millis(5);
/// The time between looks for a name that nobody has.
pub(crate) const PAUSE: Duration = Duration::from_millis(10);
/// The most bytes in a name.
const LONGEST_NAME: usize = 1 << 16;

/// What a wait is for. Once it is posted, it stays up until it is dropped.
pub(crate) struct WaitNotice<'a> {
    kind: WaitKind,
    name: Option<&'a str>,
    since: Instant,
    posted: Option<Notice>,
    /// Those of the last [`Self::post_for_sockets`].
    sockets: Vec<String>,
}

impl<'a> WaitNotice<'a> {
    /// `name` is that of the set, the channel or the queue, if the wait is at one.
    pub(crate) fn new(kind: WaitKind, name: Option<&'a str>, deadline: Deadline) -> Self {
        Self { kind, name, since: deadline.began, posted: None, sockets: Vec::new() }
    }

    /// Call it before each sleep. `on` gives the processes that are waited for.
    pub(crate) fn post(&mut self, on: impl FnOnce() -> Vec<Who>) {
        self.post_with(|| Wait { on: on(), ..Wait::default() });
    }

    /// [`Self::post`] for a wait for those who listen at these sockets, who may change.
    pub(crate) fn post_for_sockets(&mut self, sockets: Vec<String>) {
        if sockets != self.sockets {
            (self.posted, self.sockets) = (None, sockets.clone());
        }
        self.post_with(|| Wait { sockets, ..Wait::default() });
    }

    #[cold]
    fn post_with(&mut self, whom: impl FnOnce() -> Wait) {
        self.posted.get_or_insert_with(|| {
            known()
                .reporter
                .post_wait(Wait { kind: self.kind, name: self.name.map(String::from), ..whom() }, self.since)
        });
    }
}

/// Runs the part of a call that may wait; see [`hipshare_ipc::interruptible`].
pub fn interruptible<T: Send>(slow: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    hipshare_ipc::interruptible(slow)?
}

/// Fails if the [`interruptible`] call that this is part of must end.
pub fn check_interruption() -> Result<()> {
    Ok(Deadline::after(Duration::MAX).check("")?)
}

/// Waits for something that wakes nobody, with naps that stay short beside the wait so far.
pub(crate) fn poll(
    (deadline, awaited): (Deadline, &str),
    mut before_sleep: impl FnMut(),
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let began = Instant::now();
    while !is_done()? {
        deadline.check(awaited)?;
        match began.elapsed() {
            waited if waited < SPIN => thread::yield_now(),
            waited => {
                before_sleep();
                thread::sleep(deadline.nap(nap_after(waited)));
            }
        }
    }
    Ok(())
}

/// The time until the next look at something that wakes nobody.
pub(crate) fn nap_after(waited: Duration) -> Duration {
    (waited / 16).clamp(SPIN / 16, LONGEST_NAP)
}

/// Waits for a bell until `is_done`, which is told whether it is time to look for deaths too.
pub(crate) fn for_bell(
    bell: &Bell,
    (deadline, awaited): (Deadline, &str),
    mut notice: WaitNotice<'_>,
    mut is_done: impl FnMut(bool) -> Result<bool>,
) -> Result<()> {
    let mut spin_until = Instant::now() + BELL_SPIN;
    while !is_done(false)? {
        if Instant::now() < spin_until && !deadline.has_passed() {
            thread::yield_now();
            continue;
        }
        let prepared = bell.waker().prepare();
        if is_done(true)? {
            break;
        }
        deadline.check(awaited)?;
        notice.post(Vec::new);
        // A sender wakes them ahead of a frame whose work it is waiting for.
        if bell.waker().sleep(prepared, deadline.nap(NAP)) {
            spin_until = Instant::now() + SPIN;
        }
    }
    Ok(())
}

/// The name of a set, a channel or a queue, which `kind` is the word for.
pub(crate) fn name(kind: &str, text: &str) -> Result<hipshare_ipc::Name> {
    ensure!(text.len() <= LONGEST_NAME, Invalid, "a name can have {LONGEST_NAME} bytes, not {}", text.len());
    Ok(hipshare_ipc::Name::new(kind.chars().next().unwrap_or_default(), text))
}

/// Tries until it finds the set or the channel `text`, or the time is up.
pub(crate) fn search<T>(
    (kind, text): (&str, &str),
    (deadline, wait): (Deadline, WaitKind),
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut notice = WaitNotice::new(wait, Some(text), deadline);
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        ensure!(
            !deadline.has_passed(),
            NotFound,
            "no process of this user has a {kind} named {text:?}; start one that does, with the same \
             HIPSHARE_DIR as this one"
        );
        notice.post(Vec::new);
        match deadline.pause(PAUSE, kind) {
            Err(hipshare_ipc::Error::Timeout { .. }) => {}
            paused => paused?,
        }
    }
}
