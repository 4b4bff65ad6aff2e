//! `__device__` and `__constant__` variables.

use std::ffi::c_void;

use crate::call::Result;
use crate::pointers::Out;
use crate::process::CODE;
use crate::thread::current;

/// A variable's address and size on the current device.
pub fn variable(symbol: *const c_void) -> Result<(usize, usize)> {
    let (runtime, device) = current()?;
    CODE.variable(runtime, symbol as usize, device)
}

entry! {
    "hip_4.2" fn hipGetSymbolAddress(out: Out<*mut c_void>, symbol: *const c_void) {
        out.fill(|| Ok(variable(symbol)?.0 as *mut c_void))
    }

    "hip_4.2" fn hipGetSymbolSize(out: Out<usize>, symbol: *const c_void) { out.fill(|| Ok(variable(symbol)?.1)) }
}
