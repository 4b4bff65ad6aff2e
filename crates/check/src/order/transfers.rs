//! The memory of copies and fills.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hipshare_runtime::backend::{Address, Error, ErrorKind, Fill, Result, Side, Space, Transfer};

use super::code::unloaded_variable;
use super::op::Touch;
use crate::memory::misuse::Attempt;
use crate::memory::table;
use crate::site::Site;
use crate::uses::Extent;

/// The most that one copy stages, and that all do together. Past either, the caller waits.
const MOST_STAGED: usize = 64 << 20;
const MOST_STAGED_IN_ALL: usize = 256 << 20;

static STAGED: AtomicUsize = AtomicUsize::new(0);

/// What a box of addresses is of a buffer, if anything. The runtime takes a freed buffer's addresses, and a
/// guard's, for the program's own, so those are refused here.
fn touch(addresses: Extent, write: bool, site: Site) -> Result<Option<Touch>> {
    let address = addresses.start;
    let attempt = Attempt::by_call(address, addresses.end() - address, write, site);
    let refusal = || {
        Error::new(ErrorKind::Invalid, format!("{address:#x} has been freed, or is outside its allocation"))
    };
    let Some(buffer) = table::find(address) else {
        let Some(name) = unloaded_variable(address) else { return Ok(None) };
        attempt.report_unloaded(&name);
        return Err(refusal());
    };
    if attempt.is_misuse_of(&buffer, true) {
        return Err(refusal());
    }
    let extent = Extent { start: address - buffer.base, ..addresses };
    Ok(Some(Touch { buffer, extent, write: Some(write) }))
}

pub(super) fn copy_touches(&Transfer { to, from, extent }: &Transfer, site: Site) -> Result<Vec<Touch>> {
    let addresses = |side: Side| Extent {
        start: side.address,
        size: extent,
        pitches: [side.row_pitch, side.slice_pitch],
    };
    let touches = [touch(addresses(to), true, site)?, touch(addresses(from), false, site)?];
    Ok(touches.into_iter().flatten().collect())
}

pub(super) fn fill_touches(fill: &Fill, site: Site) -> Result<Vec<Touch>> {
    let size = [fill.count * fill.element, fill.rows, 1];
    Ok(Vec::from_iter(touch(Extent { start: fill.address, size, pitches: [fill.row_pitch, 0] }, true, site)?))
}

/// The same copy, for a queue that is neither to stage pageable memory nor to wait for it.
pub(super) fn in_place(&Transfer { to, from, extent }: &Transfer) -> Transfer {
    let pinned = |side: Side| Side {
        space: if side.space == Space::Pageable { Space::Pinned } else { side.space },
        ..side
    };
    Transfer { to: pinned(to), from: pinned(from), extent }
}

/// The bytes of a pageable source, for a copy that is held back.
pub(super) struct Staging(Box<[MaybeUninit<u8>]>);

impl Staging {
    /// Takes in the source, if there is room, and returns the rest of the copy too.
    ///
    /// # Safety
    /// The source is readable.
    pub unsafe fn of(transfer @ &Transfer { from, extent, .. }: &Transfer) -> Option<(Self, Transfer)> {
        let [width, rows, slices] = extent;
        let size = width * rows * slices;
        if size > MOST_STAGED || STAGED.load(Relaxed) + size > MOST_STAGED_IN_ALL {
            return None;
        }
        STAGED.fetch_add(size, Relaxed);
        let mut staging = Self(Box::new_uninit_slice(size));
        let start = staging.0.as_mut_ptr().cast::<u8>();
        for row in 0..rows * slices {
            let source = from.address + row / rows * from.slice_pitch + row % rows * from.row_pitch;
            // SAFETY: the caller vouches for the row, and the staging has room for all rows.
            unsafe { start.add(row * width).copy_from_nonoverlapping(source as *const u8, width) };
        }
        let from = Side {
            address: start as Address,
            space: Space::Pinned,
            row_pitch: width,
            slice_pitch: width * rows,
        };
        Some((staging, Transfer { from, ..*transfer }))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        STAGED.fetch_sub(self.0.len(), Relaxed);
    }
}
