//! PyTorch's CPU storages, each in a buffer of its own.
//!
//! A tensor that is shared holds the buffer too, so the bytes outlive whatever is done to the storage.

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::sync::OnceLock;

use hipshare::Device;
use pyo3::prelude::*;

use super::c10::{DataPtr, Deleter, HostAllocator};
use crate::pool::find_device;

/// Serves the threads that have not asked for our memory.
static ORIGINAL: OnceLock<HostAllocator> = OnceLock::new();

thread_local! {
    /// Where this thread's new storages go.
    static DEVICE: Cell<Option<Device>> = const { Cell::new(None) };
}

/// Puts this thread's new CPU storages on `device`, or with `None` in PyTorch's own memory. Returns the
/// choice that this replaces.
#[pyfunction]
pub fn place_cpu_storages(py: Python<'_>, device: Option<i64>) -> PyResult<Option<usize>> {
    let device = device.map(|number| find_device(py, number)).transpose()?;
    install(py)?;
    Ok(DEVICE.replace(device).map(Device::native_index))
}

/// It holds the GIL throughout, so no other thread installs or forks meanwhile.
fn install(_attached: Python<'_>) -> PyResult<()> {
    if ORIGINAL.get().is_some() {
        return Ok(());
    }
    let found = HostAllocator::find()?;
    // SAFETY: `allocate` gives aligned bytes that are their own context, and `free` takes either kind.
    unsafe { ORIGINAL.get_or_init(|| found).replace_methods(allocate, raw_deleter) };
    Ok(())
}

unsafe extern "C-unwind" fn allocate(this: *mut c_void, size: usize) -> DataPtr {
    let original = ORIGINAL.wait();
    let Some(device) = DEVICE.get().filter(|_| size > 0) else {
        // SAFETY: `this` is the object that the method belongs to.
        return unsafe { (original.allocate)(this, size) };
    };
    match hipshare::binding::allocate_private(device, size) {
        Ok(address) => DataPtr::on_host(address.cast(), free),
        Err(error) => {
            let message = CString::new(format!("hipshare cannot allocate {size} bytes for PyTorch: {error}"));
            // SAFETY: PyTorch called this function, and expects it to fail with an exception.
            unsafe { original.throw(&message.unwrap_or_default()) }
        }
    }
}

/// oneDNN keeps bare addresses, and asks for this function when it frees one.
extern "C-unwind" fn raw_deleter(_this: *mut c_void) -> Option<Deleter> {
    Some(free)
}

unsafe extern "C-unwind" fn free(address: *mut c_void) {
    // SAFETY: PyTorch has finished with what `allocate` returned, and what is not ours came from the original.
    unsafe {
        if !hipshare::binding::free_if_raw(address.cast()) {
            (ORIGINAL.wait().deleter)(address);
        }
    }
}
