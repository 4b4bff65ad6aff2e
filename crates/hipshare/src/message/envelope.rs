//! What is written for a message.

use serde::{Deserialize, Serialize};

use super::overflow::Extent;
use crate::passing::Mark;
use crate::wire::{Exported, SentLayout};

/// The most bytes in an envelope.
pub(super) const LARGEST: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
pub(super) enum Envelope<'a> {
    Whole {
        /// For each device that was busy, the counter that shows when the sender's work is done.
        ready: Vec<Mark>,
        buffers: Vec<Exported>,
        /// Each one's buffer, by its place.
        tensors: Vec<(usize, SentLayout)>,
        #[serde(with = "serde_bytes")]
        body: &'a [u8],
    },
    /// A whole one that is too long for an entry. It lies in its sender's file for those.
    Overflowed(Extent),
}
