//! Holding something until another process says to let go.
//!
//! A keeper follows a name that is apart from those of sets, and has no contents. To release it is to announce that
//! name's next version.

use std::sync::Arc;
use std::time::Duration;

use hipshare_ipc::{NameRecord, Role};

use super::follow::{Place, wait_for_followers};
use crate::Result;
use crate::joined::JoinedName;
use crate::wait::{self, Deadline};

const KIND: &str = "keeper";

/// What [`release`] reaches by any of its labels, and waits for the end of.
pub struct Keeper(Vec<Place>);

impl Keeper {
    /// A label is any text, and several keepers may have one.
    pub fn new(labels: &[&str], timeout: Duration) -> Result<Self> {
        let deadline = Deadline::after(timeout);
        let take = |&label| {
            let joined = JoinedName::create(&wait::name(KIND, label)?, (deadline, &keeper_of(label)))?;
            let version = joined.record.latest().version();
            Place::take(joined, version)
        };
        crate::backend()?;
        labels.iter().map(take).collect::<Result<_>>().map(Self)
    }

    /// Whether it has been told to let go.
    pub fn is_released(&self) -> bool {
        self.0.iter().any(|place| place.joined.record.latest().version() > place.version)
    }
}

fn keeper_of(label: &str) -> String {
    format!("the process that keeps {label:?}")
}

/// The label's record, and how many keepers it has that have not been released.
fn find(label: &str, deadline: Deadline) -> Result<Option<(Arc<JoinedName>, usize)>> {
    crate::backend()?;
    let Some(joined) = JoinedName::get(&wait::name(KIND, label)?, (deadline, &keeper_of(label)))? else {
        return Ok(None);
    };
    let latest = joined.record.latest().version();
    let count = joined.sockets_of(Role::Follower, latest..NameRecord::VERSIONS)?.len();
    Ok(Some((joined, count)))
}

/// Whether a keeper has this label, and has not been released.
pub fn is_kept(label: &str, timeout: Duration) -> Result<bool> {
    Ok(find(label, Deadline::after(timeout))?.is_some_and(|(_, count)| count > 0))
}

/// Tells the keepers with this label to let go, and waits until they have. Returns how many there were.
pub fn release(label: &str, timeout: Duration) -> Result<usize> {
    let deadline = Deadline::after(timeout);
    let Some((joined, count)) = find(label, deadline)? else { return Ok(0) };
    let version = joined.record.next_version()?;
    joined.record.announce(version);
    let awaited = format!("{}, which may be stopped; it lets go when it runs", keeper_of(label));
    wait_for_followers(label, &joined, version, 0, (deadline.for_answer(), &awaited)).map(|_| count)
}
