//! Graphs: work that is recorded once, by capture or node by node, and replayed whole.
//!
//! A graph is nodes in the [`store`], each with a [`Task`]. Instantiating takes a [`snapshot`] of it,
//! and turns that into a [`plan`]: usually one program of the back end.
//!
//! No destructor of the program's runs under any of its locks.

mod attributes;
mod capture;
mod dot;
mod edit;
mod exec;
mod memory;
mod objects;
mod plan;
mod snapshot;
mod store;
mod task;
mod update;
mod uses;

pub use attributes::{AccessWindow, KernelAttributes, Residence};
pub use dot::Detail;
pub use exec::ExecOptions;
pub use memory::{GraphMemory, GraphMemoryCounter};
pub use task::{NodeKind, Task};
pub use update::Mismatch;

use crate::capture::Captures;
use crate::copies::Copies;
use crate::devices::Devices;
use crate::events::Events;
use crate::handle::{ExecHandle, Table};
use crate::kernels::Kernels;
use crate::lock::{GRAPH_EXEC, GRAPH_STORE, Mutex, MutexGuard, RwLock};
use crate::memory::Memory;
use crate::streams::Streams;

/// Every graph and executable graph.
pub struct Graphs {
    devices: &'static Devices,
    captures: &'static Captures,
    streams: &'static Streams,
    memory: &'static Memory,
    events: &'static Events,
    copies: &'static Copies,
    kernels: &'static Kernels,
    /// What graphs allocate.
    pub graph_memory: GraphMemory,
    store: Mutex<GRAPH_STORE, store::Store>,
    execs: RwLock<GRAPH_EXEC, Table<ExecHandle, exec::Exec>>,
}

impl Graphs {
    pub(crate) fn new(
        devices: &'static Devices,
        captures: &'static Captures,
        streams: &'static Streams,
        memory: &'static Memory,
        events: &'static Events,
        copies: &'static Copies,
        kernels: &'static Kernels,
    ) -> &'static Self {
        let (graph_memory, store, execs) =
            (GraphMemory::new(devices, streams, memory), Mutex::default(), RwLock::default());
        let graphs: &Self = Box::leak(Box::new(Self {
            devices,
            captures,
            streams,
            memory,
            events,
            copies,
            kernels,
            graph_memory,
            store,
            execs,
        }));
        captures.set_builder(graphs);
        memory.set_cache(&graphs.graph_memory);
        graphs
    }

    fn store(&self) -> MutexGuard<'_, GRAPH_STORE, store::Store> {
        self.store.lock()
    }
}
