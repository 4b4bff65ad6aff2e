//! Asking other processes: one request, and one answer with descriptors.

use std::time::{Duration, Instant};

use hipshare_os::{Fd, fail_point};

use crate::link::{self, Dialled, Link, Received};
use crate::message::Refusal;
use crate::{Deadline, Error, Result, Who};

/// How long one process may take to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(3);
/// The pause between dials of one name doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How many connections to one shared socket are kept open for an answer.
const MOST_TRIES: usize = 8;

/// Who listens at the names that are asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whom {
    /// One process at each.
    Process,
    /// The same, but it may lack this process's `HIPSHARE_DIR`.
    Exporter,
    /// Several at each, so that a second call may reach one that is running.
    Holders,
}

/// A request on its way.
pub struct Question<'a> {
    pub request: &'a [u8],
    pub whom: Whom,
    pub deadline: Deadline,
    /// Finishes the sentence "timed out waiting for an answer from".
    pub described: &'a str,
    /// Told who is silent, before each sleep once the answer is slow.
    pub waiting: &'a mut dyn FnMut(Vec<Who>),
}

/// What a process granted.
#[derive(Debug)]
pub struct Answer {
    /// The name at which it was asked.
    pub from: String,
    /// It hangs up when the other end is dropped, or dies.
    pub link: Link,
    pub message: Vec<u8>,
    pub descriptors: Vec<Fd>,
}

/// The names that have yet to answer or refuse.
struct Calls {
    open: Vec<(String, Link)>,
    to_repeat: Vec<String>,
    /// What to report if nobody is left.
    failure: Error,
}

impl Question<'_> {
    /// Asks the processes with these names, one more at a time, and takes the first answer that is no refusal. It fails as
    /// `Unreachable` if none exists, and as `Stale` if none has what is asked for. A process that is busy or
    /// stopped is waited for.
    pub fn ask(&mut self, names: impl IntoIterator<Item = Result<String>>) -> Result<Answer> {
        let mut names = names.into_iter().fuse();
        let mut calls = Calls { open: Vec::new(), to_repeat: Vec::new(), failure: Error::Unreachable };
        let (mut pause, mut dialled) = (HEAD_START, Instant::now());
        loop {
            if let Some(name) = names.next() {
                self.dial(name?, &mut calls)?;
                if calls.open.is_empty() {
                    continue;
                }
                dialled = Instant::now();
            } else if calls.open.is_empty() && calls.to_repeat.is_empty() {
                return Err(calls.failure);
            } else {
                let awaited = "which may be stopped or out of descriptors; continue it and try again";
                self.deadline.check(&format!("an answer from {}, {awaited}", self.described))?;
                if dialled.elapsed() >= pause {
                    for name in std::mem::take(&mut calls.to_repeat) {
                        self.dial(name, &mut calls)?;
                    }
                    (pause, dialled) = (LONGEST_PAUSE.min(pause * 2), Instant::now());
                    if calls.open.is_empty() && calls.to_repeat.is_empty() {
                        continue;
                    }
                }
                (self.waiting)(calls.open.iter().map(|(_, link)| Who::behind(link)).collect());
            }
            let nap = self.deadline.nap(pause.saturating_sub(dialled.elapsed()));
            link::wait_for_any(calls.open.iter().map(|(_, link)| link), nap);
            if let Some(answer) = calls.collect()? {
                return Ok(answer);
            }
        }
    }

    fn dial(&self, name: String, calls: &mut Calls) -> Result<()> {
        let dialled = match link::dial(&name)? {
            Dialled::Gone if self.whom == Whom::Exporter => link::dial_abstract(&name)?,
            dialled => dialled,
        };
        match dialled {
            Dialled::Live(link) => {
                fail_point("ask.connected");
                link.send(self.request, &[])?;
                fail_point("ask.sent");
                if self.whom == Whom::Holders {
                    calls.repeat(name.clone());
                    calls.open.drain(..calls.open.len().saturating_sub(MOST_TRIES));
                }
                calls.open.push((name, link));
            }
            Dialled::Busy => calls.repeat(name),
            Dialled::Foreign(user) => calls.fail(Error::OtherUser(user)),
            Dialled::Gone => {}
        }
        Ok(())
    }
}

impl Calls {
    fn repeat(&mut self, name: String) {
        if !self.to_repeat.contains(&name) {
            self.to_repeat.push(name);
        }
    }

    /// Keeps the failure that says most.
    fn fail(&mut self, error: Error) {
        if matches!(self.failure, Error::Unreachable | Error::OtherUser(_) | Error::Stale) {
            self.failure = error;
        }
    }

    /// Takes in what has come.
    fn collect(&mut self) -> Result<Option<Answer>> {
        for (name, link) in std::mem::take(&mut self.open) {
            match link.receive(usize::MAX)? {
                Received::Nothing => self.open.push((name, link)),
                // It has died, or had too many visitors. The next dial tells which.
                Received::HungUp => self.repeat(name),
                Received::Message(message, descriptors) => match Refusal::read(&message) {
                    None => return Ok(Some(Answer { from: name, link, message, descriptors })),
                    Some(Error::Stale) => self.fail(Error::Stale),
                    Some(error) => {
                        self.to_repeat.retain(|other| *other != name);
                        self.fail(error);
                    }
                },
            }
        }
        Ok(None)
    }
}
