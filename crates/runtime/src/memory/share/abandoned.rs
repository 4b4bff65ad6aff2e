//! An imported pool whose owner has gone, for an importer that wants to keep only what it holds.
//!
//! A pool's mailbox keeps every block that its owner had shared. So such an importer takes out the
//! descriptors of the blocks that it has holds in, and closes the mailbox. It makes a smaller one for whoever
//! it passes the pool on to, and gets any other block from the mailbox of a process that still has that.

use std::os::fd::AsFd;
use std::sync::Arc;

use hipshare_ipc::{BlockEntry, Ledger, MAX_PARKED_BLOCKS, Mailbox, Snapshot, link};
use hipshare_os::Fd;

use super::RemoteKey;
use crate::Result;
use crate::handle::PoolHandle;
use crate::memory::Memory;

/// Where an importer learns of a remote heap's blocks.
pub(crate) enum BlockSource {
    /// The pool's mailbox, or the block service's socket for updates.
    Owner(Arc<Fd>),
    /// What the last mailbox said of the pool, without its blocks.
    Abandoned(Snapshot),
}

impl BlockSource {
    pub(crate) fn socket(&self) -> Option<&Arc<Fd>> {
        match self {
            Self::Owner(socket) => Some(socket),
            Self::Abandoned(_) => None,
        }
    }
}

/// A mailbox with just these blocks.
pub(super) fn freeze(pool: &Snapshot, ledger: &Ledger, blocks: &[(BlockEntry, Arc<Fd>)]) -> Result<Arc<Fd>> {
    let snapshot = Snapshot { blocks: blocks.iter().map(|(entry, _)| *entry).collect(), ..pool.clone() };
    let files = blocks.iter().map(|(_, file)| file.as_fd());
    let descriptors: Vec<_> = [ledger.file().as_fd()].into_iter().chain(files).collect();
    Ok(Mailbox::frozen(&snapshot, &descriptors)?)
}

impl Memory {
    /// Closes a remote pool's mailbox if that has hung up. The caller holds the growth lock.
    pub(in crate::memory) fn leave_mailbox(&'static self, key: RemoteKey) -> Result<()> {
        let mailbox = self.lock().remotes.get(key).and_then(|remote| remote.source.socket().cloned());
        let Some(mailbox) = mailbox.filter(|mailbox| link::has_hung_up(mailbox)) else { return Ok(()) };
        let mut parked = hipshare_ipc::peek(&mailbox, MAX_PARKED_BLOCKS)?;
        let entries = std::mem::take(&mut parked.snapshot.blocks);
        let blocks: Vec<_> = entries.into_iter().zip(parked.blocks.into_iter().map(Arc::new)).collect();
        self.reclaimer.forget(&mailbox);
        let mut tables = self.lock();
        if let Some(remote) = tables.remotes.get_mut(key) {
            remote.source = BlockSource::Abandoned(parked.snapshot);
            for (entry, file) in &blocks {
                remote.keep_file(entry, file);
            }
            tables.prune(key);
        }
        Ok(())
    }

    /// Whether an imported pool's owner has gone.
    pub fn is_abandoned(&'static self, pool: PoolHandle) -> Result<bool> {
        let tables = self.lock();
        let Some(remote) = tables.pools.get(pool)?.remote else { return Ok(false) };
        let socket = tables.remotes[remote].source.socket().cloned();
        drop(tables);
        Ok(socket.is_none_or(link::has_hung_up))
    }

    /// A descriptor of a pool that reaches only the blocks with these indices, and never changes.
    pub fn descriptor_of_blocks(
        &'static self,
        pool: PoolHandle,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Result<Arc<Fd>> {
        let parked = hipshare_ipc::peek(self.pool_descriptor(pool)?, MAX_PARKED_BLOCKS)?;
        let blocks = parked.snapshot.blocks.iter().copied().zip(parked.blocks.into_iter().map(Arc::new));
        let blocks: Vec<_> = blocks.filter(|(entry, _)| is_wanted(entry.index)).collect();
        freeze(&parked.snapshot, &Ledger::open(parked.ledger)?, &blocks)
    }
}
