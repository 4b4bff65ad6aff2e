//! Heaps, pools, virtual memory, host memory, and the table that says what a pointer is.

mod allocate;
mod arena;
mod bins;
mod checking;
mod free;
mod heap;
mod hints;
mod host;
mod locate;
mod notes;
mod pitched;
mod pool;
mod sizes;
mod slab;
mod virtual_memory;

use std::collections::{BTreeMap, VecDeque};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Release;

pub(crate) use arena::{READY, RangeId};
pub(crate) use free::Claim;
pub(crate) use heap::{Gauge, Heap, HeapKey, Role};
pub use hints::Hints;
use hipshare_backend::{Address, GRANULARITY};
pub use locate::{Located, MemoryKind};
pub(crate) use locate::{Lookup, Region};
pub(crate) use notes::Note;
pub(crate) use pool::Pool;
pub use pool::{PoolAttribute, PoolHandle, PoolOptions};
pub(crate) use sizes::{Class, Starts, lead};
pub(crate) use slab::{Slab, granted};
use slotmap::SlotMap;
pub use virtual_memory::PhysicalHandle;
pub(crate) use virtual_memory::VirtualMemory;

use crate::handle::Table;
use crate::lock::BriefGuard;
use crate::share::{Chores, Peer, Remote, RemoteKey};
use crate::{Map, Runtime, Settings};

/// An allocation that this process made or imported, and has not finished with.
#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    pub(crate) size: usize,
    /// How many more times it may be freed, and how many more times closed.
    pub(crate) claims: [u32; 2],
    /// How many streams and graphs keep it, although it may have been freed.
    pub(crate) pins: u32,
    pub(crate) note: Note,
    pub(crate) place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// In one of our heaps, with its slot in the ledger once it has been exported.
    Own { heap: HeapKey, range: RangeId, slot: Option<u32> },
    /// In another process's heap.
    Imported { remote: RemoteKey, block: u32, slot: u32, generation: u64 },
}

impl Allocation {
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.claims != [0; 2]
    }
}

/// A device's own heaps and pools.
struct DeviceMemory {
    malloc: HeapKey,
    events: HeapKey,
    default_pool: PoolHandle,
    current_pool: PoolHandle,
}

/// Everything that allocating, freeing, exporting and importing touch, under one lock.
#[derive(Default)]
pub(crate) struct Memory {
    /// By base address.
    pub(crate) allocations: Map<Address, Allocation>,
    pub(crate) heaps: SlotMap<HeapKey, Heap>,
    pub(crate) remotes: SlotMap<RemoteKey, Remote>,
    pub(crate) pools: Table<PoolHandle, Pool>,
    /// The heaps that IPC handles name.
    pub(crate) peers: Map<hipshare_ipc::HeapId, Peer>,
    /// Each range of addresses that is ours, by its start, with its size.
    pub(crate) regions: BTreeMap<Address, (usize, Region)>,
    /// For each stream, the allocations to unpin when it gets to a ticket.
    pub(crate) pinned: BTreeMap<u32, VecDeque<(u64, Address)>>,
    /// The heaps that a synchronisation must look at.
    pub(crate) unsettled: Vec<HeapKey>,
    pub(crate) chores: Chores,
    /// Whether no two allocations share a page, so that `hipshare check` can guard each.
    pub(crate) spaced: bool,
    hints: hints::HintMap,
    devices: Vec<DeviceMemory>,
    /// What is slow to drop, and is dropped when the lock is released.
    garbage: Vec<Box<dyn Send>>,
}

impl Memory {
    pub(crate) fn new(device_count: usize, Settings { malloc_cache, checked, .. }: Settings) -> Self {
        let mut memory = Self { spaced: checked, ..Self::default() };
        for device in 0..device_count {
            let mut heap = |role, keep| memory.heaps.insert(Heap::new(role, device, device_count, keep));
            let (malloc, events) = (heap(Role::Malloc, malloc_cache), heap(Role::Events, GRANULARITY));
            let pool = memory.add_pool(Heap::new(Role::Pool, device, device_count, 0), None);
            memory.devices.push(DeviceMemory { malloc, events, default_pool: pool, current_pool: pool });
        }
        memory
    }

    /// A device's heap for events, or else for `hipMalloc`.
    #[inline]
    pub(crate) fn heap_for(&self, device: usize, role: Role) -> HeapKey {
        if role == Role::Events { self.devices[device].events } else { self.devices[device].malloc }
    }

    /// Drops `thing` once the lock is released.
    pub(crate) fn discard(&mut self, thing: impl Send + 'static) {
        self.garbage.push(Box::new(thing));
    }
}

/// The locked [`Memory`].
pub(crate) struct Locked {
    pub(crate) runtime: &'static Runtime,
    memory: BriefGuard<'static, Memory>,
    /// Declared last, so that it is dropped after the lock.
    garbage: Garbage,
}

impl Runtime {
    #[inline]
    pub(crate) fn memory(&'static self) -> Locked {
        Locked { runtime: self, memory: self.memory.lock(), garbage: Garbage(None) }
    }
}

impl Locked {
    /// Does something slow once the lock is released, in its turn among what is discarded.
    #[cold]
    pub(crate) fn after_unlock(&mut self, action: impl FnOnce(&'static Runtime) + Send + 'static) {
        struct Action<F: FnOnce(&'static Runtime)>(&'static Runtime, Option<F>);

        impl<F: FnOnce(&'static Runtime)> Drop for Action<F> {
            fn drop(&mut self) {
                if let Some(action) = self.1.take() {
                    action(self.0);
                }
            }
        }
        let action = Action(self.runtime, Some(action));
        self.discard(action);
    }

    /// Has synchronisations look at a heap.
    #[inline]
    pub(crate) fn list(&mut self, heap: HeapKey) {
        if !std::mem::replace(&mut self.heaps[heap].listed, true) {
            self.unsettled.push(heap);
            self.runtime.unsettled.store(true, Release);
        }
    }
}

impl Deref for Locked {
    type Target = Memory;

    #[inline]
    fn deref(&self) -> &Memory {
        &self.memory
    }
}

impl DerefMut for Locked {
    #[inline]
    fn deref_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }
}

impl Drop for Locked {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.memory.garbage.is_empty() {
            self.garbage.0 = Some(ManuallyDrop::new(std::mem::take(&mut self.memory.garbage)));
        }
    }
}

/// Things to drop, with the code for that kept off the fast paths.
struct Garbage(Option<ManuallyDrop<Vec<Box<dyn Send>>>>);

impl Drop for Garbage {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn empty(garbage: &mut Garbage) {
            drop(garbage.0.take().map(ManuallyDrop::into_inner));
        }
        if self.0.is_some() {
            empty(self);
        }
    }
}
