//! The list of a queue's producers, each with the mailbox of its backlog.
//!
//! It is parked in a socket that every member has. So an item's memory can be reached for as long as the queue
//! lasts, whoever has died. Reading it takes no lock. Changes are rare, and are made in turns.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use hipshare_ipc::{Kind, Mailbox};
use hipshare_os::Fd;

use crate::Result;
use crate::wire::damaged;

/// One message carries 253 descriptors.
const MOST: usize = 250;

pub(super) struct Producers(pub(super) [Arc<Fd>; 2]);

impl Producers {
    /// The descriptors of a list with nobody on it.
    pub(super) fn create() -> hipshare_ipc::Result<[Arc<Fd>; 2]> {
        let mut mailbox = Mailbox::new()?;
        mailbox.park_message(Kind::Producers.encode(&Vec::<u64>::new()), &[])?;
        Ok(mailbox.ends())
    }

    fn peek(&self, descriptors: usize) -> Result<(Vec<u64>, Vec<Fd>)> {
        let (message, mailboxes) = hipshare_ipc::peek_message(&self.0[1], Kind::Producers, descriptors)?;
        Ok((Kind::Producers.decode(&message)?, mailboxes))
    }

    fn all(&self) -> Result<Vec<(u64, Fd)>> {
        let (members, mailboxes) = self.peek(MOST)?;
        if members.len() != mailboxes.len() {
            return Err(damaged(Kind::Producers));
        }
        Ok(members.into_iter().zip(mailboxes).collect())
    }

    pub(super) fn members(&self) -> Result<Vec<u64>> {
        Ok(self.peek(0)?.0)
    }

    pub(super) fn mailbox_of(&self, member: u64) -> Result<Option<Fd>> {
        Ok(self.all()?.into_iter().find(|(listed, _)| *listed == member).map(|(_, mailbox)| mailbox))
    }

    /// Changes the list, in the caller's turn. `begun` is how many lists anyone has begun before.
    pub(super) fn change(&self, begun: u64, removed: &[u64], added: Option<(u64, &Fd)>) -> Result<()> {
        let all = self.all()?;
        let stays = |member: &u64| !removed.contains(member) && added.is_none_or(|(new, _)| new != *member);
        let kept = all.iter().filter(|(member, _)| stays(member)).map(|(member, mailbox)| (*member, mailbox));
        let (members, mailboxes): (Vec<u64>, Vec<BorrowedFd<'_>>) =
            kept.chain(added).map(|(member, mailbox)| (member, mailbox.as_fd())).unzip();
        ensure!(
            members.len() <= MOST,
            OutOfMemory,
            "a queue can have {MOST} producers, counting those that have gone and whose items are not done"
        );
        // The creator's list was the first.
        let mut mailbox = Mailbox::take_over(self.0.clone(), begun.saturating_add(1));
        Ok(mailbox.park_message(Kind::Producers.encode(&members), &mailboxes)?)
    }
}
