//! The owner's side of a shared heap: its ledger, its slots, and the two ways in.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;

use hipshare_backend::{Access, Address};
use hipshare_ipc::{
    BlockEntry, BlockKey, DeviceAccess, Door, HeapId, Ledger, MAX_PARKED_BLOCKS, MAX_SLOTS, Mailbox, Mourner,
    Seat, Snapshot, Token, TokenKind, Visit,
};
use hipshare_os::{Fd, fail_point};
use parking_lot::Mutex;

use super::{Membership, Pace, Peer};
use crate::error::Context;
use crate::memory::{Allocation, Claim, Class, Heap, HeapKey, Locked, Place, READY, RangeId};
use crate::{Result, Runtime, ensure};

/// A block that has had an export.
pub(crate) struct SharedBlock {
    key: BlockKey,
    /// Made when a peer could first ask for it.
    file: Option<Arc<Fd>>,
    /// Whether it belongs in the pool's mailbox, and whether it is given out at the door.
    for_pool: bool,
    at_door: bool,
}

/// The owner's private record of a slot. The ledger's copy is never trusted.
#[derive(Clone, Copy, Default)]
struct SlotRecord {
    /// 0 while the slot is vacant.
    generation: u64,
    size: usize,
    range: RangeId,
    /// Whether the owner has let go and a peer has not.
    closing: bool,
}

pub(crate) struct Outlet {
    pub(crate) id: HeapId,
    ledger: Arc<Ledger>,
    slots: Vec<SlotRecord>,
    /// Reused in the order of their release, so that a run of exports is a run of cache lines.
    vacant: VecDeque<u32>,
    closing: usize,
    generation: u64,
    mailbox: Option<Mailbox>,
    door: Option<Door>,
    /// Whether importers have yet to be told of a released block.
    pub(super) owes_notice: bool,
    mourner: Arc<Mutex<Mourner>>,
    /// The owner's own seat, which only events need.
    membership: Option<Arc<Membership>>,
}

impl Outlet {
    fn open_slot(&mut self, range: RangeId, size: usize) -> Result<u32> {
        let slot = match self.vacant.pop_front() {
            Some(slot) => slot,
            None => {
                ensure!(
                    self.slots.len() < MAX_SLOTS,
                    OutOfMemory,
                    "this heap has {MAX_SLOTS} exported allocations, which is the limit; free some, here and in importers"
                );
                self.slots.push(SlotRecord::default());
                self.ledger.set_used(self.slots.len() as u32);
                self.slots.len() as u32 - 1
            }
        };
        self.generation += 1;
        self.slots[slot as usize] = SlotRecord { generation: self.generation, size, range, closing: false };
        self.ledger.open_slot(slot, self.generation);
        fail_point("outlet.slot_opened");
        Ok(slot)
    }

    #[inline]
    fn set_closing(&mut self, slot: u32, closing: bool) {
        let before = std::mem::replace(&mut self.slots[slot as usize].closing, closing);
        self.closing = self.closing + usize::from(closing) - usize::from(before);
    }
}

impl Heap {
    /// How many allocations peers hold that this process has finished with.
    pub(crate) fn awaited_from_peers(&self) -> usize {
        self.outlet.as_ref().map_or(0, |outlet| outlet.closing)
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

    /// Brings the mailbox up to date, if the pool has been exported.
    pub(crate) fn publish(&mut self, runtime: &Runtime) -> Result<()> {
        if self.outlet.as_ref().is_none_or(|outlet| outlet.mailbox.is_none()) {
            return Ok(());
        }
        let blocks: Vec<_> = self.entries(|shared| shared.for_pool).collect();
        ensure!(
            blocks.len() <= MAX_PARKED_BLOCKS,
            OutOfMemory,
            "an exported pool can share {MAX_PARKED_BLOCKS} blocks; trim it, or use a second pool"
        );
        let files = blocks.iter().map(|entry| self.block_file(entry.index)).collect::<Result<Vec<_>>>()?;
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
    /// A heap's outlet, which is made on first use.
    fn outlet(&mut self, key: HeapKey) -> Result<&mut Outlet> {
        if self.heaps[key].outlet.is_none() {
            self.keeper()?;
            let id = u64::from_ne_bytes(hipshare_os::random().to("name a heap")?);
            let outlet = Outlet {
                id,
                ledger: Arc::new(Ledger::create()?),
                slots: Vec::with_capacity(128),
                vacant: VecDeque::new(),
                closing: 0,
                generation: 0,
                mailbox: None,
                door: None,
                owes_notice: false,
                mourner: Arc::new(Mutex::new(Mourner::new(self.runtime.backend.afterlife()))),
                membership: None,
            };
            self.heaps[key].outlet = Some(Box::new(outlet));
            self.peers.insert(id, Peer::Own(key));
        }
        Ok(self.heaps[key].outlet.as_mut().expect("it was just made"))
    }

    /// The owner's seat in a heap's ledger.
    pub(super) fn own_membership(&mut self, key: HeapKey) -> Result<Arc<Membership>> {
        let afterlife = self.runtime.backend.afterlife();
        let outlet = self.outlet(key)?;
        if let Some(membership) = &outlet.membership {
            return Ok(membership.clone());
        }
        let membership = Membership::new(Seat::take_as_owner(outlet.ledger.clone())?, afterlife);
        Ok(outlet.membership.insert(Arc::new(membership)).clone())
    }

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

    /// The token of one of our own live allocations, which importers can use once this returns.
    #[inline]
    pub(super) fn export_own(
        &mut self,
        address: Address,
        allocation: Allocation,
        kind: TokenKind,
    ) -> Result<Token> {
        let Allocation { size, place: Place::Own { heap: key, range, slot }, .. } = allocation else {
            return Err(hipshare_ipc::Error::Stale.into());
        };
        let heap = &mut self.heaps[key];
        let index = heap.arenas[Class::of(size) as usize].range(range).block;
        let block = heap.block(index);
        let offset = address - block.slab.address;
        let block_key = match &block.shared {
            Some(shared) if if kind == TokenKind::Pool { shared.for_pool } else { shared.at_door } => {
                shared.key
            }
            _ => self.share_block(key, index, kind)?,
        };
        let outlet = self.outlet(key)?;
        let opened = match slot {
            Some(slot) => slot,
            None => outlet.open_slot(range, size)?,
        };
        let (heap, generation) = (outlet.id, outlet.slots[opened as usize].generation);
        if slot.is_none()
            && let Some(allocation) = self.allocations.get_mut(&address)
        {
            allocation.place = Place::Own { heap: key, range, slot: Some(opened) };
        }
        Ok(Token { heap, slot: opened, generation, block: index, key: block_key, offset, size })
    }

    /// Puts a block where the holders of a kind of token will look for it.
    #[cold]
    fn share_block(&mut self, key: HeapKey, index: u32, kind: TokenKind) -> Result<BlockKey> {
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
        let offered =
            if kind == TokenKind::Pool { heap.publish(runtime) } else { heap.block_file(index).map(drop) };
        offered.map(|()| block_key).inspect_err(|_| _ = mark(heap, false))
    }

    /// Claims what one of our own tokens names, even if by now only peers hold it.
    pub(super) fn import_own(&mut self, key: HeapKey, token: &Token, claim: Claim) -> Result<Address> {
        let record = |memory: &Self| {
            let outlet = memory.heaps.get(key)?.outlet.as_ref()?;
            outlet
                .slots
                .get(token.slot as usize)
                .copied()
                .filter(|record| record.generation == token.generation)
        };
        if record(self).is_some_and(|record| record.closing) {
            self.close_slot(key, token.slot);
        }
        let SlotRecord { size, range, closing, .. } = record(self).ok_or(hipshare_ipc::Error::Stale)?;
        let address = self.heaps[key].arenas[Class::of(size) as usize].range(range).address;
        if closing {
            let outlet = self.outlet(key)?;
            outlet.set_closing(token.slot, false);
            outlet.ledger.open_slot(token.slot, token.generation);
            let place = Place::Own { heap: key, range, slot: Some(token.slot) };
            self.allocations.insert(
                address,
                Allocation { size, claims: [0; 2], pins: 0, note: Default::default(), place },
            );
        }
        self.claim_again(address, claim).map(|()| address)
    }

    /// Lets go of an exported allocation. Its range is recycled now, or when its last holder has gone.
    #[inline]
    pub(crate) fn close_slot(&mut self, key: HeapKey, slot: u32) {
        let Some(outlet) = &mut self.heaps[key].outlet else { return };
        let SlotRecord { generation, size, range, .. } = outlet.slots[slot as usize];
        let held = !outlet.ledger.close_slot(slot, generation);
        outlet.set_closing(slot, held);
        if held {
            self.list(key);
            self.rouse_keeper(Pace::Steady);
        } else {
            outlet.slots[slot as usize].generation = 0;
            outlet.vacant.push_back(slot);
            self.recycle(key, range, size, READY, 0);
        }
    }

    /// Closes again the slots that peers say they have released.
    pub(crate) fn take_in_releases(&mut self, key: HeapKey) {
        let outlet = self.heaps[key].outlet.as_ref();
        let Some(outlet) = outlet.filter(|outlet| outlet.closing > 0 && outlet.ledger.has_released()) else {
            return;
        };
        let mut released = Vec::new();
        outlet.ledger.drain_released(|slot| {
            if outlet.slots.get(slot as usize).is_some_and(|record| record.closing) {
                released.push(slot);
            }
        });
        released.into_iter().for_each(|slot| self.close_slot(key, slot));
    }

    /// Tells importers that the shared blocks at these indices have been released.
    pub(crate) fn withdraw_blocks(&mut self, key: HeapKey, indices: impl Iterator<Item = u32>) {
        let (runtime, heap) = (self.runtime, &mut self.heaps[key]);
        let Some(outlet) = &heap.outlet else { return };
        if indices.inspect(|&index| outlet.ledger.set_block(index, 0)).count() > 0 {
            fail_point("outlet.blocks_withdrawn");
            heap.give_notice(runtime);
            if heap.outlet.as_ref().is_some_and(|outlet| outlet.owes_notice) {
                self.rouse_keeper(Pace::Steady);
            }
        }
    }
}

impl Runtime {
    /// Drops the holds of dead peers on memory that we have freed. True if there was a dead peer.
    pub(crate) fn evict_dead_peers(&'static self) -> bool {
        let memory = self.memory();
        let waiting = memory
            .unsettled
            .iter()
            .filter_map(|&key| memory.heaps.get(key))
            .filter(|heap| heap.awaited_from_peers() > 0);
        let outlets = waiting.filter_map(|heap| heap.outlet.as_ref());
        let ledgers: Vec<_> = outlets.map(|outlet| (outlet.ledger.clone(), outlet.mourner.clone())).collect();
        drop(memory);
        // Eviction needs a descriptor. Without one it fails, and the keeper's next round tries again.
        ledgers.iter().filter(|(ledger, mourner)| mourner.lock().evict_dead(ledger).unwrap_or(true)).count()
            > 0
    }
}
