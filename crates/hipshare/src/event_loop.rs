//! Calls that never wait, for an event loop. Each happens at once, or says which descriptor to wait for.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use hipshare_ipc::{Bell, Watch};
use hipshare_os::sync::OnceCell;

use crate::message::Outgoing;
use crate::wait::{self, NAP};
use crate::{Error, ErrorKind, Result};

/// For how long a process that has to be asked something, and is stopped, can hold an event loop up.
const PATIENCE: Duration = Duration::from_millis(25);

/// The outcome of a call that never waits.
#[doc(hidden)]
pub enum Attempt<T> {
    Done(T),
    /// It has not happened. Try again when this is readable.
    Later(RawFd),
    /// The same, because the work on its own message is unfinished.
    AfterWork(RawFd),
}

/// Runs a call whose timeout is zero, and which would give other processes a second to answer.
pub fn impatiently<T>(call: impl FnOnce() -> T) -> T {
    hipshare_ipc::with_patience(PATIENCE, call)
}

/// The same, with `None` for a timeout.
pub(crate) fn at_once<T>(call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    match impatiently(call) {
        Err(error) if error.kind() == ErrorKind::Timeout => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The descriptor for one bell, which is made when it is first needed.
#[derive(Default)]
pub(crate) struct Waiter(OnceCell<Watch>);

impl Waiter {
    /// Makes a call whose timeout is zero, unless a message's work is `unfinished`.
    pub(crate) fn attempt<T>(
        &self,
        bell: &Bell,
        unfinished: Option<&Outgoing>,
        call: impl Fn() -> Result<T>,
    ) -> Result<Attempt<T>> {
        if unfinished.is_none()
            && let Some(done) = at_once(&call)?
        {
            return Ok(Attempt::Done(done));
        }
        let watch = self.0.get_or_try_init(|| {
            let watch = Watch::new()?;
            watch.listen(bell, None)?;
            Ok::<_, Error>(watch)
        })?;
        let descriptor = watch.as_fd().as_raw_fd();
        watch.reset();
        watch.raise_after(unfinished.map_or(NAP, |message| wait::nap_after(message.made.elapsed())));
        if unfinished.is_some() {
            return Ok(Attempt::AfterWork(descriptor));
        }
        Ok(at_once(&call)?.map_or(Attempt::Later(descriptor), Attempt::Done))
    }

    /// Ends the waits. The descriptor stays open, since an event loop may have it.
    pub(crate) fn close(&self) {
        if let Some(watch) = self.0.get() {
            watch.stop_listening();
            watch.raise();
        }
    }
}
