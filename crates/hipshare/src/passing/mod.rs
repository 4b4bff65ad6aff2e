//! Passing a tensor as plain bytes.
//!
//! The bytes are a [`TensorMessage`]: the buffer's token, the layout, and the way to the sender's outbox. A
//! receiver visits the outbox once for each pool. After that a hand-off is the token's import, a look at one
//! shared word for the sender's work, and a store to another that ends the sender's pin.

mod arrival;
mod exit;
mod message;
mod outbox;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use arrival::Arrival;
pub(crate) use arrival::{Peer, Work};
pub(crate) use exit::leave_successor;
use hipshare_runtime::observer::{Shared, Way};
use message::TensorMessage;
pub(crate) use outbox::{
    answer, end_finished_pins, end_opened_pins, have_been_reached, mark_work, outbox_file, pin_time,
};
use serde::{Deserialize, Serialize};

use crate::wait::{self, Deadline};
use crate::{ErrorKind, Result, Tensor};

/// An outbox's shared words: a counter for each stream, which the stream raises, and then a word for each
/// pin, which its receiver raises.
const COUNTERS: usize = 1 << 16;
const PINS: usize = 1 << 20;
const OUTBOX_BYTES: usize = (COUNTERS + PINS) * size_of::<u64>();

/// How to find a sender, and be let in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct OutboxKey {
    /// Its endpoint's, which a later process may have too.
    number: u32,
    /// Names it in traces, where the secret must not be.
    id: u32,
    secret: [u8; 16],
}

/// A word of an outbox, and the value that it must reach. The value 0 stands for nothing to wait for.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    index: usize,
    value: u64,
}

impl Mark {
    pub(crate) fn is_counter(&self) -> bool {
        self.index < COUNTERS
    }

    #[inline]
    fn is_reached(self, words: &[AtomicU64]) -> bool {
        self.value == 0 || words[self.index].load(Acquire) >= self.value
    }
}

impl TensorMessage {
    /// For the trace. An outbox gives each pin a new value.
    fn passed(&self, way: Way) {
        Shared::Numbered(
            "tensor",
            &[u64::from(self.sender.id) << 32 | u64::from(self.sender.number), self.pin.value],
        )
        .passed(way);
    }
}

impl Tensor {
    /// A few hundred bytes from which another process of this user gets the same memory, with
    /// [`Self::from_bytes`]. This copies nothing and never waits, and the tensor may be dropped at once.
    ///
    /// The bytes pin the memory until they are first opened, but for at most five minutes, or
    /// `HIPSHARE_PIN_SECONDS`. After that they open only while some process holds the memory. They outlast
    /// this process if it exits normally. Whoever has them can reach the tensor's [`Pool`](crate::Pool).
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_pinned_bytes(false)
    }

    /// If the pin `is_lasting`, its time runs only from this process's exit.
    pub(crate) fn to_pinned_bytes(&self, is_lasting: bool) -> Result<Vec<u8>> {
        traced!("Tensor::to_bytes", [tensor: self], {
            let mut message = TensorMessage::of(self)?;
            message.pin = outbox::get()?.pin(self.buffer.clone(), message.ready, is_lasting)?;
            message.passed(Way::Export);
            Ok(message.encode())
        })
    }

    /// Opens the result of [`Self::to_bytes`].
    ///
    /// It waits until the work that the sender had queued on the tensor is done, so the result is complete
    /// and any stream may use it. It fails as [`PeerExited`](crate::ErrorKind::PeerExited) if the sender
    /// was killed, and as [`Expired`](crate::ErrorKind::Expired) if the memory has.
    pub fn from_bytes(bytes: &[u8], timeout: Duration) -> Result<Self> {
        traced!("Tensor::from_bytes", [], {
            let deadline = Deadline::after(timeout);
            open(bytes, deadline, |_, work| work.finish(deadline))
        })
    }
}

/// [`Tensor::from_bytes`] for a caller that can be given no timeout. The sender has `patience` for each answer,
/// and while it answers, its work may take as long as a pin lasts by default.
pub fn open_from_running_sender(bytes: &[u8], patience: Duration) -> Result<Tensor> {
    const BETWEEN_QUESTIONS: Duration = Duration::from_secs(1);
    traced!("Tensor::from_bytes", [], {
        let whole = Deadline::after(outbox::DEFAULT_PIN_TIME);
        open(bytes, Deadline::after(patience), |message, work| {
            loop {
                match work.finish(whole.within(BETWEEN_QUESTIONS)) {
                    Err(error) if error.kind() == ErrorKind::Timeout => {
                        whole.check("the sender's work on a tensor")?
                    }
                    finished => return finished,
                }
                Peer::visit(message.sender, message.buffer.read_token()?.heap, Deadline::after(patience))?;
            }
        })
    })
}

fn open(
    bytes: &[u8],
    deadline: Deadline,
    finish: impl FnOnce(&TensorMessage, &Work) -> Result<()> + Send,
) -> Result<Tensor> {
    let message = TensorMessage::decode(bytes)?;
    let arrival = wait::interruptible(|| {
        let arrival = Arrival::begin(&message, deadline)?;
        finish(&message, &arrival.work).map(|()| arrival)
    })?;
    message.passed(Way::Import);
    arrival.accept()
}

/// The chores of each round.
pub(crate) fn tidy() {
    outbox::tidy();
    arrival::tidy();
}
