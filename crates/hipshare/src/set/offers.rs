//! The versions that this process offers to others.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use hipshare_ipc::link::Link;
use hipshare_ipc::{Reply, Role, VersionSeat};
use hipshare_os::Fd;
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;

use super::manifest::Contents;
use crate::chores::DroppedElsewhere;
use crate::joined::JoinedName;
use crate::wire::Response;
use crate::{Result, endpoint};

/// By the name's socket, the version, and the address of the contents.
static OFFERED: PerProcess<Mutex<BTreeMap<OfferKey, Weak<Contents>>>> = PerProcess::new();

type OfferKey = (String, u64, usize);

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
