//! Facts about a device.

use std::ffi::{c_char, c_int};

use hipshare_runtime::backend::DeviceInfo;

use crate::call::Result;
use crate::pointers::Out;
use crate::thread::device;
use crate::types::*;

/// What every allocation and every pitch is a multiple of.
pub const ALIGNMENT: usize = 256;
/// The first thirteen bits of `hipDeviceArch_t`, for atomics, doubles, votes, shuffles, fences and
/// barriers, and the bit for three-dimensional grids.
const ARCH_FEATURES: hipDeviceArch_t = 0x3fff | 1 << 15;

fn int(value: impl TryInto<c_int>) -> c_int {
    value.try_into().unwrap_or(c_int::MAX)
}

/// `text` with a terminator, cut short if need be.
fn characters<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|index| {
        text.as_bytes().get(index).filter(|_| index + 1 < N).map_or(0, |&byte| byte as c_char)
    })
}

fn uuid(info: &DeviceInfo) -> hipUUID {
    hipUUID { bytes: info.uuid.0.map(|byte| byte as c_char) }
}

pub fn info(number: c_int) -> Result<&'static DeviceInfo> {
    device(number).map(|(runtime, device)| runtime.devices.info(device))
}

pub fn properties(info: &DeviceInfo) -> hipDeviceProp_t {
    hipDeviceProp_t {
        name: characters(&info.name),
        gcnArchName: characters(&info.architecture),
        uuid: uuid(info),
        totalGlobalMem: info.total_memory,
        totalConstMem: info.constant_memory,
        sharedMemPerBlock: info.shared_memory_per_block,
        sharedMemPerBlockOptin: info.shared_memory_opt_in,
        sharedMemPerMultiprocessor: info.shared_memory_per_multiprocessor,
        maxSharedMemoryPerMultiProcessor: info.shared_memory_per_multiprocessor,
        regsPerBlock: int(info.registers_per_block),
        regsPerMultiprocessor: int(info.registers_per_block),
        warpSize: int(info.warp_size),
        memPitch: c_int::MAX as usize,
        maxThreadsPerBlock: int(info.max_threads_per_block),
        maxThreadsPerMultiProcessor: int(info.max_threads_per_multiprocessor),
        maxBlocksPerMultiProcessor: int(info.max_blocks_per_multiprocessor),
        maxThreadsDim: info.max_block.map(int),
        maxGridSize: info.max_grid.map(int),
        clockRate: int(info.clock_khz),
        clockInstructionRate: int(info.clock_khz),
        memoryClockRate: int(info.memory_clock_khz),
        memoryBusWidth: int(info.memory_bus_bits),
        l2CacheSize: int(info.l2_cache),
        major: int(info.capability.0),
        minor: int(info.capability.1),
        multiProcessorCount: int(info.multiprocessors),
        pciDomainID: int(info.pci.0),
        pciBusID: int(info.pci.1),
        pciDeviceID: int(info.pci.2),
        textureAlignment: ALIGNMENT,
        texturePitchAlignment: ALIGNMENT,
        surfaceAlignment: ALIGNMENT,
        asyncEngineCount: 2,
        deviceOverlap: 1,
        concurrentKernels: 1,
        cooperativeLaunch: 1,
        cooperativeMultiDeviceLaunch: 1,
        cooperativeMultiDeviceUnmatchedFunc: 1,
        cooperativeMultiDeviceUnmatchedGridDim: 1,
        cooperativeMultiDeviceUnmatchedBlockDim: 1,
        cooperativeMultiDeviceUnmatchedSharedMem: 1,
        canMapHostMemory: 1,
        unifiedAddressing: 1,
        streamPrioritiesSupported: 1,
        globalL1CacheSupported: 1,
        localL1CacheSupported: 1,
        hostNativeAtomicSupported: info.host_atomics.into(),
        pageableMemoryAccess: info.reaches_pageable.into(),
        managedMemory: 1,
        concurrentManagedAccess: 1,
        canUseHostPointerForRegisteredMem: 1,
        hostRegisterSupported: 1,
        memoryPoolsSupported: 1,
        memoryPoolSupportedHandleTypes: hipMemHandleTypePosixFileDescriptor,
        gpuDirectRDMASupported: info.rdma.into(),
        gpuDirectRDMAWritesOrdering: int(info.rdma_ordering),
        ipcEventSupported: 1,
        isLargeBar: info.open_to_host.into(),
        arch: ARCH_FEATURES,
        ..Default::default()
    }
}

/// The properties as they were before HIP 6.
pub fn old_properties(info: &DeviceInfo) -> hipDeviceProp_tR0000 {
    let all = properties(info);
    macro_rules! copy {
        ($($field:ident)*) => { hipDeviceProp_tR0000 { $($field: all.$field,)* ..Default::default() } };
    }
    copy! {
        name gcnArchName totalGlobalMem totalConstMem sharedMemPerBlock maxSharedMemoryPerMultiProcessor
        regsPerBlock warpSize memPitch maxThreadsPerBlock maxThreadsPerMultiProcessor maxThreadsDim
        maxGridSize clockRate clockInstructionRate memoryClockRate memoryBusWidth l2CacheSize major minor
        multiProcessorCount pciDomainID pciBusID pciDeviceID textureAlignment texturePitchAlignment
        concurrentKernels canMapHostMemory managedMemory concurrentManagedAccess pageableMemoryAccess isLargeBar arch
        cooperativeLaunch cooperativeMultiDeviceLaunch cooperativeMultiDeviceUnmatchedFunc
        cooperativeMultiDeviceUnmatchedGridDim cooperativeMultiDeviceUnmatchedBlockDim
        cooperativeMultiDeviceUnmatchedSharedMem
    }
}

fn attribute(info: &DeviceInfo, attribute: hipDeviceAttribute_t) -> Result<c_int> {
    let all = properties(info);
    let axis = |first| (attribute - first) as usize;
    Ok(match attribute {
        hipDeviceAttributeAsyncEngineCount => all.asyncEngineCount,
        hipDeviceAttributeCanMapHostMemory => all.canMapHostMemory,
        hipDeviceAttributeCanUseHostPointerForRegisteredMem => all.canUseHostPointerForRegisteredMem,
        hipDeviceAttributeClockRate | hipDeviceAttributeClockInstructionRate => all.clockRate,
        hipDeviceAttributeComputeCapabilityMajor => all.major,
        hipDeviceAttributeComputeCapabilityMinor => all.minor,
        hipDeviceAttributeConcurrentKernels => all.concurrentKernels,
        hipDeviceAttributeConcurrentManagedAccess => all.concurrentManagedAccess,
        hipDeviceAttributeCooperativeLaunch => all.cooperativeLaunch,
        hipDeviceAttributeCooperativeMultiDeviceLaunch => all.cooperativeMultiDeviceLaunch,
        hipDeviceAttributeCooperativeMultiDeviceUnmatchedFunc => all.cooperativeMultiDeviceUnmatchedFunc,
        hipDeviceAttributeCooperativeMultiDeviceUnmatchedGridDim => {
            all.cooperativeMultiDeviceUnmatchedGridDim
        }
        hipDeviceAttributeCooperativeMultiDeviceUnmatchedBlockDim => {
            all.cooperativeMultiDeviceUnmatchedBlockDim
        }
        hipDeviceAttributeCooperativeMultiDeviceUnmatchedSharedMem => {
            all.cooperativeMultiDeviceUnmatchedSharedMem
        }
        hipDeviceAttributeDeviceOverlap => all.deviceOverlap,
        hipDeviceAttributeDmaBufSupported => info.exports_ranges.into(),
        hipDeviceAttributeGPUDirectRDMASupported | hipDeviceAttributeGPUDirectRDMAWithHipVMMSupported => {
            all.gpuDirectRDMASupported
        }
        hipDeviceAttributeGPUDirectRDMAWritesOrdering => all.gpuDirectRDMAWritesOrdering,
        hipDeviceAttributeGlobalL1CacheSupported => all.globalL1CacheSupported,
        hipDeviceAttributeHostNativeAtomicSupported | hipDeviceAttributeFineGrainSupport => {
            all.hostNativeAtomicSupported
        }
        hipDeviceAttributeHostNumaId => info.host_node.map_or(-1, int),
        hipDeviceAttributeHostRegisterSupported => all.hostRegisterSupported,
        hipDeviceAttributeIsLargeBar => all.isLargeBar,
        hipDeviceAttributeL2CacheSize => all.l2CacheSize,
        hipDeviceAttributeLocalL1CacheSupported => all.localL1CacheSupported,
        hipDeviceAttributeManagedMemory => all.managedMemory,
        hipDeviceAttributeMaxBlockDimX..=hipDeviceAttributeMaxBlockDimZ => {
            all.maxThreadsDim[axis(hipDeviceAttributeMaxBlockDimX)]
        }
        hipDeviceAttributeMaxBlocksPerMultiProcessor => all.maxBlocksPerMultiProcessor,
        hipDeviceAttributeMaxGridDimX..=hipDeviceAttributeMaxGridDimZ => {
            all.maxGridSize[axis(hipDeviceAttributeMaxGridDimX)]
        }
        hipDeviceAttributeMaxPitch => int(all.memPitch),
        hipDeviceAttributeMaxRegistersPerBlock => all.regsPerBlock,
        hipDeviceAttributeMaxRegistersPerMultiprocessor => all.regsPerMultiprocessor,
        hipDeviceAttributeMaxSharedMemoryPerBlock => int(all.sharedMemPerBlock),
        hipDeviceAttributeMaxThreadsDim => all.maxThreadsDim[0],
        hipDeviceAttributeMaxThreadsPerBlock => all.maxThreadsPerBlock,
        hipDeviceAttributeMaxThreadsPerMultiProcessor => all.maxThreadsPerMultiProcessor,
        hipDeviceAttributeMemoryBusWidth => all.memoryBusWidth,
        hipDeviceAttributeMemoryClockRate => all.memoryClockRate,
        hipDeviceAttributeMemoryPoolSupportedHandleTypes => int(all.memoryPoolSupportedHandleTypes),
        hipDeviceAttributeMemoryPoolsSupported => all.memoryPoolsSupported,
        hipDeviceAttributeMultiprocessorCount | hipDeviceAttributePhysicalMultiProcessorCount => {
            all.multiProcessorCount
        }
        hipDeviceAttributePageableMemoryAccess => all.pageableMemoryAccess,
        hipDeviceAttributePciBusId => all.pciBusID,
        hipDeviceAttributePciDeviceId => all.pciDeviceID,
        hipDeviceAttributePciDomainId => all.pciDomainID,
        hipDeviceAttributeSharedMemPerBlockOptin => int(all.sharedMemPerBlockOptin),
        hipDeviceAttributeSharedMemPerMultiprocessor | hipDeviceAttributeMaxSharedMemoryPerMultiprocessor => {
            int(all.sharedMemPerMultiprocessor)
        }
        hipDeviceAttributeStreamPrioritiesSupported => all.streamPrioritiesSupported,
        hipDeviceAttributeSurfaceAlignment..=hipDeviceAttributeTexturePitchAlignment
            if attribute != hipDeviceAttributeTccDriver =>
        {
            int(ALIGNMENT)
        }
        hipDeviceAttributeTotalConstantMemory => int(all.totalConstMem),
        hipDeviceAttributeTotalGlobalMem => int(all.totalGlobalMem),
        hipDeviceAttributeUnifiedAddressing => all.unifiedAddressing,
        hipDeviceAttributeVirtualMemoryManagementSupported
        | hipDeviceAttributeCanUseStreamWaitValue
        | hipDeviceAttributeNumberOfXccs => 1,
        hipDeviceAttributeWallClockRate => int(info.wall_clock_khz),
        hipDeviceAttributeWarpSize => all.warpSize,
        // The rest describe what no back end has, such as textures.
        0..=hipDeviceAttributeGPUDirectRDMAWritesOrdering
        | hipDeviceAttributeAmdSpecificBegin..=hipDeviceAttributePciChipId => 0,
        _ => bail!(InvalidValue, "{attribute} is no hipDeviceAttribute_t"),
    })
}

entry! {
    "hip_6.0" fn hipGetDevicePropertiesR0600(out: Out<hipDeviceProp_t>, number: c_int) {
        out.fill(|| info(number).map(properties))
    }

    "hip_4.2" fn hipGetDevicePropertiesR0000(out: Out<hipDeviceProp_tR0000>, number: c_int)
    alias "hip_4.2" hipGetDeviceProperties {
        out.fill(|| info(number).map(old_properties))
    }

    "hip_4.2" fn hipDeviceGetAttribute(out: Out<c_int>, which: hipDeviceAttribute_t, number: c_int) {
        out.fill(|| attribute(info(number)?, which))
    }

    "hip_4.2" fn hipDeviceTotalMem(out: Out<usize>, number: hipDevice_t) {
        out.fill(|| Ok(info(number)?.total_memory))
    }

    "hip_5.1" fn hipDeviceGetUuid(out: Out<hipUUID>, number: hipDevice_t) {
        out.fill(|| info(number).map(uuid))
    }

    "hip_4.2" fn hipDeviceComputeCapability(major: Out<c_int>, minor: Out<c_int>, number: hipDevice_t) {
        let capability = info(number)?.capability;
        minor.require()?;
        major.set(int(capability.0))?;
        minor.set(int(capability.1))
    }
}
