//! Calls whose answers need no device: error texts, versions and channel descriptions.

use std::ffi::{CStr, c_char, c_int};

use crate::call::Result;
use crate::pointers::Out;
use crate::status::{self, hipError_t};
use crate::types::{HIP_VERSION, hipChannelFormatDesc, hipChannelFormatKind};

/// Stores the text of `code`. An unknown code is an error.
fn write_text(out: Out<*const c_char>, code: hipError_t, text: Option<&'static CStr>) -> Result<()> {
    let text =
        text.ok_or_else(|| error!(InvalidValue, "{code} is no hipError_t; pass what a call returned"))?;
    out.set(text.as_ptr())
}

entry! {
    "hip_4.2" fn hipGetErrorName(code: hipError_t) -> *const c_char {
        status::name(code).unwrap_or(c"hipErrorUnknown").as_ptr()
    }

    "hip_4.2" fn hipGetErrorString(code: hipError_t) -> *const c_char {
        status::description(code).unwrap_or(c"unknown error").as_ptr()
    }

    "hip_5.3" fn hipDrvGetErrorName(code: hipError_t, out: Out<*const c_char>) {
        write_text(out, code, status::name(code))
    }

    "hip_5.3" fn hipDrvGetErrorString(code: hipError_t, out: Out<*const c_char>) {
        write_text(out, code, status::description(code))
    }

    "hip_4.2" fn hipDriverGetVersion(out: Out<c_int>) alias "hip_4.2" hipRuntimeGetVersion {
        out.set(HIP_VERSION)
    }

    "hip_4.2" fn hipCreateChannelDesc(
        x: c_int, y: c_int, z: c_int, w: c_int, f: hipChannelFormatKind,
    ) -> hipChannelFormatDesc {
        hipChannelFormatDesc { x, y, z, w, f }
    }
}
