//! How the owner of a heap offers its blocks: parked in the pool's mailbox, or handed out at the door.
//!
//! A block is parked when it has had an export, because parked descriptors are a budget that all of a
//! user's programs share. The one exception is an exported pool's newest block. It is announced as
//! soon as it exists, so that importers map it while the owner is still mapping and filling it.
//!
//! All of this makes system and driver calls. So it runs under the lock of the heap's [`Sockets`], and takes
//! the memory lock only to read or write the tables.

use std::os::fd::AsFd;
use std::sync::Arc;

use hipshare_backend::{Access, Address, Block};
use hipshare_ipc::Error::Stale;
use hipshare_ipc::{
    BlockEntry, BlockKey, DeviceAccess, Door, Ledger, MAX_PARKED_BLOCKS, Mailbox, Parcel, Snapshot, TokenKind,
};
use hipshare_os::sync::Mutex;
use hipshare_os::{Fd, fail_point};

use super::Pace;
use crate::error::Context;
use crate::memory::{Heap, HeapKey, Locked, Memory, Region};
use crate::{Result, Runtime, ensure};

/// Where peers get a heap's blocks.
#[derive(Default)]
pub(crate) struct Sockets {
    mailbox: Option<Mailbox>,
    door: Option<Door>,
}

impl Sockets {
    /// Takes every block out of the mailbox of a heap that has gone, since importers may keep that for long.
    pub(super) fn empty(&mut self, ledger: &Ledger) {
        if let Some(mailbox) = &mut self.mailbox
            && let Ok(Parcel { snapshot, .. }) = hipshare_ipc::peek(mailbox.descriptor(), 0)
            && !snapshot.blocks.is_empty()
        {
            // If this fails, they go with the last importer.
            let _ = mailbox.park(&Snapshot { blocks: Vec::new(), ..snapshot }, &[ledger.file().as_fd()]);
        }
    }
}

/// A block that peers may know of.
pub(crate) struct SharedBlock {
    key: BlockKey,
    /// Whether it belongs in the pool's mailbox.
    for_pool: bool,
    /// Its descriptor, if it is given out at the door.
    at_door: Option<Arc<Fd>>,
}

impl SharedBlock {
    /// Its secret, if the holders of this kind of token can get it.
    #[inline]
    pub(super) fn key_for(&self, kind: TokenKind) -> Option<BlockKey> {
        (if kind == TokenKind::Pool { self.for_pool } else { self.at_door.is_some() }).then_some(self.key)
    }
}

impl Heap {
    /// What peers know of the new block with this serial number, if it was announced.
    pub(crate) fn announced_as(&self, serial: u64) -> Option<SharedBlock> {
        let (entry, _) =
            self.outlet.as_ref()?.announced.as_ref().filter(|(entry, _)| entry.serial == serial)?;
        Some(SharedBlock { key: entry.key, for_pool: false, at_door: None })
    }

    /// Whether importers can be told of a new block.
    pub(crate) fn has_mailbox(&self) -> bool {
        self.outlet.as_ref().is_some_and(|outlet| outlet.descriptor.is_some())
    }

    /// Takes out the announcement of the block at `index`, if there is one.
    fn end_announcement(&mut self, index: u32) -> Option<(BlockEntry, Arc<Fd>)> {
        self.outlet.as_mut()?.announced.take_if(|(entry, _)| entry.index == index)
    }

    fn entry(&self, index: u32) -> Option<(BlockEntry, &SharedBlock)> {
        let block = self.blocks.get(index as usize)?.as_ref()?;
        let (shared, size) = (block.shared.as_ref()?, block.slab.size as u64);
        Some((BlockEntry { index, reserved: 0, serial: block.serial, size, key: shared.key }, shared))
    }

    /// The block for a visitor at the door who knows its secret.
    fn block_at_door(&self, index: u32, key: BlockKey) -> Option<(BlockEntry, Arc<Fd>)> {
        let (entry, shared) = self.entry(index)?;
        let knows = u128::from_ne_bytes(entry.key) == u128::from_ne_bytes(key);
        Some((entry, shared.at_door.clone().filter(|_| knows)?))
    }
}

impl Memory {
    /// A heap that another thread may have destroyed while the lock was released.
    fn shared_heap(&mut self, key: HeapKey) -> Result<&mut Heap> {
        Ok(self.heaps.get_mut(key).ok_or(Stale)?)
    }
}

impl Runtime {
    fn sockets(&'static self, key: HeapKey) -> Option<Arc<Mutex<Sockets>>> {
        Some(self.memory().heaps.get(key)?.outlet.as_ref()?.sockets.clone())
    }

    /// The descriptor of a pool's mailbox, which is made and filled on first use.
    pub(super) fn mailbox(&'static self, key: HeapKey) -> Result<Arc<Fd>> {
        self.open_outlet(key)?;
        let sockets = self.sockets(key).ok_or(Stale)?;
        let mut sockets = sockets.lock();
        if let Some(mailbox) = &sockets.mailbox {
            return Ok(mailbox.descriptor().clone());
        }
        let mut mailbox = Mailbox::new()?;
        self.park(key, &mut mailbox, None)?;
        let descriptor = sockets.mailbox.insert(mailbox).descriptor();
        if let Some(outlet) = &mut self.memory().shared_heap(key)?.outlet {
            outlet.descriptor = Some(descriptor.clone());
        }
        Ok(descriptor.clone())
    }

    /// Brings the mailbox up to date, if the pool has been exported.
    pub(crate) fn publish(&'static self, key: HeapKey) -> Result<()> {
        self.sockets(key).map_or(Ok(()), |sockets| self.update(key, &mut sockets.lock(), None))
    }

    /// [`Self::publish`], with the block at `added` too. An announcement gives way to what importers need.
    fn update(&'static self, key: HeapKey, sockets: &mut Sockets, added: Option<u32>) -> Result<()> {
        let Some(mailbox) = &mut sockets.mailbox else { return Ok(()) };
        self.park(key, mailbox, added).or_else(|error| {
            let announced =
                self.memory().shared_heap(key)?.outlet.as_mut().and_then(|it| it.announced.take());
            announced.map_or(Err(error), |_| self.park(key, mailbox, added))
        })
    }

    fn park(&'static self, key: HeapKey, mailbox: &mut Mailbox, added: Option<u32>) -> Result<()> {
        let mut memory = self.memory();
        let heap = &*memory.shared_heap(key)?;
        let outlet = heap.outlet.as_ref().ok_or(Stale)?;
        let (mut blocks, mut slabs) = (Vec::new(), Vec::new());
        for (index, block) in heap.live_blocks() {
            if let Some((entry, _)) = heap.entry(index).filter(|(_, it)| it.for_pool || added == Some(index))
            {
                blocks.push(entry);
                slabs.push(block.slab.clone());
            }
        }
        let listed = heap.access.iter().enumerate().filter(|(_, access)| **access != Access::None);
        let flags = |access| if access == Access::Read { 1 } else { 3 };
        let access = listed
            .map(|(device, &access)| DeviceAccess { device: self.info(device).uuid.0, flags: flags(access) });
        let device = self.info(heap.device).uuid.0;
        let mut snapshot = Snapshot { heap: outlet.id, device, access: access.collect(), blocks };
        let (ledger, announced) = (outlet.ledger.clone(), outlet.announced.clone());
        drop(memory);

        let mut files = slabs.iter().map(|slab| slab.export()).collect::<Result<Vec<_>>>()?;
        if let Some((entry, file)) = announced {
            snapshot.blocks.push(entry);
            files.push(file);
        }
        ensure!(
            files.len() <= MAX_PARKED_BLOCKS,
            OutOfMemory,
            "an exported pool can share {MAX_PARKED_BLOCKS} blocks; trim it, or use a second pool"
        );
        let descriptors: Vec<_> =
            [ledger.file().as_fd()].into_iter().chain(files.iter().map(|file| file.as_fd())).collect();
        Ok(mailbox.park(&snapshot, &descriptors)?)
    }

    /// Tells importers that blocks have gone. If that fails it stays owed.
    pub(super) fn give_notice(&'static self, key: HeapKey) {
        let Some(sockets) = self.sockets(key) else { return };
        let mut sockets = sockets.lock();
        let published = self.update(key, &mut sockets, None).is_ok();
        let rung = sockets.door.as_mut().is_none_or(|door| door.ring().is_ok());
        let mut memory = self.memory();
        if let Some(outlet) = memory.heaps.get_mut(key).and_then(|heap| heap.outlet.as_mut()) {
            outlet.owes_notice = !(published && rung);
            if outlet.owes_notice {
                memory.rouse_reclaimer(Pace::Steady);
            }
        }
    }

    /// Puts the block of one of our allocations where the holders of a kind of token will look for it.
    #[cold]
    pub(super) fn share_block(&'static self, address: Address, kind: TokenKind) -> Result<()> {
        let Some((_, Region::Own { heap: key, block: index })) = self.memory().region(address) else {
            return Err(Stale.into());
        };
        let (id, ledger) = self.open_outlet(key)?;
        let sockets = self.sockets(key).ok_or(Stale)?;
        let mut sockets = sockets.lock();
        if kind != TokenKind::Pool && sockets.door.is_none() {
            let device = self.info(self.memory().shared_heap(key)?.device).uuid.0;
            let find = move |index, secret| self.memory().heaps.get(key)?.block_at_door(index, secret);
            sockets.door = Some(Door::open((id, device), &ledger, find)?);
        }
        let known = self.memory().shared_heap(key)?.entry(index).map(|(entry, _)| entry.key);
        let secret = known.map_or_else(hipshare_os::random, Ok).to("make a secret for a block")?;

        let mut memory = self.memory();
        let heap = memory.shared_heap(key)?;
        let block = heap.blocks.get_mut(index as usize).and_then(Option::as_mut).ok_or(Stale)?;
        let (slab, serial) = (block.slab.clone(), block.serial);
        block.shared.get_or_insert(SharedBlock { key: secret, for_pool: false, at_door: None });
        ledger.set_block(index, serial);
        drop(memory);

        let file = (kind != TokenKind::Pool).then(|| slab.export()).transpose()?;
        if kind == TokenKind::Pool {
            self.update(key, &mut sockets, Some(index))?;
        }
        // Only now may other threads make tokens for it.
        let mut memory = self.memory();
        let block = memory.shared_heap(key)?.blocks[index as usize].as_mut().filter(|it| it.serial == serial);
        let shared = block.and_then(|block| block.shared.as_mut()).ok_or(Stale)?;
        match &file {
            Some(file) => _ = shared.at_door.get_or_insert_with(|| file.clone()),
            None => shared.for_pool = true,
        }
        Ok(())
    }

    /// Tells a pool's importers of the block that is about to be added at `index` with `serial`. It is
    /// only a head start, so a failure changes nothing.
    pub(crate) fn announce(
        &'static self,
        key: HeapKey,
        (index, serial): (u32, u64),
        block: &dyn Block,
        size: usize,
    ) {
        let (Ok(file), Ok(secret), Some(sockets)) =
            (block.export(), hipshare_os::random(), self.sockets(key))
        else {
            return;
        };
        let mut sockets = sockets.lock();
        let mut memory = self.memory();
        let Some(outlet) = memory.heaps.get_mut(key).and_then(|heap| heap.outlet.as_mut()) else { return };
        outlet.ledger.set_block(index, serial);
        let entry = BlockEntry { index, reserved: 0, serial, size: size as u64, key: secret };
        let replaced = outlet.announced.replace((entry, file));
        drop((memory, replaced));
        let _ = self.update(key, &mut sockets, None);
    }
}

impl Locked {
    /// Keeps a block in the mailbox for good, if it is there as the announced one, and gives its secret.
    pub(super) fn confirm_announcement(&mut self, key: HeapKey, index: u32) -> Option<BlockKey> {
        let heap = &mut self.heaps[key];
        let serial = heap.block(index).serial;
        let announced = heap.announced_as(serial)?;
        // The block has the descriptor too, so this closes nothing.
        heap.end_announcement(index);
        let shared = heap.block(index).shared.get_or_insert(announced);
        shared.for_pool = true;
        Some(shared.key)
    }

    /// Withdraws the shared blocks at these indices, and tells importers once the lock is released.
    pub(crate) fn withdraw_blocks(&mut self, key: HeapKey, indices: impl Iterator<Item = u32>) {
        let Some(heap) = self.heaps.get_mut(key) else { return };
        let Some(ledger) = heap.outlet.as_ref().map(|outlet| outlet.ledger.clone()) else { return };
        let mut announcements = Vec::new();
        for index in indices {
            ledger.set_block(index, 0);
            announcements.push(heap.end_announcement(index));
        }
        if !announcements.is_empty() {
            self.after_unlock(move |runtime| {
                drop(announcements);
                fail_point("outlet.blocks_withdrawn");
                runtime.give_notice(key);
            });
        }
    }
}
