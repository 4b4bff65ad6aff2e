//! Every graph and node, and the edges between nodes.

use std::collections::HashSet;
use std::sync::Arc;

use super::memory::Layout;
use super::objects::{Finalizer, Object};
use super::{KernelAttributes, NodeKind, Task};
use crate::capture::Action;
use crate::collections::{Map, OrderedSet};
use crate::handle::{GraphHandle, NodeHandle, ObjectHandle, Table};
use crate::{Result, ensure};

/// How many nodes there can be in all graphs together.
const MAX_NODES: usize = 1 << 23;
/// How deeply child graphs can be nested.
const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub(super) struct Store {
    pub(super) graphs: Table<GraphHandle, Graph>,
    pub(super) nodes: Table<NodeHandle, Node>,
    node_count: usize,
    pub(super) objects: Table<ObjectHandle, Object>,
}

#[derive(Default)]
pub(crate) struct Graph {
    pub(super) device: usize,
    /// In the order in which they were added.
    pub(super) nodes: OrderedSet<NodeHandle>,
    /// How many child nodes stand above it. Unless that is 0, a node owns it.
    pub(super) depth: usize,
    /// The references that it has to user objects.
    pub(super) references: Map<ObjectHandle, u64>,
    /// The user objects of what it was made from.
    pub(super) inherited: Vec<Arc<Finalizer>>,
    /// Its nodes, which may be gone, by the nodes that they are clones of.
    pub(super) clones: Map<NodeHandle, NodeHandle>,
    pub(super) layout: Layout,
}

pub(crate) struct Node {
    pub(super) graph: GraphHandle,
    pub(super) task: Task,
    pub(super) attributes: KernelAttributes,
    pub(super) dependencies: OrderedSet<NodeHandle>,
    pub(super) dependents: OrderedSet<NodeHandle>,
}

/// User objects that may have lost their last owner, to be dropped once the store is unlocked.
pub(super) type Garbage = Vec<Arc<Finalizer>>;

impl Store {
    pub(super) fn create_graph(&mut self, device: usize, depth: usize) -> GraphHandle {
        self.graphs.insert(Graph { device, depth, ..Graph::default() })
    }

    pub(super) fn has_node(&self, node: &NodeHandle) -> bool {
        self.nodes.contains(*node)
    }

    pub(super) fn node_of_kind(&mut self, node: NodeHandle, kind: NodeKind) -> Result<&mut Node> {
        let node = self.nodes.get_mut(node)?;
        node.task.kind.expect(kind).map(|()| node)
    }

    /// Fails unless there is room for `count` more nodes, in graphs that are nested to `depth`.
    pub(super) fn check_room(&self, count: usize, depth: usize) -> Result<()> {
        ensure!(
            count <= MAX_NODES - self.node_count,
            OutOfMemory,
            "all graphs together may have {MAX_NODES} nodes; destroy some graphs"
        );
        ensure!(
            depth <= MAX_DEPTH,
            NotSupported,
            "child graphs may be nested {MAX_DEPTH} deep; flatten some"
        );
        Ok(())
    }

    pub(super) fn check_member(&self, graph: GraphHandle, node: NodeHandle) -> Result<()> {
        let home = self.nodes.get(node)?.graph;
        ensure!(home == graph, InvalidValue, "the node {:#x} belongs to another graph", node.0);
        Ok(())
    }

    /// A caller's list of different nodes of `graph`. It is read no further than the first fault.
    pub(super) fn members(
        &self,
        graph: GraphHandle,
        nodes: impl Iterator<Item = NodeHandle>,
    ) -> Result<Vec<NodeHandle>> {
        self.graphs.get(graph)?;
        let mut seen = HashSet::new();
        let check = |node: NodeHandle| {
            self.check_member(graph, node)?;
            ensure!(seen.insert(node), InvalidValue, "the node {:#x} is in the list twice", node.0);
            Ok(node)
        };
        nodes.map(check).collect()
    }

    /// Adds a node for which there is room, after different nodes of its graph.
    pub(super) fn insert(
        &mut self,
        graph: GraphHandle,
        task: Task,
        after: &[NodeHandle],
    ) -> Result<NodeHandle> {
        let members = &mut self.graphs.get_mut(graph)?.nodes;
        let (attributes, (dependencies, dependents)) = (KernelAttributes::of(&task), Default::default());
        let node = self.nodes.insert(Node { graph, task, attributes, dependencies, dependents });
        members.insert(node);
        self.node_count += 1;
        after.iter().try_for_each(|&earlier| self.link(earlier, node))?;
        Ok(node)
    }

    pub(super) fn link(&mut self, from: NodeHandle, to: NodeHandle) -> Result<()> {
        self.nodes.get_mut(from)?.dependents.insert(to);
        self.nodes.get_mut(to)?.dependencies.insert(from);
        Ok(())
    }

    pub(super) fn unlink(&mut self, from: NodeHandle, to: NodeHandle) -> Result<()> {
        self.nodes.get_mut(from)?.dependents.remove(&to);
        self.nodes.get_mut(to)?.dependencies.remove(&from);
        Ok(())
    }

    /// The nodes and all that they depend on, each once and the nearest first.
    pub(super) fn ancestry(&self, nodes: &[NodeHandle]) -> impl Iterator<Item = NodeHandle> {
        let mut seen: HashSet<_> = nodes.iter().copied().collect();
        let mut queue: std::collections::VecDeque<_> = nodes.iter().copied().collect();
        std::iter::from_fn(move || {
            let next = queue.pop_front()?;
            let earlier = self.nodes.get(next).into_iter().flat_map(|node| &node.dependencies);
            queue.extend(earlier.filter(|&&node| seen.insert(node)));
            Some(next)
        })
    }

    /// Removes a node, its edges and its child graph.
    pub(super) fn remove_node(&mut self, handle: NodeHandle, garbage: &mut Garbage) -> Result<()> {
        let node = self.nodes.get(handle)?;
        let (graph, dependencies, dependents) =
            (node.graph, node.dependencies.clone(), node.dependents.clone());
        dependencies.into_iter().try_for_each(|from| self.unlink(from, handle))?;
        dependents.into_iter().try_for_each(|to| self.unlink(handle, to))?;
        self.graphs.get_mut(graph)?.nodes.remove(&handle);
        self.discard_node(handle, garbage)
    }

    fn discard_node(&mut self, node: NodeHandle, garbage: &mut Garbage) -> Result<()> {
        let action = self.nodes.remove(node)?.task.action;
        self.node_count -= 1;
        match action {
            Action::Child(child) => self.remove_graph(child, garbage),
            _ => Ok(()),
        }
    }

    /// Removes a graph with all that it owns.
    pub(super) fn remove_graph(&mut self, graph: GraphHandle, garbage: &mut Garbage) -> Result<()> {
        let Graph { nodes, references, inherited, .. } = self.graphs.remove(graph)?;
        garbage.extend(inherited);
        garbage.extend(references.into_iter().filter_map(|(object, count)| self.release(object, count)));
        nodes.into_iter().try_for_each(|node| self.discard_node(node, garbage))
    }
}
