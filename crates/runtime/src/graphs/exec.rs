//! Executable graphs: making and launching them.

use std::sync::Arc;

use hipshare_backend::{Command, Program};

use super::Graphs;
use super::plan::Plan;
use super::snapshot::Snapshot;
use crate::Result;
use crate::collections::Map;
use crate::handle::{ExecHandle, GraphHandle, NodeHandle};
use crate::memory::Cache;
use crate::streams::Stream;

/// What is fixed when a graph is instantiated.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExecOptions {
    /// Whether a launch first frees what the last one left allocated.
    pub frees_on_launch: bool,
    /// The caller's flags, which the runtime only keeps.
    pub flags: u64,
}

pub(crate) struct Exec {
    options: ExecOptions,
    pub(super) snapshot: Arc<Snapshot>,
    /// `None` from a change until the next launch, so that many changes cost one compilation.
    pub(super) plan: Option<Plan>,
    /// For each node that it was made from, the indices that lead there. Filled on first use.
    pub(super) paths: Map<NodeHandle, Vec<usize>>,
    /// Marks a graph with memory nodes as instantiated.
    _instance: Option<Arc<()>>,
}

impl Graphs {
    /// Makes a graph ready to launch.
    pub fn instantiate(&'static self, graph: GraphHandle, options: ExecOptions) -> Result<ExecHandle> {
        let mut store = self.store();
        let snapshot = Arc::new(store.snapshot(graph)?);
        let layout = &mut store.graphs.get_mut(graph)?.layout;
        let instance = snapshot.has_memory_nodes().then(|| layout.instantiate());
        drop(store);
        let _instance = instance.transpose()?;
        let plan = Some(Plan::new(self, &snapshot, options.frees_on_launch)?);
        Ok(self.execs.write().insert(Exec { options, snapshot, plan, paths: Map::default(), _instance }))
    }

    /// What an executable graph was instantiated with.
    pub fn exec_options(&self, exec: ExecHandle) -> Result<ExecOptions> {
        Ok(self.execs.read().get(exec)?.options)
    }

    /// Destroys an executable graph without waiting. Launches in flight still run.
    pub fn destroy_exec(&'static self, exec: ExecHandle) -> Result<()> {
        let exec = self.execs.write().remove(exec)?;
        drop(exec);
        self.graph_memory.settle();
        Ok(())
    }

    #[inline]
    fn plan(&'static self, exec: ExecHandle) -> Result<Plan> {
        let plan = self.execs.read().get(exec)?.plan.clone();
        plan.map_or_else(|| self.plan_again(exec), Ok)
    }

    #[cold]
    fn plan_again(&'static self, handle: ExecHandle) -> Result<Plan> {
        let (snapshot, options) =
            self.execs.read().get(handle).map(|exec| (exec.snapshot.clone(), exec.options))?;
        let plan = Plan::new(self, &snapshot, options.frees_on_launch)?;
        let mut execs = self.execs.write();
        // Another thread may have changed, launched or destroyed it meanwhile.
        if let Some(exec) = execs.get_mut(handle).ok().filter(|exec| Arc::ptr_eq(&exec.snapshot, &snapshot)) {
            exec.plan.get_or_insert_with(|| plan.clone());
        }
        Ok(plan)
    }

    /// Does ahead of time what the next launch on `stream` would have to, and keeps the graph's memory ready.
    pub fn upload_graph(&'static self, exec: ExecHandle, stream: &Stream) -> Result<()> {
        match self.plan(exec)? {
            Plan::Whole(_) => Ok(()),
            Plan::Staged(staged) => staged.upload(self, stream),
        }
    }

    pub(super) fn replay(&self, stream: &Stream, program: &Arc<dyn Program>) -> Result<()> {
        // SAFETY: each node was checked, or vouched for, when its task was made.
        unsafe { self.streams.submit(stream, Command::Replay(program)) }.map(drop)
    }

    /// Queues all the work of an executable graph. In a capture it becomes a child node.
    pub fn launch_graph(&'static self, exec: ExecHandle, stream: &'static Stream) -> Result<()> {
        if stream.is_capturing() {
            let snapshot = self.execs.read().get(exec)?.snapshot.clone();
            return self.capture_graph(stream, &snapshot);
        }
        match self.plan(exec)? {
            Plan::Whole(program) => self.replay(stream, &program),
            Plan::Staged(staged) => staged.launch(self, stream),
        }
    }
}
