//! A message on its way in.

use std::cell::OnceCell;
use std::sync::Arc;

use hipshare_ipc::Kind;
use hipshare_os::{Fd, fail_point};

use super::envelope::Envelope;
use super::{Message, backlog};
use crate::imports::{self, Rights};
use crate::passing::Mark;
use crate::retained::Retained;
use crate::wire::{Exported, SentLayout, damaged};
use crate::{Buffer, Layout, Result, Tensor};

/// Gives the mailbox of the sender's backlog, if that is still there.
type Mailbox<'a> = &'a dyn Fn() -> Result<Option<Arc<Fd>>>;

/// A message whose buffers are all held, and whose sender's work may not be done yet.
pub(crate) struct Incoming {
    pub(crate) ready: Vec<Mark>,
    buffers: Vec<Retained>,
    tensors: Vec<(usize, Layout)>,
    body: Vec<u8>,
}

impl Incoming {
    /// Holds what an entry's bytes name. `None` if any of it has been freed.
    pub(crate) fn open(bytes: &[u8], mailbox: Mailbox<'_>) -> Result<Option<Self>> {
        let fetched = OnceCell::new();
        let mailbox = &|| fetched.get_or_init(mailbox).clone();
        match Kind::Message.decode(bytes)? {
            Envelope::Overflowed(extent) => {
                let Some(parked) = mailbox()? else { return Ok(None) };
                let file = backlog::overflow_in(&parked)?.ok_or_else(|| damaged(Kind::Backlog))?;
                // One that was released during the read fails its checksum.
                match extent.read(&file)?.as_deref().map(|bytes| Kind::Message.decode(bytes)) {
                    Some(Ok(envelope)) => Self::hold_all(envelope, mailbox),
                    _ => Ok(None),
                }
            }
            envelope => Self::hold_all(envelope, mailbox),
        }
    }

    fn hold_all(envelope: Envelope<'_>, mailbox: Mailbox<'_>) -> Result<Option<Self>> {
        let damaged = || damaged(Kind::Message);
        let Envelope::Whole { ready, buffers, tensors, body } = envelope else { return Err(damaged()) };
        if !ready.iter().all(Mark::is_counter) {
            return Err(damaged());
        }
        let held = buffers.iter().map(|exported| hold(exported, mailbox));
        let Some(buffers) = held.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        fail_point("message.held");
        let check = |(place, layout): (usize, SentLayout)| {
            Ok((place, layout.check_in(&buffers, place, Kind::Message)?))
        };
        let tensors = tensors.into_iter().map(check).collect::<Result<_>>()?;
        let buffers = buffers.into_iter().map(Retained::new).collect();
        Ok(Some(Self { ready, buffers, tensors, body: body.into() }))
    }

    pub(crate) fn is_lone_tensor(&self) -> bool {
        self.body == super::LONE_TENSOR && !self.tensors.is_empty()
    }

    pub(crate) fn accept(self) -> Result<Message> {
        let tensor =
            |(place, layout): (usize, _)| Ok(Tensor { buffer: self.buffers[place].buffer()?, layout });
        Ok(Message {
            tensors: self.tensors.into_iter().map(tensor).collect::<Result<_>>()?,
            body: self.body.into(),
        })
    }
}

fn hold(exported: &Exported, mailbox: Mailbox<'_>) -> Result<Option<Buffer>> {
    if let Some(known) = imports::hold_known(exported, Rights::Protected)? {
        return Ok(Some(known));
    }
    let Some(mailbox) = mailbox()? else { return Ok(None) };
    imports::hold(exported, Rights::Protected, &backlog::pools_in(&mailbox, exported.read_token()?.heap)?)
}
