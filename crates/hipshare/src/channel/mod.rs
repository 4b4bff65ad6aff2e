//! Channels: a bounded stream of tensors to any number of subscribers.
//!
//! The sender writes each frame's parcel into a ring in shared memory, and holds the frame's buffer while
//! it is there. A subscriber takes a hold of its own, like any receiver of a tensor. So no frame's memory
//! is reused while a living process has it, however slow that is, and the ring only bounds the backlog.

mod receiver;
mod ring;
mod sender;

pub use receiver::{Frame, Receiver};
pub use sender::{Sender, WhenFull};

const KIND: &str = "channel";
