//! Pinned buffers for small copies to pageable memory, which are a fifth faster this way than the driver's.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use super::context::Context;
use crate::Address;

const SLOT: usize = 64 << 10;
const SLOTS: usize = u8::BITS as usize;

#[derive(Default)]
pub(super) struct Bounce {
    /// Allocated at the first use, if that is possible, and never freed.
    start: OnceLock<Option<Address>>,
    taken: AtomicU8,
}

/// One buffer, until this is dropped.
pub(super) struct Slot<'a> {
    pub address: Address,
    bit: u8,
    taken: &'a AtomicU8,
}

/// A buffer of at least `size` bytes, if one is free.
#[inline]
pub(super) fn take(context: &Context, size: usize) -> Option<Slot<'_>> {
    if size > SLOT {
        return None;
    }
    let Bounce { start, taken } = &context.bounce;
    // SAFETY: the driver writes one address.
    let allocate =
        || context.fetch("", |driver, out| unsafe { (driver.cuMemHostAlloc)(out, SLOTS * SLOT, 0) }).ok();
    let start = (*start.get_or_init(allocate))?;
    let take_lowest = |bits: u8| Some(bits | bits.checked_add(1)?);
    let index = taken.fetch_update(Ordering::Acquire, Ordering::Relaxed, take_lowest).ok()?.trailing_ones();
    Some(Slot { address: start + index as usize * SLOT, bit: 1 << index, taken })
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.taken.fetch_and(!self.bit, Ordering::Release);
    }
}
