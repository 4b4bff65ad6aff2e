//! The graphs of stream captures, in which each piece of captured work becomes a node.

use std::collections::HashSet;

use hipshare_backend::Address;

use super::snapshot::Snapshot;
use super::store::Store;
use super::{Graphs, Task};
use crate::capture::{Action, Capturable, CaptureInfo, CaptureMode, GraphAllocation, GraphBuilder};
use crate::handle::{GraphHandle, NodeHandle};
use crate::streams::Stream;
use crate::{Result, bail};

impl GraphBuilder for Graphs {
    fn add(&'static self, stream: &Capturable, action: Action) -> Result<Address> {
        let task = match action {
            Action::Work(work) => self.task_of(stream.device, work),
            Action::Allocate(GraphAllocation { device, size, access, .. }) => {
                self.allocation_task(device, size, &access)?
            }
            action => Task::new(action),
        };
        self.capture(stream, |store, graph, after| self.place(store, graph, after, task))
    }

    fn discard(&'static self, graph: GraphHandle) {
        let _ = self.removing(|store, garbage| store.remove_graph(graph, garbage));
    }
}

impl Graphs {
    /// Begins to capture a stream into a new graph.
    pub fn begin_capture(&self, stream: &'static Stream, mode: CaptureMode) -> Result<()> {
        let mut store = self.store();
        let graph = store.create_graph(stream.device(), 0);
        let begun = self.captures.begin(&stream.capturable, mode, graph, false, Vec::new());
        if begun.is_err() {
            store.graphs.remove(graph)?;
        }
        begun
    }

    /// Begins to capture a stream into a graph of the program's, after some of its nodes.
    pub fn begin_capture_into(
        &self,
        stream: &'static Stream,
        mode: CaptureMode,
        graph: GraphHandle,
        after: impl Iterator<Item = NodeHandle>,
    ) -> Result<()> {
        let store = self.store();
        self.captures.begin(&stream.capturable, mode, graph, true, store.members(graph, after)?)
    }

    /// Ends the capture that began on `stream`, and returns its graph. Unless the caller `takes` that,
    /// it must be the program's own.
    pub fn end_capture(&'static self, stream: &'static Stream, takes: bool) -> Result<GraphHandle> {
        self.removing(|store, garbage| {
            let capture = self.captures.end(&stream.capturable, takes)?;
            let checked = capture.check(|ends, nodes| {
                let mut loose: HashSet<_> = nodes.into_iter().filter(|node| store.has_node(node)).collect();
                loose.is_empty() || store.ancestry(ends).any(|node| loose.remove(&node) && loose.is_empty())
            });
            if checked.is_err() && !capture.borrowed {
                store.remove_graph(capture.graph, garbage)?;
            }
            checked.map(|()| capture.graph)
        })
    }

    /// The capture that a stream is in, if any.
    pub fn capture_info(&self, stream: &Stream) -> Result<Option<CaptureInfo>> {
        if !self.captures.any() {
            return Ok(None);
        }
        let store = self.store();
        self.captures.info(&stream.capturable, |node| store.has_node(node))
    }

    /// Has a capturing stream's next work follow these nodes: `only` them, or its present ones too.
    pub fn set_capture_tails(
        &self,
        stream: &Stream,
        nodes: impl Iterator<Item = NodeHandle>,
        only: bool,
    ) -> Result<()> {
        let store = self.store();
        let list = |graph| nodes.map(|node| store.check_member(graph, node).map(|()| node)).collect();
        self.captures.set_tails(&stream.capturable, list, only)
    }

    /// Has `add` put a node in a stream's capture, after the stream's earlier ones. Returns its address if it
    /// allocates, and else 0.
    fn capture(
        &self,
        stream: &Capturable,
        add: impl FnOnce(&mut Store, GraphHandle, &[NodeHandle]) -> Result<NodeHandle>,
    ) -> Result<Address> {
        let mut store = self.store();
        let point = self.captures.point(stream)?;
        let after: Vec<_> = point.after.iter().copied().filter(|node| store.has_node(node)).collect();
        let node = add(&mut store, point.graph, &after)?;
        self.captures.advance(stream, &point, node)?;
        Ok(if let Action::Allocate(allocation) = &store.nodes.get(node)?.task.action {
            allocation.address
        } else {
            0
        })
    }

    /// Adds a node after a capturing stream's earlier ones.
    pub fn capture_task(&'static self, stream: &Stream, task: Task) -> Result<()> {
        self.capture(&stream.capturable, |store, graph, after| self.place(store, graph, after, task))
            .map(drop)
    }

    /// Adds a child node for the launch of an executable graph.
    pub(super) fn capture_graph(&self, stream: &Stream, snapshot: &Snapshot) -> Result<()> {
        if snapshot.has_memory_nodes() {
            self.captures.invalidate(&stream.capturable);
            bail!(
                StreamCaptureUnsupported,
                "a graph that allocates or frees cannot be launched into a capture; launch it afterwards"
            );
        }
        let add = |store: &mut Store, graph, after: &[NodeHandle]| {
            let child = store.restore(snapshot, store.graphs.get(graph)?.depth + 1)?;
            store.insert(graph, Task::child(child), after)
        };
        self.capture(&stream.capturable, add).map(drop)
    }
}
