//! A graph as it was at one moment, apart from the store: what clones and executable graphs are made of.

use std::collections::VecDeque;
use std::sync::Arc;

use super::memory::Lease;
use super::objects::Finalizer;
use super::store::Store;
use super::{KernelAttributes, Task};
use crate::capture::Action;
use crate::collections::Map;
use crate::handle::{GraphHandle, NodeHandle};
use crate::{Result, ensure};

#[derive(Clone)]
pub(super) struct Snapshot {
    pub(super) device: usize,
    /// In the order in which they were added.
    pub(super) nodes: Vec<Frozen>,
    pub(super) objects: Vec<Arc<Finalizer>>,
    /// Keeps the addresses of its allocations.
    pub(super) leases: Vec<Arc<Lease>>,
}

#[derive(Clone)]
pub(super) struct Frozen {
    /// The node that it was taken from, which may be gone.
    pub(super) source: NodeHandle,
    pub(super) task: Task,
    pub(super) attributes: KernelAttributes,
    /// What a child node's graph was.
    pub(super) child: Option<Box<Snapshot>>,
    /// The indices of its dependencies.
    pub(super) after: Vec<usize>,
    pub(super) enabled: bool,
}

/// For each node, the indices of those that follow it, given the indices of those that each follows.
pub(super) fn reverse<'a>(after: impl ExactSizeIterator<Item = &'a [usize]>) -> Vec<Vec<usize>> {
    let mut dependents = vec![Vec::new(); after.len()];
    for (index, after) in after.enumerate() {
        after.iter().for_each(|&earlier| dependents[earlier].push(index));
    }
    dependents
}

impl Snapshot {
    pub(super) fn children(&self) -> impl Iterator<Item = &Self> {
        self.nodes.iter().filter_map(|node| node.child.as_deref())
    }

    pub(super) fn has_memory_nodes(&self) -> bool {
        self.nodes.iter().any(|node| node.task.kind.is_memory())
    }

    /// The indices, breadth first from the roots. Nodes in and after a cycle are left out.
    pub(super) fn breadth_first(&self) -> Vec<usize> {
        let dependents = reverse(self.nodes.iter().map(|node| &*node.after));
        let mut unmet: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut ready: VecDeque<_> = (0..unmet.len()).filter(|&index| unmet[index] == 0).collect();
        let mut order = Vec::with_capacity(unmet.len());
        while let Some(index) = ready.pop_front() {
            order.push(index);
            for &later in &dependents[index] {
                unmet[later] -= 1;
                ready.extend((unmet[later] == 0).then_some(later));
            }
        }
        order
    }

    /// How many nodes it has with its children's, and how deeply those are nested.
    fn measure(&self) -> (usize, usize) {
        let add = |(count, depth): (usize, usize), (more, below)| (count + more, depth.max(below + 1));
        self.children().map(Self::measure).fold((self.nodes.len(), 0), add)
    }
}

impl Store {
    pub(super) fn snapshot(&self, graph: GraphHandle) -> Result<Snapshot> {
        let graph = self.graphs.get(graph)?;
        let indices: Map<NodeHandle, usize> = graph.nodes.iter().copied().zip(0..).collect();
        let freeze = |&source: &NodeHandle| {
            let node = self.nodes.get(source)?;
            let child = match node.task.action {
                Action::Child(child) => Some(Box::new(self.snapshot(child)?)),
                _ => None,
            };
            let after = node.dependencies.iter().map(|earlier| indices[earlier]).collect();
            Ok(Frozen {
                source,
                task: node.task.clone(),
                attributes: node.attributes,
                child,
                after,
                enabled: true,
            })
        };
        let referenced = graph.references.keys().filter_map(|&object| self.finalizer(object));
        Ok(Snapshot {
            device: graph.device,
            nodes: graph.nodes.iter().map(freeze).collect::<Result<_>>()?,
            objects: referenced.chain(graph.inherited.iter().cloned()).collect(),
            leases: graph.layout.leases.clone(),
        })
    }

    /// A snapshot for a clone or a child node.
    pub(super) fn snapshot_to_copy(&self, graph: GraphHandle) -> Result<Snapshot> {
        let snapshot = self.snapshot(graph)?;
        ensure!(
            !snapshot.has_memory_nodes(),
            NotSupported,
            "a graph that allocates or frees cannot be cloned or be a child; allocate outside it"
        );
        Ok(snapshot)
    }

    /// A new graph at `depth`, made from a snapshot with no memory nodes.
    pub(super) fn restore(&mut self, snapshot: &Snapshot, depth: usize) -> Result<GraphHandle> {
        let (count, below) = snapshot.measure();
        // The one more is the child node that may own it.
        self.check_room(count + 1, depth + below)?;
        self.restore_unchecked(snapshot, depth)
    }

    fn restore_unchecked(&mut self, snapshot: &Snapshot, depth: usize) -> Result<GraphHandle> {
        let graph = self.create_graph(snapshot.device, depth);
        self.graphs.get_mut(graph)?.inherited = snapshot.objects.clone();
        let mut made = Vec::with_capacity(snapshot.nodes.len());
        for frozen in &snapshot.nodes {
            let task = match &frozen.child {
                Some(child) => Task::child(self.restore_unchecked(child, depth + 1)?),
                None if frozen.enabled => frozen.task.clone(),
                None => Task::empty(),
            };
            let handle = self.insert(graph, task, &[])?;
            self.nodes.get_mut(handle)?.attributes = frozen.attributes;
            self.graphs.get_mut(graph)?.clones.insert(frozen.source, handle);
            made.push(handle);
        }
        for (frozen, &node) in snapshot.nodes.iter().zip(&made) {
            frozen.after.iter().try_for_each(|&earlier| self.link(made[earlier], node))?;
        }
        Ok(graph)
    }
}
