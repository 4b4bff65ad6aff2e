//! A graph in Graphviz's language.

use std::fmt::Write;
use std::path::Path;

use hipshare_backend::Work;

use super::snapshot::{Frozen, Snapshot};
use super::{Graphs, NodeKind};
use crate::capture::Action;
use crate::copies::Direction;
use crate::handle::GraphHandle;
use crate::kernels::Registry;
use crate::{Result, error};

/// What a drawing can show besides the kind of each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The parameters of nodes of one kind.
    Parameters(NodeKind),
    KernelAttributes,
    Handles,
}

struct Drawing<'a> {
    text: String,
    code: &'a Registry,
    shows: &'a dyn Fn(Detail) -> bool,
    graph_count: usize,
}

impl Drawing<'_> {
    /// Draws a graph and its children, and returns its number.
    fn graph(&mut self, snapshot: &Snapshot) -> usize {
        let number = self.graph_count;
        self.graph_count += 1;
        let children: Vec<_> =
            snapshot.nodes.iter().map(|node| Some(self.graph(node.child.as_ref()?))).collect();
        let _ = writeln!(self.text, "  subgraph cluster_{number} {{\n    label=\"graph {number}\";");
        for (index, (node, child)) in snapshot.nodes.iter().zip(children).enumerate() {
            let mut lines = self.label(node);
            lines.extend(child.map(|child| format!("graph {child}")));
            let label = lines.join("\n");
            let _ = writeln!(
                self.text,
                "    n{number}_{index} [shape=box, label=\"{}\"];",
                label.escape_default()
            );
            for earlier in &node.after {
                let _ = writeln!(self.text, "    n{number}_{earlier} -> n{number}_{index};");
            }
        }
        self.text += "  }\n";
        number
    }

    fn label(&self, node: &Frozen) -> Vec<String> {
        let kind = node.task.kind;
        let title = match kind {
            NodeKind::Empty => "EMPTY",
            NodeKind::Kernel => "KERNEL",
            NodeKind::Copy => match node.task.direction() {
                Direction::HostToDevice => "MEMCPY HtoD",
                Direction::DeviceToHost => "MEMCPY DtoH",
                Direction::DeviceToDevice => "MEMCPY DtoD",
                Direction::HostToHost => "MEMCPY HtoH",
                Direction::Inferred => "MEMCPY",
            },
            NodeKind::Fill => "MEMSET",
            NodeKind::Host => "HOST",
            NodeKind::Child => "CHILD",
            NodeKind::Record => "EVENT_RECORD",
            NodeKind::Wait => "EVENT_WAIT",
            NodeKind::Allocate => "MEM_ALLOC",
            NodeKind::Free => "MEM_FREE",
        };
        let mut lines = vec![title.to_owned()];
        if let Action::Work(Work::Kernel { kernel, .. }) = &node.task.action {
            lines.extend(self.code.name_of(kernel).map(|name| name.to_string_lossy().into_owned()));
            lines.extend((self.shows)(Detail::KernelAttributes).then(|| format!("{:?}", node.attributes)));
        }
        lines.extend((self.shows)(Detail::Parameters(kind)).then(|| parameters(&node.task.action)).flatten());
        lines.extend((self.shows)(Detail::Handles).then(|| format!("node {:#x}", node.source.0)));
        lines
    }
}

fn parameters(action: &Action) -> Option<String> {
    Some(match action {
        Action::Work(Work::Kernel { shape, .. }) => {
            format!("grid {:?}, block {:?}, {} shared bytes", shape.grid, shape.block, shape.dynamic_shared)
        }
        Action::Work(Work::Copy(copy)) => {
            format!("{:?} bytes from {:#x} to {:#x}", copy.extent, copy.from.address, copy.to.address)
        }
        Action::Work(Work::Fill(fill)) => format!(
            "{} x {} elements of {} bytes at {:#x}, set to {:#x}",
            fill.rows, fill.count, fill.element, fill.address, fill.value
        ),
        Action::Record(event) | Action::Wait(event) => format!("event {:#x}", event.0),
        Action::Allocate(memory) => {
            format!("{} bytes at {:#x} on device {}", memory.size, memory.address, memory.device)
        }
        Action::Free(address) => format!("{address:#x}"),
        _ => return None,
    })
}

impl Graphs {
    /// Writes a drawing of a graph to a file. `code` names its kernels.
    pub fn draw_graph(
        &self,
        graph: GraphHandle,
        path: &Path,
        code: &Registry,
        shows: &dyn Fn(Detail) -> bool,
    ) -> Result<()> {
        let snapshot = self.store().snapshot(graph)?;
        let mut drawing = Drawing { text: "digraph dot {\n".into(), code, shows, graph_count: 0 };
        drawing.graph(&snapshot);
        hipshare_os::file_size::within_limit(|| std::fs::write(path, drawing.text + "}\n")).map_err(|cause| {
            error!(OperatingSystem, "cannot write {path:?}: {cause}; name a file in a writable folder")
        })
    }
}
