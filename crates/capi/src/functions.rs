//! Kernels' attributes, names and occupancy. A `hipFunction_t` is a kernel's stub, or a module's handle for it.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Arc;

use hipshare_runtime::backend::Kernel;
use hipshare_runtime::{Code, Runtime};

use crate::call::Result;
use crate::devices::{check_bank_size, check_cache_config};
use crate::pointers::{Out, check_flags};
use crate::process::CODE;
use crate::thread::current;
use crate::types::*;

type Stub = *const c_void;

fn load(stub: Stub) -> Result<(&'static Runtime, usize, Arc<dyn Kernel>)> {
    let (runtime, device) = current()?;
    Ok((runtime, device, CODE.kernel(runtime.kernels, stub as usize, device)?))
}

/// The calls that take a `hipFunction_t` have another code for a bad one.
pub fn by_handle(error: hipshare_runtime::Error) -> hipshare_runtime::Error {
    error.recode(Code::InvalidDeviceFunction, Code::InvalidHandle)
}

fn attributes(stub: Stub) -> Result<hipFuncAttributes> {
    let (runtime, device, kernel) = load(stub)?;
    let ((major, minor), needs) = (runtime.devices.info(device).capability, kernel.info());
    Ok(hipFuncAttributes {
        binaryVersion: (major * 10 + minor) as c_int,
        ptxVersion: (major * 10 + minor) as c_int,
        cacheModeCA: 0,
        constSizeBytes: needs.constant,
        localSizeBytes: needs.local,
        sharedSizeBytes: needs.static_shared,
        maxDynamicSharedSizeBytes: needs.max_dynamic_shared as c_int,
        maxThreadsPerBlock: needs.max_threads_per_block as c_int,
        numRegs: needs.registers as c_int,
        preferredShmemCarveout: CODE.carveout(stub as usize).map_or(-1, c_int::from),
    })
}

fn count(value: c_int, what: &str) -> Result<u32> {
    value.try_into().map_err(|_| error!(InvalidValue, "{what} cannot be {value}; it is never negative"))
}

fn occupancy(out: Out<c_int>, stub: Stub, threads: c_int, shared: usize, flags: c_uint) -> Result<()> {
    let (runtime, _, kernel) = load(stub)?;
    check_flags(flags, hipOccupancyDisableCachingOverride)?;
    out.fill(|| Ok(runtime.kernels.occupancy(&*kernel, count(threads, "a block's size")?, shared)? as c_int))
}

fn fullest(
    [blocks, threads]: [Out<c_int>; 2],
    stub: Stub,
    shared: usize,
    limit: c_int,
    flags: c_uint,
) -> Result<()> {
    let (runtime, device, kernel) = load(stub)?;
    check_flags(flags, hipOccupancyDisableCachingOverride)?;
    threads.require()?;
    let limit = Some(count(limit, "the limit on a block's size")?).filter(|&limit| limit > 0);
    let best = runtime.kernels.fullest_launch(device, &*kernel, shared, limit)?;
    blocks.set(best.blocks as c_int)?;
    threads.set(best.threads as c_int)
}

fn name(stub: Stub) -> *const c_char {
    // A forked child may have inherited the registry's lock.
    if hipshare_os::fork::in_child() { std::ptr::null() } else { CODE.kernel_name(stub as usize) }
}

entry! {
    "hip_6.2" fn hipGetFuncBySymbol(out: Out<hipFunction_t>, stub: Stub) {
        out.fill(|| load(stub).map(|_| stub.cast_mut()))
    }

    "hip_4.2" fn hipKernelNameRef(function: hipFunction_t) -> *const c_char { name(function) }
    "hip_4.2" fn hipKernelNameRefByPtr(stub: Stub, _: hipStream_t) -> *const c_char { name(stub) }

    "hip_4.2" fn hipFuncGetAttributes(out: Out<hipFuncAttributes>, stub: Stub) {
        out.fill(|| attributes(stub))
    }

    "hip_4.2" fn hipFuncGetAttribute(out: Out<c_int>, which: hipFunction_attribute, function: hipFunction_t) {
        out.require()?;
        let all = attributes(function).map_err(by_handle)?;
        out.set(match which {
            HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => all.maxThreadsPerBlock,
            HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => all.sharedSizeBytes as c_int,
            HIP_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => all.constSizeBytes as c_int,
            HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => all.localSizeBytes as c_int,
            HIP_FUNC_ATTRIBUTE_NUM_REGS => all.numRegs,
            HIP_FUNC_ATTRIBUTE_PTX_VERSION => all.ptxVersion,
            HIP_FUNC_ATTRIBUTE_BINARY_VERSION => all.binaryVersion,
            HIP_FUNC_ATTRIBUTE_CACHE_MODE_CA => all.cacheModeCA,
            HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => all.maxDynamicSharedSizeBytes,
            HIP_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => all.preferredShmemCarveout,
            _ => bail!(InvalidValue, "{which} is no hipFunction_attribute"),
        })
    }

    "hip_4.2" fn hipFuncSetAttribute(stub: Stub, which: hipFuncAttribute, value: c_int) {
        let (_, _, kernel) = load(stub)?;
        match (which, value) {
            (hipFuncAttributeMaxDynamicSharedMemorySize, _) => {
                kernel.allow_dynamic_shared(count(value, "the size of shared memory")? as usize)?;
            }
            (hipFuncAttributePreferredSharedMemoryCarveout, -1..=100) => {
                CODE.set_carveout(stub as usize, value.try_into().ok());
            }
            (hipFuncAttributePreferredSharedMemoryCarveout, _) => {
                bail!(InvalidValue, "a carveout is a percentage or -1, not {value}")
            }
            _ => bail!(InvalidValue, "{which} is no hipFuncAttribute"),
        }
        Ok(())
    }

    /// A hint, which HIP ignores too.
    "hip_4.2" fn hipFuncSetCacheConfig(stub: Stub, config: hipFuncCache_t) {
        load(stub).and_then(|_| check_cache_config(config))
    }

    "hip_4.2" fn hipFuncSetSharedMemConfig(stub: Stub, config: hipSharedMemConfig) {
        load(stub).and_then(|_| check_bank_size(config))
    }

    "hip_4.2" fn hipOccupancyMaxActiveBlocksPerMultiprocessor(
        out: Out<c_int>, stub: Stub, threads: c_int, shared: usize,
    ) {
        occupancy(out, stub, threads, shared, hipOccupancyDefault)
    }

    "hip_4.2" fn hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<c_int>, stub: Stub, threads: c_int, shared: usize, flags: c_uint,
    ) {
        occupancy(out, stub, threads, shared, flags)
    }

    "hip_4.2" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        out: Out<c_int>, function: hipFunction_t, threads: c_int, shared: usize,
    ) {
        occupancy(out, function, threads, shared, hipOccupancyDefault).map_err(by_handle)
    }

    "hip_4.2" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<c_int>, function: hipFunction_t, threads: c_int, shared: usize, flags: c_uint,
    ) {
        occupancy(out, function, threads, shared, flags).map_err(by_handle)
    }

    "hip_4.2" fn hipOccupancyMaxPotentialBlockSize(
        blocks: Out<c_int>, threads: Out<c_int>, stub: Stub, shared: usize, limit: c_int,
    ) {
        fullest([blocks, threads], stub, shared, limit, hipOccupancyDefault)
    }

    "hip_4.2" fn hipModuleOccupancyMaxPotentialBlockSize(
        blocks: Out<c_int>, threads: Out<c_int>, function: hipFunction_t, shared: usize, limit: c_int,
    ) {
        fullest([blocks, threads], function, shared, limit, hipOccupancyDefault).map_err(by_handle)
    }

    "hip_4.2" fn hipModuleOccupancyMaxPotentialBlockSizeWithFlags(
        blocks: Out<c_int>, threads: Out<c_int>, function: hipFunction_t, shared: usize, limit: c_int,
        flags: c_uint,
    ) {
        fullest([blocks, threads], function, shared, limit, flags).map_err(by_handle)
    }
}
