//! Stream-ordered pools: their handles, attributes and access.

use std::sync::Arc;

use hipshare_backend::Access;

use super::{Heap, HeapKey, Memory, Role};
use crate::handle::handle;
use crate::share::{Pace, RemoteKey};
use crate::{Result, Runtime, bail, ensure};

handle!(
    /// Names a pool.
    PoolHandle for Pool, 0x52, "pool", InvalidValue
);

#[derive(Clone, Copy)]
pub(crate) struct Pool {
    /// What allocations come from. An imported pool's is private to the importer.
    pub(crate) heap: HeapKey,
    /// What an imported pool's pointers are imported from.
    pub(crate) remote: Option<RemoteKey>,
}

/// What is fixed when a pool is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolOptions {
    pub device: usize,
    /// Whether it can be exported.
    pub shareable: bool,
    /// The most bytes that can be allocated from it at once, counting what importers still hold.
    pub limit: Option<usize>,
}

/// A pool's settings and counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolAttribute {
    ReuseFollowEventDependencies,
    ReuseAllowOpportunistic,
    ReuseAllowInternalDependencies,
    ReleaseThreshold,
    ReservedMemCurrent,
    ReservedMemHigh,
    UsedMemCurrent,
    UsedMemHigh,
}

impl Memory {
    pub(crate) fn add_pool(&mut self, heap: Heap, remote: Option<RemoteKey>) -> PoolHandle {
        let heap = self.heaps.insert(heap);
        let handle = self.pools.insert(Pool { heap, remote });
        self.heaps[heap].pool = Some(handle);
        handle
    }

    fn pool_heap(&mut self, pool: PoolHandle) -> Result<&mut Heap> {
        Ok(&mut self.heaps[self.pools.get(pool)?.heap])
    }
}

impl Runtime {
    /// The locked memory, for a call on a pool that a capture forbids.
    #[inline]
    pub(crate) fn pools(&'static self) -> Result<super::Locked> {
        self.forbid_during_capture("managing a memory pool")?;
        Ok(self.memory())
    }

    /// A new pool, with no memory yet.
    pub fn create_pool(&'static self, options: PoolOptions) -> Result<PoolHandle> {
        let mut heap = Heap::new(Role::Pool, options.device, self.device_count(), 0);
        (heap.shareable, heap.limit) = (options.shareable, options.limit.unwrap_or(usize::MAX));
        Ok(self.pools()?.add_pool(heap, None))
    }

    /// Destroys a pool's handle. Its memory goes as its allocations do.
    pub fn destroy_pool(&'static self, pool: PoolHandle) -> Result<()> {
        let mut memory = self.pools()?;
        let device = memory.pool_heap(pool)?.device;
        let device = &mut memory.devices[device];
        ensure!(pool != device.default_pool, InvalidValue, "a device's default pool cannot be destroyed");
        if device.current_pool == pool {
            device.current_pool = device.default_pool;
        }
        let Pool { heap: key, remote } = memory.pools.remove(pool)?;
        let heap = &mut memory.heaps[key];
        (heap.role, heap.pool, heap.keep) = (Role::Orphan, None, 0);
        if heap.busy_lanes().next().is_some() {
            memory.rouse_reclaimer(Pace::Steady);
        }
        memory.shed_surplus(key);
        memory.collect();
        if let Some(remote) = remote {
            memory.close_remote(remote);
        }
        Ok(())
    }

    /// The pool that a device starts with.
    pub fn default_pool(&'static self, device: usize) -> PoolHandle {
        self.memory().devices[device].default_pool
    }

    /// The pool that a device's streams allocate from when none is named.
    pub fn current_pool(&'static self, device: usize) -> PoolHandle {
        self.memory().devices[device].current_pool
    }

    /// Changes [`Self::current_pool`].
    pub fn set_current_pool(&'static self, device: usize, pool: PoolHandle) -> Result<()> {
        let mut memory = self.memory();
        let home = memory.pool_heap(pool)?.device;
        ensure!(
            home == device,
            InvalidDevice,
            "the pool is on device {home}, so it cannot serve device {device}"
        );
        memory.devices[device].current_pool = pool;
        Ok(())
    }

    /// Reads a setting or a counter.
    pub fn pool_attribute(&'static self, pool: PoolHandle, attribute: PoolAttribute) -> Result<u64> {
        let mut memory = self.pools()?;
        let heap = memory.pool_heap(pool)?;
        Ok(match attribute {
            PoolAttribute::ReuseFollowEventDependencies => heap.reuse.after_events.into(),
            PoolAttribute::ReuseAllowOpportunistic => heap.reuse.when_done.into(),
            PoolAttribute::ReuseAllowInternalDependencies => heap.reuse.by_waiting.into(),
            PoolAttribute::ReleaseThreshold => heap.keep as u64,
            PoolAttribute::ReservedMemCurrent => heap.reserved.now as u64,
            PoolAttribute::ReservedMemHigh => heap.reserved.high as u64,
            PoolAttribute::UsedMemCurrent => heap.used.now as u64,
            PoolAttribute::UsedMemHigh => heap.used.high as u64,
        })
    }

    /// Changes a setting, or resets a high-water mark.
    pub fn set_pool_attribute(
        &'static self,
        pool: PoolHandle,
        attribute: PoolAttribute,
        value: u64,
    ) -> Result<()> {
        let mut memory = self.pools()?;
        let key = memory.pools.get(pool)?.heap;
        let heap = &mut memory.heaps[key];
        match attribute {
            PoolAttribute::ReuseFollowEventDependencies => heap.reuse.after_events = value != 0,
            PoolAttribute::ReuseAllowOpportunistic => heap.reuse.when_done = value != 0,
            PoolAttribute::ReuseAllowInternalDependencies => heap.reuse.by_waiting = value != 0,
            PoolAttribute::ReleaseThreshold => {
                heap.keep = usize::try_from(value).unwrap_or(usize::MAX);
                memory.list(key);
            }
            PoolAttribute::ReservedMemHigh if value == 0 => heap.reserved.high = heap.reserved.now,
            PoolAttribute::UsedMemHigh if value == 0 => heap.used.high = heap.used.now,
            PoolAttribute::ReservedMemHigh | PoolAttribute::UsedMemHigh => {
                bail!(InvalidValue, "a high-water mark can only be reset; set it to 0, not {value}")
            }
            PoolAttribute::ReservedMemCurrent | PoolAttribute::UsedMemCurrent => {
                bail!(InvalidValue, "{attribute:?} is a counter, and can only be read")
            }
        }
        Ok(())
    }

    /// Gives idle blocks back to the device, as long as `floor` bytes stay reserved.
    pub fn trim_pool(&'static self, pool: PoolHandle, floor: usize) -> Result<()> {
        let key = self.pools()?.pools.get(pool)?.heap;
        self.poll_streams(|heap| heap == key);
        self.evict_dead_peers();
        let mut memory = self.memory();
        memory.collect();
        let spare = memory.pool_heap(pool)?.spare_above(floor);
        memory.release_blocks(key, &spare);
        Ok(())
    }

    /// What `device` may do with the pool's memory.
    pub fn pool_access(&'static self, pool: PoolHandle, device: usize) -> Result<Access> {
        Ok(self.pools()?.pool_heap(pool)?.access[device])
    }

    /// Changes what some devices may do with the pool's memory, now and later.
    pub fn set_pool_access(&'static self, pool: PoolHandle, changes: &[(usize, Access)]) -> Result<()> {
        let heap = self.pools()?.pools.get(pool)?.heap;
        self.set_heap_access(heap, changes)
    }

    pub(crate) fn set_heap_access(&'static self, key: HeapKey, changes: &[(usize, Access)]) -> Result<()> {
        let _growth = self.growth.lock();
        let memory = self.memory();
        let Some(heap) = memory.heaps.get(key) else { bail!(InvalidValue, "the pool has been destroyed") };
        let (home, before) = (heap.device, heap.access.clone());
        let remote = heap.pool.and_then(|pool| memory.pools.get(pool).ok()?.remote);
        let mut slabs: Vec<Arc<_>> = heap.live_blocks().map(|(_, block)| block.slab.clone()).collect();
        slabs.extend(remote.into_iter().flat_map(|remote| memory.remotes[remote].slabs()));
        drop(memory);
        for &(device, access) in changes {
            self.check_reachable(device, home)?;
            let stays = device != home || access == Access::ReadWrite;
            ensure!(stays, InvalidDevice, "a pool's own device, {home}, always reads and writes it");
        }
        let applied = slabs.iter().try_for_each(|slab| slab.set_access(changes));
        if let Err(error) = applied.and_then(|()| self.record_access(key, changes)) {
            let undo: Vec<_> = changes.iter().map(|&(device, _)| (device, before[device])).collect();
            slabs.iter().for_each(|slab| drop(slab.set_access(&undo)));
            let _ = self.record_access(key, &undo);
            return Err(error);
        }
        Ok(())
    }

    fn record_access(&'static self, key: HeapKey, changes: &[(usize, Access)]) -> Result<()> {
        if let Some(heap) = self.memory().heaps.get_mut(key) {
            changes.iter().for_each(|&(device, access)| heap.access[device] = access);
        }
        self.publish(key)
    }
}
