//! What surrounds every call: its error becomes a code, and the thread's last error.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};

use crate::status::{hipError_t, hipErrorInvalidValue, hipErrorNotSupported, hipSuccess};

pub type Result<T> = std::result::Result<T, Error>;

/// A code for the caller, and a message with the cause and the remedy.
pub struct Error {
    code: hipError_t,
    message: String,
}

thread_local! {
    static LAST_CODE: Cell<hipError_t> = const { Cell::new(hipSuccess) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

/// The error for a bad argument.
pub fn invalid(message: impl Into<String>) -> Error {
    Error { code: hipErrorInvalidValue, message: message.into() }
}

/// The error for a function that is not implemented.
pub fn unsupported(name: &str) -> Error {
    let message =
        format!("hipshare does not implement {name}; its compatibility page lists the calls it has");
    Error { code: hipErrorNotSupported, message }
}

/// Stores a result where the caller asked for it.
///
/// # Safety
/// `out` is null or may be written.
pub unsafe fn write<T>(out: *mut T, value: T) -> Result<()> {
    if out.is_null() {
        return Err(invalid("the pointer for the result is null; pass the address of a variable"));
    }
    // SAFETY: the caller's promise.
    unsafe { out.write_unaligned(value) };
    Ok(())
}

/// Runs the body of the entry point `name`.
#[inline]
pub fn run(name: &'static str, body: impl FnOnce() -> Result<()>) -> hipError_t {
    let Err(error) = body() else { return hipSuccess };
    let message = CString::new(format!("{name}: {}", error.message)).unwrap_or_default();
    LAST_CODE.set(error.code);
    let _ = LAST_MESSAGE.try_with(|last| last.replace(message));
    error.code
}

entry! {
    "hip_4.2" fn hipGetLastError() -> hipError_t { LAST_CODE.replace(hipSuccess) }
    "hip_6.0" fn hipExtGetLastError() -> hipError_t { LAST_CODE.replace(hipSuccess) }
    "hip_4.2" fn hipPeekAtLastError() -> hipError_t { LAST_CODE.get() }
    "hipshare_1" fn hipshareGetLastErrorMessage() -> *const c_char {
        LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
    }
}
