//! The names that this process has a share in, and the versions that it offers to others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hipshare_ipc::link::Link;
use hipshare_ipc::{Name, NameRecord, PassedRecord, Reply, Role, VersionSeat};
use hipshare_os::Fd;
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_runtime::report::WaitKind;

use super::manifest::Contents;
use crate::chores::DroppedElsewhere;
use crate::wait::{Deadline, WaitNotice};
use crate::wire::Response;
use crate::{Result, endpoint};

static MEMBERSHIPS: PerProcess<Mutex<BTreeMap<Name, Weak<JoinedName>>>> = PerProcess::new();
/// By the name's socket, the version, and the address of the contents.
static OFFERED: PerProcess<Mutex<BTreeMap<OfferKey, Weak<Contents>>>> = PerProcess::new();

type OfferKey = (String, u64, usize);

/// How long a death may go unnoticed.
const NAP: Duration = Duration::from_millis(20);

/// This process's share in a name, which all that it holds of the name have in common.
#[derive(Debug)]
pub(super) struct JoinedName {
    pub(super) name: Name,
    pub(super) record: NameRecord,
}

impl JoinedName {
    /// `None` if nobody has the name, unless it `creates` it.
    pub(super) fn get(
        name: &Name,
        creates: bool,
        (deadline, whom): (Deadline, &str),
    ) -> Result<Option<Arc<Self>>> {
        if let Some(known) = Self::known(name) {
            return Ok(Some(known));
        }
        let (mut notice, limit) =
            (WaitNotice::new(WaitKind::Answer, None, deadline), (deadline.for_answer(), whom));
        let waiting = &mut || notice.post_for_sockets(vec![name.to_string()]);
        let record = match creates {
            true => NameRecord::join_or_create(name, limit, waiting).map(Some),
            false => NameRecord::join(name, limit, waiting),
        };
        Ok(record?.map(|record| Self::new(name.clone(), record)))
    }

    /// Joins the name, or else creates it.
    pub(super) fn create(name: &Name, limit: (Deadline, &str)) -> Result<Arc<Self>> {
        endpoint::get()?;
        Ok(Self::get(name, true, limit)?.ok_or(hipshare_ipc::Error::Unreachable)?)
    }

    /// Looks until it finds something, and sleeps in between until the record changes. `awaited` finishes the
    /// sentence "timed out waiting for".
    pub(super) fn wait_for<T>(
        &self,
        (deadline, awaited): (Deadline, &str),
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            let prepared = self.record.changes().prepare();
            if let Some(found) = look()? {
                return Ok(found);
            }
            deadline.check(awaited)?;
            self.record.changes().sleep(prepared, deadline.nap(NAP));
        }
    }

    /// The socket of each process that has a role at any of these versions.
    pub(super) fn sockets_of(&self, role: Role, versions: Range<u64>) -> Result<Vec<String>> {
        let numbers = self.record.seated(role, versions).collect::<hipshare_ipc::Result<BTreeSet<_>>>()?;
        Ok(numbers.into_iter().map(endpoint::socket).collect())
    }

    /// A forked child's.
    pub(super) fn inherit(name: Name, record: PassedRecord) -> Result<Arc<Self>> {
        match Self::known(&name) {
            Some(known) => Ok(known),
            None => Ok(Self::new(name, record.inherit()?)),
        }
    }

    fn known(name: &Name) -> Option<Arc<Self>> {
        MEMBERSHIPS.lock().get(name).and_then(Weak::upgrade)
    }

    fn new(name: Name, record: NameRecord) -> Arc<Self> {
        let joined = Arc::new(Self { name: name.clone(), record });
        MEMBERSHIPS.lock().insert(name, Arc::downgrade(&joined));
        joined
    }
}

impl Drop for JoinedName {
    fn drop(&mut self) {
        let mut all = MEMBERSHIPS.lock();
        if all.get(&self.name).is_some_and(|known| known.strong_count() == 0) {
            all.remove(&self.name);
        }
    }
}

/// A version that others can get from this process, until this is dropped.
pub(super) struct Offer {
    seat: Option<VersionSeat>,
    key: OfferKey,
    pub(super) joined: Arc<JoinedName>,
}

impl Offer {
    pub(super) fn new(joined: Arc<JoinedName>, version: u64, contents: &Arc<Contents>) -> Result<Self> {
        let holder = endpoint::get()?.number;
        let key = (joined.name.to_string(), version, Arc::as_ptr(contents).addr());
        // Whoever sees the seat must get an answer.
        OFFERED.lock().insert(key.clone(), Arc::downgrade(contents));
        let mut offer = Self { seat: None, key, joined: joined.clone() };
        offer.seat = Some(joined.record.sit(Role::Holder, version, holder)?);
        Ok(offer)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.seat = None;
        OFFERED.lock().remove(&self.key);
    }
}

/// The newest version on offer here, if it is at least this one.
pub(super) fn newest(name: &str, at_least: u64) -> Option<(u64, Arc<Contents>)> {
    let wanted = (name.to_owned(), at_least, 0)..=(name.to_owned(), u64::MAX, usize::MAX);
    OFFERED
        .lock()
        .range(wanted)
        .rev()
        .find_map(|(&(_, version, _), contents)| Some((version, contents.upgrade()?)))
}

/// Answers an attacher. The memory is kept until that has taken holds of its own, so a publisher that
/// replaces its version quickly does not outrun it.
pub(crate) fn answer(link: &Link, name: &str, at_least: u64) -> hipshare_ipc::Result<Reply> {
    let (version, contents) = newest(name, at_least).ok_or(hipshare_ipc::Error::Stale)?;
    let contents = DroppedElsewhere::new(contents);
    let descriptors = contents.descriptors().map_err(crate::Error::for_peer)?;
    let descriptors: Vec<_> = descriptors.iter().map(Arc::as_ref).map(Fd::as_fd).collect();
    link.send(&Response::Set { version }.encode(), &descriptors)?;
    Ok(Reply::Keeping(Box::new(contents)))
}
