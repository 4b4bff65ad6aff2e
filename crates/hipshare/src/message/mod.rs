//! Messages: tensors and plain values, which channels and queues carry whole.
//!
//! A message is its tensors, and MessagePack in which each of those is a number. An [`Outgoing`] one is bytes
//! for an [`entry`] of shared memory, and buffers that a [`Backlog`] keeps. An [`Incoming`] one holds them all.

mod backlog;
pub(crate) mod entry;
mod envelope;
mod incoming;
mod outgoing;
mod overflow;
mod places;

use std::fmt;
use std::sync::Arc;

pub(crate) use backlog::{
    Backlog, Escrows, HasBacklog, POOL_LINGER, release_at_next_allocation, release_before_allocating,
};
pub(crate) use incoming::Incoming;
pub use outgoing::{Outgoing, WORK_PATIENCE};
pub use places::TENSOR_EXTENSION;
use serde::{Deserialize, Serialize};

use crate::{Result, Tensor};

/// The body of a message that is one tensor.
const LONE_TENSOR: [u8; 6] = [0xd6, TENSOR_EXTENSION as u8, 0, 0, 0, 0];

/// Tensors and plain values, which arrive together or not at all.
///
/// It is made from any value that serde can serialise, in which a [`Tensor`] may stand anywhere. Python sees a
/// struct as a dict, and its own dicts, lists and tuples are read as structs, maps, vectors and tuples.
///
/// ```
/// use hipshare::{DType, Device, Message, Pool, Tensor};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Shot {
///     image: Tensor,
///     time: f64,
/// }
///
/// let image = Pool::new(Device::new(0)?)?.zeros(DType::U8, &[480, 640, 3])?;
/// let message = Message::new(&Shot { image, time: 0.25 })?;
/// let shot: Shot = message.read()?;
/// assert_eq!((shot.image.shape(), shot.time), (&[480, 640, 3][..], 0.25));
/// # Ok::<(), hipshare::Error>(())
/// ```
#[derive(Clone)]
pub struct Message {
    tensors: Vec<Tensor>,
    body: Arc<Vec<u8>>,
}

impl Message {
    /// This copies the plain values, and no tensor's elements.
    pub fn new(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let (body, tensors) = places::with_tensors(Vec::new(), || rmp_serde::to_vec_named(value));
        let body = body.map_err(|error| error!(Invalid, "this value cannot be a message: {error}"))?;
        Ok(Self::from_parts(tensors, body))
    }

    /// Its value, with the tensors in their places.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let (value, _) = places::with_tensors(self.tensors.clone(), || rmp_serde::from_slice(&self.body));
        value.map_err(|error| error!(Invalid, "the message is not of the type that was asked for: {error}"))
    }

    /// Its tensors, in the order in which they occur.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor, if that is all that it is.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        self.tensors.first().filter(|_| *self.body == LONE_TENSOR)
    }

    /// `body` starts with one value in MessagePack. What follows that is for the reader's own language.
    #[doc(hidden)]
    pub fn from_parts(tensors: Vec<Tensor>, body: Vec<u8>) -> Self {
        Self { tensors, body: body.into() }
    }

    #[doc(hidden)]
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}

impl From<Tensor> for Message {
    fn from(tensor: Tensor) -> Self {
        Self::from_parts(vec![tensor], LONE_TENSOR.into())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Message {{ {} tensors, {} bytes of values }}", self.tensors.len(), self.body.len())
    }
}
