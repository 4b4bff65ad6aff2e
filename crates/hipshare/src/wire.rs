//! The bodies of the messages that processes exchange. All that is read is checked.

use std::collections::BTreeMap;

use hipshare_ipc::{HeapId, Kind, Token, TokenKind};
use serde::{Deserialize, Serialize};

use crate::{Buffer, DType, Error, Layout, Result};

#[derive(Serialize, Deserialize)]
pub(crate) enum Request<'a> {
    /// For a sender's outbox, and its descriptors of a heap.
    Outbox { secret: [u8; 16], heap: HeapId },
    /// For the newest version of a set that a process holds, if it is at least this one.
    Set { name: &'a str, at_least: u64 },
    /// For a seat in a channel.
    Subscribe,
}

/// The answer to each [`Request`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    /// With the outbox's file, its lifeline, and any number of descriptors of the heap.
    Outbox,
    /// With each pool's descriptor, and then the manifest.
    Set { version: u64 },
    /// With the ring, the mailbox of the backlog's pools, the outbox's file, and the ring's two bells.
    Subscribe { capacity: usize, seat: usize },
}

impl Request<'_> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        Kind::TensorRequest.encode(self)
    }
}

impl Response {
    pub(crate) fn encode(&self) -> Vec<u8> {
        Kind::TensorAnswer.encode(self)
    }

    pub(crate) fn decode(message: &[u8]) -> Result<Self> {
        Ok(Kind::TensorAnswer.decode(message)?)
    }
}

/// The error for a message of this kind that makes no sense.
#[cold]
pub(crate) fn damaged(kind: Kind) -> Error {
    error!(Invalid, "{}", kind.malformed())
}

/// A buffer, as another process finds it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Exported {
    #[serde(with = "serde_bytes")]
    pub(crate) token: [u8; 64],
    pub(crate) size: usize,
}

impl Exported {
    #[inline]
    pub(crate) fn read_token(&self) -> Result<Token> {
        let token = Token::decode(&self.token, TokenKind::Pool)?;
        // An empty buffer has a byte, so that it has an address.
        ensure!(self.size.max(1) == token.size, Invalid, "another process sent a damaged buffer");
        Ok(token)
    }
}

/// The buffers that are sent with some tensors: each once, in the order in which they occur.
#[derive(Default)]
pub(crate) struct BufferList<'a> {
    pub(crate) buffers: Vec<&'a Buffer>,
    places: BTreeMap<*mut u8, usize>,
}

impl<'a> BufferList<'a> {
    /// Gives its place.
    #[inline]
    pub(crate) fn add(&mut self, buffer: &'a Buffer) -> usize {
        *self.places.entry(buffer.as_ptr()).or_insert_with(|| {
            self.buffers.push(buffer);
            self.buffers.len() - 1
        })
    }
}

/// A [`Layout`] that has yet to be checked.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentLayout {
    dtype: usize,
    offset: usize,
    /// The shape, and then the strides.
    axes: Vec<usize>,
}

impl SentLayout {
    pub(crate) fn of(layout: &Layout) -> Self {
        let axes = [layout.shape(), layout.strides()].concat();
        Self { dtype: layout.dtype() as usize, offset: layout.offset(), axes }
    }

    pub(crate) fn check(&self) -> Result<Layout> {
        let dtype = DType::ALL.get(self.dtype).ok_or_else(|| {
            error!(Invalid, "a tensor's element type is unknown here; use the sender's hipshare release")
        })?;
        let (shape, strides) = self.axes.split_at(self.axes.len() / 2);
        Ok(Layout::strided(*dtype, shape, strides)?.at(self.offset))
    }

    /// The same, for a tensor whose buffer has this place in the list that a message of this `kind` brought.
    pub(crate) fn check_in(&self, buffers: &[Buffer], place: usize, kind: Kind) -> Result<Layout> {
        let layout = self.check()?;
        buffers.get(place).ok_or_else(|| damaged(kind))?.check_holds(&layout)?;
        Ok(layout)
    }
}
