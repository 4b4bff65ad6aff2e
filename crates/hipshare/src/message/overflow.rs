//! A file for a sender's envelopes that are too long for an entry. It is the host's memory, so a receiver needs no
//! device for it.

use std::collections::BTreeMap;

use hipshare_os::{Context, Fd, memfd};
use serde::{Deserialize, Serialize};

use super::envelope::LARGEST;
use crate::Result;

const PAGE: u64 = 4096;

/// Only its sender writes it.
pub(super) struct Overflow {
    pub(super) file: Fd,
    /// The end of each extent that is in use, by its start.
    used: BTreeMap<u64, u64>,
    /// The end of the last that was written.
    latest_end: u64,
}

/// Where an envelope lies.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Extent {
    start: u64,
    length: usize,
    /// The envelope's last bytes, which are its checksum. They tell it from a later one in the same place.
    ending: [u8; 8],
}

impl Overflow {
    pub(super) fn new() -> Result<Self> {
        let file = memfd::growing("hipshare-overflow").to("create shared memory")?;
        Ok(Self { file, used: BTreeMap::new(), latest_end: 0 })
    }

    pub(super) fn write(&mut self, envelope: &[u8]) -> Result<Extent> {
        let size = (envelope.len() as u64).next_multiple_of(PAGE);
        let fits =
            |start: &u64| self.used.range(..start + size).next_back().is_none_or(|(_, end)| end <= start);
        // Messages mostly end in order, so the file is used as a ring. Gaps take no memory.
        let last_end = self.used.last_key_value().map_or(0, |(_, &end)| end);
        let start = [0, self.latest_end].into_iter().find(fits).unwrap_or(last_end);
        let extent =
            Extent { start, length: envelope.len(), ending: *envelope.last_chunk().unwrap_or(&[0; 8]) };
        self.latest_end = start + size;
        self.used.insert(start, self.latest_end);
        let written = memfd::write_at(&self.file, envelope, start).to("write a message's plain values");
        Ok(written.map(|()| extent).inspect_err(|_| self.release(extent))?)
    }

    pub(super) fn release(&mut self, extent: Extent) {
        if let Some(end) = self.used.remove(&extent.start) {
            memfd::discard(&self.file, extent.start..end);
        }
    }
}

impl Extent {
    pub(super) fn length(self) -> usize {
        self.length
    }

    /// Receiver: its bytes, unless they have been released. That may still have happened during the read.
    pub(super) fn read(self, file: &Fd) -> Result<Option<Vec<u8>>> {
        let length = self.length.min(LARGEST);
        let bytes = memfd::read_at(file, length, self.start).to("read a message's plain values")?;
        Ok(bytes.ends_with(&self.ending).then_some(bytes))
    }
}
