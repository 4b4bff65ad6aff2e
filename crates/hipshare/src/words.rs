//! Shared memory as an array of atomic words, which is valid whatever a peer writes.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;

use hipshare_os::{Fd, Mapping, memfd};

use crate::Result;
use crate::error::Context;
use crate::wire::Kind;

pub(crate) struct Words(Mapping);

impl Words {
    /// `count` zeros, and the file to send to peers.
    pub(crate) fn create(name: &str, count: usize) -> Result<(Self, Fd)> {
        let file = memfd::create(name, count * 8).to("create shared memory")?;
        Ok((Self::open(&file, count)?, file))
    }

    /// Maps a file that must have `count` words, and be unable to shrink.
    pub(crate) fn open(file: &Fd, count: usize) -> Result<Self> {
        if memfd::sealed_size(file) != Some(count * 8) {
            return Err(Kind::Answer.damaged());
        }
        Mapping::shared(file, count * 8).map(Self).to("map shared memory")
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, and its file cannot shrink. A forked child, which lacks it, is
        // turned away before it gets here.
        unsafe { std::slice::from_raw_parts(self.0.address() as *const AtomicU64, self.0.size() / 8) }
    }
}
