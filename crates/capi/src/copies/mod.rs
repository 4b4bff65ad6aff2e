//! Copies and fills: when they happen, and copies of one row.

mod batches;
mod boxes;
pub mod describe;
mod fills;
mod peers;

use std::ffi::c_void;

use hipshare_runtime::{Code, CopyPlan, Wait};

use crate::call::Result;
use crate::thread::{self, NULL_STREAM};
use crate::types::*;

/// A stream, and whether the call is an asynchronous one.
pub type Timing = (hipStream_t, Wait);
pub const NOW: Timing = (NULL_STREAM, Wait::ForHost);
pub const PER_THREAD: Timing = (hipStreamPerThread, Wait::ForHost);

#[inline]
pub fn later(stream: hipStream_t) -> Timing {
    (stream, Wait::No)
}

/// The addresses are a C caller's, who promises that any which the runtime did not make are valid.
#[inline(always)]
pub fn submit(CopyPlan { sides, extent, direction }: CopyPlan, (stream, wait): Timing) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    // SAFETY: that promise.
    unsafe { runtime.copies.copy(stream, sides, extent, direction, wait) }
}

fn copy(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: hipMemcpyKind,
    timing: Timing,
) -> Result<()> {
    submit(describe::linear(to, from, size, kind)?, timing)
}

entry! {
    "hip_4.2" unsafe fn hipMemcpy(to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind) {
        copy(to, from, size, kind, NOW)
    }
    "hip_5.2" unsafe fn hipMemcpy_spt(to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind) {
        copy(to, from, size, kind, PER_THREAD)
    }
    "hip_4.2" unsafe fn hipMemcpyWithStream(
        to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind, stream: hipStream_t,
    ) {
        copy(to, from, size, kind, (stream, Wait::ForHost))
            .map_err(|error| error.recode(Code::StreamCaptureImplicit, Code::StreamCaptureUnsupported))
    }
    "hip_4.2" unsafe fn hipMemcpyAsync(
        to: *mut c_void, from: *const c_void, size: usize, kind: hipMemcpyKind, stream: hipStream_t,
    ) and "hip_5.2" hipMemcpyAsync_spt {
        copy(to, from, size, kind, later(stream))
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
    "hip_4.2" unsafe fn hipMemcpyHtoDAsync(
        to: hipDeviceptr_t, from: *const c_void, size: usize, stream: hipStream_t,
    ) {
        copy(to, from, size, hipMemcpyHostToDevice, later(stream))
    }
    "hip_4.2" unsafe fn hipMemcpyDtoHAsync(
        to: *mut c_void, from: hipDeviceptr_t, size: usize, stream: hipStream_t,
    ) {
        copy(to, from, size, hipMemcpyDeviceToHost, later(stream))
    }
    "hip_4.2" unsafe fn hipMemcpyDtoDAsync(
        to: hipDeviceptr_t, from: hipDeviceptr_t, size: usize, stream: hipStream_t,
    ) {
        copy(to, from, size, hipMemcpyDeviceToDevice, later(stream))
    }
}
