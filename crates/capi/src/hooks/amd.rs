//! What hipcc's objects call. Kernels for an AMD GPU are known only so that a launch can say to recompile.

use std::ffi::{c_char, c_void};

use hipshare_runtime::Image;

use super::fat_binary::{self, Handle};

// Later arguments are left out: in C's calling convention the caller clears them away.
entry! {
    "hip_4.2" fn __hipRegisterFatBinary(wrapper: *const c_void) -> Handle { fat_binary::register(wrapper, Image::for_amd()) }
    "hip_4.2" fn __hipUnregisterFatBinary(handle: Handle) -> () { fat_binary::unregister(handle) }

    "hip_4.2" unsafe fn __hipRegisterFunction(handle: Handle, stub: *const c_void, _: *const c_char, name: *const c_char) -> () {
        // SAFETY: the generated code passes a string literal.
        unsafe { fat_binary::add_symbol(handle, stub, name, true) }
    }

    "hip_4.2" unsafe fn __hipRegisterVar(handle: Handle, shadow: *const c_void, _: *const c_char, name: *const c_char) -> () {
        // SAFETY: the generated code passes a string literal.
        unsafe { fat_binary::add_symbol(handle, shadow, name, false) }
    }

    /// Host code reaches the variable through `place`. No kernel can, so its initial value will serve.
    "hip_4.2" fn __hipRegisterManagedVar(_: Handle, place: crate::pointers::Out<*mut c_void>, initial: *mut c_void) -> () {
        place.offer(initial);
    }

    "hip_4.2" fn __hipRegisterSurface() -> () {}
    "hip_4.2" fn __hipRegisterTexture() -> () {}
}
