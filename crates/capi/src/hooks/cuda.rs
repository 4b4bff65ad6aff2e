//! What nvcc's objects call, under the names that `hip/detail/cuda/hooks.h` gives the calls.
//! Those that push and pop a launch's configuration are in `launch`.

use std::ffi::{c_char, c_void};

use hipshare_runtime::Image;
use hipshare_runtime::backend::Kind;

use super::fat_binary::{self, Handle};
use crate::call;
use crate::launch::Configuration;
use crate::pointers::Out;
use crate::status::{hipError_t, hipSuccess};
use crate::thread::{current, or_per_thread};
use crate::types::{dim3, hipStream_t};

// Later arguments that say nothing new are left out: in C's calling convention the caller clears them away.
entry! {
    "hipshare_1" unsafe fn __hipshareCudaRegisterFatBinary(wrapper: *const c_void) -> Handle {
        // SAFETY: the generated code passes its static wrapper, and unregisters it before it is unloaded.
        fat_binary::register(wrapper, unsafe { Image::new(Kind::Cuda, wrapper) })
    }

    "hipshare_1" fn __hipshareCudaRegisterFatBinaryEnd(_: Handle) -> () {}
    "hipshare_1" fn __hipshareCudaUnregisterFatBinary(handle: Handle) -> () { fat_binary::unregister(handle) }

    "hipshare_1" unsafe fn __hipshareCudaRegisterFunction(
        handle: Handle, stub: *const c_void, _: *const c_char, name: *const c_char,
    ) -> () {
        // SAFETY: the generated code passes a string literal.
        unsafe { fat_binary::add_symbol(handle, stub, name, true) }
    }

    "hipshare_1" unsafe fn __hipshareCudaRegisterVar(
        handle: Handle, shadow: *const c_void, _: *const c_char, name: *const c_char,
    ) -> () {
        // SAFETY: the generated code passes a string literal.
        unsafe { fat_binary::add_symbol(handle, shadow, name, false) }
    }

    "hipshare_1" unsafe fn __hipshareCudaRegisterManagedVar(
        handle: Handle, place: *mut *mut c_void, _: *const c_char, name: *const c_char,
    ) -> () {
        // SAFETY: the generated code passes a string literal and a static of its own.
        unsafe { fat_binary::add_managed(handle, place, name) }
    }

    /// Host code calls this before it first touches a managed variable.
    "hipshare_1" fn __hipshareCudaInitModule(handle: Handle) -> c_char {
        let bind = || current().and_then(|(runtime, device)| fat_binary::bind_managed(handle, runtime, device));
        (call::run("a __managed__ variable", bind) == hipSuccess).into()
    }

    /// A kernel's handle is its stub.
    "hipshare_1" fn __hipshareCudaGetKernel(out: Out<*const c_void>, stub: *const c_void) { out.set(stub) }

    "hipshare_1" unsafe fn __hipshareCudaLaunchKernel(
        stub: *const c_void, grid: dim3, block: dim3, arguments: *const *const c_void, shared: usize, stream: hipStream_t,
    ) -> hipError_t {
        // SAFETY: the generated code passes the kernel's arguments.
        call::run("a kernel launch", || unsafe { Configuration { grid, block, shared, stream }.launch(stub, arguments) })
    }

    "hipshare_1" unsafe fn __hipshareCudaLaunchKernel_ptsz(
        stub: *const c_void, grid: dim3, block: dim3, arguments: *const *const c_void, shared: usize, stream: hipStream_t,
    ) -> hipError_t {
        // SAFETY: as above.
        unsafe { __hipshareCudaLaunchKernel(stub, grid, block, arguments, shared, or_per_thread(stream)) }
    }
}
