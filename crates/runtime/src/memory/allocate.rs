//! Allocating from a heap: from what it has, by growing it, and when memory is short.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use hipshare_backend::{Address, ErrorKind};

use super::arena::{LaneId, lane_of, stream_of};
use super::sizes::{LARGEST_ALLOCATION, least_block, next_block, room};
use super::{
    Allocation, Class, HeapKey, Locked, Memory, Place, PoolHandle, READY, RangeId, Region, Role, Slab,
};
use crate::{Code, Error, Result, Runtime, Stream, ensure, error};

/// How long an allocation that would fail waits for frees that are under way.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(1);

/// An allocation to make.
#[derive(Clone, Copy)]
struct Request {
    heap: HeapKey,
    /// Not 0.
    size: usize,
    /// The stream in whose order it happens; without one, the memory must be usable at once.
    stream: Option<&'static Stream>,
}

impl Runtime {
    /// Memory on `device` that is usable at once. Size 0 gives address 0.
    pub fn malloc(&'static self, device: usize, size: usize) -> Result<Address> {
        self.forbid_during_capture("allocating without a stream")?;
        self.allocate(size, None, |memory| Ok(memory.heap_for(device, Role::Malloc)))
    }

    /// Memory that is usable in `stream`'s order, from `pool` or else from the current pool of the
    /// stream's device. Size 0 gives address 0.
    #[inline(always)]
    pub fn malloc_async(
        &'static self,
        pool: Option<PoolHandle>,
        size: usize,
        stream: &'static Stream,
    ) -> Result<Address> {
        let heap = |memory: &Memory| {
            let pool = pool.unwrap_or_else(|| memory.devices[stream.device()].current_pool);
            Ok(memory.pools.get(pool)?.heap)
        };
        if stream.capturing.load(Acquire) {
            return self.capture_allocation(stream, pool, size);
        }
        self.allocate(size, Some(stream), heap)
    }

    #[inline(always)]
    pub(crate) fn allocate(
        &'static self,
        size: usize,
        stream: Option<&'static Stream>,
        heap: impl FnOnce(&Memory) -> Result<HeapKey>,
    ) -> Result<Address> {
        let mut memory = self.memory();
        let request = Request { heap: heap(&memory)?, size, stream };
        if size == 0 {
            return Ok(0);
        }
        if size <= LARGEST_ALLOCATION
            && let Some(address) = memory.take_quickly(request)
        {
            return Ok(address);
        }
        drop(memory);
        self.allocate_slowly(request)
    }

    #[cold]
    fn allocate_slowly(&'static self, request: Request) -> Result<Address> {
        let Request { size, .. } = request;
        let (device, limit, reuse) =
            self.memory().heap_of(request).map(|heap| (heap.device, heap.limit, heap.reuse))?;
        let total = self.info(device).total_memory.min(LARGEST_ALLOCATION);
        ensure!(
            size <= total,
            OutOfMemory,
            "cannot allocate {size} bytes: device {device} has {total} in all"
        );
        ensure!(size <= limit, OutOfMemory, "cannot allocate {size} bytes: the pool's maxSize is {limit}");
        let mut deadline = None;
        loop {
            let short = deadline.is_some();
            let growth = self.growth.lock();
            self.poll_streams(|key| short || key == request.heap && reuse.when_done);
            if let Some(address) =
                self.memory().take_after_search(request, reuse.after_events || short && reuse.by_waiting)?
            {
                return Ok(address);
            }
            let shortage = match self.grow(request, short) {
                Err(error) if error.code() == Code::OutOfMemory => error,
                grown => return grown,
            };
            drop(growth);
            let expired = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) < Instant::now();
            if !expired && reuse.by_waiting && self.wait_for_freed_memory(request)? {
                continue;
            }
            let (yielded, more_to_come) = self.yield_memory(device);
            if expired || short && !yielded && !more_to_come {
                return Err(shortage);
            }
            if short && !yielded {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Adds a block and allocates from it. Only when memory is `short` does that take a pool's
    /// reservation past its limit, or settle for a block smaller than planned.
    fn grow(&'static self, request: Request, short: bool) -> Result<Address> {
        let (size, least) = (request.size, least_block(request.size));
        let mut memory = self.memory();
        let heap = memory.heap_of(request)?;
        let room = heap.limit.saturating_sub(heap.reserved.now).min(LARGEST_ALLOCATION);
        if !heap.has_room_for(size) || room < least && !short {
            return Err(full(heap.limit, heap.occupied, size));
        }
        let planned = next_block(size, heap.reserved_by_class, heap.occupied, heap.role == Role::Malloc);
        let mut block_size = planned.min(least_block(room)).max(least);
        let (role, device, access, exported) =
            (heap.role, heap.device, heap.access.clone(), heap.has_mailbox());
        let name = memory.heaps[request.heap].name_block()?;
        drop(memory);
        if role == Role::Events {
            let slab = Slab::create_on_host(self, device, least)?;
            return self.memory().add_block(request, name, slab);
        }
        let block = loop {
            match self.backend.create_block(device, block_size, true) {
                Err(error) if error.kind == ErrorKind::OutOfMemory && short && block_size > least => {
                    block_size = least_block(block_size / 2).max(least);
                }
                made => break made?,
            }
        };
        if exported {
            self.announce(request.heap, name, &*block, block_size);
        }
        let added = Slab::map(self, block, block_size, &access)
            .and_then(|slab| self.memory().add_block(request, name, slab));
        added.inspect_err(|_| {
            self.memory().withdraw_blocks(request.heap, exported.then_some(name.0).into_iter())
        })
    }

    /// Makes the request's stream wait for the streams whose freed memory would serve it.
    fn wait_for_freed_memory(&'static self, request: Request) -> Result<bool> {
        let Some(stream) = request.stream else { return Ok(false) };
        let lanes: Vec<LaneId> = {
            let memory = self.memory();
            let (heap, class) = (memory.heap_of(request)?, Class::of(request.size));
            let (arena, size) = (&heap.arenas[class as usize], room(request.size, memory.spaced));
            let run = arena.find_run(size, |_, _| true).filter(|_| heap.has_room_for(request.size));
            run.into_iter().flat_map(|start| arena.lanes_in_run(start, size)).collect()
        };
        let others = lanes.iter().map(|&lane| self.streams.at(stream_of(lane)));
        others.filter(|other| other.index != stream.index).try_for_each(|other| stream.follow(other))?;
        Ok(!lanes.is_empty())
    }

    /// Gives back every cached block on `device`. Returns whether that or anything else has freed
    /// memory, and whether more will come free without the program's doing.
    pub(crate) fn yield_memory(&'static self, device: usize) -> (bool, bool) {
        self.poll_streams(|_| true);
        let mourning = self.evict_dead_peers();
        let (trimmed, launched) = self.yield_graph_memory(device);
        let mut memory = self.memory();
        let totals = |memory: &Memory| {
            memory.heaps.values().map(|heap| heap.reserved.now + heap.occupied).sum::<usize>()
        };
        let before = totals(&memory);
        memory.collect();
        let heaps: Vec<_> =
            memory.heaps.iter().filter(|(_, heap)| heap.device == device).map(|(key, _)| key).collect();
        let waiting = heaps.iter().any(|&key| memory.heaps[key].busy_lanes().next().is_some());
        for key in heaps {
            let spare = memory.heaps[key].spare_above(0);
            memory.release_blocks(key, &spare);
        }
        let unmapped = memory.drop_idle_imports() || trimmed;
        (unmapped || totals(&memory) < before, mourning || launched || waiting || !memory.pinned.is_empty())
    }
}

#[cold]
fn full(limit: usize, occupied: usize, size: usize) -> Error {
    error!(
        OutOfMemory,
        "cannot allocate {size} bytes: the pool's maxSize is {limit}, of which {occupied} are in use here or \
         held by importers; free some, or make a larger pool"
    )
}

impl Memory {
    /// The request's heap, which another thread may have destroyed while the lock was released.
    fn heap_of(&self, request: Request) -> Result<&super::Heap> {
        self.heaps
            .get(request.heap)
            .ok_or_else(|| error!(InvalidValue, "the pool was destroyed during the allocation"))
    }

    #[inline(always)]
    fn take_quickly(&mut self, Request { heap: key, size, stream }: Request) -> Option<Address> {
        // Spacing is left to the search, so that it costs this path nothing.
        let heap = self.heaps.get_mut(key).filter(|heap| heap.has_room_for(size) && !self.spaced)?;
        let class = Class::of(size);
        let lane = stream.map_or(READY, |stream| lane_of(stream.index));
        let range = heap.arenas[class as usize].take(lane, class.round(size))?;
        let address = heap.occupy(range, size, false);
        Some(self.admit(address, key, range, size))
    }

    /// Enters a range that has been occupied as a new allocation.
    #[inline(always)]
    fn admit(&mut self, address: Address, heap: HeapKey, range: RangeId, size: usize) -> Address {
        let place = Place::Own { heap, range, slot: None };
        self.allocations
            .insert(address, Allocation { size, claims: [1, 0], pins: 0, note: Default::default(), place });
        address
    }

    /// Allocates the start of a run.
    fn admit_run(&mut self, key: HeapKey, run: RangeId, size: usize) -> Address {
        let (heap, class) = (&mut self.heaps[key], Class::of(size));
        heap.arenas[class as usize].take_run(run, room(size, self.spaced));
        let address = heap.occupy(run, size, self.spaced);
        self.admit(address, key, run, size)
    }
}

impl Locked {
    /// Takes in what has been released, and then searches all that the request's stream may use.
    fn take_after_search(&mut self, request: Request, after_waits: bool) -> Result<Option<Address>> {
        self.collect();
        if !self.heap_of(request)?.has_room_for(request.size) {
            return Ok(None);
        }
        if let Some(address) = self.take_quickly(request) {
            return Ok(Some(address));
        }
        let Request { heap, size, stream } = request;
        let usable = |lane, ticket| {
            let other = stream_of(lane);
            stream
                .is_some_and(|stream| other == stream.index || after_waits && ticket <= stream.awaited(other))
        };
        let class = Class::of(size);
        let arena = &self.heaps[heap].arenas[class as usize];
        let Some(range) = arena.find_run(room(size, self.spaced), usable) else { return Ok(None) };
        Ok(Some(self.admit_run(heap, range, size)))
    }

    fn add_block(&mut self, request: Request, name: (u32, u64), slab: Slab) -> Result<Address> {
        let Request { heap: key, size, .. } = request;
        let refusal = match self.heap_of(request) {
            Ok(heap) => (!heap.has_room_for(size)).then(|| full(heap.limit, heap.occupied, size)),
            Err(error) => Some(error),
        };
        if let Some(error) = refusal {
            self.discard(slab);
            return Err(error);
        }
        self.regions.insert(slab.address, (slab.size, Region::Own { heap: key, block: name.0 }));
        let range = self.heaps[key].add_block(name, slab, Class::of(size));
        Ok(self.admit_run(key, range, size))
    }
}
