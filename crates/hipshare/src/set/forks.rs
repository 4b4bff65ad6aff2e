//! A forked child holds the versions that it inherits as any holder does: it keeps their names, and offers them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use hipshare_ipc::{Name, PassedRecord};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;

use super::Held;
use super::offers::Offer;
use crate::joined::JoinedName;
use crate::{Result, fork};

/// Each version that this process offers, by its address.
static HELD: PerProcess<Mutex<BTreeMap<usize, Weak<Held>>>> = PerProcess::new();

pub(super) fn remember(held: &Arc<Held>) {
    HELD.lock().insert(Arc::as_ptr(held).addr(), Arc::downgrade(held));
}

pub(super) fn forget(held: &Held) {
    HELD.lock().remove(&std::ptr::from_ref(held).addr());
}

/// What a child needs to offer a version.
pub(crate) struct PassedSet {
    held: Arc<Held>,
    /// With the manifest.
    parts: Result<(Name, PassedRecord, OwnedFd)>,
}

pub(crate) fn pass_all() -> Vec<PassedSet> {
    let all: Vec<_> = HELD.lock().values().filter_map(Weak::upgrade).collect();
    let pass = |held: Arc<Held>| {
        let joined = held.offer.get()?.joined.clone();
        let parts =
            || Ok((joined.name.clone(), joined.record.pass()?, fork::pass(held.contents.manifest())?));
        Some(PassedSet { parts: parts(), held })
    };
    all.into_iter().filter_map(pass).collect()
}

impl PassedSet {
    /// Call it once the child has its buffers.
    pub(crate) fn offer_in_child(self) -> Result<()> {
        let Self { held, parts } = self;
        if Arc::strong_count(&held) == 1 {
            return Ok(());
        }
        let (name, record, manifest) = parts?;
        held.contents.continue_in_child(fork::adopt(manifest)?)?;
        let offer = Offer::new(JoinedName::inherit(name, record)?, held.version, &held.contents)?;
        held.offer.get_or_init(|| offer);
        remember(&held);
        Ok(())
    }
}
