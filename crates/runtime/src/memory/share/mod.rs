//! Sharing heaps between processes: pool pointers and IPC handles.
//!
//! Both stand on the same parts. The owner's side of a heap is an [`Exporter`], an importer's a
//! [`Remote`].

mod abandoned;
mod exporter;
mod handles;
mod offer;
mod pools;
mod remote;

use std::time::Duration;

pub(crate) use abandoned::BlockSource;
pub use exporter::Export;
pub(crate) use exporter::Exporter;
use hipshare_ipc::{DeathWatch, Seat};
pub(crate) use offer::{SharedBlock, Sockets};
pub use pools::ImportOptions;
pub(crate) use remote::{Remote, RemoteKey};

use super::HeapKey;
use crate::lock::{Mutex, PEERS};

/// A heap that a token can name.
#[derive(Clone, Copy)]
pub(crate) enum Peer {
    Own(HeapKey),
    Remote(RemoteKey),
}

/// A seat in a ledger, and what it has seen of the other seats' deaths.
pub(crate) struct Membership {
    pub(crate) seat: Seat,
    pub(crate) death_watch: Mutex<PEERS, DeathWatch>,
}

impl Membership {
    fn new(seat: Seat, afterlife: Duration) -> Self {
        Self { seat, death_watch: Mutex::new(DeathWatch::new(afterlife)) }
    }
}
