//! What is sent for one tensor.

use hipshare_ipc::Kind;
use serde::{Deserialize, Serialize};

use super::{COUNTERS, Mark, OutboxKey, PINS, outbox};
use crate::imports::Rights;
use crate::wire::{Exported, SentLayout, damaged};
use crate::{Buffer, Result, Tensor};

#[derive(Serialize, Deserialize)]
pub(crate) struct TensorMessage {
    pub(super) sender: OutboxKey,
    pub(crate) buffer: Exported,
    pub(crate) rights: Rights,
    /// The counter that shows when the sender's work is done.
    pub(super) ready: Mark,
    /// The word that the receiver raises once it has a hold of its own.
    pub(super) pin: Mark,
    layout: SentLayout,
}

impl TensorMessage {
    /// The most bytes that one takes.
    pub(crate) const LONGEST: usize = 160 + SentLayout::LONGEST;

    /// A message that opens after the work on `tensor` so far. It pins nothing.
    pub(crate) fn of(tensor: &Tensor) -> Result<Self> {
        let (outbox, buffer) = (outbox::get()?, &tensor.buffer);
        Ok(Self {
            sender: outbox.key,
            buffer: buffer.export()?,
            rights: buffer.rights(),
            ready: outbox.mark_work(buffer)?,
            pin: Mark::default(),
            layout: SentLayout::of(&tensor.layout),
        })
    }

    /// Sender: whether the work that it comes after is done.
    pub(crate) fn is_ready(&self) -> bool {
        outbox::own().is_some_and(|outbox| self.ready.is_reached(outbox.counters()))
    }

    /// Receiver: the tensor, given a hold on its buffer.
    pub(super) fn view(&self, buffer: Buffer) -> Result<Tensor> {
        let layout = self.layout.check()?;
        buffer.check_holds(&layout).map(|()| Tensor { buffer, layout })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        Kind::Tensor.encode(self)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let message: Self = Kind::Tensor.decode(bytes)?;
        let is_sound = message.ready.index < COUNTERS && message.pin.index < PINS;
        if is_sound { Ok(message) } else { Err(damaged(Kind::Tensor)) }
    }
}
