//! `__device__` and `__constant__` variables.

use std::ffi::c_void;

use crate::call::Result;
use crate::copies::{NOW, PER_THREAD, describe, later, submit};
use crate::pointers::Out;
use crate::process::CODE;
use crate::thread::{current, or_per_thread};
use crate::types::*;

/// A variable's address and size on the current device.
pub fn variable(symbol: *const c_void) -> Result<(usize, usize)> {
    let (runtime, device) = current()?;
    CODE.variable(runtime.kernels, symbol as usize, device)
}

entry! {
    "hip_4.2" fn hipGetSymbolAddress(out: Out<*mut c_void>, symbol: *const c_void) {
        out.fill(|| Ok(variable(symbol)?.0 as *mut c_void))
    }

    "hip_4.2" fn hipGetSymbolSize(out: Out<usize>, symbol: *const c_void) {
        out.fill(|| Ok(variable(symbol)?.1))
    }
}

/// The copies to and from a variable, which differ in their timing and in whether they take a stream.
macro_rules! copies {
    ($($version:literal $to:ident $from:ident($($stream:ident)?) $timing:expr;)*) => {
        entry! {$(
            $version unsafe fn $to(
                symbol: *const c_void, from: *const c_void, size: usize, offset: usize, kind: hipMemcpyKind,
                $($stream: hipStream_t)?
            ) {
                submit(describe::to_symbol(symbol, from, size, offset, kind)?, $timing)
            }

            $version unsafe fn $from(
                to: *mut c_void, symbol: *const c_void, size: usize, offset: usize, kind: hipMemcpyKind,
                $($stream: hipStream_t)?
            ) {
                submit(describe::from_symbol(to, symbol, size, offset, kind)?, $timing)
            }
        )*}
    };
}

copies! {
    "hip_4.2" hipMemcpyToSymbol hipMemcpyFromSymbol() NOW;
    "hip_5.2" hipMemcpyToSymbol_spt hipMemcpyFromSymbol_spt() PER_THREAD;
    "hip_4.2" hipMemcpyToSymbolAsync hipMemcpyFromSymbolAsync(stream) later(stream);
    "hip_5.3" hipMemcpyToSymbolAsync_spt hipMemcpyFromSymbolAsync_spt(stream) later(or_per_thread(stream));
}
