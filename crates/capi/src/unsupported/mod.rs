//! The rest of HIP: exported so that programs link and start, and failing when called.
//!
//! To implement a function, delete its line and give its `entry!` the same version. None of these reads its
//! arguments, and in C's calling convention the caller clears them away, so none declares any.

use std::ffi::{c_char, c_void};

use crate::call;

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
    "hip_4.2" hipProfilerStart
    "hip_4.2" hipProfilerStop
}

unsupported! {
    -> *const c_char = c"not supported by hipshare".as_ptr();
    "hip_4.5" amd_dbgapi_get_build_name
    "hip_4.5" amd_dbgapi_get_git_hash
    "hip_4.2" hipApiName
    "hip_4.2" hipGetCmdName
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
