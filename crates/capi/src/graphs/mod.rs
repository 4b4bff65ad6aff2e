//! Graphs and capture.

mod capture;
mod copies;
mod exec;
mod kernels;
mod memory;
mod nodes;
mod objects;
mod shape;

use hipshare_runtime::{NodeHandle, NodeKind, Task};
pub use nodes::host_task;

use crate::call::Result;
use crate::pointers::{In, Out, handle};
use crate::process::runtime;
use crate::types::*;

/// A caller's array of nodes, and the count that it gave with it.
type Nodes = (In<hipGraphNode_t>, usize);

/// A description as the caller gave it, kept to be handed back.
#[derive(Clone, Copy)]
struct Given<T>(T);

// SAFETY: it is plain data, and nothing reads through the pointers in it.
unsafe impl<T: Copy> Send for Given<T> {}
// SAFETY: as above.
unsafe impl<T: Copy> Sync for Given<T> {}

/// The description of this type that a task was made from.
fn given<T: Copy + 'static>(task: &Task) -> Option<T> {
    task.description::<Given<T>>().map(|given| given.0)
}

fn listed((nodes, count): Nodes) -> Result<impl Iterator<Item = NodeHandle>> {
    // SAFETY: the count is the caller's.
    Ok(unsafe { nodes.list(count, "the nodes") }?.map(handle))
}

/// Adds a node with the task that `make` gives.
fn add(
    out: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: Nodes,
    make: impl FnOnce() -> Result<Task>,
) -> Result<()> {
    let (runtime, after) = (runtime()?, listed(after)?);
    out.fill_handle(|| runtime.graphs.add_node(handle(graph), after, make()?))
}

/// Changes a node of a graph.
fn set(node: hipGraphNode_t, task: Task) -> Result<()> {
    runtime()?.graphs.set_node_task(handle(node), task)
}

/// Changes a node in one executable graph.
fn set_in(exec: hipGraphExec_t, node: hipGraphNode_t, task: Task) -> Result<()> {
    runtime()?.graphs.set_exec_task(handle(exec), handle(node), task)
}

/// Stores what `describe` makes of the task of a node of this kind.
fn get<T>(
    node: hipGraphNode_t,
    kind: NodeKind,
    out: Out<T>,
    describe: impl FnOnce(&Task) -> Option<T>,
) -> Result<()> {
    let task = runtime()?.graphs.node_task(handle(node), kind)?;
    out.fill(|| {
        describe(&task).ok_or_else(|| match kind {
            NodeKind::Kernel => error!(InvalidDeviceFunction, "this node's kernel has been unloaded"),
            _ => error!(NotSupported, "this node was made in a way that this call cannot describe"),
        })
    })
}
