//! Stream-ordered pools.

use std::ffi::{c_int, c_uint, c_void};

use hipshare_runtime::backend::Access;
use hipshare_runtime::{Code, Error, PoolAttribute, PoolHandle, PoolOptions};

use crate::call::Result;
use crate::pointers::{In, Out, check_flags, handle};
use crate::process::runtime;
use crate::sharing::{access_changes, access_flags, export, home, import, is_shareable, located_device};
use crate::thread::{self, as_bad_handle, device};
use crate::types::*;

/// An attribute, and whether its value is an `int` and not a `uint64_t`.
fn attribute(which: hipMemPoolAttr) -> Result<(PoolAttribute, bool)> {
    let attribute = match which {
        hipMemPoolReuseFollowEventDependencies => PoolAttribute::ReuseFollowEventDependencies,
        hipMemPoolReuseAllowOpportunistic => PoolAttribute::ReuseAllowOpportunistic,
        hipMemPoolReuseAllowInternalDependencies => PoolAttribute::ReuseAllowInternalDependencies,
        hipMemPoolAttrReleaseThreshold => PoolAttribute::ReleaseThreshold,
        hipMemPoolAttrReservedMemCurrent => PoolAttribute::ReservedMemCurrent,
        hipMemPoolAttrReservedMemHigh => PoolAttribute::ReservedMemHigh,
        hipMemPoolAttrUsedMemCurrent => PoolAttribute::UsedMemCurrent,
        hipMemPoolAttrUsedMemHigh => PoolAttribute::UsedMemHigh,
        _ => bail!(InvalidValue, "{which} is no hipMemPoolAttr"),
    };
    Ok((attribute, which < hipMemPoolAttrReleaseThreshold))
}

/// For the calls that report a bad device as a bad value.
pub fn as_bad_value(error: Error) -> Error {
    error.recode(Code::InvalidDevice, Code::InvalidValue)
}

#[inline(always)]
fn allocate(out: Out<*mut c_void>, size: usize, pool: Option<PoolHandle>, stream: hipStream_t) -> Result<()> {
    out.fill_address(
        #[inline(always)]
        || {
            let (runtime, stream) = thread::stream(stream).map_err(as_bad_handle)?;
            runtime.memory.malloc_async(pool, size, stream)
        },
    )
}

entry! {
    "hip_5.1" fn hipMemPoolCreate(out: Out<hipMemPool_t>, properties: In<hipMemPoolProps>) {
        let (runtime, properties) = (runtime()?, properties.get("the pool's properties")?);
        let options = PoolOptions {
            device: home(runtime, properties.allocType, properties.location).map_err(as_bad_value)?,
            shareable: is_shareable(properties.handleTypes)?,
            limit: Some(properties.maxSize).filter(|&limit| limit != 0),
        };
        out.fill_handle(|| runtime.memory.create_pool(options))
    }

    "hip_5.1" fn hipMemPoolDestroy(pool: hipMemPool_t) {
        runtime()?.memory.destroy_pool(handle(pool))
    }

    "hip_5.1" fn hipDeviceGetDefaultMemPool(out: Out<hipMemPool_t>, number: c_int) {
        out.fill_handle(|| device(number).map(|(runtime, device)| runtime.memory.default_pool(device)))
    }

    "hip_5.1" fn hipDeviceGetMemPool(out: Out<hipMemPool_t>, number: c_int) {
        out.fill_handle(|| device(number).map(|(runtime, device)| runtime.memory.current_pool(device)).map_err(as_bad_value))
    }

    "hip_5.1" fn hipDeviceSetMemPool(number: c_int, pool: hipMemPool_t) {
        let (runtime, device) = device(number).map_err(as_bad_value)?;
        runtime.memory.set_current_pool(device, handle(pool))
    }

    "hip_5.1" fn hipMallocAsync(out: Out<*mut c_void>, size: usize, stream: hipStream_t) {
        allocate(out, size, None, stream)
    }

    "hip_5.1" fn hipMallocFromPoolAsync(out: Out<*mut c_void>, size: usize, pool: hipMemPool_t, stream: hipStream_t) {
        allocate(out, size, Some(handle(pool)), stream)
    }

    "hip_5.1" fn hipFreeAsync(pointer: *mut c_void, stream: hipStream_t) {
        let (runtime, stream) = thread::stream(stream).map_err(as_bad_handle)?;
        runtime.memory.free_async(pointer as usize, stream)
    }

    "hip_5.1" fn hipMemPoolTrimTo(pool: hipMemPool_t, floor: usize) { runtime()?.memory.trim_pool(handle(pool), floor) }

    "hip_5.1" fn hipMemPoolGetAttribute(pool: hipMemPool_t, which: hipMemPoolAttr, out: Out<u64>) {
        let (attribute, is_int) = attribute(which)?;
        let value = runtime()?.memory.pool_attribute(handle(pool), attribute)?;
        // SAFETY: the reuse flags are `int`s.
        if is_int { unsafe { out.cast() }.set(value as c_int) } else { out.set(value) }
    }

    "hip_5.1" fn hipMemPoolSetAttribute(pool: hipMemPool_t, which: hipMemPoolAttr, value: In<u64>) {
        let (attribute, is_int) = attribute(which)?;
        // SAFETY: the reuse flags are `int`s.
        let value = if is_int { unsafe { value.cast::<c_uint>() }.get("the value")?.into() } else { value.get("the value")? };
        runtime()?.memory.set_pool_attribute(handle(pool), attribute, value)
    }

    "hip_5.1" fn hipMemPoolSetAccess(pool: hipMemPool_t, list: In<hipMemAccessDesc>, count: usize) {
        let runtime = runtime()?;
        list.get("the access descriptions")?;
        let devices = runtime.devices.count();
        ensure!(count <= devices, InvalidDevice, "{count} access descriptions are more than the {devices} devices");
        // SAFETY: the caller's count.
        let changes = unsafe { access_changes(runtime, list, count)? };
        let revokes = changes.iter().any(|(_, access)| *access == Access::None);
        ensure!(!revokes, InvalidDevice, "access to a pool cannot be taken away; use another pool");
        runtime.memory.set_pool_access(handle(pool), &changes)
    }

    "hip_5.1" fn hipMemPoolGetAccess(out: Out<hipMemAccessFlags>, pool: hipMemPool_t, location: In<hipMemLocation>) {
        let runtime = runtime()?;
        let device = located_device(runtime, location.get("the location")?).map_err(as_bad_value)?;
        out.fill(|| runtime.memory.pool_access(handle(pool), device).map(access_flags))
    }

    "hip_5.1" fn hipMemPoolExportToShareableHandle(
        out: Out<c_int>, pool: hipMemPool_t, kind: hipMemAllocationHandleType, flags: c_uint,
    ) {
        export(out, (kind, flags.into()), || runtime()?.memory.export_pool(handle(pool)))
    }

    "hip_5.1" fn hipMemPoolImportFromShareableHandle(
        out: Out<hipMemPool_t>, descriptor: *mut c_void, kind: hipMemAllocationHandleType, flags: c_uint,
    ) {
        check_flags(flags, 0)?;
        // Callers leave the upper half of the handle uninitialised.
        out.fill_handle(|| import(descriptor as usize as c_int, kind, |descriptor| runtime()?.memory.import_pool(descriptor)))
    }

    "hip_5.1" fn hipMemPoolExportPointer(out: Out<hipMemPoolPtrExportData>, pointer: *mut c_void) {
        out.fill(|| {
            let reserved = runtime()?.memory.export_pointer(pointer as usize)?;
            Ok(hipMemPoolPtrExportData { reserved })
        })
    }

    "hip_5.1" fn hipMemPoolImportPointer(out: Out<*mut c_void>, pool: hipMemPool_t, data: In<hipMemPoolPtrExportData>) {
        out.fill(|| {
            let (runtime, token) = (runtime()?, &data.get("the export data")?.reserved);
            Ok(runtime.memory.import_pointer(handle(pool), token, None)? as *mut c_void)
        })
    }
}
