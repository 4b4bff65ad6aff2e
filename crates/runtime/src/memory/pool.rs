//! Stream-ordered pools: their handles and attributes.

use hipshare_backend::Location;

use super::share::RemoteKey;
use super::{Heap, HeapKey, Interval, Locked, Memory, Role, Tables};
use crate::handle::PoolHandle;
use crate::observer::{self, Observation, Resource};
use crate::{Result, bail, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Pool {
    /// What allocations come from. An imported pool's is private to the importer.
    pub(crate) heap: HeapKey,
    /// What an imported pool's pointers are imported from.
    pub(crate) remote: Option<RemoteKey>,
    pub(crate) kind: PoolKind,
}

/// What a pool's memory is. Each kind has a default pool, and a current one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PoolKind {
    pub location: Location,
    /// Whether the host and every device must reach it. Then it is the host's memory, which never moves.
    pub is_managed: bool,
}

impl From<Location> for PoolKind {
    fn from(location: Location) -> Self {
        Self { location, is_managed: false }
    }
}

/// The pools that serve a kind.
#[derive(Clone, Copy)]
pub(super) struct Serving {
    pub(super) default: PoolHandle,
    pub(super) current: PoolHandle,
}

impl Serving {
    pub(super) fn by(pool: PoolHandle) -> Self {
        Self { default: pool, current: pool }
    }
}

/// What is fixed when a pool is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolOptions {
    pub kind: PoolKind,
    /// Whether it can be exported.
    pub shareable: bool,
    /// The most bytes that can be allocated from it at once, counting what importers still hold.
    pub limit: Option<usize>,
    /// Whether it has a tensor's rules: every device that can reaches it, and a token alone gives nobody a block.
    pub is_for_tensors: bool,
    /// If it should reserve little more than it needs: the most that a block adds while the pool is small.
    pub small_step: Option<usize>,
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

/// What a default pool starts with.
pub(super) const POOL_DEFAULTS: [(PoolAttribute, u64); 6] = [
    (PoolAttribute::ReuseFollowEventDependencies, 1),
    (PoolAttribute::ReuseAllowOpportunistic, 1),
    (PoolAttribute::ReuseAllowInternalDependencies, 1),
    (PoolAttribute::ReleaseThreshold, 0),
    (PoolAttribute::ReservedMemHigh, 0),
    (PoolAttribute::UsedMemHigh, 0),
];

impl Tables {
    pub(crate) fn add_pool(&mut self, heap: Heap, kind: PoolKind, remote: Option<RemoteKey>) -> PoolHandle {
        let heap = self.heaps.insert(heap);
        let handle = self.pools.insert(Pool { heap, remote, kind });
        self.heaps[heap].pool = Some(handle);
        handle
    }

    pub(super) fn pool_heap(&mut self, pool: PoolHandle) -> Result<&mut Heap> {
        Ok(&mut self.heaps[self.pools.get(pool)?.heap])
    }

    pub(super) fn is_default(&self, pool: PoolHandle) -> bool {
        self.devices
            .iter()
            .map(|device| &device.pools)
            .chain(self.other_pools.values())
            .any(|it| it.default == pool)
    }
}

impl Locked {
    /// Only each device's own default pool is made before it is asked for.
    fn serving(&mut self, kind: PoolKind) -> &mut Serving {
        if let PoolKind { location: Location::Device(device), is_managed: false } = kind {
            return &mut self.devices[device].pools;
        }
        let known = self.other_pools.get(&kind).copied();
        let serving = known.unwrap_or_else(|| {
            let heap = self.memory.new_pool_heap(kind);
            Serving::by(self.add_pool(heap, kind, None))
        });
        self.other_pools.entry(kind).or_insert(serving)
    }
}

impl Memory {
    /// The locked memory, for a call on a pool that a capture forbids.
    #[inline]
    pub(super) fn pools(&'static self) -> Result<Locked> {
        self.captures.forbid("managing a memory pool")?;
        Ok(self.lock())
    }

    pub(super) fn new_pool_heap(&self, kind: PoolKind) -> Heap {
        let is_moved = kind.is_managed && kind.location.device().is_some();
        let location = if is_moved { Location::Host } else { kind.location };
        let mut heap =
            Heap::new(Role::Pool, (location, self.devices.count()), 0, self.settings.separate_pages);
        heap.is_managed = kind.is_managed;
        heap
    }

    /// A new pool, with no memory yet.
    pub fn create_pool(&'static self, options: PoolOptions) -> Result<PoolHandle> {
        let mut heap = self.new_pool_heap(options.kind);
        (heap.shareable, heap.limit) = (options.shareable, options.limit.unwrap_or(usize::MAX));
        heap.is_for_tensors = options.is_for_tensors;
        heap.small_step = options.small_step;
        let pool = self.pools()?.add_pool(heap, options.kind, None);
        observer::notify(Observation::Gained(Resource::Pool(pool), 0));
        Ok(pool)
    }

    /// Destroys a pool's handle. Its memory goes as its allocations do.
    pub fn destroy_pool(&'static self, pool: PoolHandle) -> Result<()> {
        let mut tables = self.pools()?;
        let kind = tables.pools.get(pool)?.kind;
        let serving = tables.serving(kind);
        ensure!(pool != serving.default, InvalidValue, "a default pool cannot be destroyed");
        if serving.current == pool {
            serving.current = serving.default;
        }
        let Pool { heap: key, remote, .. } = tables.pools.remove(pool)?;
        let heap = &mut tables.heaps[key];
        (heap.role, heap.pool, heap.keep) = (Role::Orphan, None, 0);
        if heap.waiting_lists().next().is_some() {
            tables.rouse_reclaimer(Interval::Steady);
        }
        tables.shed_surplus(key);
        tables.collect();
        if let Some(remote) = remote {
            tables.close_remote(remote);
        }
        drop(tables);
        observer::notify(Observation::Lost(Resource::Pool(pool)));
        Ok(())
    }

    /// The pool of a kind that the process starts with.
    pub fn default_pool(&'static self, kind: PoolKind) -> PoolHandle {
        self.lock().serving(kind).default
    }

    /// The pool of a kind that the program has chosen. A device's streams allocate from that of its own memory
    /// when none is named.
    pub fn current_pool(&'static self, kind: PoolKind) -> PoolHandle {
        self.lock().serving(kind).current
    }

    /// Changes [`Self::current_pool`].
    pub fn set_current_pool(&'static self, kind: PoolKind, pool: PoolHandle) -> Result<()> {
        let mut tables = self.lock();
        let own = tables.pools.get(pool)?.kind;
        ensure!(
            own.location == kind.location,
            InvalidDevice,
            "the pool is on {}, so it cannot serve {}",
            own.location,
            kind.location
        );
        ensure!(
            own == kind,
            InvalidValue,
            "the pool was created with another allocation type; pass that one"
        );
        tables.serving(kind).current = pool;
        Ok(())
    }

    /// Reads a setting or a counter.
    pub fn pool_attribute(&'static self, pool: PoolHandle, attribute: PoolAttribute) -> Result<u64> {
        let mut tables = self.pools()?;
        let heap = tables.pool_heap(pool)?;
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
        let mut tables = self.pools()?;
        let key = tables.pools.get(pool)?.heap;
        let heap = &mut tables.heaps[key];
        match attribute {
            PoolAttribute::ReuseFollowEventDependencies => heap.reuse.after_events = value != 0,
            PoolAttribute::ReuseAllowOpportunistic => heap.reuse.when_done = value != 0,
            PoolAttribute::ReuseAllowInternalDependencies => heap.reuse.by_waiting = value != 0,
            PoolAttribute::ReleaseThreshold => {
                heap.keep = usize::try_from(value).unwrap_or(usize::MAX);
                tables.mark_unsettled(key);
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

    /// Where a pool's memory is.
    pub fn pool_location(&'static self, pool: PoolHandle) -> Result<Location> {
        let tables = self.lock();
        Ok(tables.heaps[tables.pools.get(pool)?.heap].location)
    }

    /// The bytes of a pool that are in use here, or freed and still held by a peer.
    pub fn pool_occupied(&'static self, pool: PoolHandle) -> Result<usize> {
        let mut tables = self.lock();
        tables.collect();
        Ok(tables.heaps[tables.pools.get(pool)?.heap].occupied)
    }

    /// Gives idle blocks back to the device, as long as `floor` bytes stay reserved.
    pub fn trim_pool(&'static self, pool: PoolHandle, floor: usize) -> Result<()> {
        let key = self.pools()?.pools.get(pool)?.heap;
        self.poll_streams(|heap| heap == key);
        self.evict_dead_peers();
        let mut tables = self.lock();
        tables.collect();
        let spare = tables.pool_heap(pool)?.spare_above(floor);
        tables.release_blocks(key, &spare);
        Ok(())
    }
}
