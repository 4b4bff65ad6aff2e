//! This library's functions, by name.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

use crate::call::Result;
use crate::pointers::{Out, text};
use crate::types::*;

/// The functions that HIP 6 gave a new name, with [`RENAMED_SUFFIX`], for its new `hipDeviceProp_t`.
const RENAMED: [&[u8]; 2] = [b"hipGetDeviceProperties", b"hipChooseDevice"];
const RENAMED_SUFFIX: &str = "R0600";
const RENAMED_SINCE: c_int = 600;

/// The export `name` of this very library, whatever else the process has loaded.
fn export(name: &CStr) -> Option<*mut c_void> {
    let home = |address: *const c_void| {
        let mut found = MaybeUninit::uninit();
        // SAFETY: it takes any address, and fills the structure in if it succeeds.
        unsafe { (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init()) }
    };
    let own = home(export as *const c_void)?;
    // SAFETY: both names are C strings. This library is loaded already, and is never unloaded.
    let address = unsafe {
        let library = libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))?
    };
    // The search goes on into the C library.
    home(address).is_some_and(|found| found.dli_fbase == own.dli_fbase).then_some(address)
}

/// # Safety
/// `name` is null or a C string.
unsafe fn look_up(
    name: *const c_char,
    out: Out<*mut c_void>,
    version: c_int,
    flags: u64,
    status: Out<c_uint>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let name = unsafe { text(name, "the function's name")? };
    ensure!(
        flags <= hipEnablePerThreadDefaultStream.into(),
        InvalidValue,
        "{flags:#x} chooses no default stream"
    );
    let suffix = match version >= RENAMED_SINCE && RENAMED.contains(&name.to_bytes()) {
        true => RENAMED_SUFFIX,
        false if flags == u64::from(hipEnablePerThreadDefaultStream) => "_spt",
        false => "",
    };
    out.fill_address(|| {
        let variant = CString::new([name.to_bytes(), suffix.as_bytes()].concat()).unwrap_or_default();
        let found = export(&variant).or_else(|| export(name));
        status.offer(found.map_or(HIP_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, |_| HIP_GET_PROC_ADDRESS_SUCCESS));
        Ok(found.ok_or_else(|| error!(InvalidValue, "HIP has no function {name:?}"))? as usize)
    })
}

// The two kinds of status have the same values.
entry! {
    "hip_6.1" unsafe fn hipGetProcAddress(
        name: *const c_char, out: Out<*mut c_void>, version: c_int, flags: u64,
        status: Out<hipDriverProcAddressQueryResult>,
    ) {
        // SAFETY: HIP's callers pass a C string.
        unsafe { look_up(name, out, version, flags, status) }
    }

    "hip_7.1" unsafe fn hipGetDriverEntryPoint(
        name: *const c_char, out: Out<*mut c_void>, flags: u64, status: Out<hipDriverEntryPointQueryResult>,
    ) {
        // SAFETY: HIP's callers pass a C string.
        unsafe { look_up(name, out, HIP_VERSION, flags, status) }
    }

    "hip_7.1" unsafe fn hipGetDriverEntryPoint_spt(
        name: *const c_char, out: Out<*mut c_void>, flags: u64, status: Out<hipDriverEntryPointQueryResult>,
    ) {
        let flags =
            if flags == u64::from(hipEnableDefault) { hipEnablePerThreadDefaultStream.into() } else { flags };
        // SAFETY: HIP's callers pass a C string.
        unsafe { look_up(name, out, HIP_VERSION, flags, status) }
    }
}
