//! Channels: a bounded stream of messages to any number of subscribers.
//!
//! The sender writes each frame's message into a ring in shared memory, and holds the frame's buffers while
//! it is there. A subscriber takes holds of its own, like any receiver of a tensor. So no frame's memory
//! is reused while a living process has it, however slow that is, and the ring only bounds the backlog.
//!
//! A subscriber needs nothing more of the sender once it has a seat, so the sender may stop or die.

mod receiver;
mod ring;
mod sender;
mod subscription;

pub use receiver::Receiver;
pub(crate) use receiver::rescue_frames;
pub(crate) use sender::release_taken_frames;
pub use sender::{Sender, WhenFull};

use crate::{Message, Tensor};

const KIND: &str = "channel";

/// What a subscriber receives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame {
    /// It is complete and mapped read-only, and stays as it is for as long as it is kept.
    pub tensor: Tensor,
    /// What [`Sender::send`] returned for it.
    pub number: u64,
    /// How many frames were dropped between the one that was received before it and this one.
    pub missed: u64,
    /// Whether it is the first from a new sender; see [`Receiver::reconnecting`].
    pub restarted: bool,
}

/// A [`Frame`] with any message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MessageFrame {
    /// Each of its tensors is as [`Frame::tensor`].
    pub message: Message,
    /// See [`Frame::number`].
    pub number: u64,
    /// See [`Frame::missed`].
    pub missed: u64,
    /// See [`Frame::restarted`].
    pub restarted: bool,
}

fn closed_here() -> crate::Error {
    error!(Invalid, "this end of the channel has been closed")
}
