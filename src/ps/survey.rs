//! Asks every runtime, and works out who the processes in the answers are.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use hipshare_compiler::Result;
use hipshare_ipc::Who;
use hipshare_ipc::inquiry::{self, Reply};
use hipshare_runtime::report::Report;

use super::listing::{ForeignPid, Party, State};
use super::procfs::{self, Finder};

/// How long all the runtimes together get to answer.
const PATIENCE: Duration = Duration::from_secs(1);

/// A runtime that listens.
pub struct Found {
    pub who: Who,
    /// Its pid here.
    pub pid: Option<u32>,
    pub backend: String,
    pub report: Option<Report>,
    /// Why what it sent is no report.
    pub error: Option<String>,
    /// The names of its sockets, if it gave no report and they can be seen.
    pub sockets: BTreeSet<String>,
}

pub struct Survey {
    pub runtimes: Vec<Found>,
    finder: Finder,
    parties: RefCell<BTreeMap<Who, Party>>,
}

impl Survey {
    pub fn take() -> Result<Self> {
        let finder = Finder::default();
        // A tracer may be about to let its process go on, so that is waited for.
        let may_answer =
            |who| finder.pid(who).and_then(procfs::status).is_none_or(|status| status.state != 'T');
        let asked = inquiry::ask_all(PATIENCE, may_answer).map_err(crate::refused)?;
        let mut runtimes = Vec::new();
        for respondent in asked {
            let (who, pid) = (respondent.who, finder.pid(respondent.who));
            let (report, error) = match &respondent.reply {
                Reply::Answer(bytes) => {
                    Report::decode(bytes).map_or_else(|why| (None, Some(why)), |it| (Some(it), None))
                }
                _ => (None, None),
            };
            let sockets = pid.filter(|_| report.is_none()).and_then(procfs::sockets);
            // Anyone can take any name, and only a connection shows whose it is.
            let is_another_users = || pid.and_then(procfs::status).is_some_and(|status| !status.is_ours);
            let lacks_it = sockets.as_ref().is_some_and(|sockets| !sockets.contains(&respondent.socket));
            if respondent.reply != Reply::Unreached || !(lacks_it || is_another_users()) {
                let (backend, sockets) = (respondent.label, sockets.unwrap_or_default());
                runtimes.push(Found { who, pid, backend, report, error, sockets });
            }
        }
        runtimes.sort_by_key(|found| {
            (found.pid.is_none(), found.pid, found.who, found.report.as_ref().map(|it| it.api.clone()))
        });
        Ok(Self { runtimes, finder, parties: RefCell::default() })
    }

    /// Each answer, and who gave it.
    pub fn reports(&self) -> impl Iterator<Item = (Who, &Report)> {
        self.runtimes.iter().filter_map(|found| Some((found.who, found.report.as_ref()?)))
    }

    /// A process that is known to have been alive a moment ago.
    pub fn party(&self, who: Who) -> Party {
        self.parties.borrow_mut().entry(who).or_insert_with(|| self.identify(who)).clone()
    }

    /// A process that has hung up. Unless it surely `has_died`, it is dead only if its pid is free.
    pub fn departed(&self, who: Who, has_died: bool) -> Party {
        match self.party(who) {
            party if has_died || party.pid.is_some() && party.state == State::Unidentified => {
                let pid = Some(who.pid).filter(|_| who.namespace == Who::me().namespace);
                Party { pid, name: None, state: State::Dead, foreign: foreign(who) }
            }
            party => party,
        }
    }

    fn identify(&self, who: Who) -> Party {
        let pid = self.finder.pid(who);
        let status = pid.and_then(procfs::status);
        let listed: Vec<_> = self
            .runtimes
            .iter()
            .filter(|found| found.who == who || pid.is_some() && found.pid == pid)
            .collect();
        let report = listed.iter().find_map(|found| found.report.as_ref());
        let state = match &status {
            _ if report.is_some() => State::Running,
            Some(status) if matches!(status.state, 'T' | 't') => State::Stopped,
            _ if !listed.is_empty() => State::Silent,
            Some(status) if status.is_ours => State::Unlisted,
            Some(_) => State::OtherUser,
            None => State::Unidentified,
        };
        let program =
            || Some(Path::new(report?.command.first()?).file_name()?.to_string_lossy().into_owned());
        let name = status.map(|status| status.name).or_else(program);
        Party { pid, name, state, foreign: foreign(listed.first().map_or(who, |found| found.who)) }
    }
}

fn foreign(Who { pid, namespace }: Who) -> Option<ForeignPid> {
    (pid != 0 && namespace != Who::me().namespace).then_some(ForeignPid { namespace, pid })
}
