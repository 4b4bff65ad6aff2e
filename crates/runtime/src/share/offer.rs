//! How the owner of a heap offers its blocks: parked in the pool's mailbox, or handed out at the door.
//!
//! A block is parked when it has had an export, because parked descriptors are a budget that all of a
//! user's programs share. The one exception is an exported pool's newest block. It is announced as
//! soon as it exists, so that importers map it while the owner is still mapping and filling it.

use std::os::fd::AsFd;
use std::sync::Arc;

use hipshare_backend::{Access, Block};
use hipshare_ipc::{
    BlockEntry, BlockKey, DeviceAccess, Door, MAX_PARKED_BLOCKS, Mailbox, Snapshot, TokenKind, Visit,
};
use hipshare_os::{Fd, fail_point};

use super::{Outlet, Pace};
use crate::error::Context;
use crate::memory::{Heap, HeapKey, Locked};
use crate::{Result, Runtime, ensure};

/// A block that peers may know of.
pub(crate) struct SharedBlock {
    key: BlockKey,
    /// Made when a peer could first ask for it.
    file: Option<Arc<Fd>>,
    /// Whether it belongs in the pool's mailbox, and whether it is given out at the door.
    for_pool: bool,
    at_door: bool,
}

impl SharedBlock {
    /// Its secret, if the holders of this kind of token can get it.
    #[inline]
    pub(super) fn key_for(&self, kind: TokenKind) -> Option<BlockKey> {
        (if kind == TokenKind::Pool { self.for_pool } else { self.at_door }).then_some(self.key)
    }
}

impl Heap {
    /// What peers know of the new block with this serial number, if it was announced.
    pub(crate) fn announced_as(&self, serial: u64) -> Option<SharedBlock> {
        let (entry, file) =
            self.outlet.as_ref()?.announced.as_ref().filter(|(entry, _)| entry.serial == serial)?;
        Some(SharedBlock { key: entry.key, file: Some(file.clone()), for_pool: false, at_door: false })
    }

    /// Whether importers can be told of a new block.
    pub(crate) fn has_mailbox(&self) -> bool {
        self.outlet.as_ref().is_some_and(|outlet| outlet.mailbox.is_some())
    }

    /// Forgets the announcement of the block at `index`. True if there was one.
    fn end_announcement(&mut self, index: u32) -> bool {
        self.outlet
            .as_mut()
            .is_some_and(|outlet| outlet.announced.take_if(|(entry, _)| entry.index == index).is_some())
    }

    /// The descriptor of a block that has had an export.
    fn block_file(&mut self, index: u32) -> Result<Arc<Fd>> {
        let block = self.block(index);
        let shared = block.shared.as_mut().ok_or(hipshare_ipc::Error::Stale)?;
        match &shared.file {
            Some(file) => Ok(file.clone()),
            None => Ok(shared.file.insert(block.slab.export()?).clone()),
        }
    }

    fn entries(&self, chosen: impl Fn(&SharedBlock) -> bool) -> impl Iterator<Item = BlockEntry> {
        self.live_blocks().filter_map(move |(index, block)| {
            let key = block.shared.as_ref().filter(|shared| chosen(shared))?.key;
            Some(BlockEntry { index, reserved: 0, serial: block.serial, size: block.slab.size as u64, key })
        })
    }

    /// Brings the mailbox up to date, if the pool has been exported. An announcement gives way to
    /// what importers need.
    pub(crate) fn publish(&mut self, runtime: &Runtime) -> Result<()> {
        if !self.has_mailbox() {
            return Ok(());
        }
        self.park(runtime).or_else(|error| {
            match self.outlet.as_mut().and_then(|outlet| outlet.announced.take()) {
                Some(_) => self.park(runtime),
                None => Err(error),
            }
        })
    }

    fn park(&mut self, runtime: &Runtime) -> Result<()> {
        let mut blocks: Vec<_> = self.entries(|shared| shared.for_pool).collect();
        let mut files =
            blocks.iter().map(|entry| self.block_file(entry.index)).collect::<Result<Vec<_>>>()?;
        if let Some((entry, file)) = self.outlet.as_ref().and_then(|outlet| outlet.announced.clone()) {
            blocks.push(entry);
            files.push(file);
        }
        ensure!(
            blocks.len() <= MAX_PARKED_BLOCKS,
            OutOfMemory,
            "an exported pool can share {MAX_PARKED_BLOCKS} blocks; trim it, or use a second pool"
        );
        let listed = self.access.iter().enumerate().filter(|(_, access)| **access != Access::None);
        let flags = |access| if access == Access::Read { 1 } else { 3 };
        let access = listed.map(|(device, &access)| DeviceAccess {
            device: runtime.info(device).uuid.0,
            flags: flags(access),
        });
        let (access, device) = (access.collect(), runtime.info(self.device).uuid.0);
        let Some(Outlet { id, ledger, mailbox: Some(mailbox), .. }) = self.outlet.as_deref_mut() else {
            return Ok(());
        };
        let descriptors: Vec<_> =
            [ledger.file().as_fd()].into_iter().chain(files.iter().map(|file| file.as_fd())).collect();
        Ok(mailbox.park(&Snapshot { heap: *id, device, access, blocks }, &descriptors)?)
    }

    /// Tells importers that blocks have gone. If that fails it stays owed.
    pub(super) fn give_notice(&mut self, runtime: &Runtime) {
        let published = self.publish(runtime).is_ok();
        if let Some(outlet) = &mut self.outlet {
            let rung = outlet.door.as_mut().is_none_or(|door| door.ring().is_ok());
            outlet.owes_notice = !(published && rung);
        }
    }

    pub(super) fn door(&self) -> Option<&Door> {
        self.outlet.as_ref()?.door.as_ref()
    }

    /// Gives a visitor the block that it asks for, if it knows the secret.
    pub(super) fn answer(&self, runtime: &Runtime, visit: Visit, index: u32, key: BlockKey) {
        let knows = |shared: &SharedBlock| {
            shared.at_door && u128::from_ne_bytes(shared.key) == u128::from_ne_bytes(key)
        };
        let parts = || {
            let entry = self.entries(knows).find(|entry| entry.index == index)?;
            let file = self.blocks[index as usize].as_ref()?.shared.as_ref()?.file.as_ref()?;
            Some((self.door()?, (entry, file.as_fd()), &self.outlet.as_ref()?.ledger))
        };
        match parts() {
            // The visitor is told if this fails, and there is nobody else to tell.
            Some((door, block, ledger)) => {
                drop(door.grant(visit, block, runtime.info(self.device).uuid.0, ledger))
            }
            None => visit.refuse(),
        }
    }
}

impl Locked {
    /// The descriptor of a pool's mailbox, which is made and filled on first use.
    pub(super) fn mailbox(&mut self, key: HeapKey) -> Result<&Fd> {
        let runtime = self.runtime;
        if self.outlet(key)?.mailbox.is_none() {
            self.outlet(key)?.mailbox = Some(Mailbox::new()?);
            if let Err(error) = self.heaps[key].publish(runtime) {
                self.outlet(key)?.mailbox = None;
                return Err(error);
            }
        }
        Ok(self.outlet(key)?.mailbox.as_ref().expect("it was just made").descriptor())
    }

    /// Puts a block where the holders of a kind of token will look for it.
    #[cold]
    pub(super) fn share_block(&mut self, key: HeapKey, index: u32, kind: TokenKind) -> Result<BlockKey> {
        let (runtime, ledger) = (self.runtime, self.outlet(key)?.ledger.clone());
        if kind != TokenKind::Pool && self.outlet(key)?.door.is_none() {
            let door = Door::open(self.outlet(key)?.id)?;
            self.keeper()?.watch_door(key, &door)?;
            self.outlet(key)?.door = Some(door);
        }
        let heap = &mut self.heaps[key];
        let block = heap.block(index);
        if block.shared.is_none() {
            let key = hipshare_os::random().to("make a secret for a block")?;
            block.shared = Some(SharedBlock { key, file: None, for_pool: false, at_door: false });
            ledger.set_block(index, block.serial);
        }
        let mark = |heap: &mut Heap, offered| {
            let shared = heap.block(index).shared.as_mut().expect("it was just made");
            *if kind == TokenKind::Pool { &mut shared.for_pool } else { &mut shared.at_door } = offered;
            shared.key
        };
        let block_key = mark(heap, true);
        let offered = match kind {
            TokenKind::Pool if heap.end_announcement(index) => Ok(()),
            TokenKind::Pool => heap.publish(runtime),
            _ => heap.block_file(index).map(drop),
        };
        offered.map(|()| block_key).inspect_err(|_| _ = mark(heap, false))
    }

    /// Tells importers that the shared blocks at these indices have been released.
    pub(crate) fn withdraw_blocks(&mut self, key: HeapKey, indices: impl Iterator<Item = u32>) {
        let runtime = self.runtime;
        let Some(heap) = self.heaps.get_mut(key) else { return };
        let Some(ledger) = heap.outlet.as_ref().map(|outlet| outlet.ledger.clone()) else { return };
        let withdraw = |&index: &u32| {
            ledger.set_block(index, 0);
            heap.end_announcement(index);
        };
        if indices.inspect(withdraw).count() > 0 {
            fail_point("outlet.blocks_withdrawn");
            heap.give_notice(runtime);
            if heap.outlet.as_ref().is_some_and(|outlet| outlet.owes_notice) {
                self.rouse_keeper(Pace::Steady);
            }
        }
    }
}

impl Runtime {
    /// Tells a pool's importers of the block that is about to be added at `index` with `serial`. It is
    /// only a head start, so a failure changes nothing.
    pub(crate) fn announce(
        &'static self,
        key: HeapKey,
        (index, serial): (u32, u64),
        block: &dyn Block,
        size: usize,
    ) {
        let (Ok(file), Ok(secret)) = (block.export(), hipshare_os::random()) else { return };
        let mut memory = self.memory();
        let Some(heap) = memory.heaps.get_mut(key) else { return };
        let Some(outlet) = &mut heap.outlet else { return };
        outlet.ledger.set_block(index, serial);
        outlet.announced =
            Some((BlockEntry { index, reserved: 0, serial, size: size as u64, key: secret }, file));
        let _ = heap.publish(self);
    }
}
