//! The memory of a replaced version, kept for a moment in case the next comes soon.
//!
//! A GPU takes as long to make a block and map it in each reader as to copy a model into it. But a
//! trainer may need that memory, so only one that has just published twice in a short time keeps it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;

use super::{Held, TensorSet};
use crate::{Device, Pool, Result, chores};

/// Beside a longer pause, a new block costs next to nothing.
const LINGER: Duration = Duration::from_secs(2);

/// Each device on which this process has lately published a snapshot.
static KEPT: PerProcess<Mutex<HashMap<Device, Room>>> = PerProcess::new();

struct Room {
    since: Instant,
    /// The one whose successor it is for.
    version: Weak<Held>,
}

/// Call it for each new version.
pub(super) fn keep_for_successor(set: &TensorSet) -> Result<()> {
    let mut devices: Vec<_> = set.0.contents.buffers.iter().filter_map(|buffer| buffer.copied_on()).collect();
    devices.dedup();
    for device in devices {
        let room = Room { since: Instant::now(), version: Arc::downgrade(&set.0) };
        let last = KEPT.lock().insert(device, room).filter(|last| last.since.elapsed() < LINGER);
        let replaces_it =
            last.and_then(|last| last.version.upgrade()).is_some_and(|held| held.name == set.name());
        Pool::common(device)?.keep_room(replaces_it)?;
        chores::rouse(chores::LATER);
    }
    Ok(())
}

/// Lets go where no successor has come, or the last version has been dropped too.
pub(crate) fn tidy() {
    KEPT.lock().retain(|&device, Room { since, version }| {
        let is_wanted = since.elapsed() < LINGER && version.strong_count() > 0;
        if is_wanted {
            chores::rouse(chores::LATER);
        } else {
            let _ = Pool::common(device).and_then(|pool| pool.keep_room(false));
        }
        is_wanted
    });
}
