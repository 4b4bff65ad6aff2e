//! The rest of HIP: exported so that programs link and start, and failing when called.
//!
//! To implement a function, delete its line and give its `entry!` the same version. None of these reads its
//! arguments, and in C's calling convention the caller clears them away, so none declares any.

use std::ffi::{c_char, c_int, c_uint};

use crate::call;

const HIPRTC_ERROR_INTERNAL_ERROR: c_uint = 11;

macro_rules! unsupported {
    // For a function that cannot return a `hipError_t`, and leaves it as the thread's last error.
    (-> $type:ty = $value:expr; $($version:literal $name:ident)*) => {
        entry! { $($version fn $name() -> $type { refuse(stringify!($name)); $value })* }
    };
    ($($version:literal $name:ident)*) => {
        entry! { $($version fn $name() -> crate::status::hipError_t { refuse(stringify!($name)) })* }
    };
}

#[cold]
fn refuse(name: &'static str) -> crate::status::hipError_t {
    call::run(name, || Err(call::unsupported(name)))
}

mod graphs;
mod memory;
mod textures;

unsupported! {
    "hip_4.2" _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j
    "hip_4.2" _Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_
    "hip_4.2" hipChooseDevice
    "hip_4.2" hipChooseDeviceR0000
    "hip_6.0" hipChooseDeviceR0600
    "hip_4.2" hipConfigureCall
    "hip_4.2" hipCtxCreate
    "hip_4.2" hipCtxDestroy
    "hip_4.2" hipCtxDisablePeerAccess
    "hip_4.2" hipCtxEnablePeerAccess
    "hip_4.2" hipCtxGetApiVersion
    "hip_4.2" hipCtxGetCacheConfig
    "hip_4.2" hipCtxGetCurrent
    "hip_4.2" hipCtxGetDevice
    "hip_4.2" hipCtxGetFlags
    "hip_4.2" hipCtxGetSharedMemConfig
    "hip_4.2" hipCtxPopCurrent
    "hip_4.2" hipCtxPushCurrent
    "hip_4.2" hipCtxSetCacheConfig
    "hip_4.2" hipCtxSetCurrent
    "hip_4.2" hipCtxSetSharedMemConfig
    "hip_4.2" hipCtxSynchronize
    "hip_4.3" hipDestroyExternalMemory
    "hip_4.3" hipDestroyExternalSemaphore
    "hip_4.2" hipDeviceComputeCapability
    "hip_4.2" hipDeviceGetByPCIBusId
    "hip_4.2" hipDeviceGetCacheConfig
    "hip_4.2" hipDeviceGetLimit
    "hip_4.2" hipDeviceGetP2PAttribute
    "hip_4.2" hipDeviceGetPCIBusId
    "hip_4.2" hipDeviceGetSharedMemConfig
    "hip_4.2" hipDevicePrimaryCtxGetState
    "hip_4.2" hipDevicePrimaryCtxRelease
    "hip_4.2" hipDevicePrimaryCtxReset
    "hip_4.2" hipDevicePrimaryCtxRetain
    "hip_4.2" hipDevicePrimaryCtxSetFlags
    "hip_4.2" hipDeviceReset
    "hip_4.2" hipDeviceSetCacheConfig
    "hip_5.3" hipDeviceSetLimit
    "hip_4.2" hipDeviceSetSharedMemConfig
    "hip_6.5" hipDrvLaunchKernelEx
    "hip_6.4" hipEventRecordWithFlags
    "hip_4.2" hipExtGetLinkTypeAndHopCount
    "hip_4.2" hipExtLaunchKernel
    "hip_4.2" hipExtLaunchMultiKernelMultiDevice
    "hip_4.2" hipExtModuleLaunchKernel
    "hip_4.2" hipExtStreamCreateWithCUMask
    "hip_4.2" hipExtStreamGetCUMask
    "hip_4.3" hipExternalMemoryGetMappedBuffer
    "hip_4.2" hipFuncGetAttribute
    "hip_4.2" hipFuncGetAttributes
    "hip_4.2" hipFuncSetAttribute
    "hip_4.2" hipFuncSetCacheConfig
    "hip_4.2" hipFuncSetSharedMemConfig
    "hip_4.2" hipGetDeviceFlags
    "hip_4.2" hipGetDeviceProperties
    "hip_4.2" hipGetDevicePropertiesR0000
    "hip_7.1" hipGetDriverEntryPoint
    "hip_7.1" hipGetDriverEntryPoint_spt
    "hip_6.2" hipGetFuncBySymbol
    "hip_6.1" hipGetProcAddress
    "hip_4.2" hipHccModuleLaunchKernel
    "hip_4.3" hipImportExternalMemory
    "hip_4.3" hipImportExternalSemaphore
    "hip_4.2" hipLaunchByPtr
    "hip_4.2" hipLaunchCooperativeKernel
    "hip_4.2" hipLaunchCooperativeKernelMultiDevice
    "hip_5.2" hipLaunchCooperativeKernel_spt
    "hip_6.5" hipLaunchKernelExC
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
    "hip_5.5" hipModuleLaunchCooperativeKernel
    "hip_5.5" hipModuleLaunchCooperativeKernelMultiDevice
    "hip_4.2" hipModuleLaunchKernel
    "hip_4.2" hipModuleLoad
    "hip_4.2" hipModuleLoadData
    "hip_4.2" hipModuleLoadDataEx
    "hip_7.1" hipModuleLoadFatBinary
    "hip_4.2" hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
    "hip_4.2" hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    "hip_4.2" hipModuleOccupancyMaxPotentialBlockSize
    "hip_4.2" hipModuleOccupancyMaxPotentialBlockSizeWithFlags
    "hip_4.2" hipModuleUnload
    "hip_4.2" hipOccupancyMaxActiveBlocksPerMultiprocessor
    "hip_4.2" hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    "hip_4.2" hipOccupancyMaxPotentialBlockSize
    "hip_4.2" hipProfilerStart
    "hip_4.2" hipProfilerStop
    "hip_4.2" hipSetDeviceFlags
    "hip_6.2" hipSetValidDevices
    "hip_4.2" hipSetupArgument
    "hip_4.3" hipSignalExternalSemaphoresAsync
    "hip_4.2" hipStreamAddCallback
    "hip_5.3" hipStreamAddCallback_spt
    "hip_6.4" hipStreamBatchMemOp
    "hip_7.1" hipStreamGetAttribute
    "hip_5.2" hipStreamGetFlags_spt
    "hip_7.1" hipStreamGetId
    "hip_5.2" hipStreamGetPriority_spt
    "hip_7.1" hipStreamSetAttribute
    "hip_4.4" hipStreamWaitValue32
    "hip_4.4" hipStreamWaitValue64
    "hip_4.4" hipStreamWriteValue32
    "hip_4.4" hipStreamWriteValue64
    "hip_4.3" hipWaitExternalSemaphoresAsync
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
    "hip_4.2" hipKernelNameRef
    "hip_4.2" hipKernelNameRefByPtr
    "hip_4.2" hiprtcGetErrorString
}

unsupported! {
    -> c_int = -1;
    "hip_4.2" hipGetStreamDeviceId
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
