//! What is sent for one tensor.

use super::{COUNTERS, DeskKey, Mark, PINS, desk};
use crate::wire::{Kind, Reader, Writer};
use crate::{Layout, Result, Tensor};

pub(crate) struct Parcel {
    pub(super) sender: DeskKey,
    /// The counter that shows when the sender's work is done.
    pub(super) ready: Mark,
    /// The word that the receiver raises once it has a hold of its own.
    pub(super) pin: Mark,
    pub(super) token: [u8; 64],
    pub(super) size: usize,
    pub(super) writable: bool,
    pub(super) layout: Layout,
}

impl Parcel {
    /// The most words that one takes.
    pub(crate) const WORDS: usize = 23 + 2 * Layout::MAX_RANK;

    /// A parcel that opens after the work on `tensor` so far. It pins nothing.
    pub(crate) fn of(tensor: &Tensor) -> Result<Self> {
        let (desk, buffer) = (desk::get()?, &tensor.buffer);
        Ok(Self {
            sender: desk.key,
            token: buffer.pool()?.export(buffer)?.1,
            ready: desk.mark_work(buffer)?,
            pin: Mark::default(),
            size: buffer.size,
            writable: !buffer.read_only,
            layout: tensor.layout.clone(),
        })
    }

    /// Makes what is received read-only.
    pub(crate) fn read_only(self) -> Self {
        Self { writable: false, ..self }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::new(Kind::Parcel);
        out.number(self.sender.id).bytes(&self.sender.secret);
        for mark in [self.ready, self.pin] {
            out.size(mark.index).number(mark.value);
        }
        out.bytes(&self.token).size(self.size).number(self.writable.into()).layout(&self.layout).finish()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let mut body = Reader::new(Kind::Parcel, bytes)?;
        Ok(Self {
            sender: DeskKey { id: body.number()?, secret: body.array()? },
            ready: Mark { index: body.below(COUNTERS)?, value: body.number()? },
            pin: Mark { index: body.below(PINS)?, value: body.number()? },
            token: body.array()?,
            size: body.size()?,
            writable: body.below(2)? == 1,
            layout: body.layout()?,
        })
    }
}
