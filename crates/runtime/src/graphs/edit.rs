//! Building a graph node by node, and asking about its shape.

use hipshare_backend::Work;

use super::store::{Garbage, Store};
use super::{Graphs, NodeKind, Task};
use crate::capture::Action;
use crate::handle::{GraphHandle, NodeHandle};
use crate::memory::Cache;
use crate::{Result, ensure, error};

type Edge = (NodeHandle, NodeHandle);

impl Graphs {
    /// A new, empty graph.
    pub fn create_graph(&self, device: usize) -> GraphHandle {
        self.store().create_graph(device, 0)
    }

    /// Runs something that removes from the store, and then lets go of what that has set free.
    pub(super) fn removing<T>(
        &'static self,
        remove: impl FnOnce(&mut Store, &mut Garbage) -> Result<T>,
    ) -> Result<T> {
        let mut garbage = Garbage::new();
        let outcome = remove(&mut self.store(), &mut garbage);
        self.graph_memory.settle();
        outcome
    }

    /// Destroys a graph. What was instantiated or cloned from it is not affected.
    pub fn destroy_graph(&'static self, graph: GraphHandle) -> Result<()> {
        self.removing(|store, garbage| {
            let is_owned = store.graphs.get(graph)?.depth > 0;
            ensure!(!is_owned, InvalidValue, "this graph belongs to a child node; destroy that node instead");
            ensure!(
                !self.captures.is_filling(graph),
                IllegalState,
                "this graph is being captured; end that first"
            );
            store.remove_graph(graph, garbage)
        })
    }

    /// A graph with the same nodes and edges.
    pub fn clone_graph(&self, graph: GraphHandle) -> Result<GraphHandle> {
        let mut store = self.store();
        let snapshot = store.snapshot_to_copy(graph)?;
        store.restore(&snapshot, 0)
    }

    /// The node of `clone` that was made from `original`.
    pub fn find_in_clone(&self, original: NodeHandle, clone: GraphHandle) -> Result<NodeHandle> {
        let store = self.store();
        store.nodes.get(original)?;
        let found =
            store.graphs.get(clone)?.clones.get(&original).copied().filter(|node| store.has_node(node));
        found.ok_or_else(|| error!(InvalidValue, "the graph has no clone of the node {:#x}", original.0))
    }

    /// Adds a node that follows different nodes of the graph.
    pub fn add_node(
        &'static self,
        graph: GraphHandle,
        after: impl Iterator<Item = NodeHandle>,
        task: Task,
    ) -> Result<NodeHandle> {
        let mut store = self.store();
        let after = store.members(graph, after)?;
        if let Action::Free(address) = task.action {
            ensure!(
                self.graph_memory.has(address),
                InvalidValue,
                "{address:#x} is not from an allocation node, which is all that a free node can free"
            );
        }
        self.place(&mut store, graph, &after, task)
    }

    /// [`Self::add_node`], once the dependencies have been checked.
    pub(super) fn place(
        &'static self,
        store: &mut Store,
        graph: GraphHandle,
        after: &[NodeHandle],
        mut task: Task,
    ) -> Result<NodeHandle> {
        let depth = store.graphs.get(graph)?.depth;
        ensure!(depth == 0 || !task.kind.is_memory(), NotSupported, "a child graph cannot allocate or free");
        store.check_room(1, depth)?;
        match &mut task.action {
            Action::Child(child) => *child = store.embed(*child, depth)?,
            Action::Allocate(allocation) => {
                allocation.address = self.graph_memory.lay_out(store, graph, after, allocation)?
            }
            &mut Action::Free(address) => return self.graph_memory.place_free(store, graph, after, address),
            _ => {}
        }
        store.insert(graph, task, after)
    }

    /// Removes a node and its edges.
    pub fn destroy_node(&'static self, handle: NodeHandle) -> Result<()> {
        self.removing(|store, garbage| {
            let node = store.nodes.get(handle)?;
            let kind = node.task.kind;
            ensure!(
                !kind.is_memory(),
                NotSupported,
                "{} cannot be destroyed; build a new graph",
                kind.noun()
            );
            store.graphs.get(node.graph)?.layout.check_edges_may_go()?;
            store.remove_node(handle, garbage)
        })
    }

    /// Adds all of the edges, or none. A cycle is refused when the graph is instantiated, as in HIP.
    pub fn add_edges(&self, graph: GraphHandle, edges: impl Iterator<Item = Edge>) -> Result<()> {
        let mut store = self.store();
        let edges = store.check_edges(graph, edges, false)?;
        edges.into_iter().try_for_each(|(from, to)| store.link(from, to))
    }

    /// Removes all of the edges, or none.
    pub fn remove_edges(&self, graph: GraphHandle, edges: impl Iterator<Item = Edge>) -> Result<()> {
        let mut store = self.store();
        let edges = store.check_edges(graph, edges, true)?;
        store.graphs.get(graph)?.layout.check_edges_may_go()?;
        edges.into_iter().try_for_each(|(from, to)| store.unlink(from, to))
    }

    /// How many nodes a graph has.
    pub fn node_count(&self, graph: GraphHandle) -> Result<usize> {
        Ok(self.store().graphs.get(graph)?.nodes.len())
    }

    /// A graph's nodes, in the order in which they were added.
    pub fn graph_nodes(&self, graph: GraphHandle) -> Result<Vec<NodeHandle>> {
        Ok(self.store().graphs.get(graph)?.nodes.iter().copied().collect())
    }

    /// The nodes that depend on none.
    pub fn root_nodes(&self, graph: GraphHandle) -> Result<Vec<NodeHandle>> {
        let store = self.store();
        let is_root =
            |&node: &NodeHandle| store.nodes.get(node).is_ok_and(|node| node.dependencies.is_empty());
        Ok(store.graphs.get(graph)?.nodes.iter().copied().filter(is_root).collect())
    }

    /// A graph's edges, each from the earlier node to the later.
    pub fn graph_edges(&self, graph: GraphHandle) -> Result<Vec<Edge>> {
        let (store, mut edges) = (self.store(), Vec::new());
        for &from in &store.graphs.get(graph)?.nodes {
            edges.extend(store.nodes.get(from)?.dependents.iter().map(|&to| (from, to)));
        }
        Ok(edges)
    }

    /// The nodes that a node follows directly.
    pub fn dependencies(&self, node: NodeHandle) -> Result<Vec<NodeHandle>> {
        Ok(self.store().nodes.get(node)?.dependencies.iter().copied().collect())
    }

    /// The nodes that follow a node directly.
    pub fn dependents(&self, node: NodeHandle) -> Result<Vec<NodeHandle>> {
        Ok(self.store().nodes.get(node)?.dependents.iter().copied().collect())
    }

    /// A node's kind.
    pub fn node_kind(&self, node: NodeHandle) -> Result<NodeKind> {
        Ok(self.store().nodes.get(node)?.task.kind)
    }

    /// The task of a node of this kind. Its arguments stay where they are until the node changes.
    pub fn node_task(&self, node: NodeHandle, kind: NodeKind) -> Result<Task> {
        Ok(self.store().node_of_kind(node, kind)?.task.clone())
    }

    /// Gives a node another task of its kind.
    pub fn set_node_task(&'static self, handle: NodeHandle, mut task: Task) -> Result<()> {
        self.removing(|store, garbage| {
            let graph = store.node_of_kind(handle, task.kind)?.graph;
            check_replacement(&task)?;
            if let Action::Child(child) = &mut task.action {
                *child = store.embed(*child, store.graphs.get(graph)?.depth)?;
            }
            match std::mem::replace(&mut store.nodes.get_mut(handle)?.task, task).action {
                Action::Child(old) => store.remove_graph(old, garbage),
                _ => Ok(()),
            }
        })
    }
}

/// Checks what HIP asks of a task that takes the place of another.
pub(super) fn check_replacement(task: &Task) -> Result<()> {
    ensure!(
        !task.kind.is_memory(),
        NotSupported,
        "{} cannot be changed; build a new graph",
        task.kind.noun()
    );
    let in_place = matches!(&task.action, Action::Work(Work::Copy(copy)) if copy.to == copy.from);
    ensure!(!in_place, InvalidValue, "the copy's source is its destination");
    Ok(())
}

impl Store {
    /// A clone of `graph`, for a child node in a graph at `depth`.
    fn embed(&mut self, graph: GraphHandle, depth: usize) -> Result<GraphHandle> {
        let snapshot = self.snapshot_to_copy(graph)?;
        self.restore(&snapshot, depth + 1)
    }

    /// A caller's list of different edges within `graph`, each of which must be `present` or not.
    fn check_edges(
        &self,
        graph: GraphHandle,
        edges: impl Iterator<Item = Edge>,
        present: bool,
    ) -> Result<Vec<Edge>> {
        self.graphs.get(graph)?;
        let mut seen = std::collections::HashSet::new();
        let check = |(from, to): Edge| {
            self.check_member(graph, from)?;
            self.check_member(graph, to)?;
            ensure!(from != to, InvalidValue, "the node {:#x} cannot depend on itself", to.0);
            ensure!(
                self.nodes.get(from)?.dependents.contains(&to) == present && seen.insert((from, to)),
                InvalidValue,
                "the node {:#x} {} on {:#x}",
                to.0,
                if present { "does not depend" } else { "depends already" },
                from.0
            );
            Ok((from, to))
        };
        edges.map(check).collect()
    }
}
