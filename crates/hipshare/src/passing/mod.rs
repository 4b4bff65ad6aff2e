//! Passing a tensor as plain bytes.
//!
//! The bytes are a [`Parcel`]: the buffer's token, the layout, and the way to the sender's desk. A
//! receiver visits the desk once for each pool. After that a hand-off is the token's import, a look at one
//! shared word for the sender's work, and a store to another that ends the sender's pin.

mod desk;
mod parcel;
mod peer;

use std::time::Duration;

pub(crate) use desk::{end_finished_pins, end_opened_pins, pin_time};
use hipshare_trace::{Shared, Way};
pub(crate) use parcel::Parcel;
pub(crate) use peer::Arrival;

use crate::process::runtime;
use crate::wait::Deadline;
use crate::{Result, Tensor};

/// A desk's shared words: a counter for each stream, which the stream raises, and then a word for each
/// pin, which its receiver raises.
const COUNTERS: usize = 1 << 16;
const PINS: usize = 1 << 20;

/// How to find a sender, and be let in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DeskKey {
    id: u64,
    secret: [u8; 16],
}

impl DeskKey {
    fn socket(&self) -> String {
        format!("desk-{:016x}", self.id)
    }
}

/// A word of a desk, and the value that it must reach. The value 0 stands for nothing to wait for.
#[derive(Clone, Copy, Default)]
struct Mark {
    index: usize,
    value: u64,
}

impl Parcel {
    /// For the trace. A desk gives each pin a new value.
    fn passed(&self, way: Way) {
        Shared::Numbered("tensor", &[self.sender.id, self.pin.value]).passed(way);
    }
}

impl Tensor {
    /// A few hundred bytes from which another process of this user gets the same memory, with
    /// [`Self::from_bytes`]. This copies nothing and never waits, and the tensor may be dropped at once.
    ///
    /// The bytes pin the memory until they are first opened, but for at most five minutes, or
    /// `HIPSHARE_PIN_SECONDS`. After that they open only while some process holds the memory. This process
    /// must be alive when they are opened. Whoever has them can reach the tensor's [`Pool`](crate::Pool).
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        traced!("Tensor::to_bytes", [tensor: self], {
            let mut parcel = Parcel::of(self)?;
            parcel.pin = desk::get()?.pin(self.buffer.clone())?;
            parcel.passed(Way::Export);
            Ok(parcel.encode())
        })
    }

    /// Opens the result of [`Self::to_bytes`].
    ///
    /// It waits until the work that the sender had queued on the tensor is done, so the result is complete
    /// and any stream may use it. It fails as [`PeerExited`](crate::ErrorKind::PeerExited) if the sender
    /// has gone, and as [`Expired`](crate::ErrorKind::Expired) if the memory has.
    pub fn from_bytes(bytes: &[u8], timeout: Duration) -> Result<Self> {
        traced!("Tensor::from_bytes", [], {
            runtime()?;
            let (parcel, deadline) = (Parcel::decode(bytes)?, Deadline::after(timeout));
            let Some(arrival) = Arrival::begin(&parcel, deadline)? else {
                return Err(error!(
                    Expired,
                    "this tensor has been freed: its bytes keep it only until they are first opened, and \
                     for at most the sender's HIPSHARE_PIN_SECONDS (300 by default); keep the tensor in the \
                     sender"
                ));
            };
            arrival.check_sender()?;
            arrival.wait(deadline)?;
            parcel.passed(Way::Import);
            Ok(arrival.accept())
        })
    }
}

/// The janitor's chores.
pub(crate) fn tidy() {
    desk::tidy();
    peer::tidy();
}
