//! Copies and fills of one row.

use std::ffi::{c_int, c_void};

use hipshare_runtime::backend::Fill;
use hipshare_runtime::{Direction, Rows, Wait};

use crate::call::Result;
use crate::thread::{self, NULL_STREAM, or_per_thread};
use crate::types::*;

/// A stream, and whether the call is an asynchronous one.
pub type Timing = (hipStream_t, Wait);
pub const NOW: Timing = (NULL_STREAM, Wait::ForHost);

pub fn direction(kind: hipMemcpyKind) -> Result<Direction> {
    Ok(match kind {
        hipMemcpyHostToHost => Direction::HostToHost,
        hipMemcpyHostToDevice => Direction::HostToDevice,
        hipMemcpyDeviceToHost => Direction::DeviceToHost,
        hipMemcpyDeviceToDevice | hipMemcpyDeviceToDeviceNoCU => Direction::DeviceToDevice,
        hipMemcpyDefault => Direction::Inferred,
        _ => bail!(InvalidMemcpyDirection, "{kind} is no hipMemcpyKind"),
    })
}

/// The pointers are a C caller's, who promises that any which the runtime did not make are valid.
fn copy(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: hipMemcpyKind,
    (stream, wait): Timing,
) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    let sides = (Rows::linear(to as usize), Rows::linear(from as usize));
    // SAFETY: that promise.
    unsafe { runtime.copy(stream, sides, [size, 1, 1], direction(kind)?, wait) }
}

fn fill<T: Into<u32>>(to: *mut c_void, value: T, count: usize, (stream, wait): Timing) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    let fill = Fill {
        address: to as usize,
        value: value.into(),
        element: size_of::<T>(),
        count,
        rows: 1,
        row_pitch: 0,
    };
    runtime.fill(stream, fill, wait)
}

entry! {
    "hip_4.2" unsafe fn hipMemcpy(to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind) {
        copy(to, from, size, kind, NOW)
    }
    "hip_5.2" unsafe fn hipMemcpy_spt(to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind) {
        copy(to, from, size, kind, (hipStreamPerThread, Wait::ForHost))
    }
    "hip_4.2" unsafe fn hipMemcpyWithStream(
        to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind, stream: hipStream_t,
    ) {
        copy(to, from, size, kind, (stream, Wait::ForHost))
    }
    "hip_4.2" unsafe fn hipMemcpyAsync(
        to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind, stream: hipStream_t,
    ) {
        copy(to, from, size, kind, (stream, Wait::No))
    }
    "hip_5.2" unsafe fn hipMemcpyAsync_spt(
        to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind, stream: hipStream_t,
    ) {
        copy(to, from, size, kind, (or_per_thread(stream), Wait::No))
    }

    "hip_4.2" unsafe fn hipMemcpyHtoD(to: hipDeviceptr_t, from: *const c_void, size: usize) {
        copy(to, from, size, hipMemcpyHostToDevice, NOW)
    }
    "hip_4.2" unsafe fn hipMemcpyDtoH(to: *mut c_void, from: hipDeviceptr_t, size: usize) {
        copy(to, from, size, hipMemcpyDeviceToHost, NOW)
    }
    "hip_4.2" unsafe fn hipMemcpyDtoD(to: hipDeviceptr_t, from: hipDeviceptr_t, size: usize) {
        copy(to, from, size, hipMemcpyDeviceToDevice, NOW)
    }
    "hip_4.2" unsafe fn hipMemcpyHtoDAsync(to: hipDeviceptr_t, from: *const c_void, size: usize, stream: hipStream_t) {
        copy(to, from, size, hipMemcpyHostToDevice, (stream, Wait::No))
    }
    "hip_4.2" unsafe fn hipMemcpyDtoHAsync(to: *mut c_void, from: hipDeviceptr_t, size: usize, stream: hipStream_t) {
        copy(to, from, size, hipMemcpyDeviceToHost, (stream, Wait::No))
    }
    "hip_4.2" unsafe fn hipMemcpyDtoDAsync(to: hipDeviceptr_t, from: hipDeviceptr_t, size: usize, stream: hipStream_t) {
        copy(to, from, size, hipMemcpyDeviceToDevice, (stream, Wait::No))
    }

    "hip_4.2" fn hipMemset(to: *mut c_void, value: c_int, size: usize) { fill(to, value as u8, size, NOW) }
    "hip_5.2" fn hipMemset_spt(to: *mut c_void, value: c_int, size: usize) {
        fill(to, value as u8, size, (hipStreamPerThread, Wait::ForHost))
    }
    "hip_4.2" fn hipMemsetAsync(to: *mut c_void, value: c_int, size: usize, stream: hipStream_t) {
        fill(to, value as u8, size, (stream, Wait::No))
    }
    "hip_5.3" fn hipMemsetAsync_spt(to: *mut c_void, value: c_int, size: usize, stream: hipStream_t) {
        fill(to, value as u8, size, (or_per_thread(stream), Wait::No))
    }
    "hip_4.2" fn hipMemsetD8(to: hipDeviceptr_t, value: u8, count: usize) { fill(to, value, count, NOW) }
    "hip_4.2" fn hipMemsetD16(to: hipDeviceptr_t, value: u16, count: usize) { fill(to, value, count, NOW) }
    "hip_4.2" fn hipMemsetD32(to: hipDeviceptr_t, value: c_int, count: usize) { fill(to, value as u32, count, NOW) }
    "hip_4.2" fn hipMemsetD8Async(to: hipDeviceptr_t, value: u8, count: usize, stream: hipStream_t) {
        fill(to, value, count, (stream, Wait::No))
    }
    "hip_4.2" fn hipMemsetD16Async(to: hipDeviceptr_t, value: u16, count: usize, stream: hipStream_t) {
        fill(to, value, count, (stream, Wait::No))
    }
    "hip_4.2" fn hipMemsetD32Async(to: hipDeviceptr_t, value: c_int, count: usize, stream: hipStream_t) {
        fill(to, value as u32, count, (stream, Wait::No))
    }
}
