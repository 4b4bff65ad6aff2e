//! Giving allocation nodes their addresses, and checking free nodes.

use std::sync::{Arc, Weak};

use hipshare_backend::{Address, GRANULARITY};

use super::areas::{Area, Areas, Lease};
use crate::graph::store::Store;
use crate::graph::{Action, GraphAllocation, GraphHandle, NodeHandle, Task};
use crate::memory::{Claim, granted};
use crate::{Map, PoolHandle, Result, Runtime, Stream, ensure};

/// Allocations up to this size share areas, at multiples of [`ALIGNMENT`].
const LARGEST_SMALL: usize = GRANULARITY / 2;
const ALIGNMENT: usize = 256;
/// An allocation does not take the place of one that is more than this many times as large.
const MOST_WASTE: usize = 4;

/// Where one graph's allocations are.
#[derive(Default)]
pub(in crate::graph) struct Layout {
    pub(in crate::graph) leases: Vec<Arc<Lease>>,
    /// The next address in each area of small allocations that has room.
    cursors: Vec<Address>,
    /// The room at each of its addresses.
    rooms: Map<Address, usize>,
    /// The addresses that its free nodes leave vacant, by node.
    vacancies: Map<NodeHandle, Address>,
    /// What it frees and did not allocate.
    foreign: Vec<Address>,
    /// Whether two allocations have one address, which only the edges between them make safe.
    overlaps: bool,
    instance: Weak<()>,
}

impl Layout {
    pub(in crate::graph) fn check_edges_may_go(&self) -> Result<()> {
        ensure!(
            !self.overlaps,
            NotSupported,
            "this graph reuses memory that it has freed, which its dependencies make safe; build a new graph"
        );
        Ok(())
    }

    /// Marks the graph as instantiated for as long as the result lives.
    pub(in crate::graph) fn instantiate(&mut self) -> Result<Arc<()>> {
        ensure!(
            self.instance.strong_count() == 0,
            NotSupported,
            "a graph that allocates or frees has one executable graph at a time; destroy the other first"
        );
        let instance = Arc::new(());
        self.instance = Arc::downgrade(&instance);
        Ok(instance)
    }

    /// An address that nothing in the graph has had, with `room` bytes.
    fn extend(
        &mut self,
        runtime: &'static Runtime,
        areas: &mut Areas,
        wanted: &GraphAllocation,
        room: usize,
    ) -> Result<Address> {
        let fits = |&next: &Address| {
            areas
                .around(next)
                .is_some_and(|area| suits(area, wanted) && next + room <= area.address + area.size)
        };
        let address = match self.cursors.iter().rposition(fits) {
            Some(position) => self.cursors.remove(position),
            None => {
                let lease = areas.create(runtime, room.max(GRANULARITY), wanted.device, &wanted.access)?;
                self.leases.push(lease.clone());
                lease.address
            }
        };
        self.cursors.extend(Some(address + room).filter(|next| !next.is_multiple_of(GRANULARITY)));
        self.rooms.insert(address, room);
        Ok(address)
    }
}

fn suits(area: &Area, wanted: &GraphAllocation) -> bool {
    area.device == wanted.device && area.access == wanted.access
}

impl Runtime {
    /// The address for an allocation node that follows the nodes `after`.
    pub(in crate::graph) fn lay_out(
        &'static self,
        store: &mut Store,
        graph: GraphHandle,
        after: &[NodeHandle],
        wanted: &GraphAllocation,
    ) -> Result<Address> {
        let room =
            wanted.size.next_multiple_of(if wanted.size <= LARGEST_SMALL { ALIGNMENT } else { GRANULARITY });
        let (mut areas, layout) = (self.areas(), &store.graphs.get(graph)?.layout);
        let fits = |&address: &Address| {
            (room..=room * MOST_WASTE).contains(&layout.rooms[&address])
                && areas.around(address).is_some_and(|area| suits(area, wanted))
        };
        let vacates = |node: &NodeHandle| layout.vacancies.get(node).is_some_and(fits);
        let free = layout.vacancies.values().any(fits).then(|| store.ancestry(after).find(vacates)).flatten();
        let layout = &mut store.graphs.get_mut(graph)?.layout;
        layout.overlaps |= free.is_some();
        let address = match free.and_then(|node| layout.vacancies.remove(&node)) {
            Some(address) => address,
            None => layout.extend(self, &mut areas, wanted, room)?,
        };
        let slot = areas.area(address).slots.entry(address).or_default();
        (slot.largest, slot.closed) = (slot.largest.max(wanted.size), false);
        Ok(address)
    }

    /// Adds a node that frees `address`.
    pub(in crate::graph) fn place_free(
        &'static self,
        store: &mut Store,
        graph: GraphHandle,
        after: &[NodeHandle],
        address: Address,
    ) -> Result<NodeHandle> {
        let mut areas = self.areas();
        let slot = areas.slot(address);
        if slot.is_none() {
            self.memory().check_claim(address, Claim::Owned)?;
        }
        let repeated = store.graphs.get(graph)?.layout.foreign.contains(&address);
        ensure!(
            !repeated && !slot.is_some_and(|slot| slot.closed),
            InvalidValue,
            "this graph, or the one that allocates {address:#x}, frees it already"
        );
        let node = store.insert(graph, Task::free(address), after)?;
        let layout = &mut store.graphs.get_mut(graph)?.layout;
        if layout.rooms.contains_key(&address) {
            layout.vacancies.insert(node, address);
            areas.area(address).slots.entry(address).or_default().closed = true;
        } else {
            layout.foreign.push(address);
        }
        Ok(node)
    }

    /// Adds a node for an allocation with the device and access of `pool`, or else of the current pool.
    #[cold]
    pub(crate) fn capture_allocation(
        &'static self,
        stream: &'static Stream,
        pool: Option<PoolHandle>,
        size: usize,
    ) -> Result<Address> {
        let pool = pool.unwrap_or_else(|| self.current_pool(stream.device()));
        let memory = self.memory();
        let heap = &memory.heaps[memory.pools.get(pool)?.heap];
        let (device, access) = (heap.device, granted(&heap.access));
        drop(memory);
        if size == 0 {
            return Ok(0);
        }
        let task = self.allocation_task(device, size, &access)?;
        self.capture(stream, |store, graph, after| {
            let node = self.place(store, graph, after, task)?;
            match &store.nodes.get(node)?.task.action {
                Action::Allocate(allocation) => Ok((node, allocation.address)),
                _ => unreachable!("a node keeps the kind of its task"),
            }
        })
    }

    /// Adds a node that frees a graph's allocation, or memory that is allocated now.
    #[cold]
    pub(crate) fn capture_free(&'static self, stream: &'static Stream, address: Address) -> Result<()> {
        self.capture_task(stream, Task::free(address))
    }
}
