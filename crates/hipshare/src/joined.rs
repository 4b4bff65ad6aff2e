//! The names of sets and queues that this process has a share in.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use hipshare_ipc::{Attachments, Name, NameRecord, PassedRecord, Role};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_runtime::report::WaitKind;

use crate::wait::{Deadline, NAP, WaitNotice};
use crate::{Result, endpoint};

static MEMBERSHIPS: PerProcess<Mutex<BTreeMap<Name, Weak<JoinedName>>>> = PerProcess::new();

/// Makes what a new record has attached.
type Attach = fn() -> hipshare_ipc::Result<Attachments>;

/// This process's share in a name, which all that it holds of the name have in common.
#[derive(Debug)]
pub(crate) struct JoinedName {
    pub(crate) name: Name,
    pub(crate) record: NameRecord,
}

impl JoinedName {
    /// `None` if nobody has the name.
    pub(crate) fn get(name: &Name, limit: (Deadline, &str)) -> Result<Option<Arc<Self>>> {
        Self::join(name, None, limit)
    }

    fn join(
        name: &Name,
        creation: Option<Attach>,
        (deadline, whom): (Deadline, &str),
    ) -> Result<Option<Arc<Self>>> {
        if let Some(known) = Self::known(name) {
            return Ok(Some(known));
        }
        let (mut notice, limit) =
            (WaitNotice::new(WaitKind::Answer, None, deadline), (deadline.for_answer(), whom));
        let waiting = &mut || notice.post_for_sockets(vec![name.to_string()]);
        let record = match creation {
            Some(attach) => NameRecord::join_or_create(name, limit, waiting, attach).map(Some),
            None => NameRecord::join(name, limit, waiting),
        };
        Ok(record?.map(|record| Self::new(name.clone(), record)))
    }

    /// Joins the name, or else creates it.
    pub(crate) fn create(name: &Name, limit: (Deadline, &str)) -> Result<Arc<Self>> {
        Self::create_with(name, || Ok(Attachments::new()), limit)
    }

    /// The same, for a name whose record has attachments.
    pub(crate) fn create_with(name: &Name, attach: Attach, limit: (Deadline, &str)) -> Result<Arc<Self>> {
        endpoint::get()?;
        Ok(Self::join(name, Some(attach), limit)?.ok_or(hipshare_ipc::Error::Unreachable)?)
    }

    /// Looks until it finds something, and sleeps in between until the record changes. `awaited` finishes the
    /// sentence "timed out waiting for".
    pub(crate) fn wait_for<T>(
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
    pub(crate) fn sockets_of(&self, role: Role, versions: Range<u64>) -> Result<Vec<String>> {
        let numbers = self.record.seated(role, versions).collect::<hipshare_ipc::Result<BTreeSet<_>>>()?;
        Ok(numbers.into_iter().map(endpoint::socket).collect())
    }

    /// A forked child's.
    pub(crate) fn inherit(name: Name, record: PassedRecord) -> Result<Arc<Self>> {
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
