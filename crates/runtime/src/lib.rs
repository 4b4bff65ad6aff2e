//! Every rule of HIP, checked once for all back ends. Internal to hipshare.
//!
//! Each module is a part that owns its state and is handed the parts that it uses. [`Runtime`] wires them together,
//! and `tests/parts.rs` keeps their imports running one way. Nothing here knows a C type or a vendor.

mod capture;
mod collections;
mod copies;
mod devices;
mod error;
mod events;
mod graphs;
mod handle;
mod kernels;
mod lock;
mod memory;
pub mod observer;
mod reclaimer;
pub mod report;
mod runtime;
mod settings;
mod streams;
mod virtual_memory;
mod waits;

pub use capture::{Action, CaptureInfo, CaptureMode, GraphAllocation, StreamKind};
pub use copies::{
    BatchCopy, Copies, CopyPlan, Direction, LARGEST_PITCH, MAX_WORD_OPERATIONS, Rows, Volume, Wait,
    WordAction, WordOperation,
};
pub use devices::{BesideCaptures, Devices, Preferences};
pub use error::{Code, Error, Refused, Result};
pub use events::{EventKind, Events};
pub use graphs::{
    AccessWindow, Detail, ExecOptions, GraphMemory, GraphMemoryCounter, Graphs, KernelAttributes, Mismatch,
    NodeKind, Residence, Task,
};
pub use handle::{
    EventHandle, ExecHandle, GraphHandle, NodeHandle, ObjectHandle, PhysicalHandle, PoolHandle, StreamHandle,
};
pub use hipshare_backend as backend;
pub use kernels::{Fullest, Image, Kernels, Registry, TeamGrid, unpack_arguments};
pub use memory::{
    Export, Hints, ImportOptions, Located, Memory, MemoryKind, PoolAttribute, PoolKind, PoolOptions, Sharing,
};
pub use reclaimer::{Chore, Reclaimer};
pub use runtime::Runtime;
pub use settings::{Settings, variable};
pub use streams::{Stream, Streams, Submitted};
pub use virtual_memory::{PhysicalOptions, VirtualMemory};
pub use waits::Waits;
