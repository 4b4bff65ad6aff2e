//! Graphs: work that is recorded once, by capture or node by node, and replayed whole.
//!
//! A graph is nodes in the [`store`], each with a [`Task`]. Instantiating takes a [`snapshot`] of it,
//! and turns that into a [`plan`]: usually one program of the back end.
//!
//! Locks are taken in this order: a launch with graph memory, the store, graph memory's tables. That of
//! the executable graphs is never held with another. No program's destructor runs under any of them.

mod attributes;
mod capture;
mod dot;
mod edit;
mod exec;
mod memory;
mod objects;
mod plan;
mod restrictions;
mod snapshot;
mod store;
mod task;
mod update;
mod uses;

use std::sync::atomic::AtomicUsize;

pub use attributes::{AccessWindow, KernelAttributes, Residence};
pub(crate) use capture::CapturePoint;
pub use capture::{CaptureInfo, CaptureMode};
pub use dot::Detail;
pub use exec::{ExecHandle, ExecOptions};
use hipshare_os::sync::{Mutex, MutexGuard, RwLock};
pub use memory::GraphMemoryCounter;
pub use objects::ObjectHandle;
pub use store::{GraphHandle, NodeHandle};
pub use task::{Action, GraphAllocation, NodeKind, Task};
pub use update::Mismatch;

use crate::Runtime;
use crate::handle::Table;

#[derive(Default)]
pub(crate) struct Graphs {
    /// How many captures there are, to be read without the lock.
    capture_count: AtomicUsize,
    store: Mutex<store::Store>,
    execs: RwLock<Table<ExecHandle, exec::Exec>>,
    memory: memory::GraphMemory,
}

impl Runtime {
    fn store(&self) -> MutexGuard<'_, store::Store> {
        self.graphs.store.lock()
    }
}
