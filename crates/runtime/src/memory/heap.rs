//! A heap: blocks at one location, the allocations carved from them, and its counters.

use std::cmp::Reverse;
use std::sync::Arc;

use hipshare_backend::{Access, Address, Location};
use hipshare_ipc::MAX_BLOCKS;

use super::arena::{Arena, ListId, RangeId};
use super::bins::Range;
use super::mapped::MappedBlock;
use super::share::{Exporter, SharedBlock};
use super::sizes::{Class, Starts, page_layout};
use crate::handle::PoolHandle;
use crate::{Result, ensure};

slotmap::new_key_type! { pub(crate) struct HeapKey; }

/// What a heap is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// A device's `hipMalloc` memory.
    #[default]
    Malloc,
    /// The state of interprocess events, in host memory.
    Events,
    /// A pool that gives memory back when a stream, event or device is synchronised.
    Pool,
    /// A destroyed pool, which lasts until its last block is idle.
    Orphan,
}

/// Which ways a pool may reuse memory that was freed on another stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reuse {
    /// When the allocating stream has waited for an event after the free.
    pub(crate) after_events: bool,
    /// When the device says that the free is done.
    pub(crate) when_done: bool,
    /// By making the allocating stream wait, if the pool cannot grow.
    pub(crate) by_waiting: bool,
}

pub(crate) struct HeapBlock {
    pub(crate) mapping: Arc<MappedBlock>,
    /// Never used twice in one heap, and never 0.
    pub(crate) serial: u64,
    pub(crate) starts: Starts,
    pub(crate) shared: Option<SharedBlock>,
    first: RangeId,
    /// When something in it was last freed, on the heap's clock.
    last_freed: u64,
}

/// A count, and the highest that it has been.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauge {
    pub(crate) now: usize,
    pub(crate) high: usize,
}

impl Gauge {
    #[inline]
    pub(crate) fn add(&mut self, bytes: usize) {
        self.now += bytes;
        self.high = self.high.max(self.now);
    }
}

#[derive(Default)]
pub(crate) struct Heap {
    pub(crate) role: Role,
    pub(crate) location: Location,
    pub(crate) pool: Option<PoolHandle>,
    pub(crate) shareable: bool,
    /// See [`super::PoolKind::is_managed`].
    pub(crate) is_managed: bool,
    /// See [`super::PoolOptions::is_for_tensors`].
    pub(crate) is_for_tensors: bool,
    /// See [`super::PoolOptions::small_step`].
    pub(crate) small_step: Option<usize>,
    /// One element for each device.
    pub(crate) access: Vec<Access>,
    pub(crate) reuse: Reuse,
    /// A pool's release threshold; for other heaps, how many idle bytes they keep.
    pub(crate) keep: usize,
    /// The most that `occupied` may be.
    pub(crate) limit: usize,
    /// Bytes requested and not yet freed.
    pub(crate) used: Gauge,
    pub(crate) reserved: Gauge,
    pub(crate) reserved_by_class: [usize; 2],
    /// Bytes requested that are in use, or freed and still held by a peer or a graph.
    pub(crate) occupied: usize,
    pub(crate) arenas: [Arena; 2],
    pub(crate) blocks: Vec<Option<HeapBlock>>,
    pub(crate) exporter: Option<Box<Exporter>>,
    /// Whether it is in the list of heaps that a synchronisation looks at.
    pub(crate) is_unsettled: bool,
    /// See [`crate::Settings::separate_pages`].
    pub(crate) separates_pages: bool,
    clock: u64,
}

impl Heap {
    pub(crate) fn new(
        role: Role,
        (location, device_count): (Location, usize),
        keep: usize,
        separates_pages: bool,
    ) -> Self {
        let access = Self::own_access(location, device_count);
        let reuse = Reuse { after_events: true, when_done: true, by_waiting: true };
        let small_step = (role == Role::Malloc).then_some(super::sizes::MALLOC_STEP);
        Self {
            role,
            location,
            access,
            reuse,
            keep,
            limit: usize::MAX,
            separates_pages,
            small_step,
            ..Self::default()
        }
    }

    /// Access for one device alone or, as with pinned memory, for all devices to the host's.
    pub(crate) fn own_access(location: Location, device_count: usize) -> Vec<Access> {
        let has_access = |device| location.device().is_none_or(|owner| owner == device);
        (0..device_count)
            .map(|device| if has_access(device) { Access::ReadWrite } else { Access::None })
            .collect()
    }

    /// Reserved bytes that no allocation asked for.
    pub(crate) fn unoccupied(&self) -> usize {
        self.reserved.now - self.occupied
    }

    #[inline]
    pub(crate) fn has_room_for(&self, size: usize) -> bool {
        size <= self.limit - self.occupied
    }

    /// The block at `index`, which a live range or region has named.
    #[inline]
    pub(crate) fn block(&mut self, index: u32) -> &mut HeapBlock {
        self.blocks[index as usize].as_mut().expect("a block outlives its ranges")
    }

    pub(crate) fn live_blocks(&self) -> impl Iterator<Item = (u32, &HeapBlock)> {
        (0..).zip(&self.blocks).filter_map(|(index, block)| Some((index, block.as_ref()?)))
    }

    /// The index and the serial number for a new block. The caller holds the growth lock until it
    /// has added the block.
    pub(crate) fn name_block(&mut self) -> Result<(u32, u64)> {
        let index = self.blocks.iter().position(Option::is_none).unwrap_or(self.blocks.len());
        ensure!(
            index < MAX_BLOCKS,
            OutOfMemory,
            "the heap has {MAX_BLOCKS} blocks, which is the limit; free some memory"
        );
        self.clock += 1;
        Ok((index as u32, self.clock))
    }

    /// Adds a block, and returns its one range.
    pub(crate) fn add_block(
        &mut self,
        (index, serial): (u32, u64),
        mapping: MappedBlock,
        class: Class,
    ) -> RangeId {
        self.reserved.add(mapping.size);
        self.reserved_by_class[class as usize] += mapping.size;
        let first = self.arenas[class as usize].add_block(index, mapping.address, mapping.size);
        let (starts, shared) = (Starts::new(class, mapping.address, mapping.size), self.announced_as(serial));
        self.blocks.resize_with(self.blocks.len().max(index as usize + 1), || None);
        self.blocks[index as usize] =
            Some(HeapBlock { mapping: Arc::new(mapping), serial, starts, shared, first, last_freed: serial });
        first
    }

    /// Takes an idle block out.
    pub(crate) fn remove_block(&mut self, index: u32) -> Option<HeapBlock> {
        let block = self.blocks[index as usize].take()?;
        let class = block.starts.class() as usize;
        self.arenas[class].remove_block(block.first);
        self.reserved.now -= block.mapping.size;
        self.reserved_by_class[class] -= block.mapping.size;
        Some(block)
    }

    /// How far into its range an allocation starts.
    #[inline(always)]
    pub(crate) fn lead(&self, size: usize) -> usize {
        if self.separates_pages { page_layout(size).0 } else { 0 }
    }

    /// The size of an allocation's range.
    pub(crate) fn room(&self, size: usize) -> usize {
        if self.separates_pages { page_layout(size).1 } else { Class::of(size).round(size) }
    }

    /// Books a range that has been taken for an allocation of `size` bytes.
    #[inline(always)]
    pub(crate) fn occupy(&mut self, range: RangeId, size: usize) -> Address {
        self.used.add(size);
        self.occupied += size;
        let Range { address, block, .. } = *self.arenas[Class::of(size) as usize].range(range);
        let address = address + self.lead(size);
        self.block(block).starts.toggle(address);
        address
    }

    /// Gives back the range of an allocation of `size` bytes. True if its block is now idle.
    #[inline(always)]
    pub(crate) fn vacate(&mut self, range: RangeId, size: usize, (list, ticket): (ListId, u64)) -> bool {
        let lead = self.lead(size);
        self.occupied -= size;
        self.clock += 1;
        let (arena, now) = (&mut self.arenas[Class::of(size) as usize], self.clock);
        let Range { address, block, .. } = *arena.range(range);
        let idle = arena.put(range, list, ticket);
        let block = self.block(block);
        block.starts.toggle(address + lead);
        block.last_freed = now;
        idle
    }

    /// The streams' lists in which freed memory may be waiting.
    pub(crate) fn waiting_lists(&self) -> impl Iterator<Item = ListId> {
        self.arenas.iter().flat_map(Arena::waiting_lists).copied()
    }

    /// The index and size of each idle block, the most recently used first.
    fn idle_blocks(&self) -> Vec<(u32, usize)> {
        let is_idle = |block: &HeapBlock| self.arenas[block.starts.class() as usize].is_idle(block.first);
        let mut idle: Vec<_> = self.live_blocks().filter(|(_, block)| is_idle(block)).collect();
        idle.sort_unstable_by_key(|(_, block)| Reverse(block.last_freed));
        idle.into_iter().map(|(index, block)| (index, block.mapping.size)).collect()
    }

    /// Whether it may have more idle blocks than it should keep.
    #[inline]
    pub(crate) fn may_have_surplus(&self) -> bool {
        self.keep < if self.role == Role::Pool { self.reserved.now } else { self.unoccupied() }
    }

    /// The idle blocks beyond what it should keep.
    pub(crate) fn surplus(&self) -> Vec<u32> {
        let idle = self.idle_blocks();
        let busy = self.reserved.now - idle.iter().map(|(_, size)| size).sum::<usize>();
        let mut room = if self.role == Role::Pool { self.keep.saturating_sub(busy) } else { self.keep };
        let mut fits = |size| room.checked_sub(size).map(|left| room = left).is_some();
        idle.into_iter().filter(|&(_, size)| !fits(size)).map(|(index, _)| index).collect()
    }

    /// The idle blocks that can go while at least `floor` bytes stay reserved.
    pub(crate) fn spare_above(&self, floor: usize) -> Vec<u32> {
        let mut excess = self.reserved.now.saturating_sub(floor);
        let mut can_go = |size| excess.checked_sub(size).map(|left| excess = left).is_some();
        self.idle_blocks()
            .into_iter()
            .rev()
            .filter(|&(_, size)| can_go(size))
            .map(|(index, _)| index)
            .collect()
    }
}
