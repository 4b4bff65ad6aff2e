//! What the code that `hipshare cc` generates for the cpu back end calls.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use hipshare_grid::image;
use hipshare_runtime::Image;
use hipshare_runtime::backend::Kind;

use super::fat_binary::{self, Handle};
use super::register_variable;
use crate::call::{self, Result};
use crate::launch::Configuration;
use crate::pointers::Out;
use crate::process::{CODE, started};

/// The stub of the kernel that a descriptor describes.
///
/// # Safety
/// `descriptor` is one that the generated code made.
unsafe fn stub_of(descriptor: *const c_void) -> Result<usize> {
    // SAFETY: the caller's promise.
    let kernel = unsafe { hipshare_grid::Kernel::from_raw(descriptor) };
    kernel.map(|kernel| kernel.stub()).map_err(|error| error!(NoBinaryForGpu, "{error}"))
}

/// # Safety
/// As for [`stub_of`], and the descriptor lasts until it is unregistered.
unsafe fn register(stub: usize, descriptor: *const c_void) {
    // SAFETY: the caller's promise.
    let (image, kernel) =
        unsafe { (Image::new(Kind::Cpu, descriptor), hipshare_grid::Kernel::from_raw(descriptor)) };
    let name = CString::new(kernel.map_or("", |kernel| kernel.name())).unwrap_or_default();
    CODE.add_kernel(stub, &image, &name);
}

/// Forgets a symbol, unless a fork may have left the registry locked.
fn unregister(host: usize, descriptor: Option<*const c_void>) {
    if !hipshare_os::fork::in_child() {
        CODE.remove(host, descriptor, started().map(|runtime| runtime.kernels));
    }
}

entry! {
    /// A descriptor that is refused here is reported when it is launched.
    "hipshare_1" unsafe fn __hipshareRegisterKernel(descriptor: *const c_void) -> () {
        // SAFETY: the generated code passes its static descriptor, and unregisters it before it is unloaded.
        let _ = unsafe { stub_of(descriptor).map(|stub| register(stub, descriptor)) };
    }

    "hipshare_1" unsafe fn __hipshareUnregisterKernel(descriptor: *const c_void) -> () {
        // SAFETY: as above.
        let _ = unsafe { stub_of(descriptor) }.map(|stub| unregister(stub, Some(descriptor)));
    }

    "hipshare_1" unsafe fn __hipshareLaunchKernel(descriptor: *const c_void, arguments: *const *const c_void) -> () {
        // SAFETY: as above, and the generated code passes the kernel's arguments.
        call::run("a kernel launch", || unsafe {
            let (configuration, stub) = (Configuration::pop()?, stub_of(descriptor)?);
            // Static constructors and destructors may launch a kernel that is not registered at that time.
            if !CODE.has_kernel(stub) {
                register(stub, descriptor);
            }
            configuration.launch(stub as *const c_void, arguments)
        });
    }

    "hipshare_1" fn __hipshareRegisterVariable(address: *const c_void, size: usize, _: *const c_char, managed: c_int) -> () {
        register_variable(address as usize, size, managed != 0);
    }

    /// Kernels call these two, once on each host thread. They give null if the process is out of addresses.
    "hipshare_1" unsafe fn __hipsharePlaceShared(name: *const c_char, size: usize, alignment: usize) -> *mut u8 {
        // SAFETY: the generated code passes a string literal.
        let name = unsafe { CStr::from_ptr(name) };
        let variable = hipshare_grid::SharedVariable { name, size: size.max(1), alignment };
        hipshare_grid::place_shared(variable, None).unwrap_or_default()
    }

    "hipshare_1" fn __hipshareDynamicShared() -> *mut u8 { hipshare_grid::dynamic_shared().unwrap_or_default() }

    /// On the vector route these two stand for AMD's hooks, and the code uses AMD's for the rest.
    "hipshare_1" unsafe fn __hipshareRegisterImage(image: *const c_void) -> Handle {
        // SAFETY: the generated code passes its static image, and unregisters it before it is unloaded.
        fat_binary::register(image, unsafe { Image::new(Kind::Cpu, image) })
    }

    /// Host code reaches the variable through `place`.
    "hipshare_1" unsafe fn __hipshareRegisterManaged(
        image: Handle, place: Out<*mut c_void>, _: *const c_void, name: *const c_char,
    ) -> () {
        // SAFETY: the handle is the image's address, and the name is a string literal.
        let found = unsafe { image::Image::from_raw(image.cast()).ok().flatten().and_then(|it| it.variable(CStr::from_ptr(name))) };
        if let Some((address, size)) = found {
            place.offer(address as *mut c_void);
            fat_binary::own_symbol(image, address);
            register_variable(address, size, true);
        }
    }

    "hipshare_1" fn __hipshareUnregisterVariable(address: *const c_void) -> () { unregister(address as usize, None) }
}
