//! What a program may say about a stream's scheduling. It is kept, and no back end acts on it.

use super::{Stream, Streams};
use crate::{Result, ensure};

#[derive(Default)]
pub(super) struct Hints {
    /// A bit for each multiprocessor; empty for all of them.
    multiprocessors: Vec<u32>,
    waiting_policy: Option<u32>,
}

impl Stream {
    /// How the host should wait for it, if the program has said.
    pub fn waiting_policy(&self) -> Option<u32> {
        self.hints.lock().waiting_policy
    }

    /// Changes [`Self::waiting_policy`].
    pub fn set_waiting_policy(&self, policy: u32) {
        self.hints.lock().waiting_policy = Some(policy);
    }
}

impl Streams {
    /// A blocking stream that asks for some of the multiprocessors. A mask that names none means all.
    pub fn create_masked(
        &'static self,
        device: usize,
        mask: impl Iterator<Item = u32>,
    ) -> Result<&'static Stream> {
        let mut mask = mask.peekable();
        ensure!(mask.peek().is_some(), InvalidValue, "the mask is empty; pass a bit for each compute unit");
        let padded = mask.chain(std::iter::repeat(0));
        let mask: Vec<_> = self.full_mask(device).zip(padded).map(|(all, asked)| all & asked).collect();
        let stream = self.create(device, true, 0)?;
        if mask.iter().any(|&word| word != 0) {
            stream.hints.lock().multiprocessors = mask;
        }
        Ok(stream)
    }

    /// The multiprocessors that the stream asked for.
    pub fn mask(&self, stream: &Stream) -> Vec<u32> {
        let mask = stream.hints.lock().multiprocessors.clone();
        if mask.is_empty() { self.full_mask(stream.device()).collect() } else { mask }
    }

    fn full_mask(&self, device: usize) -> impl Iterator<Item = u32> {
        let count = self.devices.info(device).multiprocessors;
        (0..count).step_by(32).map(move |first| u32::MAX >> 32u32.saturating_sub(count - first))
    }
}
