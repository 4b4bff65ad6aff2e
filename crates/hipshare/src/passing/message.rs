//! What is sent for one tensor.

use hipshare_ipc::Kind;
use serde::{Deserialize, Serialize};

use super::{Mark, OutboxKey, PINS, outbox};
use crate::imports::Rights;
use crate::users::User;
use crate::wire::{Exported, SentLayout, damaged};
use crate::{Buffer, Result, Tensor};

#[derive(Serialize, Deserialize)]
pub(super) struct TensorMessage {
    pub(super) sender: OutboxKey,
    pub(super) buffer: Exported,
    pub(super) rights: Rights,
    /// The counter that shows when the sender's work is done.
    pub(super) ready: Mark,
    /// The word that the receiver raises once it has a hold of its own.
    pub(super) pin: Mark,
    layout: SentLayout,
}

impl TensorMessage {
    /// A message that opens after the work on `tensor` so far. It pins nothing.
    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        let (outbox, buffer) = (outbox::get()?, &tensor.buffer);
        Ok(Self {
            sender: outbox.key,
            buffer: buffer.export()?,
            rights: buffer.rights(),
            ready: outbox.mark(buffer.device(), &buffer.ahead_of(User::Anyone, true)?)?,
            pin: Mark::default(),
            layout: SentLayout::of(&tensor.layout),
        })
    }

    /// Receiver: the tensor, given a hold on its buffer.
    pub(super) fn view(&self, buffer: Buffer) -> Result<Tensor> {
        let layout = self.layout.check()?;
        buffer.check_holds(&layout).map(|()| Tensor { buffer, layout })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        Kind::Tensor.encode(self)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let message: Self = Kind::Tensor.decode(bytes)?;
        let is_sound = message.ready.is_counter() && message.pin.index < PINS;
        if is_sound { Ok(message) } else { Err(damaged(Kind::Tensor)) }
    }
}
