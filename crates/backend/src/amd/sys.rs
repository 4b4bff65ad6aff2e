//! The types, constants and entry points of AMD's runtime, as far as they are used here. They are the same from
//! ROCm 6.3 to 7.2. Those that start with `hsa_` are ROCr's, which is the layer below HIP.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::status::Status;
use crate::Address;
pub(super) use crate::gpu::Handle;
use crate::gpu::entry_points;

pub(super) const POSIX_DESCRIPTOR: c_int = 1;
/// `hipMemcpyDefault`.
pub(super) const INFERRED: c_int = 4;

/// `hipMemAllocationProp`.
#[repr(C)]
#[derive(Default)]
pub(super) struct AllocationProperties {
    pub kind: c_int,
    pub handle_types: c_int,
    pub location_kind: c_int,
    pub device: c_int,
    pub unused: [usize; 2],
}

/// `hipPointerAttribute_t`.
#[repr(C)]
#[derive(Default)]
pub(super) struct PointerAttributes {
    pub memory: c_int,
    pub device: c_int,
    pub on_device: Address,
    /// Null for a device's memory.
    pub on_host: Address,
    pub is_managed: c_int,
    pub flags: c_uint,
}

/// The start of `hsa_amd_pointer_info_t`.
#[repr(C)]
#[derive(Default)]
pub(super) struct PointerInfo {
    pub size: u32,
    pub between: [u32; 9],
    pub owner: Handle,
}

/// `hipDeviceProp_tR0600`.
#[repr(C, align(8))]
pub(super) struct DeviceProperties {
    pub name: [u8; 256],
    pub uuid: [u8; 16],
    _between: [u8; 888],
    pub architecture: [u8; 256],
    _rest: [u8; 56],
}

/// `hipFunctionLaunchParams`.
#[repr(C)]
pub(super) struct Launch {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub dynamic_shared: c_uint,
    pub stream: Handle,
    pub arguments: *const *const c_void,
}

/// `hsa_amd_memory_access_desc_t`.
#[repr(C)]
pub(super) struct AccessDescription {
    pub permissions: c_int,
    pub agent: Handle,
}

/// Is given each of ROCr's agents or pools, and the caller's pointer.
pub(super) type Visitor = unsafe extern "C" fn(Handle, *mut c_void) -> Status;

const _: () = {
    assert!(size_of::<AllocationProperties>() == 32 && size_of::<PointerAttributes>() == 32);
    assert!(size_of::<DeviceProperties>() == 1472 && size_of::<Launch>() == 56);
};

entry_points! {
    hipInit(c_uint);
    hipGetLastError();
    hipDrvGetErrorString(Status, *mut *const c_char);
    hipGetDeviceCount(*mut c_int);
    hipGetDevice(*mut c_int);
    hipSetDevice(c_int);
    hipGetDevicePropertiesR0600(*mut DeviceProperties, c_int);
    hipDeviceGetAttribute(*mut c_int, c_int, c_int);
    hipDeviceTotalMem(*mut usize, c_int);
    hipDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    hipDeviceGetP2PAttribute(*mut c_int, c_int, c_int, c_int);
    hipDeviceGetLimit(*mut usize, c_int);
    hipDeviceSetLimit(c_int, usize);
    hipDeviceSynchronize();

    hipMemGetInfo(*mut usize, *mut usize);
    hipMemCreate(*mut Handle, usize, *const AllocationProperties, u64);
    hipMemRelease(Handle);
    hipMemExportToShareableHandle(*mut c_int, Handle, c_int, u64);
    hipMemImportFromShareableHandle(*mut Handle, usize, c_int);
    hipMemAddressReserve(*mut Address, usize, usize, Address, u64);
    hipMemAddressFree(Address, usize);
    hipMemMap(Address, usize, usize, Handle, u64);
    hipMemUnmap(Address, usize);
    hipMemGetAddressRange(*mut Address, *mut usize, Address);
    hipHostMalloc(*mut Address, usize, c_uint);
    hipHostFree(Address);
    hipMallocManaged(*mut Address, usize, c_uint);
    hipFree(Address);
    hipMemAdvise(Address, usize, c_int, c_int);
    hipMemPrefetchAsync(Address, usize, c_int, Handle);
    hipHostRegister(Address, usize, c_uint);
    hipHostUnregister(Address);
    hipHostGetDevicePointer(*mut Address, Address, c_uint);
    hipPointerGetAttributes(*mut PointerAttributes, Address);
    hipPointerGetAttribute(*mut Address, c_int, Address);

    hipStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    hipStreamGetPriority(Handle, *mut c_int);
    hipStreamQuery(Handle);
    hipStreamWaitEvent(Handle, Handle, c_uint);
    hipStreamWriteValue32(Handle, Address, u32, c_uint);
    hipStreamWriteValue64(Handle, Address, u64, c_uint);
    hipStreamWaitValue64(Handle, Address, u64, c_uint, u64);
    hipStreamIsCapturing(Handle, *mut c_int);
    hipThreadExchangeStreamCaptureMode(*mut c_int);
    hipEventCreateWithFlags(*mut Handle, c_uint);
    hipEventDestroy(Handle);
    hipEventRecord(Handle, Handle);
    hipEventQuery(Handle);
    hipEventElapsedTime(*mut f32, Handle, Handle);
    hipMemcpyAsync(Address, Address, usize, c_int, Handle);
    hipMemcpy2DAsync(Address, usize, Address, usize, usize, usize, c_int, Handle);
    hipMemsetD8Async(Address, u8, usize, Handle);
    hipMemsetD16Async(Address, u16, usize, Handle);
    hipMemsetD32Async(Address, u32, usize, Handle);
    hipMemset2DAsync(Address, usize, c_int, usize, usize, Handle);

    hipModuleLoadData(*mut Handle, *const u8);
    hipModuleUnload(Handle);
    hipModuleGetFunction(*mut Handle, Handle, *const c_char);
    hipModuleGetGlobal(*mut Address, *mut usize, Handle, *const c_char);
    hipFuncGetAttribute(*mut c_int, c_int, Handle);
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);
    hipModuleLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, usize
    );
    hipModuleLaunchCooperativeKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void
    );
    hipModuleLaunchCooperativeKernelMultiDevice(*const Launch, c_uint, c_uint);

    hsa_status_string(Status, *mut *const c_char);
    hsa_iterate_agents(Visitor, *mut c_void);
    hsa_agent_get_info(Handle, c_int, *mut c_void);
    hsa_amd_agent_iterate_memory_pools(Handle, Visitor, *mut c_void);
    hsa_amd_memory_pool_allocate(Handle, usize, u32, *mut Address);
    hsa_amd_pointer_info(Address, *mut PointerInfo, usize, usize, usize);
    hsa_amd_memory_pool_free(Address);
    hsa_amd_agents_allow_access(u32, *const Handle, usize, Address);
    hsa_amd_agent_memory_pool_get_info(Handle, Handle, c_int, *mut c_int);
    hsa_amd_vmem_export_shareable_handle(*mut c_int, Handle, u64);
    hsa_amd_vmem_import_shareable_handle(c_int, *mut Handle);
    hsa_amd_vmem_get_alloc_properties_from_handle(Handle, *mut Handle, *mut c_int);
    hsa_amd_vmem_retain_alloc_handle(*mut Handle, Address);
    hsa_amd_vmem_handle_release(Handle);
    hsa_amd_vmem_set_access(Address, usize, *const AccessDescription, usize);
}
