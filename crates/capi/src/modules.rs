//! Code objects: modules, and libraries, which are the same under other names. A `hipKernel_t` is a function.

use std::ffi::{CStr, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hipshare_code::Object;
use hipshare_runtime::backend::Variable;
use hipshare_runtime::{Code, FunctionHandle, ModuleHandle, refused_object};

use crate::call::Result;
use crate::jit_options::JitOptions;
use crate::pointers::{In, Out, handle, text};
use crate::process::{CODE, runtime};
use crate::thread::current;
use crate::types::*;

/// A name that is neither null nor empty.
///
/// # Safety
/// As for [`text`].
unsafe fn name_at<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise.
    let name = unsafe { text(start, what)? };
    ensure!(!name.is_empty(), InvalidValue, "{what} is empty");
    Ok(name)
}

fn load(out: Out<hipModule_t>, read: impl FnOnce() -> Result<Object>) -> Result<()> {
    let (runtime, device) = current()?;
    // SAFETY: its checksum is right, and what it does is the C program's business.
    out.fill_handle(|| unsafe { CODE.load_module(runtime.kernels, device, read()?) })
}

/// # Safety
/// `path` is null or a C string.
unsafe fn read_file(path: *const c_char) -> Result<Object> {
    // SAFETY: the caller's promise.
    let path = Path::new(OsStr::from_bytes(unsafe { name_at(path, "the file's name")? }.to_bytes()));
    Object::read_file(path).map_err(|refusal| refused_object(format_args!("{path:?}"), refusal))
}

fn read_memory(image: *const c_void) -> Result<Object> {
    ensure!(!image.is_null(), InvalidValue, "the image is null");
    let origin = format_args!("the image at {image:p}");
    Object::read_memory(image.addr()).map_err(|refusal| refused_object(origin, refusal))
}

/// A null handle and a stale one have different codes.
fn module(module: hipModule_t) -> Result<ModuleHandle> {
    runtime()?;
    ensure!(!module.is_null(), InvalidHandle, "the module is null");
    Ok(handle(module))
}

/// The same, for the calls on libraries that have yet another.
fn library(library: hipLibrary_t) -> Result<ModuleHandle> {
    module(library).map_err(|error| error.recode(Code::InvalidHandle, Code::InvalidValue))
}

fn module_of(kernel: hipKernel_t) -> Result<ModuleHandle> {
    runtime()?;
    ensure!(!kernel.is_null(), InvalidValue, "the kernel is null");
    CODE.module_of(handle(kernel))
}

fn function(module: ModuleHandle, name: &CStr) -> Result<FunctionHandle> {
    let ((runtime, device), function) = (current()?, CODE.function(module, name)?);
    CODE.kernel(runtime.kernels, function.0 as usize, device).map(|_| function)
}

/// # Safety
/// `out` is null, or has room for `most` handles.
unsafe fn list_functions(out: Out<hipFunction_t>, most: c_uint, module: ModuleHandle) -> Result<()> {
    out.require()?;
    for (index, (_, function)) in CODE.functions(module)?.into_iter().take(most as usize).enumerate() {
        // SAFETY: the caller's promise.
        unsafe { out.element(index) }.offer(function.0 as hipFunction_t);
    }
    Ok(())
}

/// # Safety
/// `name` is null or a C string.
unsafe fn variable(
    (out, size): (Out<hipDeviceptr_t>, Out<usize>),
    owner: hipModule_t,
    name: *const c_char,
    must_be_managed: bool,
) -> Result<()> {
    let (runtime, device) = current()?;
    ensure!(!out.is_null() || !size.is_null(), InvalidValue, "the pointers for both results are null");
    // SAFETY: the caller's promise.
    let name = unsafe { name_at(name, "the variable's name")? };
    let Variable { address, size: bytes, is_managed } =
        CODE.module_variable(runtime.kernels, module(owner)?, device, name)?;
    ensure!(is_managed || !must_be_managed, NotFound, "{name:?} is not __managed__; use hipLibraryGetGlobal");
    out.offer(address as hipDeviceptr_t);
    size.offer(bytes);
    Ok(())
}

entry! {
    "hip_4.2" unsafe fn hipModuleLoad(out: Out<hipModule_t>, path: *const c_char) {
        // SAFETY: HIP's callers pass a C string.
        load(out, || unsafe { read_file(path) })
    }

    "hip_4.2" fn hipModuleLoadData(out: Out<hipModule_t>, image: *const c_void)
    alias "hip_7.1" hipModuleLoadFatBinary {
        load(out, || read_memory(image))
    }

    "hip_4.2" unsafe fn hipModuleLoadDataEx(
        out: Out<hipModule_t>, image: *const c_void, count: c_uint, options: In<hipJitOption>, values: In<usize>,
    ) {
        // SAFETY: HIP's callers count their options.
        load(out, || unsafe { JitOptions::read(count, options, values) }.and_then(|_| read_memory(image)))
    }

    "hip_7.2" unsafe fn hipLibraryLoadData(
        out: Out<hipLibrary_t>, image: *const c_void, options: In<hipJitOption>, values: In<usize>, count: c_uint,
    ) {
        // SAFETY: HIP's callers count their options. The library's own follow, and are hints.
        load(out, || unsafe { JitOptions::read(count, options, values) }.and_then(|_| read_memory(image)))
    }

    "hip_7.2" unsafe fn hipLibraryLoadFromFile(
        out: Out<hipLibrary_t>, path: *const c_char, options: In<hipJitOption>, values: In<usize>, count: c_uint,
    ) {
        // SAFETY: as above, and they pass a C string.
        let loaded = load(out, || unsafe { JitOptions::read(count, options, values).and_then(|_| read_file(path)) });
        loaded.map_err(|error| error.recode(Code::FileNotFound, Code::InvalidValue))
    }

    "hip_4.2" fn hipModuleUnload(unwanted: hipModule_t) alias "hip_7.2" hipLibraryUnload {
        CODE.unload_module(runtime()?.kernels, module(unwanted)?)
    }

    "hip_7.2" fn hipLibraryGetModule(out: Out<hipModule_t>, owner: hipLibrary_t) {
        out.fill(|| CODE.functions(module(owner)?).map(|_| owner))
    }

    "hip_4.2" unsafe fn hipModuleGetFunction(out: Out<hipFunction_t>, owner: hipModule_t, name: *const c_char) {
        // SAFETY: HIP's callers pass a C string.
        let name = unsafe { name_at(name, "the kernel's name")? };
        out.fill_handle(|| function(module(owner)?, name))
    }

    "hip_7.2" unsafe fn hipLibraryGetKernel(out: Out<hipKernel_t>, owner: hipLibrary_t, name: *const c_char) {
        // SAFETY: HIP's callers pass a C string.
        out.fill_handle(|| function(library(owner)?, unsafe { text(name, "the kernel's name")? }))
    }

    "hip_7.1" fn hipModuleGetFunctionCount(out: Out<c_uint>, owner: hipModule_t) {
        out.fill(|| Ok(CODE.functions(module(owner)?)?.len() as c_uint))
    }

    "hip_7.2" fn hipLibraryGetKernelCount(out: Out<c_uint>, owner: hipLibrary_t) {
        out.fill(|| Ok(CODE.functions(library(owner)?)?.len() as c_uint))
    }

    "hip_7.17" unsafe fn hipModuleEnumerateFunctions(list: Out<hipFunction_t>, most: c_uint, owner: hipModule_t) {
        // SAFETY: HIP's callers give their array's length.
        unsafe { list_functions(list, most, module(owner)?) }
    }

    "hip_7.2" unsafe fn hipLibraryEnumerateKernels(list: Out<hipKernel_t>, most: c_uint, owner: hipLibrary_t) {
        // SAFETY: as above.
        unsafe { list_functions(list, most, library(owner)?) }
    }

    "hip_4.2" unsafe fn hipModuleGetGlobal(
        out: Out<hipDeviceptr_t>, size: Out<usize>, owner: hipModule_t, name: *const c_char,
    ) alias "hip_7.2" hipLibraryGetGlobal {
        // SAFETY: HIP's callers pass a C string.
        unsafe { variable((out, size), owner, name, false) }
    }

    "hip_7.2" unsafe fn hipLibraryGetManaged(
        out: Out<hipDeviceptr_t>, size: Out<usize>, owner: hipLibrary_t, name: *const c_char,
    ) {
        // SAFETY: as above.
        unsafe { variable((out, size), owner, name, true) }
    }

    "hip_7.2" fn hipKernelGetFunction(out: Out<hipFunction_t>, kernel: hipKernel_t) {
        out.fill(|| module_of(kernel).map(|_| kernel))
    }

    "hip_7.2" fn hipKernelGetLibrary(out: Out<hipLibrary_t>, kernel: hipKernel_t) {
        out.fill_handle(|| module_of(kernel))
    }

    "hip_7.2" fn hipKernelGetName(name: Out<*const c_char>, kernel: hipKernel_t) {
        name.fill(|| module_of(kernel).map(|_| CODE.kernel_name(kernel as usize)))
    }
}
