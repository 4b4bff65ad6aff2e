//! How a parent keeps the buffers for which its child can be given no holds.

use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};

use hipshare_ipc::link::{self, Link};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use rustix::process::{Resource, getrlimit};

use super::pass;
use crate::process::runtime;
use crate::retained::Retained;
use crate::{Buffer, Result, chores};

static KEPT: PerProcess<Mutex<Vec<Kept>>> = PerProcess::new();

/// A parent's end, and what is kept until that hangs up.
type Kept = (Link, Vec<Retained>);

/// A connection that hangs up when a child and its own children have all exited or started other programs.
pub(super) struct Lifeline {
    parents: Link,
    childs: OwnedFd,
}

impl Lifeline {
    pub(super) fn new() -> Result<Self> {
        let (parents, childs) = Link::pair()?;
        let childs = pass(childs)?;
        Ok(Self { parents, childs })
    }

    /// About how many more descriptors this process can open.
    pub(super) fn spare_descriptors(&self) -> u64 {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        limit.saturating_sub(self.childs.as_raw_fd() as u64)
    }

    pub(super) fn keep_in_parent(self, buffers: Vec<Buffer>) {
        // Without this they go at any later round.
        let _ = runtime().and_then(|runtime| Ok(runtime.reclaimer.watch_for_hang_up(&self.parents)?));
        let buffers = buffers.into_iter().map(Retained::new).collect();
        KEPT.lock().push((self.parents, buffers));
        chores::rouse(chores::LATER);
    }

    pub(super) fn keep_in_child(self) {
        let _ = self.childs.into_raw_fd();
    }
}

/// A chore for each round.
pub(crate) fn release_for_ended_children() {
    let ended: Vec<_> = KEPT.lock().extract_if(.., |(line, _)| link::has_hung_up(line)).collect();
    drop(ended);
}
