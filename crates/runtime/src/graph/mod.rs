//! Graphs: work that is recorded once and replayed whole.

mod capture;
mod memory;

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

pub(crate) use capture::CapturePoint;
pub use capture::{CaptureInfo, CaptureMode};
use hipshare_backend::{Address, Node, Program, Work};
use memory::GraphMemory;
use parking_lot::{Mutex, RwLock};

use crate::handle::{Table, handle};
use crate::{Result, Runtime, Stream, bail};

handle!(
    /// Names a graph.
    GraphHandle for Graph, 0x55, "graph", InvalidValue
);
handle!(
    /// Names a graph that is ready to launch.
    ExecHandle for Arc<Exec>, 0x56, "executable graph", InvalidValue
);

#[derive(Default)]
pub(crate) struct Graphs {
    captures: capture::Captures,
    graphs: Mutex<Table<GraphHandle, Graph>>,
    execs: RwLock<Table<ExecHandle, Arc<Exec>>>,
}

#[derive(Clone)]
pub(crate) struct Graph {
    device: usize,
    /// Each depends on earlier ones only.
    nodes: Vec<Node>,
    allocations: Vec<Arc<GraphMemory>>,
    frees: Vec<Address>,
}

pub(crate) struct Exec {
    /// `None` if there is no work.
    program: Option<Arc<dyn Program>>,
    allocations: Vec<Arc<GraphMemory>>,
    frees: Vec<Address>,
}

impl Runtime {
    /// Destroys a graph. What was instantiated from it is not affected.
    pub fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        let graph = self.graphs.graphs.lock().remove(graph);
        graph.map(drop)
    }

    /// Makes a graph ready to launch.
    pub fn instantiate(&self, graph: GraphHandle) -> Result<ExecHandle> {
        let Graph { device, nodes, allocations, frees } = self.graphs.graphs.lock().get(graph)?.clone();
        let has_work = nodes.iter().any(|node| !matches!(node.work, Work::Nothing));
        // SAFETY: each node was checked, or vouched for, when it was captured.
        let program = has_work.then(|| unsafe { self.backend.compile(device, &nodes) }).transpose()?;
        Ok(self.graphs.execs.write().insert(Arc::new(Exec { program, allocations, frees })))
    }

    /// Destroys an executable graph without waiting. Launches in flight still run.
    pub fn destroy_exec(&self, exec: ExecHandle) -> Result<()> {
        let exec = self.graphs.execs.write().remove(exec);
        exec.map(drop)
    }

    /// Queues all the work of an executable graph.
    pub fn launch_graph(&'static self, exec: ExecHandle, stream: &'static Stream) -> Result<()> {
        let exec = self.graphs.execs.read().get(exec)?.clone();
        if stream.capturing.load(Acquire) {
            self.invalidate_capture(stream);
            bail!(
                StreamCaptureUnsupported,
                "a graph cannot be launched into a capture; launch it afterwards"
            );
        }
        let replay = || match &exec.program {
            Some(program) => self.enqueue_memory_work(stream, |queue| queue.replay(program)),
            None => self.order(stream),
        };
        if exec.allocations.is_empty() && exec.frees.is_empty() {
            replay()
        } else {
            self.with_graph_memory(&exec, stream, replay)
        }
    }
}
