//! Waiting for newer versions, and for those who take them in.

use std::sync::Arc;
use std::time::Duration;

use hipshare_ipc::{NameRecord, Role, VersionSeat};
use hipshare_os::sync::Mutex;
use hipshare_runtime::report::WaitKind;

use super::{KIND, TensorSet, hold_newest, holder_of};
use crate::joined::JoinedName;
use crate::process::Local;
use crate::wait::{self, Deadline, WaitNotice};
use crate::{Result, endpoint};

/// A reader of a set's versions, for which their publisher can [wait](TensorSet::wait_for_followers).
///
/// It holds no version by itself, so a slow follower costs no memory. While it lives the name's versions only rise,
/// also when the publisher restarts.
///
/// ```
/// use hipshare::{DType, Device, Follower, Pool};
/// # let (name, timeout) = (&format!("policy {}", std::process::id()), std::time::Duration::from_secs(30));
///
/// let follower = Follower::new(name, timeout)?; // in any process
/// let published = hipshare::publish(name, &[("w", Pool::new(Device::new(0)?)?.zeros(DType::F32, &[8])?)], timeout)?;
///
/// let weights = follower.next(timeout)?;
/// let copy = weights.get("w").unwrap().to_vec(timeout)?;
/// follower.acknowledge(&weights)?;
///
/// assert_eq!(published.wait_for_followers(1, timeout)?, 1);
/// # Ok::<(), hipshare::Error>(())
/// ```
#[derive(Debug)]
pub struct Follower {
    name: String,
    /// `None` once it is closed.
    place: Local<Mutex<Option<Place>>>,
}

/// A follower's seat in a name.
#[derive(Debug)]
pub(super) struct Place {
    _seat: VersionSeat,
    pub(super) joined: Arc<JoinedName>,
    pub(super) version: u64,
}

impl Place {
    pub(super) fn take(joined: Arc<JoinedName>, version: u64) -> Result<Self> {
        Ok(Self {
            _seat: joined.record.sit(Role::Follower, version, endpoint::get()?.number)?,
            joined,
            version,
        })
    }
}

impl Follower {
    /// Follows the set `name`, which need not exist yet. If other processes have the name and all of them are
    /// stopped, it fails as [`Timeout`](crate::ErrorKind::Timeout), after at least a second.
    pub fn new(name: &str, timeout: Duration) -> Result<Self> {
        traced!("Follower::new", [name], {
            let limit = (Deadline::after(timeout), &*holder_of(name));
            let place = Place::take(JoinedName::create(&wait::name(KIND, name)?, limit)?, 0)?;
            Ok(Self { name: name.into(), place: Local::new(Mutex::new(Some(place))) })
        })
    }

    /// Waits for a version above the one that was last acknowledged, and holds the newest. If none comes it fails
    /// as [`Timeout`](crate::ErrorKind::Timeout), or before the first as [`NotFound`](crate::ErrorKind::NotFound).
    pub fn next(&self, timeout: Duration) -> Result<TensorSet> {
        traced!("Follower::next", [name: &*self.name], {
            let (joined, _) = self.place()?;
            wait_for_newer(&self.name, &joined, Deadline::after(timeout), || Ok(self.place()?.1))
        })
    }

    /// Tells the publisher that this follower has taken a version in.
    pub fn acknowledge(&self, set: &TensorSet) -> Result<()> {
        traced!("Follower::acknowledge", [set], {
            let (name, other) = (&self.name, set.name());
            ensure!(name == other, Invalid, "this follower is of the set {name:?}, and not of {other:?}");
            // The new seat comes before the old one goes, so that the publisher always sees one.
            let new = Place::take(self.place()?.0, set.version())?;
            if let Some(place) = &mut *self.place.get("follower")?.lock()
                && place.version < new.version
            {
                *place = new;
            }
            Ok(())
        })
    }

    /// Stops following, as dropping it does. Other threads' waits fail as [`Closed`](crate::ErrorKind::Closed).
    pub fn close(&self) {
        if let Some(place) = self.place.here() {
            *place.lock() = None;
        }
    }

    /// Its name's record, and the version that it has.
    fn place(&self) -> Result<(Arc<JoinedName>, u64)> {
        let place = self.place.get("follower")?.lock();
        let place =
            place.as_ref().ok_or_else(|| error!(Closed, "the follower of {:?} is closed", self.name))?;
        Ok((place.joined.clone(), place.version))
    }
}

impl TensorSet {
    /// Waits until some process holds a newer version than this, and holds the newest.
    pub fn wait_for_newer(&self, timeout: Duration) -> Result<Self> {
        traced!("TensorSet::wait_for_newer", [set: self], {
            wait_for_newer(self.name(), self.joined()?, Deadline::after(timeout), || Ok(self.version()))
        })
    }

    /// Waits until every living [`Follower`] has acknowledged this version or a newer one, and until at least `count`
    /// processes follow. Returns how many do.
    pub fn wait_for_followers(&self, count: usize, timeout: Duration) -> Result<usize> {
        traced!("TensorSet::wait_for_followers", [set: self, count], {
            let awaited = format!("the followers of the set {:?} to take version {}", self.name(), self.version());
            let limit = (Deadline::after(timeout), &*awaited);
            wait_for_followers(self.name(), self.joined()?, self.version(), count, limit)
        })
    }
}

/// `current` gives the version to pass, which may rise meanwhile.
fn wait_for_newer(
    name: &str,
    joined: &Arc<JoinedName>,
    deadline: Deadline,
    current: impl Fn() -> Result<u64>,
) -> Result<TensorSet> {
    let mut notice = WaitNotice::new(WaitKind::Version, Some(name), deadline);
    joined.wait_for((deadline, &format!("a newer version of the set {name:?}")), || {
        let (current, latest) = (current()?, joined.record.latest().version());
        if let Some(newer) = hold_newest(name, joined, current, deadline)? {
            return Ok(Some(newer));
        }
        if deadline.has_passed() {
            ensure!(
                current > 0,
                NotFound,
                "no process of this user holds a version of the set {name:?}; start one that publishes it and keeps \
                 the result, with the same HIPSHARE_DIR as this one, or wait with a timeout"
            );
            ensure!(
                latest <= current,
                Timeout,
                "version {latest} of the set {name:?} was gone before it could be taken, and no other has come; its \
                 publisher has ended, or must keep what `publish` returns"
            );
        }
        notice.post(Vec::new);
        Ok(None)
    })
}

pub(super) fn wait_for_followers(
    name: &str,
    joined: &JoinedName,
    version: u64,
    count: usize,
    limit: (Deadline, &str),
) -> Result<usize> {
    let mut notice = WaitNotice::new(WaitKind::Followers, Some(name), limit.0);
    joined.wait_for(limit, || {
        let behind = joined.sockets_of(Role::Follower, 0..version)?;
        let ready = joined.sockets_of(Role::Follower, version..NameRecord::VERSIONS)?.len();
        if behind.is_empty() && ready >= count {
            return Ok(Some(ready));
        }
        notice.post_for_sockets(behind);
        Ok(None)
    })
}
