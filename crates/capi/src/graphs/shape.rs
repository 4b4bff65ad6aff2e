//! Making graphs, and their nodes and edges whatever the kind.

use std::ffi::{OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;

use hipshare_runtime::{Detail, NodeHandle, NodeKind};

use super::listed;
use crate::call::Result;
use crate::pointers::{In, Out, check_flags, handle, text};
use crate::process::{CODE, runtime};
use crate::thread::current;
use crate::types::*;

type Node = hipGraphNode_t;

/// Gives a caller's array as many of `nodes` as `count` says that it has room for, and nulls after them.
/// Returns how many it gave, or how many there are if the array is null.
fn fill_list(array: *mut Node, count: &Out<usize>, nodes: &[NodeHandle]) -> Result<usize> {
    count.require()?;
    if array.is_null() {
        return Ok(nodes.len());
    }
    let room = count.as_input().get("the count")?;
    for index in 0..room {
        // SAFETY: the C caller says that the array has this much room.
        unsafe { array.add(index).write_unaligned(nodes.get(index).map_or(0, |node| node.0) as Node) };
    }
    Ok(room.min(nodes.len()))
}

fn give_list(array: *mut Node, count: Out<usize>, nodes: &[NodeHandle]) -> Result<()> {
    fill_list(array, &count, nodes).and_then(|given| count.set(given))
}

fn edges(
    from: In<Node>,
    to: In<Node>,
    count: usize,
) -> Result<impl Iterator<Item = (NodeHandle, NodeHandle)>> {
    Ok(listed((from, count))?.zip(listed((to, count))?))
}

/// The flag that asks for a detail in a drawing, besides the verbose one.
fn flag_for(detail: Detail) -> c_uint {
    match detail {
        Detail::Parameters(NodeKind::Kernel) => hipGraphDebugDotFlagsKernelNodeParams,
        Detail::Parameters(NodeKind::Copy) => hipGraphDebugDotFlagsMemcpyNodeParams,
        Detail::Parameters(NodeKind::Fill) => hipGraphDebugDotFlagsMemsetNodeParams,
        Detail::Parameters(NodeKind::Record | NodeKind::Wait) => hipGraphDebugDotFlagsEventNodeParams,
        Detail::Parameters(_) => 0,
        Detail::KernelAttributes => hipGraphDebugDotFlagsKernelNodeAttributes,
        Detail::Handles => hipGraphDebugDotFlagsHandles,
    }
}

entry! {
    "hip_4.3" fn hipGraphCreate(out: Out<hipGraph_t>, flags: c_uint) {
        let (runtime, device) = current()?;
        check_flags(flags, 0)?;
        out.fill_handle(|| Ok(runtime.graphs.create_graph(device)))
    }

    "hip_4.3" fn hipGraphDestroy(graph: hipGraph_t) { runtime()?.graphs.destroy_graph(handle(graph)) }
    "hip_4.5" fn hipGraphDestroyNode(node: Node) { runtime()?.graphs.destroy_node(handle(node)) }

    "hip_4.5" fn hipGraphClone(out: Out<hipGraph_t>, graph: hipGraph_t) {
        out.fill_handle(|| runtime()?.graphs.clone_graph(handle(graph)))
    }

    "hip_4.5" fn hipGraphNodeFindInClone(out: Out<Node>, original: Node, clone: hipGraph_t) {
        out.fill_handle(|| runtime()?.graphs.find_in_clone(handle(original), handle(clone)))
    }

    "hip_4.4" fn hipGraphAddDependencies(graph: hipGraph_t, from: In<Node>, to: In<Node>, count: usize) {
        runtime()?.graphs.add_edges(handle(graph), edges(from, to, count)?)
    }

    "hip_4.5" fn hipGraphRemoveDependencies(graph: hipGraph_t, from: In<Node>, to: In<Node>, count: usize) {
        runtime()?.graphs.remove_edges(handle(graph), edges(from, to, count)?)
    }

    "hip_4.4" unsafe fn hipGraphGetNodes(graph: hipGraph_t, array: *mut Node, count: Out<usize>) {
        if array.is_null() {
            return count.set(runtime()?.graphs.node_count(handle(graph))?);
        }
        give_list(array, count, &runtime()?.graphs.graph_nodes(handle(graph))?)
    }

    "hip_4.4" unsafe fn hipGraphGetRootNodes(graph: hipGraph_t, array: *mut Node, count: Out<usize>) {
        give_list(array, count, &runtime()?.graphs.root_nodes(handle(graph))?)
    }

    "hip_4.5" unsafe fn hipGraphNodeGetDependencies(node: Node, array: *mut Node, count: Out<usize>) {
        give_list(array, count, &runtime()?.graphs.dependencies(handle(node))?)
    }

    "hip_4.5" unsafe fn hipGraphNodeGetDependentNodes(node: Node, array: *mut Node, count: Out<usize>) {
        give_list(array, count, &runtime()?.graphs.dependents(handle(node))?)
    }

    "hip_4.5" unsafe fn hipGraphGetEdges(
        graph: hipGraph_t, from: *mut Node, to: *mut Node, count: Out<usize>,
    ) {
        let (sources, targets): (Vec<_>, Vec<_>) = runtime()?.graphs.graph_edges(handle(graph))?.into_iter().unzip();
        ensure!(from.is_null() == to.is_null(), InvalidValue, "one array is null; pass both or neither");
        fill_list(from, &count, &sources)?;
        give_list(to, count, &targets)
    }

    "hip_4.5" fn hipGraphNodeGetType(node: Node, out: Out<hipGraphNodeType>) {
        out.set(match runtime()?.graphs.node_kind(handle(node))? {
            NodeKind::Empty => hipGraphNodeTypeEmpty,
            NodeKind::Kernel => hipGraphNodeTypeKernel,
            NodeKind::Copy => hipGraphNodeTypeMemcpy,
            NodeKind::Fill => hipGraphNodeTypeMemset,
            NodeKind::Host => hipGraphNodeTypeHost,
            NodeKind::Child => hipGraphNodeTypeGraph,
            NodeKind::Record => hipGraphNodeTypeEventRecord,
            NodeKind::Wait => hipGraphNodeTypeWaitEvent,
            NodeKind::Allocate => hipGraphNodeTypeMemAlloc,
            NodeKind::Free => hipGraphNodeTypeMemFree,
        })
    }

    "hip_5.3" unsafe fn hipGraphDebugDotPrint(graph: hipGraph_t, path: *const c_char, flags: c_uint) {
        let runtime = runtime()?;
        // SAFETY: HIP's callers pass a C string.
        let path = OsStr::from_bytes(unsafe { text(path, "the path")? }.to_bytes());
        let shows = |detail| flags & (hipGraphDebugDotFlagsVerbose | flag_for(detail)) != 0;
        runtime.graphs.draw_graph(handle(graph), path.as_ref(), &CODE, &shows)
    }
}
