#![doc = include_str!("../../../docs/rust.md")]
#![deny(missing_docs)]

#[macro_use]
mod error;
#[macro_use]
mod traced;

mod buffer;
mod bulk;
mod channel;
mod chores;
mod device;
mod dtype;
mod endpoint;
mod escrow;
mod event_loop;
mod exit;
mod fork;
mod imports;
mod joined;
mod layout;
mod message;
mod module;
mod passing;
mod pool;
mod process;
mod queue;
mod range;
mod raw;
mod release;
mod retained;
mod set;
mod snapshot;
mod stream;
mod tensor;
mod upload;
mod users;
mod wait;
mod wire;

pub use buffer::Buffer;
pub use channel::{Frame, MessageFrame, Receiver, Sender, WhenFull};
pub use device::Device;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use exit::before_exit;
pub use layout::Layout;
pub use message::Message;
pub use module::{Argument, CodeObject, Kernel, Launch, Module, Source};
pub use pool::{Pool, PoolOptions, PoolUsage};
pub use process::{Backend, backend};
pub use queue::{Depth, Item, Queue, QueueOptions};
pub use range::VirtualRange;
pub use raw::free_raw;
pub use set::{Follower, PublishOptions, TensorSet, attach, publish, publish_in_place, publish_with};
pub use stream::{Event, Stream};
pub use tensor::Tensor;

/// What the Python package and the command need beyond the released interface.
#[doc(hidden)]
pub mod binding {
    pub use hipshare_ipc::{Host, socket_folder};
    pub use hipshare_runtime::backend::prefer_amd;

    pub use crate::bulk::Copies;
    pub use crate::event_loop::{Attempt, impatiently};
    pub use crate::message::{Outgoing, TENSOR_EXTENSION, WORK_PATIENCE};
    pub use crate::passing::open_from_running_sender;
    pub use crate::process::{keep_nothing_after_exit, serve_host};
    pub use crate::raw::{allocate_private, drop_after_all_work, free_if_raw, identity, to_lasting_bytes};
    pub use crate::set::ties::{Tied, tied};
    pub use crate::set::{
        Claim, Keeper, Turn, await_writes, claim, is_kept, protect, publish_snapshot, release,
    };
    pub use crate::snapshot::{
        ALIGNMENT, Destination, Elements, Snapshot, begin_snapshot, restore, snapshot,
    };
    pub use crate::upload::{Contents, upload};
    pub use crate::wait::{check_interruption, interruptible};
}
