//! What clang's objects for AMD GPUs call, whether `hipshare cc` or AMD's hipcc made them.

use std::ffi::{c_char, c_void};

use hipshare_runtime::Image;
use hipshare_runtime::backend::Kind;

use super::fat_binary::{self, Handle};
use crate::pointers::Out;

// Later arguments are left out: in C's calling convention the caller clears them away.
entry! {
    "hip_4.2" unsafe fn __hipRegisterFatBinary(wrapper: *const c_void) -> Handle {
        // SAFETY: the generated code passes its static wrapper, and unregisters it before it is unloaded.
        fat_binary::register(wrapper, unsafe { Image::new(Kind::Amd, wrapper) })
    }

    "hip_4.2" fn __hipUnregisterFatBinary(handle: Handle) -> () { fat_binary::unregister(handle) }

    "hip_4.2" unsafe fn __hipRegisterFunction(handle: Handle, stub: *const c_void, _: *const c_char, name: *const c_char) -> () {
        // SAFETY: the generated code passes a string literal.
        unsafe { fat_binary::add_symbol(handle, stub, name, true) }
    }

    "hip_4.2" unsafe fn __hipRegisterVar(handle: Handle, shadow: *const c_void, _: *const c_char, name: *const c_char) -> () {
        // SAFETY: the generated code passes a string literal.
        unsafe { fat_binary::add_symbol(handle, shadow, name, false) }
    }

    /// Host code reaches the variable through `place`, and says nothing first. So it stays where its first value is,
    /// and the GPU comes to it.
    "hip_4.2" unsafe fn __hipRegisterManagedVar(
        handle: Handle, place: Out<*mut c_void>, first_value: *mut c_void, name: *const c_char, size: usize,
    ) -> () {
        place.offer(first_value);
        // SAFETY: the generated code passes a string literal and a static of its own.
        unsafe { fat_binary::add_in_place(handle, first_value as usize, size, name) }
    }

    "hip_4.2" fn __hipRegisterSurface() -> () {}
    "hip_4.2" fn __hipRegisterTexture() -> () {}
}
