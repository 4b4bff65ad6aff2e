//! Calls whose answers need no device: error texts, versions and channel descriptions.

use std::ffi::{CStr, c_char, c_int};

use crate::call::{self, Result};
use crate::status::{self, hipError_t};
use crate::types::{HIP_VERSION, hipChannelFormatDesc, hipChannelFormatKind};

/// Stores the text of `code`. An unknown code is an error.
///
/// # Safety
/// `out` is null or may be written.
unsafe fn write_text(out: *mut *const c_char, code: hipError_t, text: Option<&'static CStr>) -> Result<()> {
    let text =
        text.ok_or_else(|| call::invalid(format!("{code} is no hipError_t; pass what a call returned")))?;
    // SAFETY: the caller's promise.
    unsafe { call::write(out, text.as_ptr()) }
}

entry! {
    "hip_4.2" fn hipGetErrorName(code: hipError_t) -> *const c_char {
        status::name(code).unwrap_or(c"hipErrorUnknown").as_ptr()
    }

    "hip_4.2" fn hipGetErrorString(code: hipError_t) -> *const c_char {
        status::description(code).unwrap_or(c"unknown error").as_ptr()
    }

    "hip_5.3" unsafe fn hipDrvGetErrorName(code: hipError_t, out: *mut *const c_char) {
        // SAFETY: HIP's callers pass null or a place for the result.
        unsafe { write_text(out, code, status::name(code)) }
    }

    "hip_5.3" unsafe fn hipDrvGetErrorString(code: hipError_t, out: *mut *const c_char) {
        // SAFETY: HIP's callers pass null or a place for the result.
        unsafe { write_text(out, code, status::description(code)) }
    }

    "hip_4.2" unsafe fn hipDriverGetVersion(out: *mut c_int) {
        // SAFETY: HIP's callers pass null or a place for the result.
        unsafe { call::write(out, HIP_VERSION) }
    }

    "hip_4.2" unsafe fn hipRuntimeGetVersion(out: *mut c_int) {
        // SAFETY: HIP's callers pass null or a place for the result.
        unsafe { call::write(out, HIP_VERSION) }
    }

    "hip_4.2" fn hipCreateChannelDesc(
        x: c_int, y: c_int, z: c_int, w: c_int, f: hipChannelFormatKind,
    ) -> hipChannelFormatDesc {
        hipChannelFormatDesc { x, y, z, w, f }
    }
}
