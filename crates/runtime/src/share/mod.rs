//! Sharing heaps between processes: pool pointers and IPC handles.
//!
//! Both stand on the same parts. The owner's side of a heap is an [`Outlet`], an importer's a
//! [`Remote`], and the [`Reclaimer`] thread does what must happen while the program makes no calls.

mod abandoned;
mod calls;
mod offer;
mod outlet;
mod reclaimer;
mod remote;

use std::time::Duration;

pub(crate) use abandoned::Source;
pub use calls::ImportOptions;
use hipshare_ipc::{Mourner, Seat};
use hipshare_os::sync::Mutex;
pub(crate) use offer::{SharedBlock, Sockets};
pub use outlet::Export;
pub(crate) use outlet::Outlet;
pub(crate) use reclaimer::{Chores, Pace, Reclaimer};
pub(crate) use remote::{Remote, RemoteKey};

use crate::memory::HeapKey;

/// A heap that a token can name.
#[derive(Clone, Copy)]
pub(crate) enum Peer {
    Own(HeapKey),
    Remote(RemoteKey),
}

/// A seat in a ledger, and what it has seen of the other seats' deaths.
pub(crate) struct Membership {
    pub(crate) seat: Seat,
    pub(crate) mourner: Mutex<Mourner>,
}

impl Membership {
    fn new(seat: Seat, afterlife: Duration) -> Self {
        Self { seat, mourner: Mutex::new(Mourner::new(afterlife)) }
    }
}
