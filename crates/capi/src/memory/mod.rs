//! Allocating and freeing without a stream.

mod attributes;
mod managed;

use std::ffi::{c_uint, c_void};

use hipshare_runtime::backend::HostKind;

use crate::call::Result;
use crate::pointers::{Out, check_flags};
use crate::process::runtime;
use crate::thread::current;
use crate::types::*;

fn allocate_pinned(out: Out<*mut c_void>, size: usize, flags: c_uint) -> Result<()> {
    let coherence = hipHostMallocCoherent | hipHostMallocNonCoherent;
    let placement = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocNumaUser;
    let (runtime, device) = current()?;
    out.fill_address(|| {
        check_flags(flags, coherence | placement | hipHostMallocWriteCombined | hipHostMallocUncached)?;
        ensure!(
            flags & coherence != coherence,
            InvalidValue,
            "memory cannot be both coherent and not; choose one flag"
        );
        runtime.memory.allocate_host(device, size, HostKind::Pinned, flags)
    })
}

fn allocate_rows(out: Out<*mut c_void>, pitch: Out<usize>, width: usize, height: usize) -> Result<()> {
    let (runtime, device) = current()?;
    out.fill_address(|| {
        pitch.require()?;
        let (address, bytes) = runtime.memory.malloc_pitched(device, [width, height, 1])?;
        pitch.offer(bytes);
        Ok(address)
    })
}

entry! {
    "hip_4.2" fn hipMalloc(out: Out<*mut c_void>, size: usize) {
        out.fill_address(|| {
            let (runtime, device) = current()?;
            runtime.memory.malloc(device, size)
        })
    }

    "hip_4.2" fn hipExtMallocWithFlags(out: Out<*mut c_void>, size: usize, flags: c_uint) {
        let (runtime, device) = current()?;
        out.fill_address(|| match flags {
            hipDeviceMallocDefault | hipDeviceMallocFinegrained | hipDeviceMallocUncached
            | hipDeviceMallocContiguous => runtime.memory.malloc_with_flags(device, size, flags),
            // The host reads and writes a signal while streams wait on it.
            hipMallocSignalMemory => {
                ensure!(size == size_of::<u64>(), InvalidValue, "a signal has 8 bytes, not {size}");
                runtime.memory.allocate_host(device, size, HostKind::Pinned, flags)
            }
            _ => bail!(InvalidValue, "the flags are {flags:#x}; pass one hipDeviceMalloc flag"),
        })
    }

    "hip_4.2" fn hipMallocPitch(out: Out<*mut c_void>, pitch: Out<usize>, width: usize, height: usize) {
        allocate_rows(out, pitch, width, height)
    }

    "hip_4.2" fn hipMemAllocPitch(
        out: Out<*mut c_void>, pitch: Out<usize>, width: usize, height: usize, element: c_uint,
    ) {
        runtime()?;
        ensure!(
            width != 0 && height != 0,
            InvalidValue,
            "{height} rows of {width} bytes are nothing to allocate"
        );
        ensure!(
            matches!(element, 4 | 8 | 16),
            InvalidValue,
            "the element's size is {element}; pass 4, 8 or 16"
        );
        allocate_rows(out, pitch, width, height)
    }

    "hip_4.2" fn hipMalloc3D(out: Out<hipPitchedPtr>, extent: hipExtent) {
        let (runtime, device) = current()?;
        out.fill(|| {
            let sizes = crate::copies::describe::sizes(extent);
            let (address, pitch) = runtime.memory.malloc_pitched(device, sizes)?;
            Ok(hipPitchedPtr { ptr: address as *mut c_void, pitch, xsize: extent.width, ysize: extent.height })
        })
    }

    "hip_4.2" fn hipFree(pointer: *mut c_void) { runtime()?.memory.free(pointer as usize) }

    "hip_4.2" fn hipMemGetInfo(free: Out<usize>, total: Out<usize>) {
        let (runtime, device) = current()?;
        let info = runtime.memory.memory_info(device)?;
        free.offer(info.free);
        total.offer(info.total);
        Ok(())
    }

    "hip_4.2" fn hipHostMalloc(out: Out<*mut c_void>, size: usize, flags: c_uint) {
        allocate_pinned(out, size, flags)
    }
    "hip_4.2" fn hipHostAlloc(out: Out<*mut c_void>, size: usize, flags: c_uint) {
        let caching = hipHostAllocWriteCombined | hipHostAllocUncached;
        check_flags(flags, hipHostAllocPortable | hipHostAllocMapped | caching)?;
        allocate_pinned(out, size, flags)
    }
    "hip_4.2" fn hipMallocHost(out: Out<*mut c_void>, size: usize) { allocate_pinned(out, size, 0) }
    "hip_4.2" fn hipMemAllocHost(out: Out<*mut c_void>, size: usize) { allocate_pinned(out, size, 0) }
    "hip_4.2" fn hipHostFree(pointer: *mut c_void) alias "hip_4.2" hipFreeHost {
        runtime()?.memory.free_host(pointer as usize)
    }

    "hip_4.2" unsafe fn hipHostRegister(pointer: *mut c_void, size: usize, flags: c_uint) {
        let (runtime, device) = current()?;
        let placement = hipHostRegisterPortable | hipHostRegisterMapped | hipHostRegisterIoMemory;
        check_flags(flags, placement | hipHostRegisterReadOnly | hipExtHostRegisterUncached)?;
        // SAFETY: HIP's callers keep registered memory mapped.
        unsafe { runtime.memory.register_host(device, pointer as usize, size, flags) }
    }

    "hip_4.2" fn hipHostUnregister(pointer: *mut c_void) { runtime()?.memory.unregister_host(pointer as usize) }
}
