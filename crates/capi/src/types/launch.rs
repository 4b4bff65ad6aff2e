//! Launches and the attributes of kernels.

use super::*;

mirror! {
    const c_uint {
        hipOccupancyDefault = 0x0,
        hipOccupancyDisableCachingOverride = 0x1,
        hipCooperativeLaunchMultiDeviceNoPreSync = 0x1,
        hipCooperativeLaunchMultiDeviceNoPostSync = 0x2,
        hipExtAnyOrderLaunch = 0x1,
    }

    enum hipJitOption {
        hipJitOptionInfoLogBuffer = 3,
        hipJitOptionInfoLogBufferSizeBytes = 4,
        hipJitOptionErrorLogBuffer = 5,
        hipJitOptionErrorLogBufferSizeBytes = 6,
        hipJitOptionNumOptions = 29,
        hipJitOptionIRtoISAOptExt = 10000,
    }

    enum hipJitInputType {
        hipJitInputLLVMBitcode = 100,
        hipJitInputSpirv = 103,
    }

    enum hiprtcResult {
        HIPRTC_SUCCESS = 0,
        HIPRTC_ERROR_OUT_OF_MEMORY = 1,
        HIPRTC_ERROR_PROGRAM_CREATION_FAILURE = 2,
        HIPRTC_ERROR_INVALID_INPUT = 3,
        HIPRTC_ERROR_INVALID_PROGRAM = 4,
        HIPRTC_ERROR_INVALID_OPTION = 5,
        HIPRTC_ERROR_COMPILATION = 6,
        HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
        HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION = 8,
        HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION = 9,
        HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID = 10,
        HIPRTC_ERROR_INTERNAL_ERROR = 11,
        HIPRTC_ERROR_LINKING = 100,
    }

    struct dim3 {
        x: u32,
        y: u32,
        z: u32,
    }

    struct hipFuncAttributes {
        binaryVersion: c_int,
        cacheModeCA: c_int,
        constSizeBytes: usize,
        localSizeBytes: usize,
        maxDynamicSharedSizeBytes: c_int,
        maxThreadsPerBlock: c_int,
        numRegs: c_int,
        preferredShmemCarveout: c_int,
        ptxVersion: c_int,
        sharedSizeBytes: usize,
    }

    enum hipFuncAttribute {
        hipFuncAttributeMaxDynamicSharedMemorySize = 8,
        hipFuncAttributePreferredSharedMemoryCarveout = 9,
        hipFuncAttributeMax = 10,
    }

    enum hipFunction_attribute {
        HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
        HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
        HIP_FUNC_ATTRIBUTE_CONST_SIZE_BYTES = 2,
        HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
        HIP_FUNC_ATTRIBUTE_NUM_REGS = 4,
        HIP_FUNC_ATTRIBUTE_PTX_VERSION = 5,
        HIP_FUNC_ATTRIBUTE_BINARY_VERSION = 6,
        HIP_FUNC_ATTRIBUTE_CACHE_MODE_CA = 7,
        HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
        HIP_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
        HIP_FUNC_ATTRIBUTE_MAX = 10,
    }

    struct hipLaunchParams {
        func: *mut c_void,
        gridDim: dim3,
        blockDim: dim3,
        args: *mut *mut c_void,
        sharedMem: usize,
        stream: hipStream_t,
    }

    struct hipFunctionLaunchParams {
        function: hipFunction_t,
        gridDimX: c_uint,
        gridDimY: c_uint,
        gridDimZ: c_uint,
        blockDimX: c_uint,
        blockDimY: c_uint,
        blockDimZ: c_uint,
        sharedMemBytes: c_uint,
        hStream: hipStream_t,
        kernelParams: *mut *mut c_void,
    }

    enum hipAccessProperty {
        hipAccessPropertyNormal = 0,
        hipAccessPropertyStreaming = 1,
        hipAccessPropertyPersisting = 2,
    }

    struct hipAccessPolicyWindow {
        base_ptr: *mut c_void,
        hitProp: hipAccessProperty,
        hitRatio: f32,
        missProp: hipAccessProperty,
        num_bytes: usize,
    }

    enum hipLaunchAttributeID {
        hipLaunchAttributeAccessPolicyWindow = 1,
        hipLaunchAttributeCooperative = 2,
        hipLaunchAttributeSynchronizationPolicy = 3,
        hipLaunchAttributePriority = 8,
        hipLaunchAttributeMemSyncDomainMap = 9,
        hipLaunchAttributeMemSyncDomain = 10,
        hipLaunchAttributeMax = 11,
    }

    union hipLaunchAttributeValue {
        pad: [c_char; 64],
        accessPolicyWindow: hipAccessPolicyWindow,
        cooperative: c_int,
        priority: c_int,
    }

    struct hipLaunchAttribute {
        id: hipLaunchAttributeID,
        pad: [c_char; 4],
        value: hipLaunchAttributeValue,
    }

    struct HIP_LAUNCH_CONFIG {
        gridDimX: c_uint,
        gridDimY: c_uint,
        gridDimZ: c_uint,
        blockDimX: c_uint,
        blockDimY: c_uint,
        blockDimZ: c_uint,
        sharedMemBytes: c_uint,
        hStream: hipStream_t,
        attrs: *mut hipLaunchAttribute,
        numAttrs: c_uint,
    }

    struct hipLaunchConfig_t {
        gridDim: dim3,
        blockDim: dim3,
        dynamicSmemBytes: usize,
        stream: hipStream_t,
        attrs: *mut hipLaunchAttribute,
        numAttrs: c_uint,
    }
}
