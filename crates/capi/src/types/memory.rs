//! Kinds of memory, and what is known about a pointer.

use super::*;

mirror! {
    const c_uint {
        hipHostMallocDefault = 0x0,
        hipHostMallocPortable = 0x1,
        hipHostMallocMapped = 0x2,
        hipHostMallocWriteCombined = 0x4,
        hipHostMallocUncached = 0x10000000,
        hipHostMallocNumaUser = 0x20000000,
        hipHostMallocCoherent = 0x40000000,
        hipHostMallocNonCoherent = 0x80000000,
        hipHostAllocDefault = 0x0,
        hipHostAllocPortable = 0x1,
        hipHostAllocMapped = 0x2,
        hipHostAllocWriteCombined = 0x4,
        hipHostAllocUncached = 0x10000000,
    }

    const c_uint {
        hipHostRegisterDefault = 0x0,
        hipHostRegisterPortable = 0x1,
        hipHostRegisterMapped = 0x2,
        hipHostRegisterIoMemory = 0x4,
        hipHostRegisterReadOnly = 0x8,
        hipExtHostRegisterCoarseGrained = 0x8,
        hipExtHostRegisterUncached = 0x80000000,
    }

    const c_uint {
        hipDeviceMallocDefault = 0x0,
        hipDeviceMallocFinegrained = 0x1,
        hipDeviceMallocUncached = 0x3,
        hipDeviceMallocContiguous = 0x4,
        hipMallocSignalMemory = 0x2,
    }

    const c_uint {
        hipMemAttachGlobal = 0x1,
        hipMemAttachHost = 0x2,
        hipMemAttachSingle = 0x4,
    }

    const c_int {
        hipCpuDeviceId = -1,
        hipInvalidDeviceId = -2,
    }

    enum hipMemoryType {
        hipMemoryTypeUnregistered = 0,
        hipMemoryTypeHost = 1,
        hipMemoryTypeDevice = 2,
        hipMemoryTypeManaged = 3,
        hipMemoryTypeArray = 10,
        hipMemoryTypeUnified = 11,
    }

    struct hipPointerAttribute_t {
        r#type: hipMemoryType,
        device: c_int,
        devicePointer: *mut c_void,
        hostPointer: *mut c_void,
        isManaged: c_int,
        allocationFlags: c_uint,
    }

    enum hipPointer_attribute {
        HIP_POINTER_ATTRIBUTE_CONTEXT = 1,
        HIP_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
        HIP_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
        HIP_POINTER_ATTRIBUTE_HOST_POINTER = 4,
        HIP_POINTER_ATTRIBUTE_P2P_TOKENS = 5,
        HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
        HIP_POINTER_ATTRIBUTE_BUFFER_ID = 7,
        HIP_POINTER_ATTRIBUTE_IS_MANAGED = 8,
        HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
        HIP_POINTER_ATTRIBUTE_IS_LEGACY_HIP_IPC_CAPABLE = 10,
        HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
        HIP_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
        HIP_POINTER_ATTRIBUTE_MAPPED = 13,
        HIP_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
        HIP_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE = 15,
        HIP_POINTER_ATTRIBUTE_ACCESS_FLAGS = 16,
        HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
    }

    enum hipMemoryAdvise {
        hipMemAdviseSetReadMostly = 1,
        hipMemAdviseUnsetReadMostly = 2,
        hipMemAdviseSetPreferredLocation = 3,
        hipMemAdviseUnsetPreferredLocation = 4,
        hipMemAdviseSetAccessedBy = 5,
        hipMemAdviseUnsetAccessedBy = 6,
        hipMemAdviseSetCoarseGrain = 100,
        hipMemAdviseUnsetCoarseGrain = 101,
    }

    enum hipMemRangeAttribute {
        hipMemRangeAttributeReadMostly = 1,
        hipMemRangeAttributePreferredLocation = 2,
        hipMemRangeAttributeAccessedBy = 3,
        hipMemRangeAttributeLastPrefetchLocation = 4,
        hipMemRangeAttributeCoherencyMode = 100,
    }

    enum hipMemRangeCoherencyMode {
        hipMemRangeCoherencyModeFineGrain = 0,
        hipMemRangeCoherencyModeCoarseGrain = 1,
        hipMemRangeCoherencyModeIndeterminate = 2,
    }
}
