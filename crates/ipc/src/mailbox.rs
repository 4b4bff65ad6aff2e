//! A socket in whose queue its owner parks descriptors. A pool's descriptor is one, with its ledger and blocks.
//!
//! Importers copy the parked message out with `MSG_PEEK`, so they need nothing of the owner, who may
//! be stopped or dead. The last close frees whatever is parked. Each update wakes those who poll the
//! socket for edges, and the owner's death hangs it up.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use hipshare_os::{Context, Fd, fail_point, is_out_of_descriptors};
use rustix::net::{RecvFlags, Shutdown, shutdown};

use crate::message::Kind;
use crate::{Result, Snapshot, socket};

/// The owner's side of a mailbox.
#[derive(Debug)]
pub struct Mailbox {
    sender: Arc<Fd>,
    receiver: Arc<Fd>,
    sequence: u64,
}

impl Mailbox {
    /// A mailbox with nothing in it.
    pub fn new() -> Result<Self> {
        let (sender, receiver) = socket::pair().to("create a socket for sharing")?;
        shutdown(&sender, Shutdown::Read).to("create a socket for sharing")?;
        Ok(Self { sender: sender.into(), receiver: receiver.into(), sequence: 0 })
    }

    /// Its two ends, for processes that take turns to be its owner.
    pub fn ends(&self) -> [Arc<Fd>; 2] {
        [self.sender.clone(), self.receiver.clone()]
    }

    /// One turn at a mailbox with these [`Self::ends`]. `sequence` is at least the number of messages that anyone
    /// has begun to park.
    pub fn take_over([sender, receiver]: [Arc<Fd>; 2], sequence: u64) -> Self {
        Self { sender, receiver, sequence }
    }

    /// The end that importers get.
    pub fn descriptor(&self) -> &Arc<Fd> {
        &self.receiver
    }

    /// Parks a pool. `descriptors` are the ledger's and then each block's.
    pub fn park(&mut self, snapshot: &Snapshot, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        self.park_message(snapshot.encode(), descriptors)
    }

    /// Replaces what is parked. On failure the old message stays.
    pub fn park_message(&mut self, mut message: Vec<u8>, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        hipshare_os::rank::may_be_slow();
        self.sequence += 1;
        message.extend(self.sequence.to_ne_bytes());
        socket::send(&self.sender, &message, descriptors).to("publish a pool's blocks")?;
        fail_point("mailbox.sent");
        // A peer may have taken the old message out, so look before dropping one.
        let mut bytes = [0; LONGEST];
        while let Ok(first) = socket::receive_bytes(&self.receiver, &mut bytes, RecvFlags::PEEK)
            && first.last_chunk().is_some_and(|&sequence| u64::from_ne_bytes(sequence) < self.sequence)
            && socket::receive_bytes(&self.receiver, &mut [0], RecvFlags::empty()).is_ok()
        {}
        fail_point("mailbox.replaced");
        Ok(())
    }

    /// A pool's descriptor that has no owner, and never changes.
    pub fn frozen(snapshot: &Snapshot, descriptors: &[BorrowedFd<'_>]) -> Result<Arc<Fd>> {
        let mut mailbox = Self::new()?;
        mailbox.park(snapshot, descriptors)?;
        // A close would not hang it up while a child that is being spawned has a copy.
        shutdown(&mailbox.sender, Shutdown::Both).to("create a socket for sharing")?;
        Ok(mailbox.receiver)
    }
}

/// What is parked is a message and its sequence number.
const LONGEST: usize = Snapshot::MAX_BYTES + size_of::<u64>();

/// Copies out the message of this kind that is parked in `mailbox`, which may be any descriptor at all, with
/// at least its first `wanted` descriptors if it has that many.
pub fn peek_message(mailbox: impl AsFd, kind: Kind, wanted: usize) -> Result<(Vec<u8>, Vec<Fd>)> {
    match socket::receive(mailbox, &mut [0; LONGEST], wanted, RecvFlags::PEEK) {
        Ok((bytes, descriptors)) => {
            let (message, _sequence) = bytes.split_last_chunk::<8>().ok_or(kind.malformed())?;
            Ok((message.to_vec(), descriptors))
        }
        Err(error) if is_out_of_descriptors(&error) => Ok(Err(error).to("receive a pool's blocks")?),
        Err(_) => Err(kind.malformed()),
    }
}

/// A copy of what is parked in a mailbox.
#[derive(Debug)]
pub struct ParkedPool {
    pub snapshot: Snapshot,
    pub ledger: Fd,
    /// The descriptors of the snapshot's first blocks.
    pub blocks: Vec<Fd>,
}

/// Copies out the pool that is parked in `mailbox`, with the descriptors of at least its first `blocks` blocks.
pub fn peek(mailbox: impl AsFd, blocks: usize) -> Result<ParkedPool> {
    let (message, mut descriptors) = peek_message(mailbox, Kind::Snapshot, blocks + 1)?;
    let snapshot = Snapshot::decode(&message)?;
    if descriptors.len() <= blocks.min(snapshot.blocks.len()) {
        return Err(Kind::Snapshot.malformed());
    }
    Ok(ParkedPool { snapshot, ledger: descriptors.remove(0), blocks: descriptors })
}
