//! A pool's descriptor: a socket in whose queue the owner parks the pool's ledger and blocks.
//!
//! Importers copy the parked message out with `MSG_PEEK`, so they need nothing of the owner, who may
//! be stopped or dead. The last close frees whatever is parked. Each update wakes those who poll the
//! socket for edges, and the owner's death hangs it up.

use std::os::fd::{AsFd, BorrowedFd};

use hipshare_os::{Fd, fail_point, is_out_of_descriptors};
use rustix::net::{RecvFlags, Shutdown, shutdown};

use crate::error::Context;
use crate::message::{Kind, SnapshotHead};
use crate::{Result, Snapshot, socket};

/// The owner's side of a pool's descriptor.
#[derive(Debug)]
pub struct Mailbox {
    sender: Fd,
    receiver: Fd,
    sequence: u64,
}

impl Mailbox {
    /// A mailbox with nothing in it.
    pub fn new() -> Result<Self> {
        let (sender, receiver) = socket::pair().to("create a socket for sharing")?;
        shutdown(&sender, Shutdown::Read).to("create a socket for sharing")?;
        Ok(Self { sender, receiver, sequence: 0 })
    }

    /// The end that importers get.
    pub fn descriptor(&self) -> &Fd {
        &self.receiver
    }

    /// Replaces what is parked. `descriptors` are the ledger's and then each block's. On failure the
    /// old snapshot stays.
    pub fn park(&mut self, snapshot: &Snapshot, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        self.sequence += 1;
        socket::send(&self.sender, &snapshot.encode(self.sequence), descriptors)
            .to("publish a pool's blocks")?;
        fail_point("mailbox.sent");
        // A peer may have taken the old snapshot out, so look before dropping one.
        let mut head = [0; 64];
        while let Ok(first) = socket::receive_bytes(&self.receiver, &mut head, RecvFlags::PEEK)
            && Kind::Snapshot
                .unwrap::<SnapshotHead>(first)
                .is_ok_and(|(head, _)| head.sequence < self.sequence)
            && socket::receive_bytes(&self.receiver, &mut head, RecvFlags::empty()).is_ok()
        {}
        fail_point("mailbox.replaced");
        Ok(())
    }
}

/// A copy of what is parked in a mailbox.
#[derive(Debug)]
pub struct Parcel {
    pub snapshot: Snapshot,
    pub ledger: Fd,
    /// The descriptors of the snapshot's first blocks.
    pub blocks: Vec<Fd>,
}

/// Copies out what is parked in `mailbox`, which may be any descriptor at all, with the descriptors
/// of at least the first `blocks` blocks that it lists.
pub fn peek(mailbox: impl AsFd, blocks: usize) -> Result<Parcel> {
    let mut bytes = [0; Snapshot::MAX_BYTES];
    let (message, mut descriptors) = match socket::receive(mailbox, &mut bytes, blocks + 1, RecvFlags::PEEK) {
        Ok(received) => received,
        Err(error) if is_out_of_descriptors(&error) => return Err(error).to("receive a pool's blocks"),
        Err(_) => return Err(Kind::Snapshot.malformed()),
    };
    let snapshot = Snapshot::decode(message)?;
    if descriptors.len() <= blocks.min(snapshot.blocks.len()) {
        return Err(Kind::Snapshot.malformed());
    }
    Ok(Parcel { snapshot, ledger: descriptors.remove(0), blocks: descriptors })
}
