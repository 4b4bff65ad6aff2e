//! PyTorch's CPU storages, each in a buffer of its own.
//!
//! A tensor that is shared holds the buffer too, so the bytes outlive whatever is done to the storage.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use hipshare::{Buffer, Device};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use super::c10::{DataPtr, Deleter, HostAllocator};
use crate::pool::find_device;

type Buffers = BTreeMap<usize, Buffer>;

/// Serves the threads that have not asked for our memory.
static ORIGINAL: OnceLock<HostAllocator> = OnceLock::new();
/// What PyTorch holds, by address. No other lock is taken under this one, and no buffer is dropped. It is
/// the standard library's lock, which a forked child can release without the parent's waiting threads.
static BUFFERS: Mutex<Buffers> = Mutex::new(BTreeMap::new());

thread_local! {
    /// Where this thread's new storages go.
    static DEVICE: Cell<Option<Device>> = const { Cell::new(None) };
    /// A child frees the storages that it inherits, so a fork waits until the table is whole.
    static HELD_FOR_FORK: Cell<Option<MutexGuard<'static, Buffers>>> = const { Cell::new(None) };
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
    // SAFETY: the handlers are plain functions, and Python never unloads an extension.
    if unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) } != 0 {
        return Err(PyMemoryError::new_err("there is no memory to register the allocator's fork handlers"));
    }
    // SAFETY: `allocate` gives aligned bytes that are their own context, and `free` takes either kind.
    unsafe { ORIGINAL.get_or_init(|| found).replace_methods(allocate, raw_deleter) };
    Ok(())
}

fn buffers() -> MutexGuard<'static, Buffers> {
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD_FOR_FORK.set(Some(buffers()));
}

extern "C" fn after_fork() {
    HELD_FOR_FORK.set(None);
}

unsafe extern "C-unwind" fn allocate(this: *mut c_void, size: usize) -> DataPtr {
    let original = ORIGINAL.wait();
    let Some(device) = DEVICE.get().filter(|_| size > 0) else {
        // SAFETY: `this` is the object that the method belongs to.
        return unsafe { (original.allocate)(this, size) };
    };
    match new_buffer(device, size) {
        Ok(buffer) => {
            let address = buffer.as_ptr();
            buffers().insert(address.addr(), buffer);
            DataPtr::on_host(address.cast(), free)
        }
        Err(error) => {
            let message = CString::new(format!("hipshare cannot allocate {size} bytes for PyTorch: {error}"));
            // SAFETY: PyTorch called this function, and expects it to fail with an exception.
            unsafe { original.throw(&message.unwrap_or_default()) }
        }
    }
}

fn new_buffer(device: Device, size: usize) -> hipshare::Result<Buffer> {
    let buffer = hipshare::binding::allocate_private(device, size)?;
    // The default stream may still be using these bytes for their last owner.
    buffer.bytes().synchronize(Duration::MAX)?;
    Ok(buffer)
}

/// oneDNN keeps bare addresses, and asks for this function when it frees one.
extern "C-unwind" fn raw_deleter(_this: *mut c_void) -> Option<Deleter> {
    Some(free)
}

unsafe extern "C-unwind" fn free(address: *mut c_void) {
    let buffer = buffers().remove(&address.addr());
    if buffer.is_none() {
        // SAFETY: PyTorch frees what `allocate` returned, and what is not ours came from the original.
        unsafe { (ORIGINAL.wait().deleter)(address) };
    }
}
