//! Giving allocation nodes their addresses, and checking free nodes.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use hipshare_backend::{Address, GRANULARITY};

use super::GraphMemory;
use super::areas::{Area, Areas, Lease};
use crate::capture::GraphAllocation;
use crate::collections::Map;
use crate::graphs::Task;
use crate::graphs::store::Store;
use crate::handle::{GraphHandle, NodeHandle};
use crate::{Result, ensure};

/// Allocations up to this size share areas, at multiples of [`ALIGNMENT`].
const LARGEST_SMALL: usize = GRANULARITY / 2;
const ALIGNMENT: usize = 256;
/// An allocation does not take the place of one that is more than this many times as large.
const MOST_WASTE: usize = 4;

/// Where one graph's allocations are.
#[derive(Default)]
pub(in crate::graphs) struct Layout {
    pub(in crate::graphs) leases: Vec<Arc<Lease>>,
    /// The next address in each area of small allocations that has room.
    cursors: Vec<Address>,
    /// The room at each of its addresses.
    rooms: Map<Address, usize>,
    /// The addresses that its free nodes leave vacant, by node.
    vacancies: Map<NodeHandle, Address>,
    /// What it frees and did not allocate.
    foreign: HashSet<Address>,
    /// Whether two allocations have one address, which only the edges between them make safe.
    overlaps: bool,
    instance: Weak<()>,
}

impl Layout {
    pub(in crate::graphs) fn check_edges_may_go(&self) -> Result<()> {
        ensure!(
            !self.overlaps,
            NotSupported,
            "this graph reuses memory that it has freed, which its dependencies make safe; build a new graph"
        );
        Ok(())
    }

    /// Marks the graph as instantiated for as long as the result lives.
    pub(in crate::graphs) fn instantiate(&mut self) -> Result<Arc<()>> {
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
        owner: &'static GraphMemory,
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
                let lease = areas.create(owner, room.max(GRANULARITY), wanted.device, &wanted.access)?;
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

impl GraphMemory {
    /// The address for an allocation node that follows the nodes `after`.
    pub(in crate::graphs) fn lay_out(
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
    pub(in crate::graphs) fn place_free(
        &self,
        store: &mut Store,
        graph: GraphHandle,
        after: &[NodeHandle],
        address: Address,
    ) -> Result<NodeHandle> {
        let mut areas = self.areas();
        let slot = areas.slot(address);
        if slot.is_none() {
            self.memory.check_owned(address)?;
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
            layout.foreign.insert(address);
        }
        Ok(node)
    }
}
