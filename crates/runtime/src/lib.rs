//! Every rule of HIP, checked once for all back ends. Internal to hipshare.
//!
//! [`Runtime`] is the whole interface; each module adds the methods of one topic to it. Nothing here
//! knows a C type or a vendor. Devices are indices that [`Runtime::device`] has checked.
//!
//! Locks are taken in this order: graphs, an event, virtual memory, growth, a heap's sockets, memory. The
//! memory lock is on every fast path and spins, so no system or driver call is made under it.

mod code;
mod copy;
mod device;
mod error;
mod event;
mod foreign;
mod graph;
mod handle;
mod lock;
mod memory;
mod occupancy;
pub mod report;
mod reset;
mod settings;
mod share;
mod stream;

use std::sync::atomic::AtomicBool;

pub use code::{Image, Registry, unpack_arguments};
pub use copy::{BatchCopy, CopyPlan, Direction, LARGEST_PITCH, Rows, Volume, Wait};
pub use device::Preferences;
pub use error::{Code, Error, Refused, Result};
pub use event::{EventHandle, EventKind};
pub use foreign::BesideCaptures;
pub use graph::{
    AccessWindow, Action, CaptureInfo, CaptureMode, Detail, ExecHandle, ExecOptions, GraphAllocation,
    GraphHandle, GraphMemoryCounter, KernelAttributes, Mismatch, NodeHandle, NodeKind, ObjectHandle,
    Residence, Task,
};
pub use hipshare_backend as backend;
use hipshare_backend::Backend;
use hipshare_os::sync::Lazy;
use hipshare_os::sync::{Mutex, RwLock};
pub use memory::{Hints, Located, MemoryKind, PhysicalHandle, PoolAttribute, PoolHandle, PoolOptions};
pub use occupancy::Fullest;
pub use settings::{Settings, variable};
pub use share::{Export, ImportOptions};
pub use stream::{MAX_WORD_OPERATIONS, Stream, StreamHandle, StreamKind, WordAction, WordOperation};

type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// One runtime. Several in one process act as peers.
pub struct Runtime {
    backend: Box<dyn Backend>,
    settings: Settings,
    devices: Box<[device::Device]>,
    streams: stream::Streams,
    events: RwLock<handle::Table<EventHandle, std::sync::Arc<event::Event>>>,
    rescuer: event::Rescuer,
    graphs: graph::Graphs,
    virtual_memory: Mutex<memory::VirtualMemory>,
    /// Held while a heap gains a block or changes its access, so that racing threads add one block.
    growth: Mutex<()>,
    memory: lock::BriefMutex<memory::Memory>,
    /// Whether a synchronisation has anything to do for memory.
    unsettled: AtomicBool,
    reclaimer: Lazy<share::Reclaimer>,
    reporter: report::Reporter,
}

impl Runtime {
    /// A runtime on `backend`. It lasts as long as the process, and starts nothing yet. From now on a
    /// forked child must not use it; see [`check_not_forked`].
    pub fn new(backend: Box<dyn Backend>, settings: Settings) -> &'static Self {
        hipshare_os::fork::watch();
        let count = backend.devices().len().min(hipshare_ipc::MAX_DEVICES);
        Box::leak(Box::new(Self {
            devices: (0..count).map(|_| device::Device::default()).collect(),
            streams: Default::default(),
            events: Default::default(),
            rescuer: Default::default(),
            graphs: Default::default(),
            virtual_memory: Default::default(),
            growth: Mutex::new(()),
            memory: lock::BriefMutex::new(memory::Memory::new(count, settings)),
            unsettled: AtomicBool::new(false),
            reclaimer: Lazy::default(),
            reporter: Default::default(),
            backend,
            settings,
        }))
    }

    /// The back end that it runs on.
    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }
}

/// Fails in a child that was forked after a runtime had started. Call it before every other call.
#[inline]
pub fn check_not_forked() -> Result<()> {
    ensure!(
        !hipshare_os::fork::in_child(),
        NotInitialized,
        "this process was forked after its parent had started the GPU runtime, which cannot be used in \
         such a child; fork before the first call, or start the child with exec (spawn or forkserver in Python)"
    );
    Ok(())
}
