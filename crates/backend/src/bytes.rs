//! Copies and fills by the host, on all cores when they are large.

use std::ops::Range;
use std::ptr;

use crate::{Address, Fill, Side, Transfer};

/// Less than this for each core does not pay for waking it.
const LEAST_SHARE: usize = 1 << 20;

/// Covers `rows` rows of `width` items of `item` bytes with calls of `body(row, columns)`. Each core
/// takes one long share, since `memcpy` has faster ways for long runs.
fn spread(rows: usize, width: usize, item: usize, body: impl Fn(usize, Range<usize>) + Sync) {
    let total = rows * width;
    let cover = |items: Range<usize>| {
        for row in items.start / width..items.end.div_ceil(width) {
            let first = row * width;
            body(row, items.start.saturating_sub(first)..width.min(items.end - first));
        }
    };
    if total * item < 2 * LEAST_SHARE {
        return (0..rows).for_each(|row| body(row, 0..width));
    }
    let shares = (total * item / LEAST_SHARE).min(hipshare_grid::workers());
    let share = total.div_ceil(shares).next_multiple_of(4096);
    hipshare_grid::parallel_for(total.div_ceil(share), &|index| {
        cover(index * share..total.min((index + 1) * share))
    });
}

/// # Safety
/// The source is readable and the destination writable.
pub(crate) unsafe fn copy(transfer: &Transfer) {
    let Transfer { to, from, extent } = transfer;
    let [width, rows, slices] = if transfer.is_linear() { [transfer.bytes(), 1, 1] } else { *extent };
    let start =
        |side: &Side, row: usize| side.address + row / rows * side.slice_pitch + row % rows * side.row_pitch;
    let piece = |row, columns: Range<usize>| {
        let [from, to] = [from, to].map(|side| start(side, row) + columns.start);
        // SAFETY: the piece lies in both sides, for which the caller vouches.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, columns.len()) }
    };
    let end = |side| start(side, rows * slices - 1) + width;
    if to.address < end(from) && from.address < end(to) {
        (0..rows * slices).for_each(|row| piece(row, 0..width));
    } else {
        spread(rows * slices, width, 1, piece);
    }
}

/// # Safety
/// The rows are writable.
pub(crate) unsafe fn fill(fill: &Fill) {
    let bytes = &fill.value.to_le_bytes()[..fill.element];
    let uniform = bytes.iter().all(|&byte| byte == bytes[0]);
    spread(fill.rows, fill.count, fill.element, |row, columns| {
        let start = fill.address + row * fill.row_pitch + columns.start * fill.element;
        // SAFETY: the piece lies in a row, for which the caller vouches, and is aligned.
        unsafe {
            match fill.element {
                _ if uniform => (start as *mut u8).write_bytes(bytes[0], columns.len() * fill.element),
                2 => repeat(start, fill.value as u16, columns.len()),
                _ => repeat(start, fill.value, columns.len()),
            }
        }
    });
}

/// # Safety
/// `start` is aligned, and has room for `count` values.
unsafe fn repeat<T: Copy>(start: Address, value: T, count: usize) {
    for index in 0..count {
        // SAFETY: as the caller promises.
        unsafe { (start as *mut T).add(index).write(value) };
    }
}
