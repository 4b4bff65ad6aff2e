//! Copies of pageable sources, so that a caller need not wait for a queue that is busy.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Address, Side, Space, Transfer, bytes};

/// The most that one copy stages, and that one queue holds staged. Past either, the caller waits.
const MOST_STAGED: usize = 64 << 20;
const MOST_STAGED_IN_QUEUE: usize = 256 << 20;

/// Counts the bytes that one queue holds.
#[derive(Default)]
pub(crate) struct Stage(Arc<AtomicUsize>);

/// A copy that owns its source.
pub(crate) struct Staged {
    transfer: Transfer,
    buffer: Vec<MaybeUninit<u8>>,
    total: Arc<AtomicUsize>,
}

impl Stage {
    /// `None` if there is no room, or if the caller must wait for the destination anyway.
    ///
    /// # Safety
    /// The source is readable by the host.
    pub unsafe fn take_source(&self, &transfer: &Transfer) -> Option<Staged> {
        let (mut buffer, size) = (Vec::new(), transfer.bytes());
        let fits = size <= MOST_STAGED && self.0.load(Ordering::Relaxed) + size <= MOST_STAGED_IN_QUEUE;
        if !fits || transfer.to.space == Space::Pageable {
            return None;
        }
        buffer.try_reserve_exact(size).ok()?;
        self.0.fetch_add(buffer.capacity(), Ordering::Relaxed);
        let packed = Side::packed(buffer.as_mut_ptr() as Address, Space::Pageable, transfer.extent);
        // SAFETY: the caller vouches for the source, and the buffer has room for all of it.
        unsafe { bytes::copy(&Transfer { to: packed, ..transfer }) };
        Some(Staged { transfer: Transfer { from: packed, ..transfer }, buffer, total: self.0.clone() })
    }
}

impl Staged {
    /// What is left to do.
    pub fn transfer(&self) -> &Transfer {
        &self.transfer
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.total.fetch_sub(self.buffer.capacity(), Ordering::Relaxed);
    }
}
