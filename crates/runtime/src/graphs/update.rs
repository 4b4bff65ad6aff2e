//! Changing an executable graph. Launches that are queued already do not see it.

use std::sync::Arc;

use hipshare_backend::Work;

use super::edit::check_replacement;
use super::exec::Exec;
use super::snapshot::{Frozen, Snapshot};
use super::{Graphs, NodeKind, Task};
use crate::capture::Action;
use crate::collections::Map;
use crate::handle::{ExecHandle, GraphHandle, NodeHandle};
use crate::memory::Cache;
use crate::{Code, Error, Result, ensure, error};

/// Why one graph or task cannot take the place of another, and the node at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The dependencies differ; the number of nodes does, if there is no node.
    Topology(Option<NodeHandle>),
    Kind(NodeHandle),
    Device(NodeHandle),
    Parameters(NodeHandle),
}

impl Mismatch {
    /// The error that a call gives for it.
    pub fn error(self, code: Code) -> Error {
        let (node, cause) = match self {
            Self::Topology(None) => (None, "has another number of nodes, or a cycle"),
            Self::Topology(node) => (node, "has other dependencies"),
            Self::Kind(node) => (Some(node), "is of another kind"),
            Self::Device(node) => (Some(node), "uses another device"),
            Self::Parameters(node) => {
                (Some(node), "changes a copy's direction or the size of a fill with rows")
            }
        };
        let subject = node.map_or("the graph".into(), |node| format!("the node {:#x}", node.0));
        Error::new(
            code,
            format_args!("{subject} {cause}, which an update cannot bring about; instantiate again"),
        )
    }
}

/// Checks that `new`, the task of `node`, may take the place of `old`, by HIP's rules.
fn compare(old: &Task, new: &Task, node: NodeHandle) -> std::result::Result<(), Mismatch> {
    let turned = old.direction.zip(new.direction).is_some_and(|(old, new)| old != new);
    let resized = match (&old.action, &new.action) {
        (Action::Work(Work::Fill(old)), Action::Work(Work::Fill(new))) => {
            old.rows.max(new.rows) > 1
                && (old.count, old.rows, old.element) != (new.count, new.rows, new.element)
        }
        _ => false,
    };
    let moved =
        old.homes.iter().zip(new.homes).any(|(old, new)| old.zip(new).is_some_and(|(old, new)| old != new));
    match () {
        () if old.kind != new.kind => Err(Mismatch::Kind(node)),
        () if turned || resized => Err(Mismatch::Parameters(node)),
        () if moved => Err(Mismatch::Device(node)),
        () => Ok(()),
    }
}

impl Snapshot {
    /// This snapshot with the tasks of another that has the same shape. Nodes are paired breadth first.
    fn updated(&self, new: &Self) -> std::result::Result<Self, Mismatch> {
        let order = new.breadth_first();
        if new.nodes.len() != self.nodes.len() || order.len() != self.nodes.len() {
            return Err(Mismatch::Topology(None));
        }
        let (mut nodes, mut partners) = (self.nodes.clone(), vec![0; order.len()]);
        for (own, other) in self.breadth_first().into_iter().zip(order) {
            partners[other] = own;
            let (old, new) = (&mut nodes[own], &new.nodes[other]);
            compare(&old.task, &new.task, new.source)?;
            let mut after: Vec<_> = new.after.iter().map(|&earlier| partners[earlier]).collect();
            after.sort_unstable();
            old.after.sort_unstable();
            if after != old.after {
                return Err(Mismatch::Topology(Some(new.source)));
            }
            if let (Some(old), Some(new)) = (&mut old.child, &new.child) {
                **old = old.updated(new)?;
            }
            (old.task, old.attributes) = (new.task.clone(), new.attributes);
        }
        Ok(Self { device: self.device, nodes, objects: new.objects.clone(), leases: new.leases.clone() })
    }

    fn list_paths(&self, path: &mut Vec<usize>, paths: &mut Map<NodeHandle, Vec<usize>>) {
        for (index, node) in self.nodes.iter().enumerate() {
            path.push(index);
            paths.insert(node.source, path.clone());
            if let Some(child) = &node.child {
                child.list_paths(path, paths);
            }
            path.pop();
        }
    }

    fn at(&mut self, path: &[usize]) -> Option<&mut Frozen> {
        let (&index, below) = path.split_first()?;
        let node = &mut self.nodes[index];
        if below.is_empty() { Some(node) } else { node.child.as_mut()?.at(below) }
    }
}

impl Exec {
    /// Its counterpart of a node of the graph that it was made from, or of that graph's children.
    fn counterpart(&mut self, node: NodeHandle) -> Result<&mut Frozen> {
        if self.paths.is_empty() {
            self.snapshot.list_paths(&mut Vec::new(), &mut self.paths);
        }
        let found = self.paths.get(&node).and_then(|path| Arc::make_mut(&mut self.snapshot).at(path));
        found.ok_or_else(|| {
            error!(
                InvalidValue,
                "the node {:#x} was not in the graph when this was instantiated from it", node.0
            )
        })
    }
}

impl Frozen {
    fn switch(&mut self) -> Result<&mut bool> {
        ensure!(
            matches!(self.task.kind, NodeKind::Kernel | NodeKind::Copy | NodeKind::Fill),
            InvalidValue,
            "only kernel, copy and fill nodes can be disabled, and this is {}",
            self.task.kind.noun()
        );
        Ok(&mut self.enabled)
    }
}

impl Graphs {
    /// Changes the counterpart of a live node. `change` returns what it displaced, to be dropped unlocked.
    fn change<T>(
        &self,
        exec: ExecHandle,
        node: NodeHandle,
        change: impl FnOnce(&mut Frozen) -> Result<T>,
    ) -> Result<()> {
        self.node_kind(node)?;
        let mut execs = self.execs.write();
        let exec = execs.get_mut(exec)?;
        let displaced = (change(exec.counterpart(node)?)?, exec.plan.take());
        drop(execs);
        drop(displaced);
        Ok(())
    }

    /// Gives a node another task of its kind, in one executable graph.
    pub fn set_exec_task(&self, exec: ExecHandle, node: NodeHandle, task: Task) -> Result<()> {
        self.node_kind(node)?.expect(task.kind)?;
        check_replacement(&task)?;
        let child = match task.action {
            Action::Child(graph) => Some(self.store().snapshot_to_copy(graph)?),
            _ => None,
        };
        self.change(exec, node, |old| {
            let refuse = |mismatch: Mismatch| mismatch.error(Code::InvalidValue);
            compare(&old.task, &task, node).map_err(refuse)?;
            let updated =
                old.child.as_ref().zip(child.as_ref()).map(|(old, new)| old.updated(new).map(Box::new));
            let displaced = std::mem::replace(&mut old.child, updated.transpose().map_err(refuse)?);
            old.task = task;
            Ok(displaced)
        })
    }

    /// Has a kernel, copy or fill node run, or act as an empty one, in one executable graph.
    pub fn enable_node(&self, exec: ExecHandle, node: NodeHandle, enabled: bool) -> Result<()> {
        if self.is_node_enabled(exec, node)? == enabled {
            return Ok(());
        }
        self.change(exec, node, |node| node.switch().map(|switch| *switch = enabled))
    }

    /// What [`Self::enable_node`] last said.
    pub fn is_node_enabled(&self, exec: ExecHandle, node: NodeHandle) -> Result<bool> {
        self.node_kind(node)?;
        Ok(*self.execs.write().get_mut(exec)?.counterpart(node)?.switch()?)
    }

    /// Gives an executable graph the tasks of a graph with the same shape, or says why it is unchanged.
    pub fn update_exec(&'static self, exec: ExecHandle, graph: GraphHandle) -> Result<Option<Mismatch>> {
        let new = self.store().snapshot(graph)?;
        let mut execs = self.execs.write();
        let exec = execs.get_mut(exec)?;
        let displaced = match exec.snapshot.updated(&new) {
            Ok(updated) => (std::mem::replace(&mut exec.snapshot, Arc::new(updated)), exec.plan.take()),
            Err(mismatch) => return Ok(Some(mismatch)),
        };
        drop(execs);
        drop(displaced);
        self.graph_memory.settle();
        Ok(None)
    }
}
