//! A message that is ready to be sent.

use std::time::{Duration, Instant};

use hipshare_ipc::{Kind, Token};

use super::envelope::{Envelope, LARGEST};
use super::{Message, entry};
use crate::bulk::Copies;
use crate::passing::{self, Mark};
use crate::process::runtime;
use crate::wait::{self, Deadline};
use crate::wire::{BufferList, SentLayout};
use crate::{Buffer, Result, chores};

/// The least time that a message's own work is given, however short the caller's timeout.
pub const WORK_PATIENCE: Duration = Duration::from_secs(2);

/// A message whose buffers have been exported. It comes after the work that they had when it was made.
#[doc(hidden)]
pub struct Outgoing {
    /// Its whole envelope.
    pub(super) bytes: Vec<u8>,
    /// Each one once.
    pub(super) buffers: Vec<(Buffer, Token)>,
    ready: Vec<Mark>,
    /// What keeps the arrays that its tensors are being copied from.
    sources: Option<Box<dyn Send + Sync>>,
    pub(crate) made: Instant,
    /// For the trace.
    pub(crate) message: Message,
}

impl Outgoing {
    pub fn new(message: Message) -> Result<Self> {
        let _beside = runtime()?.devices.beside_captures();
        let mut list = BufferList::default();
        let tensors =
            message.tensors.iter().map(|it| (list.add(&it.buffer), SentLayout::of(&it.layout))).collect();
        let (mut buffers, mut exports) = (Vec::new(), Vec::new());
        for &buffer in &list.buffers {
            let exported = buffer.export()?;
            buffers.push((buffer.clone(), exported.read_token()?));
            exports.push(exported);
        }
        let (ready, body) = (passing::mark_work(list.buffers.into_iter())?, &message.body);
        let bytes =
            Kind::Message.encode(&Envelope::Whole { ready: ready.clone(), buffers: exports, tensors, body });
        let size = bytes.len();
        ensure!(
            size <= LARGEST,
            OutOfMemory,
            "a message's plain values can take 1 GiB, not {size} bytes; send large data as tensors"
        );
        Ok(Self { bytes, buffers, ready, sources: None, made: Instant::now(), message })
    }

    /// One with tensors that `copies` are still writing. `sources` keeps what those read, and is dropped on any
    /// thread after them.
    pub fn of_copies(message: Message, mut copies: Copies, sources: Box<dyn Send + Sync>) -> Result<Self> {
        let made = copies.join_default_streams().and_then(|()| Self::new(message));
        let mut outgoing = made.inspect_err(|_| drop(copies.finish()))?;
        copies.leave_running();
        outgoing.sources = Some(sources);
        Ok(outgoing)
    }

    /// Whether a receiver needs its sender's backlog for it.
    pub(crate) fn needs_backlog(&self) -> bool {
        !self.buffers.is_empty() || self.bytes.len() > entry::ROOM
    }

    /// Whether the work that it comes after is done.
    pub(crate) fn is_ready(&self) -> bool {
        passing::have_been_reached(&self.ready)
    }

    /// Whether other libraries' arrays must not be written until it is ready.
    pub(crate) fn has_sources(&self) -> bool {
        self.sources.is_some()
    }

    /// Waits until it is ready, or `gives_up`.
    pub(crate) fn finish(&self, deadline: Deadline, gives_up: impl Fn() -> bool) -> Result<()> {
        let limit = (deadline.at_least(WORK_PATIENCE), "the work on a message's tensors");
        wait::poll(limit, || (), || Ok(self.is_ready() || gives_up()))
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if self.has_sources() && !self.is_ready() {
            let kept = (std::mem::take(&mut self.ready), self.sources.take());
            chores::repeat(move || {
                let (ready, _sources) = &kept;
                passing::have_been_reached(ready)
            });
        }
    }
}
