//! From each of HIP's descriptions of a copy to the runtime's.

use std::ffi::c_void;

use hipshare_runtime::{CopyPlan, Direction, LARGEST_PITCH, Rows, Volume};

use crate::call::Result;
use crate::symbols::variable;
use crate::types::*;

#[inline]
fn direction(kind: hipMemcpyKind) -> Result<Direction> {
    Ok(match kind {
        hipMemcpyHostToHost => Direction::HostToHost,
        hipMemcpyHostToDevice => Direction::HostToDevice,
        hipMemcpyDeviceToHost => Direction::DeviceToHost,
        hipMemcpyDeviceToDevice | hipMemcpyDeviceToDeviceNoCU => Direction::DeviceToDevice,
        hipMemcpyDefault => Direction::Inferred,
        _ => bail!(InvalidMemcpyDirection, "{kind} is no hipMemcpyKind"),
    })
}

pub fn no_arrays() -> hipshare_runtime::Error {
    error!(NotSupported, "hipshare has no arrays; use memory from hipMallocPitch or hipMalloc3D")
}

/// Bytes, rows and slices.
pub fn sizes(hipExtent { width, height, depth }: hipExtent) -> [usize; 3] {
    [width, height, depth]
}

/// One run of bytes.
#[inline]
pub fn linear(to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind) -> Result<CopyPlan> {
    Ok(CopyPlan::linear(to as usize, from as usize, size, direction(kind)?))
}

/// A rectangle. Each side is a pointer and a pitch.
pub fn rectangle(
    (to, to_pitch): (*mut c_void, usize),
    (from, from_pitch): (*const c_void, usize),
    [width, height]: [usize; 2],
    kind: hipMemcpyKind,
) -> Result<CopyPlan> {
    let direction = direction(kind)?;
    let side = |address, pitch| Rows::pitched(address, pitch, if height == 0 { 0 } else { width });
    let sides = (side(to as usize, to_pitch)?, side(from as usize, from_pitch)?);
    Ok(CopyPlan { sides, extent: [width, height, 1], direction })
}

/// The address of `size` bytes at `offset` in a variable, on the current device.
fn within(symbol: *const c_void, offset: usize, size: usize) -> Result<*mut c_void> {
    let (address, whole) = variable(symbol)?;
    ensure!(
        offset.checked_add(size).is_some_and(|end| end <= whole),
        InvalidValue,
        "{size} bytes at offset {offset} do not fit a variable of {whole}"
    );
    Ok((address + offset) as *mut c_void)
}

fn check_symbol_kind(kind: hipMemcpyKind, wrong: hipMemcpyKind) -> Result<()> {
    ensure!(
        kind != wrong && kind != hipMemcpyHostToHost,
        InvalidMemcpyDirection,
        "hipMemcpyKind {kind} puts the variable on the host; reverse it, or pass hipMemcpyDefault"
    );
    Ok(())
}

pub fn to_symbol(
    symbol: *const c_void,
    from: *const c_void,
    size: usize,
    offset: usize,
    kind: hipMemcpyKind,
) -> Result<CopyPlan> {
    check_symbol_kind(kind, hipMemcpyDeviceToHost)?;
    linear(within(symbol, offset, size)?, from, size, kind)
}

pub fn from_symbol(
    to: *mut c_void,
    symbol: *const c_void,
    size: usize,
    offset: usize,
    kind: hipMemcpyKind,
) -> Result<CopyPlan> {
    check_symbol_kind(kind, hipMemcpyHostToDevice)?;
    linear(to, within(symbol, offset, size)?, size, kind)
}

/// The slices that a pitched pointer describes, from `origin` on.
pub fn volume(pointer: hipPitchedPtr, hipPos { x, y, z }: hipPos) -> Volume {
    Volume { address: pointer.ptr as usize, pitch: pointer.pitch, height: pointer.ysize, origin: [x, y, z] }
}

/// The runtime API's box.
pub fn from_3d(copy: &hipMemcpy3DParms) -> Result<CopyPlan> {
    let side = |array: hipArray_t, pointer: hipPitchedPtr, origin| {
        let hipPitchedPtr { ptr, pitch, xsize, .. } = pointer;
        ensure!(
            array.is_null() != ptr.is_null(),
            InvalidValue,
            "give each side either an array or a pointer"
        );
        if !array.is_null() {
            return Err(no_arrays());
        }
        ensure!(xsize <= pitch, InvalidPitchValue, "rows of {xsize} bytes do not fit a pitch of {pitch}");
        ensure!(
            pitch < LARGEST_PITCH,
            InvalidValue,
            "the pitch is {pitch}; it must be below {LARGEST_PITCH}"
        );
        Ok(volume(pointer, origin))
    };
    let (to, from) =
        (side(copy.dstArray, copy.dstPtr, copy.dstPos)?, side(copy.srcArray, copy.srcPtr, copy.srcPos)?);
    CopyPlan::boxed(to, from, sizes(copy.extent), direction(copy.kind)?)
}

/// The runtime API's box between two devices, whose numbers are left to the caller.
pub fn from_3d_peer(copy: &hipMemcpy3DPeerParms) -> Result<CopyPlan> {
    let hipMemcpy3DPeerParms { srcArray, srcPos, srcPtr, dstArray, dstPos, dstPtr, extent, .. } = *copy;
    let kind = hipMemcpyDeviceToDevice;
    from_3d(&hipMemcpy3DParms { srcArray, srcPos, srcPtr, dstArray, dstPos, dstPtr, extent, kind })
}

/// The pointer that a side's memory type selects.
fn selected(
    kind: hipMemoryType,
    host: *const c_void,
    device: hipDeviceptr_t,
    array: hipArray_t,
) -> Result<usize> {
    match kind {
        hipMemoryTypeHost => Ok(host as usize),
        hipMemoryTypeDevice | hipMemoryTypeManaged | hipMemoryTypeUnified => Ok(device as usize),
        hipMemoryTypeArray if array.is_null() => bail!(InvalidValue, "a side's array is null"),
        hipMemoryTypeArray => Err(no_arrays()),
        _ => bail!(InvalidValue, "a side's memory type is {kind}; use hipMemoryTypeHost, Device or Unified"),
    }
}

/// The driver API's box.
pub fn from_driver_3d(copy: &HIP_MEMCPY3D) -> Result<CopyPlan> {
    let extent = [copy.WidthInBytes, copy.Height, copy.Depth];
    if extent.contains(&0) {
        return Ok(CopyPlan::linear(0, 0, 0, Direction::Inferred));
    }
    let to = Volume {
        address: selected(copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstArray)?,
        pitch: copy.dstPitch,
        height: copy.dstHeight,
        origin: [copy.dstXInBytes, copy.dstY, copy.dstZ],
    };
    let from = Volume {
        address: selected(copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcArray)?,
        pitch: copy.srcPitch,
        height: copy.srcHeight,
        origin: [copy.srcXInBytes, copy.srcY, copy.srcZ],
    };
    let direction = match (copy.srcMemoryType, copy.dstMemoryType) {
        (hipMemoryTypeHost, hipMemoryTypeHost) => Direction::HostToHost,
        (hipMemoryTypeHost, hipMemoryTypeDevice) => Direction::HostToDevice,
        (hipMemoryTypeDevice, hipMemoryTypeHost) => Direction::DeviceToHost,
        (hipMemoryTypeDevice, hipMemoryTypeDevice) => Direction::DeviceToDevice,
        _ => Direction::Inferred,
    };
    CopyPlan::boxed(to, from, extent, direction)
}

/// The driver API's rectangle.
pub fn from_driver_2d(copy: &hip_Memcpy2D) -> Result<CopyPlan> {
    macro_rules! one_slice {
        ($($field:ident)*) => { HIP_MEMCPY3D { $($field: copy.$field,)* Depth: 1, ..Default::default() } };
    }
    from_driver_3d(&one_slice! {
        srcXInBytes srcY srcMemoryType srcHost srcDevice srcArray srcPitch
        dstXInBytes dstY dstMemoryType dstHost dstDevice dstArray dstPitch WidthInBytes Height
    })
}
