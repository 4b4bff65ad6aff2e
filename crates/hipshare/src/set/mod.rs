//! Published sets: named, read-only, versioned sets of tensors.
//!
//! A name's record numbers its versions and shows who holds each. Any holder of a version can hand out its
//! pools and its manifest.

mod follow;
mod forks;
mod keep;
mod manifest;
mod offers;
mod publish;
pub(crate) mod spare;
pub(crate) mod ties;
mod turn;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use follow::Follower;
pub(crate) use forks::{PassedSet, pass_all};
use hipshare_ipc::{Kind, Latest, NameRecord};
use hipshare_os::fork::PerProcess;
use hipshare_os::sabotaged;
use hipshare_runtime::observer::{Shared, Way};
use hipshare_runtime::report::{self, Notice, WaitKind};
pub use keep::{Keeper, is_kept, release};
use manifest::{Contents, Entry};
use offers::Offer;
pub(crate) use offers::answer;
pub use publish::{
    PublishOptions, await_writes, protect, publish, publish_in_place, publish_snapshot, publish_with,
};
use serde::Deserialize;
pub use turn::{Claim, Turn, claim};

use crate::joined::JoinedName;
use crate::process::{Local, runtime};
use crate::wait::{self, Deadline};
use crate::wire::{Request, Response, damaged};
use crate::{ErrorKind, Result, Tensor, endpoint};

const KIND: &str = "set";
/// How long one version's holders are waited for, before a look for a newer version.
const TURN: Duration = Duration::from_secs(1);
/// The pause after holders that have just dropped a version, or are dying.
const PAUSE: Duration = Duration::from_micros(100);

/// One version of a published set: a map from names to read-only tensors.
///
/// While this, a clone or any tensor from it lives, the process holds the whole version and offers it to
/// newcomers. The version lasts until its last holder has dropped it or died.
#[derive(Clone)]
pub struct TensorSet(Arc<Held>);

struct Held {
    /// Dropped first, so that what is on offer is still held.
    offer: PerProcess<OnceLock<Offer>>,
    _notice: Local<Notice>,
    name: String,
    version: u64,
    latest: Latest,
    contents: Arc<Contents>,
    /// Each entry's place, by its name.
    index: OnceLock<HashMap<Box<str>, usize>>,
    ties: OnceLock<Vec<ties::Tie>>,
}

impl Drop for Held {
    fn drop(&mut self) {
        forks::forget(self);
    }
}

fn holder_of(name: &str) -> String {
    format!("a holder of the set {name:?}")
}

/// Holds the newest version of the set `name`, which it gets from any process that holds that.
///
/// It waits for the name to appear, and fails as [`NotFound`](crate::ErrorKind::NotFound) if it does not.
/// If every holder is stopped, it fails as [`Timeout`](crate::ErrorKind::Timeout), after at least a second.
pub fn attach(name: &str, timeout: Duration) -> Result<TensorSet> {
    traced!("attach", [name], {
        let (known_as, deadline) = (wait::name(KIND, name)?, Deadline::after(timeout));
        let whom = holder_of(name);
        wait::search((KIND, name), (deadline, WaitKind::Set), || {
            let joined = JoinedName::get(&known_as, (deadline, &whom))?;
            joined.map_or(Ok(None), |joined| hold_newest(name, &joined, 0, deadline))
        })
    })
}

/// Holds the newest version that anyone has, if that is higher than `above`.
fn hold_newest(
    name: &str,
    joined: &Arc<JoinedName>,
    above: u64,
    deadline: Deadline,
) -> Result<Option<TensorSet>> {
    let (deadline, whom) = (deadline.for_answer(), holder_of(name));
    while let Some(newest) = joined.record.newest()?.filter(|&newest| newest > above) {
        match fetch(name, joined, newest, (deadline.within(TURN), &whom)) {
            Ok(Some((version, contents))) => {
                return TensorSet::hold(name, joined.clone(), version, contents, false).map(Some);
            }
            Ok(None) if sabotaged("give-up-on-a-name") => break,
            Err(error) if error.kind() != ErrorKind::Timeout || deadline.has_passed() => return Err(error),
            _ => deadline.pause(PAUSE, &format!("an answer from {whom}"))?,
        }
    }
    Ok(None)
}

/// Holds a version that is at least `newest`. `None` if its holders have let go of it.
fn fetch(
    name: &str,
    from: &JoinedName,
    newest: u64,
    limit: (Deadline, &str),
) -> Result<Option<(u64, Contents)>> {
    let socket = from.name.to_string();
    if let Some((version, own)) = offers::newest(&socket, newest) {
        return Ok(Contents::open(name, own.descriptors()?)?.map(|contents| (version, contents)));
    }
    let holders = from.record.holders(newest).map(|holder| holder.map(endpoint::socket));
    let Some(answer) = endpoint::ask(holders, &Request::Set { name: &socket, at_least: newest }, limit)?
    else {
        return Ok(None);
    };
    let Response::Set { version: version @ 1..NameRecord::VERSIONS } = Response::decode(&answer.message)?
    else {
        return Err(damaged(Kind::TensorAnswer));
    };
    // The holder keeps the memory until the answer's link is dropped.
    let contents = Contents::open(name, answer.descriptors.into_iter().map(Arc::new).collect())?;
    Ok(contents.map(|contents| (version, contents)))
}

impl TensorSet {
    fn hold(
        name: &str,
        joined: Arc<JoinedName>,
        version: u64,
        contents: Contents,
        published: bool,
    ) -> Result<Self> {
        let set = report::Set {
            name: name.into(),
            version,
            holders: Vec::new(),
            published,
            tensors: contents.entries.len(),
            bytes: contents.buffers.iter().map(|buffer| buffer.size).sum(),
        };
        let (latest, weak, contents) = (joined.record.latest(), Arc::downgrade(&joined), Arc::new(contents));
        let offer = Offer::new(joined, version, &contents)?;
        let notice = runtime()?.reporter.post(move |report| {
            let Some(joined) = weak.upgrade() else { return };
            let holders = joined.record.holders(version).flatten().map(endpoint::socket).collect();
            report.sets.push(report::Set { holders, ..set.clone() });
        });
        let way = if published { Way::Export } else { Way::Import };
        Shared::Named("set", name, &[version, latest.record_id()]).passed(way);
        let (_notice, index, ties) = (Local::new(notice), OnceLock::new(), OnceLock::new());
        let held = Held {
            offer: PerProcess::new(),
            _notice,
            name: name.into(),
            version,
            latest,
            contents,
            index,
            ties,
        };
        held.offer.get_or_init(|| offer);
        let held = Arc::new(held);
        forks::remember(&held);
        Ok(Self(held))
    }

    /// The name that it was published under.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its number, which is above that of every earlier version. They start again at 1 only when no process
    /// holds any version of the name.
    pub fn version(&self) -> u64 {
        self.0.version
    }

    /// Whether no newer version has been published, even one that nobody holds any more.
    pub fn is_latest(&self) -> Result<bool> {
        Ok(self.0.latest.version() <= self.0.version)
    }

    /// What its publisher gave to [`PublishOptions::metadata`].
    pub fn metadata<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        rmp_serde::from_slice(&self.0.contents.metadata).map_err(|error| {
            error!(
                Invalid,
                "the metadata of the set {:?} is not of the type that was asked for: {error}",
                self.name()
            )
        })
    }

    /// How many tensors it has.
    pub fn len(&self) -> usize {
        self.0.contents.entries.len()
    }

    /// Whether it has no tensor.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The names of its tensors, in the publisher's order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.contents.entries.iter().map(|entry| &*entry.name)
    }

    /// The tensor with this name.
    pub fn get(&self, name: &str) -> Option<Tensor> {
        let index = self.0.index.get_or_init(|| self.names().map(Box::from).zip(0..).collect());
        index.get(name).map(|&place| self.tensor(&self.0.contents.entries[place]))
    }

    /// Each name with its tensor, in the publisher's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, Tensor)> {
        self.0.contents.entries.iter().map(|entry| (&*entry.name, self.tensor(entry)))
    }

    /// This process's share in its name.
    fn joined(&self) -> Result<&Arc<JoinedName>> {
        let offer = self.0.offer.get().ok_or_else(|| {
            error!(Forked, "this set belongs to the process that this one was forked from; attach to it here")
        })?;
        Ok(&offer.joined)
    }

    fn tensor(&self, entry: &Entry) -> Tensor {
        let mut buffer = self.0.contents.buffers[entry.buffer].clone();
        buffer.set = Some(self.0.clone());
        Tensor { buffer, layout: entry.layout.clone() }
    }
}

impl fmt::Debug for TensorSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "TensorSet {{ {:?}, version {}, {} tensors }}", self.name(), self.version(), self.len())
    }
}
