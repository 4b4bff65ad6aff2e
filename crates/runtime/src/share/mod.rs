//! Sharing heaps between processes: pool pointers and IPC handles.
//!
//! Both stand on the same parts. The owner's side of a heap is an [`Outlet`], an importer's a
//! [`Remote`], and the [`Keeper`] thread does what must happen while the program makes no calls.

mod calls;
mod keeper;
mod offer;
mod outlet;
mod remote;

use std::time::Duration;

use hipshare_ipc::{Mourner, Seat};
pub(crate) use keeper::{Chores, Keeper, Pace};
pub(crate) use offer::SharedBlock;
pub use outlet::Export;
pub(crate) use outlet::Outlet;
use parking_lot::Mutex;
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
