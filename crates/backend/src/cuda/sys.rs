//! The driver's types, constants and entry points, as far as they are used here.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::status::Status;
use crate::Address;
pub(super) use crate::gpu::Handle;
use crate::gpu::entry_points;

pub(super) type Callback = unsafe extern "C" fn(*mut c_void);

pub(super) const POSIX_DESCRIPTOR: c_int = 1;
pub(super) const MEMORY_HOST: c_uint = 1;
pub(super) const MEMORY_DEVICE: c_uint = 2;
pub(super) const MEMORY_UNIFIED: c_uint = 4;

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Location {
    pub kind: c_int,
    pub id: c_int,
}

impl Location {
    pub const DEVICE: c_int = 1;
    pub const HOST: c_int = 2;
    pub const NODE: c_int = 3;

    pub fn node(node: u32) -> Self {
        Self { kind: Self::NODE, id: node as c_int }
    }

    pub fn device(ordinal: c_int) -> Self {
        Self { kind: Self::DEVICE, id: ordinal }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Default)]
pub(super) struct AllocationProperties {
    pub kind: c_int,
    pub handle_types: c_int,
    pub location: Location,
    pub for_windows: usize,
    pub compression: u8,
    pub rdma_capable: u8,
    pub unused: [u16; 3],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(super) struct AccessDescription {
    pub location: Location,
    pub flags: c_int,
}

/// Either half of `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Default)]
pub(super) struct CopySide {
    pub origin: [usize; 4],
    pub memory: c_uint,
    pub host: Address,
    pub device: Address,
    pub array: Handle,
    /// Null, except in a `CUDA_MEMCPY3D_PEER`.
    pub context: Handle,
    pub pitch: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub(super) struct Copy3d {
    pub from: CopySide,
    pub to: CopySide,
    pub extent: [usize; 3],
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub(super) struct KernelNode {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub dynamic_shared: c_uint,
    pub arguments: *const *const c_void,
    pub unused: [usize; 3],
}

/// `CUlaunchAttributeValue`, with an `int` in it.
#[repr(C, align(8))]
pub(super) struct AttributeValue(pub c_int, pub [c_int; 15]);

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
pub(super) struct FillNode {
    pub address: Address,
    pub pitch: usize,
    pub value: c_uint,
    pub element: c_uint,
    pub width: usize,
    pub height: usize,
}

/// `CUDA_HOST_NODE_PARAMS`.
#[repr(C)]
pub(super) struct HostNode {
    pub function: Callback,
    pub data: *mut c_void,
}

const _: () = {
    assert!(size_of::<AllocationProperties>() == 32 && size_of::<Copy3d>() == 200);
    assert!(size_of::<KernelNode>() == 72 && size_of::<FillNode>() == 40);
};

entry_points! {
    cuInit(c_uint);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDeviceGetP2PAttribute(*mut c_int, c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuCtxGetLimit(*mut usize, c_int);
    cuCtxSetLimit(c_int, usize);

    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemCreate(*mut Handle, usize, *const AllocationProperties, u64);
    cuMemRelease(Handle);
    cuMemExportToShareableHandle(*mut c_int, Handle, c_int, u64);
    cuMemImportFromShareableHandle(*mut Handle, usize, c_int);
    cuMemGetAllocationPropertiesFromHandle(*mut AllocationProperties, Handle);
    cuMemGetHandleForAddressRange(*mut c_int, Address, usize, c_int, u64);
    cuMemAddressReserve(*mut Address, usize, usize, Address, u64);
    cuMemAddressFree(Address, usize);
    cuMemMap(Address, usize, usize, Handle, u64);
    cuMemUnmap(Address, usize);
    cuMemSetAccess(Address, usize, *const AccessDescription, usize);
    cuMemHostAlloc(*mut Address, usize, c_uint);
    cuMemFreeHost(Address);
    cuMemAllocManaged(*mut Address, usize, c_uint);
    cuMemFree_v2(Address);
    cuMemAdvise_v2(Address, usize, c_int, Location);
    cuMemPrefetchAsync_v2(Address, usize, Location, c_uint, Handle);
    cuMemHostRegister_v2(Address, usize, c_uint);
    cuMemHostUnregister(Address);
    cuMemHostGetDevicePointer_v2(*mut Address, Address, c_uint);
    cuPointerGetAttributes(c_uint, *const c_int, *const *mut c_void, Address);

    cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    cuStreamDestroy_v2(Handle);
    cuStreamQuery(Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuStreamWriteValue32_v2(Handle, Address, u32, c_uint);
    cuStreamWaitValue32_v2(Handle, Address, u32, c_uint);
    cuStreamWriteValue64_v2(Handle, Address, u64, c_uint);
    cuStreamWaitValue64_v2(Handle, Address, u64, c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
    cuStreamIsCapturing(Handle, *mut c_int);
    cuThreadExchangeStreamCaptureMode(*mut c_int);
    cuLaunchHostFunc(Handle, Callback, *mut c_void);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, usize
    );
    cuLaunchCooperativeKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void
    );
    cuMemcpyAsync(Address, Address, usize, Handle);
    cuMemcpyHtoDAsync_v2(Address, Address, usize, Handle);
    cuMemcpyDtoHAsync_v2(Address, Address, usize, Handle);
    cuMemcpyDtoDAsync_v2(Address, Address, usize, Handle);
    cuMemcpy3DAsync_v2(*const Copy3d, Handle);
    cuMemcpyPeerAsync(Address, Handle, Address, Handle, usize, Handle);
    cuMemcpy3DPeerAsync(*const Copy3d, Handle);
    cuMemsetD8Async(Address, u8, usize, Handle);
    cuMemsetD16Async(Address, u16, usize, Handle);
    cuMemsetD32Async(Address, u32, usize, Handle);
    cuMemsetD2D8Async(Address, usize, u8, usize, usize, Handle);
    cuMemsetD2D16Async(Address, usize, u16, usize, usize, Handle);
    cuMemsetD2D32Async(Address, usize, u32, usize, usize, Handle);

    cuLibraryLoadData(*mut Handle, *const c_void, usize, usize, c_uint, usize, usize, c_uint);
    cuLibraryUnload(Handle);
    cuLibraryGetModule(*mut Handle, Handle);
    cuLibraryGetKernel(*mut Handle, Handle, *const c_char);
    cuLibraryGetGlobal(*mut Address, *mut usize, Handle, *const c_char);
    cuLibraryGetManaged(*mut Address, *mut usize, Handle, *const c_char);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleGetFunctionCount(*mut c_uint, Handle);
    cuModuleEnumerateFunctions(*mut Handle, c_uint, Handle);
    cuKernelGetFunction(*mut Handle, Handle);
    cuKernelGetParamInfo(Handle, usize, *mut usize, *mut usize);
    cuFuncLoad(Handle);
    cuFuncGetName(*mut *const c_char, Handle);
    cuFuncGetAttribute(*mut c_int, c_int, Handle);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);

    cuGraphCreate(*mut Handle, c_uint);
    cuGraphDestroy(Handle);
    cuGraphAddKernelNode_v2(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    cuGraphKernelNodeSetAttribute(Handle, c_int, *const AttributeValue);
    cuGraphAddMemcpyNode(*mut Handle, Handle, *const Handle, usize, *const Copy3d, Handle);
    cuGraphAddMemsetNode(*mut Handle, Handle, *const Handle, usize, *const FillNode, Handle);
    cuGraphAddHostNode(*mut Handle, Handle, *const Handle, usize, *const HostNode);
    cuGraphAddEmptyNode(*mut Handle, Handle, *const Handle, usize);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphExecDestroy(Handle);
    cuGraphLaunch(Handle, Handle);
    cuUserObjectCreate(*mut Handle, *mut c_void, Callback, c_uint, c_uint);
    cuUserObjectRelease(Handle, c_uint);
    cuGraphRetainUserObject(Handle, Handle, c_uint, c_uint);
}
