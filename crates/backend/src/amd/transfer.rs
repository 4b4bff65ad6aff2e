//! Copies, fills and words, in the runtime's terms.
//!
//! It takes one mapping at a time: 6.3 refuses work that spans two, and no version gives rows that do. Between
//! devices it has the owner of either side do the copy, whatever the stream, and a GPU with no access faults.

use std::ffi::c_int;

use super::addresses::{Piece, piece_at};
use super::device::{self, Gpu};
use super::host;
use super::status::Status;
use super::stream::Stream;
use super::sys::INFERRED;
use crate::{Access, Address, Fill, Result, Side, Space, Transfer, Word, bytes};

/// How much goes through the host at a time.
const BOUNCE: usize = 8 << 20;

/// Whether the runtime would have the caller do it, after a wait for the stream.
pub(super) fn is_on_host(transfer: &Transfer) -> bool {
    transfer.to.space != Space::Device && transfer.from.space != Space::Device
}

/// The runtime copies within one GPU by a kernel.
pub(super) fn may_need_engine(transfer: &Transfer) -> bool {
    let sides = [transfer.to, transfer.from];
    let crosses = || {
        sides
            .map(|side| owner(side, &piece_at(side.address)).map(Gpu::index))
            .windows(2)
            .any(|it| it[0] != it[1])
    };
    !is_on_host(transfer)
        && (sides.iter().any(|side| side.space != Space::Device) || device::all().len() > 1 && crosses())
}

/// It has finished with pageable memory when it returns.
///
/// # Safety
/// As for [`crate::Queue::submit`].
pub(super) unsafe fn copy(stream: Stream, transfer: &Transfer) -> Result<()> {
    let &Transfer { to, from, extent: [width, rows, slices] } = transfer;
    // SAFETY: as the caller promises, and each part lies within the whole.
    unsafe {
        if is_on_host(transfer) {
            return stream.finish().map(|()| bytes::copy(transfer));
        }
        if transfer.is_linear() {
            return copy_run(stream, to, from, transfer.bytes());
        }
        if rows == 1 {
            let [to, from] = [to, from].map(|side| Side { row_pitch: side.slice_pitch, ..side });
            return copy_rows(stream, to, from, [width, slices]);
        }
        (0..slices).try_for_each(|slice| {
            let [to, from] = [to, from].map(|side| side.after(slice * side.slice_pitch));
            copy_rows(stream, to, from, [width, rows])
        })
    }
}

impl Side {
    fn after(self, bytes: usize) -> Self {
        Self { address: self.address + bytes, ..self }
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn copy_rows(
    stream: Stream,
    mut to: Side,
    mut from: Side,
    [width, mut rows]: [usize; 2],
) -> Result<()> {
    let is_pageable = to.space == Space::Pageable || from.space == Space::Pageable;
    while rows > 0 {
        let pieces = [to, from].map(|side| piece_at(side.address));
        let whole_rows =
            |side: Side, piece: &Piece| piece.left.checked_sub(width).map_or(0, |it| it / side.row_pitch + 1);
        let count = rows.min(whole_rows(to, &pieces[0])).min(whole_rows(from, &pieces[1]));
        // SAFETY: as the caller promises.
        let copy = |driver: &super::sys::Driver, stream| unsafe {
            let (to, to_pitch, from, from_pitch) = (to.address, to.row_pitch, from.address, from.row_pitch);
            (driver.hipMemcpy2DAsync)(to, to_pitch, from, from_pitch, width, count, INFERRED, stream)
        };
        let is_queued =
            count > 0 && open(stream.gpu, [to, from], &pieces)? && is_taken(stream.call(copy), true)?;
        let done = count.max(1);
        for row in (0..done).take_while(|_| !is_queued) {
            // SAFETY: as the caller promises.
            unsafe {
                copy_run(stream, to.after(row * to.row_pitch), from.after(row * from.row_pitch), width)?
            };
        }
        (to, from, rows) = (to.after(done * to.row_pitch), from.after(done * from.row_pitch), rows - done);
    }
    // The runtime pins pageable rows, and reads them later.
    if is_pageable { stream.finish() } else { Ok(()) }
}

/// # Safety
/// As for [`copy`].
unsafe fn copy_run(stream: Stream, mut to: Side, mut from: Side, mut size: usize) -> Result<()> {
    let is_pageable = to.space == Space::Pageable || from.space == Space::Pageable;
    while size > 0 {
        let pieces = [to, from].map(|side| piece_at(side.address));
        let part = size.min(pieces[0].left).min(pieces[1].left);
        // SAFETY: as the caller promises.
        unsafe {
            let is_queued = open(stream.gpu, [to, from], &pieces)?
                && is_taken(queue_copy(stream, to.address, from.address, part), is_pageable)?;
            if !is_queued {
                bounce(stream, to, from, part)?;
            }
        }
        (to, from, size) = (to.after(part), from.after(part), size - part);
    }
    Ok(())
}

/// # Safety
/// As for [`copy`].
unsafe fn queue_copy(stream: Stream, to: Address, from: Address, size: usize) -> Status {
    // SAFETY: as the caller promises.
    stream.call(|driver, stream| unsafe { (driver.hipMemcpyAsync)(to, from, size, INFERRED, stream) })
}

/// The runtime refuses pageable memory that starts in a registered range, and rows of a module's variable.
fn is_taken(status: Status, has_other_way: bool) -> Result<bool> {
    if status == Status::INVALID_VALUE && has_other_way {
        Ok(false)
    } else {
        status.check("copy").map(|()| true)
    }
}

/// The GPU that the runtime counts a side as belonging to.
fn owner(side: Side, piece: &Piece) -> Option<&'static Gpu> {
    match &piece.mapping {
        Some(mapping) => Some(mapping.owner()),
        None if side.space == Space::Pageable => None,
        None => host::owner(side.address),
    }
}

/// Opens both sides to each GPU that may do the copy. False if it must go through the host: 7.2 crashes at the memory of
/// a GPU that it has no access to, and pageable memory would take 6.3 and 6.4 to the owner's null stream.
fn open(gpu: &Gpu, sides: [Side; 2], pieces: &[Piece; 2]) -> Result<bool> {
    if device::all().len() == 1 {
        return Ok(true);
    }
    let owners = [0, 1].map(|index| owner(sides[index], &pieces[index]));
    let is_pageable = sides.iter().any(|side| side.space == Space::Pageable);
    let mut is_open = true;
    for (index, needed) in [Access::ReadWrite, Access::Read].into_iter().enumerate() {
        let Some(owner) = owners[index].filter(|_| sides[index].space == Space::Device) else { continue };
        let open_to = |user| pieces[index].mapping.as_ref().map_or(Ok(()), |it| it.open_to(user, needed));
        open_to(owner)?;
        for user in owners.into_iter().flatten().chain([gpu]).filter(|user| user.index() != owner.index()) {
            is_open = is_open && !is_pageable && pieces[index].mapping.is_some() && open_to(user).is_ok();
        }
    }
    Ok(is_open)
}

/// Copies by way of pageable memory, which the owner of each side reaches.
///
/// # Safety
/// As for [`copy`], and each side lies in one mapping.
unsafe fn bounce(stream: Stream, to: Side, from: Side, size: usize) -> Result<()> {
    let mut buffer = vec![0u8; size.min(BOUNCE)];
    let between = buffer.as_mut_ptr() as Address;
    stream.finish()?;
    for start in (0..size).step_by(BOUNCE) {
        let part = BOUNCE.min(size - start);
        for (to, from, side) in [(between, from.address + start, from), (to.address + start, between, to)] {
            // SAFETY: as the caller promises, and the buffer has room.
            unsafe {
                if side.space == Space::Device {
                    let other = owner(side, &piece_at(side.address))
                        .filter(|owner| owner.index() != stream.gpu.index());
                    let stream = other.map_or(Ok(stream), Gpu::errands)?;
                    queue_copy(stream, to, from, part).check("copy").and_then(|()| stream.finish())?;
                } else {
                    (to as *mut u8).copy_from(from as *const u8, part);
                }
            }
        }
    }
    Ok(())
}

/// The same fill for the host to do, if it is of the host's memory. The runtime would have the caller do it.
pub(super) fn fill_on_host(fill: &Fill) -> Option<Fill> {
    let found = piece_at(fill.address).mapping.is_none().then(|| host::attributes(fill.address))??;
    (found.on_host != 0 && found.is_managed == 0).then_some(Fill { address: found.on_host, ..*fill })
}

/// # Safety
/// As for [`crate::Queue::submit`].
pub(super) unsafe fn fill(stream: Stream, fill: &Fill) -> Result<()> {
    const ACTION: &str = "fill memory";
    let &Fill { address, value, element, count, rows, row_pitch } = fill;
    let is_run = rows == 1 || row_pitch == count * element;
    let (width, rows) = if is_run { (rows * count * element, 1) } else { (count * element, rows) };
    // SAFETY: as the caller promises, and each part lies within the whole.
    unsafe {
        if rows > 1 && element == 1 && reach(stream, address)? >= (rows - 1) * row_pitch + width {
            let fill = |driver: &super::sys::Driver, stream| {
                (driver.hipMemset2DAsync)(address, row_pitch, value as c_int, width, rows, stream)
            };
            return stream.call(fill).check(ACTION);
        }
        let mut next = address;
        while next < address + width {
            let count = reach(stream, next)?.min(address + width - next) / element;
            let status = stream.call(|driver, stream| match element {
                1 => (driver.hipMemsetD8Async)(next, value as u8, count, stream),
                2 => (driver.hipMemsetD16Async)(next, value as u16, count, stream),
                _ => (driver.hipMemsetD32Async)(next, value, count, stream),
            });
            status.check(ACTION)?;
            next += count * element;
        }
        // Before 7.1 there is no call for rows of wider elements. Each copy doubles those that are filled.
        let (first, mut filled) = (Side { address, space: Space::Device, row_pitch, slice_pitch: 0 }, 1);
        while filled < rows {
            let more = filled.min(rows - filled);
            copy_rows(stream, first.after(filled * row_pitch), first, [width, more])?;
            filled += more;
        }
    }
    Ok(())
}

/// Lets the stream's GPU write at `address`, and says how far.
fn reach(stream: Stream, address: Address) -> Result<usize> {
    let Piece { left, mapping } = piece_at(address);
    mapping.map_or(Ok(()), |mapping| mapping.open_to(stream.gpu, Access::ReadWrite)).map(|()| left)
}

/// The runtime puts a barrier for the whole system before it.
///
/// # Safety
/// As for [`crate::Queue::submit`].
pub(super) unsafe fn store(stream: Stream, Word { address, wide, .. }: Word, value: u64) -> Result<()> {
    reach(stream, address)?;
    // SAFETY: as the caller promises.
    let status = stream.call(|driver, stream| unsafe {
        match wide {
            true => (driver.hipStreamWriteValue64)(stream, address, value, 0),
            false => (driver.hipStreamWriteValue32)(stream, address, value as u32, 0),
        }
    });
    status.check("queue a write of a value")
}

/// Reads a word of a GPU's memory, after the stream's work.
///
/// # Safety
/// The word is mapped.
pub(super) unsafe fn load(stream: Stream, word: Word) -> Result<u64> {
    let mut bytes = [0; size_of::<u64>()];
    // SAFETY: as the caller promises, and the copy is done when the call returns.
    unsafe { queue_copy(stream, bytes.as_mut_ptr() as Address, word.address, word.size()) }
        .check("read a value")?;
    Ok(u64::from_le_bytes(bytes))
}
