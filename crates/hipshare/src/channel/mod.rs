//! Channels: a bounded stream of tensors to any number of subscribers.
//!
//! The sender writes each frame's message into a ring in shared memory, and holds the frame's buffer while
//! it is there. A subscriber takes a hold of its own, like any receiver of a tensor. So no frame's memory
//! is reused while a living process has it, however slow that is, and the ring only bounds the backlog.
//!
//! A subscriber needs nothing more of the sender once it has a seat, so the sender may stop or die.

mod backlog;
mod receiver;
mod ring;
mod sender;

pub(crate) use receiver::rescue_frames;
pub use receiver::{Frame, Receiver};
pub(crate) use sender::release_taken_frames;
pub use sender::{Sender, WhenFull};

const KIND: &str = "channel";

fn closed_here() -> crate::Error {
    error!(Invalid, "this end of the channel has been closed")
}
