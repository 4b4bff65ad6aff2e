//! The rest of HIP: exported so that programs link and start, and failing when called.
//!
//! To implement a function, delete its line and give its `entry!` the same version. None of these reads its
//! arguments, and in C's calling convention the caller clears them away, so none declares any.

use std::ffi::{c_char, c_uint, c_void};

use crate::call;

const HIPRTC_ERROR_INTERNAL_ERROR: c_uint = 11;

macro_rules! unsupported {
    // For a function that cannot return a `hipError_t`, and leaves it as the thread's last error.
    (-> $type:ty = $value:expr; $($version:literal $name:ident)*) => {
        entry! { $($version fn $name() -> $type {
            crate::call::run(stringify!($name), || Err(crate::call::unsupported(stringify!($name))));
            $value
        })* }
    };
    ($($version:literal $name:ident)*) => {
        entry! { $($version fn $name() -> crate::status::hipError_t { refuse(stringify!($name)) })* }
    };
}

/// As with every call, having no device is the first thing to report.
#[cold]
fn refuse(name: &'static str) -> crate::status::hipError_t {
    call::run(name, || crate::process::runtime().and(Err(call::unsupported(name))))
}

mod graphs;
mod textures;

unsupported! {
    "hip_4.3" hipDestroyExternalMemory
    "hip_4.3" hipDestroyExternalSemaphore
    "hip_4.3" hipExternalMemoryGetMappedBuffer
    "hip_4.3" hipImportExternalMemory
    "hip_4.3" hipImportExternalSemaphore
    "hip_7.2" hipLibraryGetKernel
    "hip_7.2" hipLibraryGetKernelCount
    "hip_7.2" hipLibraryLoadData
    "hip_7.2" hipLibraryLoadFromFile
    "hip_7.2" hipLibraryUnload
    "hip_6.4" hipLinkAddData
    "hip_6.4" hipLinkAddFile
    "hip_6.4" hipLinkComplete
    "hip_6.4" hipLinkCreate
    "hip_6.4" hipLinkDestroy
    "hip_4.2" hipModuleGetFunction
    "hip_7.1" hipModuleGetFunctionCount
    "hip_4.2" hipModuleGetGlobal
    "hip_4.2" hipModuleLoad
    "hip_4.2" hipModuleLoadData
    "hip_4.2" hipModuleLoadDataEx
    "hip_7.1" hipModuleLoadFatBinary
    "hip_4.2" hipModuleUnload
    "hip_4.2" hipProfilerStart
    "hip_4.2" hipProfilerStop
}

unsupported! {
    -> c_uint = HIPRTC_ERROR_INTERNAL_ERROR;
    "hip_4.2" hiprtcAddNameExpression
    "hip_4.2" hiprtcCompileProgram
    "hip_4.2" hiprtcCreateProgram
    "hip_4.2" hiprtcDestroyProgram
    "hip_5.3" hiprtcGetBitcode
    "hip_5.3" hiprtcGetBitcodeSize
    "hip_4.2" hiprtcGetCode
    "hip_4.2" hiprtcGetCodeSize
    "hip_4.2" hiprtcGetLoweredName
    "hip_4.2" hiprtcGetProgramLog
    "hip_4.2" hiprtcGetProgramLogSize
    "hip_4.2" hiprtcLinkAddData
    "hip_4.2" hiprtcLinkAddFile
    "hip_4.2" hiprtcLinkComplete
    "hip_4.2" hiprtcLinkCreate
    "hip_4.2" hiprtcLinkDestroy
    "hip_4.2" hiprtcVersion
}

unsupported! {
    -> *const c_char = c"not supported by hipshare".as_ptr();
    "hip_4.5" amd_dbgapi_get_build_name
    "hip_4.5" amd_dbgapi_get_git_hash
    "hip_4.2" hipApiName
    "hip_4.2" hipGetCmdName
    "hip_4.2" hiprtcGetErrorString
}

unsupported! {
    -> usize = 0;
    "hip_4.5" amd_dbgapi_get_build_id
}

unsupported! {
    -> () = ();
    "hip_4.2" __hipGetPCH
    "hip_5.3" hipRegisterTracerCallback
}

/// Refuses a call on external semaphores, of which HIP checks the array first.
fn refuse_semaphores(name: &str, semaphores: *const c_void) -> call::Result<()> {
    ensure!(!semaphores.is_null(), InvalidValue, "the array of semaphores is null");
    Err(call::unsupported(name))
}

entry! {
    "hip_4.3" fn hipSignalExternalSemaphoresAsync(semaphores: *const c_void) {
        refuse_semaphores("hipSignalExternalSemaphoresAsync", semaphores)
    }
    "hip_4.3" fn hipWaitExternalSemaphoresAsync(semaphores: *const c_void) {
        refuse_semaphores("hipWaitExternalSemaphoresAsync", semaphores)
    }
}
