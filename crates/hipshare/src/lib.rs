#![doc = include_str!("../../../docs/rust.md")]
#![deny(missing_docs)]

#[macro_use]
mod error;
#[macro_use]
mod traced;

mod buffer;
mod channel;
mod clerk;
mod device;
mod dtype;
mod janitor;
mod layout;
mod names;
mod note;
mod passing;
mod pool;
mod process;
mod range;
mod set;
mod stream;
mod tensor;
mod users;
mod wait;
mod wire;
mod words;

pub use buffer::Buffer;
pub use channel::{Frame, Receiver, Sender, WhenFull};
pub use device::Device;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use layout::Layout;
#[doc(hidden)]
pub use note::as_one_wait;
pub use pool::{Pool, PoolOptions, PoolUsage, free_raw};
pub use process::{Backend, backend};
pub use range::VirtualRange;
pub use set::{TensorSet, attach, publish};
pub use stream::{Event, Stream};
pub use tensor::Tensor;
