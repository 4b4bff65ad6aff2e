//! Copies and fills, in the driver's terms.

use super::context::Contexts;
use super::host;
use super::status::Status;
use super::sys::{Copy3d, CopySide, Driver, Handle, MEMORY_DEVICE, MEMORY_HOST, MEMORY_UNIFIED};
use crate::{Fill, Result, Side, Space, Transfer};

/// The driver's description of any copy.
pub(super) fn describe(transfer: &Transfer) -> Copy3d {
    let [width, rows, slices] = transfer.extent;
    let linear = transfer.is_linear();
    let side = |side: &Side| {
        // A pitch means nothing unless there are several rows or slices, but the driver checks it.
        let (pitch, height) = match (rows, slices) {
            _ if linear => (0, 0),
            (1, _) => (side.slice_pitch, 1),
            (_, 1) => (side.row_pitch, rows),
            _ => (side.row_pitch, side.slice_pitch / side.row_pitch),
        };
        let memory = if side.space == Space::Pageable { MEMORY_HOST } else { MEMORY_UNIFIED };
        CopySide { memory, host: side.address, device: side.address, pitch, height, ..CopySide::default() }
    };
    let extent = if linear { [transfer.bytes(), 1, 1] } else { [width, rows, slices] };
    Copy3d { from: side(&transfer.from), to: side(&transfer.to), extent }
}

/// # Safety
/// As for [`crate::Queue::submit`], with the stream's context current.
#[inline]
pub(super) unsafe fn copy(driver: &Driver, transfer: &Transfer, stream: Handle) -> Status {
    let linear = match (transfer.from.space, transfer.to.space) {
        (Space::Device, Space::Device) => driver.cuMemcpyDtoDAsync_v2,
        (Space::Pageable, Space::Device) => driver.cuMemcpyHtoDAsync_v2,
        (Space::Device, Space::Pageable) => driver.cuMemcpyDtoHAsync_v2,
        _ => driver.cuMemcpyAsync,
    };
    // SAFETY: as the caller promises.
    unsafe {
        if transfer.is_linear() {
            linear(transfer.to.address, transfer.from.address, transfer.bytes(), stream)
        } else {
            (driver.cuMemcpy3DAsync_v2)(&describe(transfer), stream)
        }
    }
}

/// The contexts of the destination and the source, if a copy goes from one device's memory to another's.
/// Without peer access, the driver copies mapped blocks only when it is told both.
#[inline]
pub(super) fn peers(contexts: &Contexts, transfer: &Transfer) -> Result<Option<[Handle; 2]>> {
    let owner = |side: &Side| {
        let asked = contexts.ordinals.len() > 1
            && transfer.to.space == transfer.from.space
            && side.space == Space::Device;
        let found = asked.then(|| host::locate(contexts, side.address))??;
        found.host.is_none().then_some(found.device)
    };
    Ok(match (owner(&transfer.to), owner(&transfer.from)) {
        (Some(to), Some(from)) if to != from => Some([contexts.get(to)?.handle, contexts.get(from)?.handle]),
        _ => None,
    })
}

/// # Safety
/// As for [`copy`], and the contexts are the result of [`peers`].
pub(super) unsafe fn copy_between(
    driver: &Driver,
    transfer: &Transfer,
    [to, from]: [Handle; 2],
    stream: Handle,
) -> Status {
    let mut copy = describe(transfer);
    (copy.to.context, copy.from.context) = (to, from);
    (copy.to.memory, copy.from.memory) = (MEMORY_DEVICE, MEMORY_DEVICE);
    // SAFETY: as the caller promises.
    unsafe {
        if transfer.is_linear() {
            (driver.cuMemcpyPeerAsync)(copy.to.device, to, copy.from.device, from, transfer.bytes(), stream)
        } else {
            (driver.cuMemcpy3DPeerAsync)(&copy, stream)
        }
    }
}

/// # Safety
/// As for [`crate::Queue::submit`], with the stream's context current.
#[inline]
pub(super) unsafe fn fill(driver: &Driver, fill: &Fill, stream: Handle) -> Status {
    let Fill { address, value, element, count, rows, row_pitch } = *fill;
    // SAFETY: as the caller promises.
    unsafe {
        match (element, rows) {
            (1, 1) => (driver.cuMemsetD8Async)(address, value as u8, count, stream),
            (2, 1) => (driver.cuMemsetD16Async)(address, value as u16, count, stream),
            (_, 1) => (driver.cuMemsetD32Async)(address, value, count, stream),
            (1, _) => (driver.cuMemsetD2D8Async)(address, row_pitch, value as u8, count, rows, stream),
            (2, _) => (driver.cuMemsetD2D16Async)(address, row_pitch, value as u16, count, rows, stream),
            _ => (driver.cuMemsetD2D32Async)(address, row_pitch, value, count, rows, stream),
        }
    }
}
