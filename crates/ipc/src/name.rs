//! From a user's name for something, to the one socket that stands for it.
//!
//! The socket's usual name is a hash of the user's id and the text, so a lookup is one connection. Anyone
//! can take that name first. Then ours gets a random ending, and its holders keep the usual name's
//! [flag](crate::flag) raised, which tells callers to list the sockets.
//!
//! Creating a name is an election. A candidate listens first and then looks for rivals, so of two at least
//! one sees the other. One that finds a rival withdraws, and answers nobody until it has won.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::fork::PerProcess;
use hipshare_os::process::Status;
use hipshare_os::sync::Mutex;
use hipshare_os::{Context, Fd, fail_point, sabotaged};

use crate::link::{self, Dialled, Listener, PREFIX};
use crate::{Cause, Deadline, Error, Kind, Question, Result, Whom, flag, socket};

/// How often the usual name is tried. A rival of our own has it for a moment before it listens.
const TRIES: u32 = 3;

/// A name of one kind of thing, for this user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

/// What makes a name exist, while any process has it.
#[derive(Debug)]
pub struct Claim {
    pub listener: Arc<Listener>,
    pub(crate) flag: Option<Fd>,
}

impl std::fmt::Display for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl Name {
    /// `kind` is a letter, and `text` is anything.
    pub fn new(kind: char, text: &str) -> Self {
        let user = rustix::process::geteuid().as_raw().to_le_bytes();
        Self(format!("{kind}{:024x}", flag::hash(user.into_iter().chain(text.bytes())) << 32 >> 32))
    }

    fn flag(&self) -> String {
        format!("{PREFIX}{}", self.0)
    }

    /// The sockets that may stand for it. The rest are looked for only if the first does not serve.
    pub fn sockets(&self) -> impl Iterator<Item = Result<String>> {
        let others = || match flag::is_raised(&self.flag())? {
            true => link::list(&format!("{}-", self.0)),
            false => Ok(Default::default()),
        };
        let others = std::iter::once_with(others).flat_map(|names| match names {
            Ok(names) => names.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        std::iter::once(Ok(self.0.clone())).chain(others)
    }

    /// What a process of this user, running or not, has at a socket of it other than `ours`.
    fn holder(&self, ours: Option<&str>) -> Result<Option<Dialled>> {
        for socket in self.sockets() {
            let socket = socket?;
            if Some(&*socket) != ours {
                match link::dial(&socket)? {
                    Dialled::Busy if sabotaged("take-busy-for-dead") => {}
                    found @ (Dialled::Live(_) | Dialled::Busy) => return Ok(Some(found)),
                    Dialled::Foreign(_) | Dialled::Gone => {}
                }
            }
        }
        Ok(None)
    }

    fn has_stopped_holder(&self) -> Result<bool> {
        /// Those that were stopped when last seen. A caller that retries fills the socket, which then tells no pid.
        static STOPPED: PerProcess<Mutex<BTreeMap<Name, u32>>> = PerProcess::new();
        let holder = self.holder(None)?;
        let mut stopped = STOPPED.lock();
        let pid = match (holder, stopped.remove(self)) {
            (Some(Dialled::Live(link)), _) => socket::peer(&link).ok().map(|peer| peer.pid as u32),
            (busy, last_seen) => busy.and(last_seen),
        };
        stopped.extend(pid.map(|pid| (self.clone(), pid)));
        stopped.retain(|_, pid| Status::of(*pid) == Status::Stopped);
        Ok(stopped.contains_key(self))
    }

    /// Creates it for this process alone. `None` if a process of this user has it, and answers, is seen to be
    /// stopped or is silent for as long as `grace`.
    pub fn claim(&self, deadline: Deadline, grace: Duration) -> Result<Option<Claim>> {
        let mut is_last_try = false;
        let mut question = Question {
            request: &Kind::JoinRequest.encode(&()),
            whom: Whom::Process,
            deadline: deadline.within(grace),
            described: "the name's holder",
            waiting: &mut |_| {},
        };
        loop {
            let elected = self.elect(deadline)?;
            if elected.is_some() || is_last_try || self.has_stopped_holder()? {
                return Ok(elected.map(|(listener, flag)| Claim { listener: listener.into(), flag }));
            }
            // A socket alone shows no living holder. One that is killed takes time to end, and a child that it was
            // starting has its descriptors until the fork handlers or the exec. A refusal is an answer too.
            match question.ask(self.sockets()) {
                Err(error @ (Error::Interrupted | Error::System(_))) => return Err(error),
                Err(error) if matches!(error.cause(), Cause::Gone | Cause::Stale | Cause::Timeout) => {
                    is_last_try = question.deadline.has_passed();
                }
                _ => return Ok(None),
            }
        }
    }

    pub(crate) fn elect(&self, deadline: Deadline) -> Result<Option<(Listener, Option<Fd>)>> {
        let mut round = 0;
        while self.holder(None)?.is_none() {
            round += 1;
            if let Some(listener) = Listener::bind_if_free(&self.0)? {
                fail_point("name.standing");
                if !flag::is_raised(&self.flag())? && listener.has_its_name()? {
                    return Ok(Some((listener, None)));
                }
            }
            let random = u64::from_ne_bytes(hipshare_os::random().to("name a socket")?);
            if round >= TRIES {
                let flag = flag::raise(&self.flag())?;
                let listener = Listener::bind(&format!("{}-{:012x}", self.0, random >> 16))?;
                fail_point("name.standing_aside");
                if self.holder(Some(listener.name()))?.is_none() {
                    return Ok(Some((listener, Some(flag))));
                }
            }
            let pause = Duration::from_micros(random % (200 << round.min(8)));
            deadline.pause(pause, "other processes that create the same name")?;
        }
        Ok(None)
    }
}
