//! Allocating from a heap: from what it has, by growing it, and when memory is short.

use hipshare_backend::{Address, ErrorKind, Location, MemoryInfo};

use super::arena::{ListId, list_of, stream_of};
use super::sizes::{LARGEST_ALLOCATION, least_block, next_block};
use super::{
    Allocation, Attributes, Class, HeapKey, Locked, MappedBlock, Memory, Place, READY, RangeId, Region, Role,
    Tables, granted,
};
use crate::capture::{Action, GraphAllocation};
use crate::handle::PoolHandle;
use crate::streams::Stream;
use crate::{Code, Error, Result, bail, ensure, error, observer};

/// What the pitch of an allocation of rows is a multiple of.
const PITCH_ALIGNMENT: usize = 256;

/// An allocation to make.
#[derive(Clone, Copy)]
struct Request {
    heap: HeapKey,
    /// Not 0.
    size: usize,
    /// The stream in whose order it happens; without one, the memory must be usable at once.
    stream: Option<&'static Stream>,
}

impl Memory {
    /// Memory on `device` that is usable at once, with flags below 8 that are only kept. Size 0 gives address 0.
    pub fn malloc_with_flags(&'static self, device: usize, size: usize, flags: u32) -> Result<Address> {
        observer::admit_allocation()?;
        self.captures.forbid("allocating without a stream")?;
        let address = self.allocate(size, None, |tables| Ok(tables.heap_for(device, Role::Malloc)))?;
        if flags != 0
            && let Some(allocation) = self.lock().allocations.get_mut(&address)
        {
            allocation.attributes = Attributes::with_flags(flags);
        }
        Ok(observer::get().map_or(address, |observer| observer.allocated(address, None)))
    }

    /// [`Self::malloc_with_flags`] with none.
    pub fn malloc(&'static self, device: usize, size: usize) -> Result<Address> {
        self.malloc_with_flags(device, size, 0)
    }

    /// Memory for slices of rows that each start aligned: its address, and the bytes from row to row.
    /// An empty extent gives address 0.
    pub fn malloc_pitched(&'static self, device: usize, extent: [usize; 3]) -> Result<(Address, usize)> {
        let [width, rows, slices] = if extent.contains(&0) { [0; 3] } else { extent };
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT);
        let pitch =
            pitch.ok_or_else(|| error!(InvalidValue, "rows of {width} bytes are wider than all memory"))?;
        Ok((self.malloc(device, pitch.saturating_mul(rows).saturating_mul(slices))?, pitch))
    }

    /// The device's memory. What `hipMalloc` has cached counts as free.
    pub fn memory_info(&'static self, device: usize) -> Result<MemoryInfo> {
        let MemoryInfo { free, total } = self.devices.backend.memory_info(device)?;
        let tables = self.lock();
        let cached = tables.heaps[tables.heap_for(device, Role::Malloc)].unoccupied();
        Ok(MemoryInfo { free: (free + cached).min(total).saturating_sub(self.settings.hidden_free), total })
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
        observer::admit_allocation()?;
        if stream.is_capturing() {
            return self.capture_allocation(pool, size, stream);
        }
        let address = self.allocate(size, Some(stream), |tables| tables.heap_on(pool, stream))?;
        Ok(observer::get().map_or(address, |observer| observer.allocated(address, Some(stream.number()))))
    }

    /// Adds a node for an allocation with the device and the access of a heap.
    #[cold]
    fn capture_allocation(
        &'static self,
        pool: Option<PoolHandle>,
        size: usize,
        stream: &Stream,
    ) -> Result<Address> {
        let tables = self.lock();
        let heap = &tables.heaps[tables.heap_on(pool, stream)?];
        let Some(device) = heap.location.device() else {
            bail!(NotSupported, "a graph allocates only a device's memory; use this pool outside the capture")
        };
        let allocation = GraphAllocation { device, size, access: granted(&heap.access), address: 0 };
        drop(tables);
        if size == 0 { Ok(0) } else { self.captures.add(&stream.capturable, Action::Allocate(allocation)) }
    }

    /// Host memory for an interprocess event, which [`Self::release_after`] frees.
    pub(crate) fn allocate_event(&'static self, device: usize, size: usize) -> Result<Address> {
        self.allocate(size, None, |tables| Ok(tables.heap_for(device, Role::Events)))
    }

    #[inline(always)]
    fn allocate(
        &'static self,
        size: usize,
        stream: Option<&'static Stream>,
        heap: impl FnOnce(&Tables) -> Result<HeapKey>,
    ) -> Result<Address> {
        let mut tables = self.lock();
        let request = Request { heap: heap(&tables)?, size, stream };
        if size == 0 {
            return Ok(0);
        }
        if size <= LARGEST_ALLOCATION
            && let Some(address) = tables.take_quickly(request)
        {
            return Ok(address);
        }
        drop(tables);
        self.allocate_slowly(request)
    }

    #[cold]
    fn allocate_slowly(&'static self, request: Request) -> Result<Address> {
        let Request { size, .. } = request;
        let (location, limit, reuse) =
            self.lock().heap_of(request).map(|heap| (heap.location, heap.limit, heap.reuse))?;
        self.devices.check_fits(location, size)?;
        ensure!(size <= LARGEST_ALLOCATION, OutOfMemory, "cannot allocate {size} bytes: the limit is 1 TiB");
        ensure!(size <= limit, OutOfMemory, "cannot allocate {size} bytes: the pool's maxSize is {limit}");
        self.retry_when_short([location], super::PATIENCE, |short| {
            let growth = self.growth.lock();
            self.poll_streams(|key| short || key == request.heap && reuse.when_done);
            if let Some(address) =
                self.take_after_search(request, reuse.after_events || short && reuse.by_waiting)?
            {
                return Ok(address);
            }
            let shortage = match self.grow(request, short) {
                Err(error) if error.code() == Code::OutOfMemory => error,
                grown => return grown,
            };
            drop(growth);
            if reuse.by_waiting && self.wait_for_freed_memory(request)? {
                return self.take_after_search(request, true)?.ok_or(shortage);
            }
            Err(shortage)
        })
    }

    /// Takes in what has been released, and then searches all that the request's stream may use.
    fn take_after_search(&'static self, request: Request, after_waits: bool) -> Result<Option<Address>> {
        let Request { heap: key, size, stream } = request;
        let awaited =
            stream.filter(|_| after_waits).map(|stream| self.streams.awaited_by(stream)).unwrap_or_default();
        let mut tables = self.lock();
        tables.collect();
        if !tables.heap_of(request)?.has_room_for(size) {
            return Ok(None);
        }
        if let Some(address) = tables.take_quickly(request) {
            return Ok(Some(address));
        }
        let is_usable = |list, ticket| {
            let other = stream_of(list);
            stream.is_some_and(|stream| other == stream.index)
                || awaited.get(&other).is_some_and(|&last| ticket <= last)
        };
        let heap = &tables.heaps[key];
        let run = heap.arenas[Class::of(size) as usize].find_run(heap.room(size), is_usable);
        Ok(run.map(|run| tables.admit_run(key, run, size)))
    }

    /// Adds a block and allocates from it. Only when memory is `short` does that take a pool's
    /// reservation past its limit, or settle for a block smaller than planned.
    fn grow(&'static self, request: Request, short: bool) -> Result<Address> {
        let (size, least) = (request.size, least_block(request.size));
        let mut tables = self.lock();
        let heap = tables.heap_of(request)?;
        let room = heap.limit.saturating_sub(heap.reserved.now).min(LARGEST_ALLOCATION);
        if !heap.has_room_for(size) || room < least && !short {
            return Err(full(heap.limit, heap.occupied, size));
        }
        let planned = next_block(size, heap.reserved_by_class, heap.occupied, heap.small_step);
        let mut block_size = planned.min(least_block(room)).max(least);
        let opens_to_peers = heap.is_for_tensors;
        let (role, location, access, exported) =
            (heap.role, heap.location, heap.access.clone(), heap.has_mailbox());
        let name = tables.heaps[request.heap].name_block()?;
        drop(tables);
        if let (Role::Events, Location::Device(device)) = (role, location) {
            let mapping = MappedBlock::create_on_host(self, device, least)?;
            return self.lock().add_block(request, name, mapping);
        }
        let block = loop {
            match self.devices.create_block(location, block_size, true) {
                Err(error) if error.kind == ErrorKind::OutOfMemory && short && block_size > least => {
                    block_size = least_block(block_size / 2).max(least);
                }
                made => break made?,
            }
        };
        if exported {
            self.announce(request.heap, name, &*block, block_size);
        }
        let added = MappedBlock::map(self, block, block_size, &access, opens_to_peers)
            .and_then(|mapping| self.lock().add_block(request, name, mapping));
        added.inspect_err(|_| {
            self.lock().withdraw_blocks(request.heap, exported.then_some(name.0).into_iter())
        })
    }

    /// Makes the request's stream wait for the streams whose freed memory would serve it.
    fn wait_for_freed_memory(&'static self, request: Request) -> Result<bool> {
        let Some(stream) = request.stream else { return Ok(false) };
        let lists: Vec<ListId> = {
            let tables = self.lock();
            let (heap, class) = (tables.heap_of(request)?, Class::of(request.size));
            let (arena, size) = (&heap.arenas[class as usize], heap.room(request.size));
            let run = arena.find_run(size, |_, _| true).filter(|_| heap.has_room_for(request.size));
            run.into_iter().flat_map(|start| arena.lists_in_run(start, size)).collect()
        };
        let others = lists.iter().map(|&list| self.streams.at(stream_of(list)));
        others.filter(|other| other.index != stream.index).try_for_each(|other| stream.follow(other))?;
        Ok(!lists.is_empty())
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

impl Tables {
    /// The heap of `pool`, or else of the current pool of the stream's device.
    #[inline(always)]
    fn heap_on(&self, pool: Option<PoolHandle>, stream: &Stream) -> Result<HeapKey> {
        Ok(self.pools.get(pool.unwrap_or_else(|| self.devices[stream.device()].pools.current))?.heap)
    }

    /// The request's heap, which another thread may have destroyed while the lock was released.
    fn heap_of(&self, request: Request) -> Result<&super::Heap> {
        self.heaps
            .get(request.heap)
            .ok_or_else(|| error!(InvalidValue, "the pool was destroyed during the allocation"))
    }

    #[inline(always)]
    fn take_quickly(&mut self, Request { heap: key, size, stream }: Request) -> Option<Address> {
        // Separate pages are left to the search, so that they cost this path nothing.
        let heap = self.heaps.get_mut(key).filter(|heap| heap.has_room_for(size) && !heap.separates_pages)?;
        let class = Class::of(size);
        let list = stream.map_or(READY, |stream| list_of(stream.index));
        let range = heap.arenas[class as usize].take(list, class.round(size))?;
        let address = heap.occupy(range, size);
        Some(self.admit(address, key, range, size))
    }

    /// Enters a range that has been occupied as a new allocation.
    #[inline(always)]
    fn admit(&mut self, address: Address, heap: HeapKey, range: RangeId, size: usize) -> Address {
        let place = Place::Own { heap, range, slot: None };
        self.allocations.insert(
            address,
            Allocation { size, claims: [1, 0], pins: 0, attributes: Default::default(), place },
        );
        address
    }

    /// Allocates the start of a run.
    fn admit_run(&mut self, key: HeapKey, run: RangeId, size: usize) -> Address {
        let (heap, class) = (&mut self.heaps[key], Class::of(size));
        let room = heap.room(size);
        heap.arenas[class as usize].take_run(run, room);
        let address = heap.occupy(run, size);
        self.admit(address, key, run, size)
    }
}

impl Locked {
    fn add_block(&mut self, request: Request, name: (u32, u64), mapping: MappedBlock) -> Result<Address> {
        let Request { heap: key, size, .. } = request;
        let refusal = match self.heap_of(request) {
            Ok(heap) => (!heap.has_room_for(size)).then(|| full(heap.limit, heap.occupied, size)),
            Err(error) => Some(error),
        };
        if let Some(error) = refusal {
            self.discard(mapping);
            return Err(error);
        }
        self.regions.insert(mapping.address, (mapping.size, Region::Own { heap: key, block: name.0 }));
        let range = self.heaps[key].add_block(name, mapping, Class::of(size));
        Ok(self.admit_run(key, range, size))
    }
}
