//! Stream-ordered pools.

use std::ffi::{c_int, c_uint, c_void};

use hipshare_runtime::backend::{Access, Location, Processor};
use hipshare_runtime::{Code, Error, PoolAttribute, PoolHandle, PoolKind, PoolOptions, Runtime};

use crate::call::Result;
use crate::pointers::{In, Out, check_flags, handle};
use crate::process::runtime;
use crate::sharing::{
    access_changes, access_flags, device_changes, export, import, is_shareable, pool_kind, processor,
};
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

/// The kind of pool that a device's streams allocate from.
fn own_kind(number: c_int) -> Result<(&'static Runtime, PoolKind)> {
    device(number).map(|(runtime, device)| (runtime, Location::Device(device).into()))
}

fn kind_at(location: In<hipMemLocation>, kind: hipMemAllocationType) -> Result<(&'static Runtime, PoolKind)> {
    let runtime = runtime()?;
    Ok((runtime, pool_kind(runtime, kind, location.get("the location")?).map_err(as_bad_value)?))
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
            kind: pool_kind(runtime, properties.allocType, properties.location).map_err(as_bad_value)?,
            shareable: is_shareable(properties.handleTypes)?,
            limit: Some(properties.maxSize).filter(|&limit| limit != 0),
            ..Default::default()
        };
        out.fill_handle(|| runtime.memory.create_pool(options))
    }

    "hip_5.1" fn hipMemPoolDestroy(pool: hipMemPool_t) {
        runtime()?.memory.destroy_pool(handle(pool))
    }

    "hip_5.1" fn hipDeviceGetDefaultMemPool(out: Out<hipMemPool_t>, number: c_int) {
        out.fill_handle(|| own_kind(number).map(|(runtime, kind)| runtime.memory.default_pool(kind)))
    }

    "hip_5.1" fn hipDeviceGetMemPool(out: Out<hipMemPool_t>, number: c_int) {
        out.fill_handle(|| own_kind(number).map(|(runtime, kind)| runtime.memory.current_pool(kind)).map_err(as_bad_value))
    }

    "hip_5.1" fn hipDeviceSetMemPool(number: c_int, pool: hipMemPool_t) {
        let (runtime, kind) = own_kind(number).map_err(as_bad_value)?;
        runtime.memory.set_current_pool(kind, handle(pool))
    }

    "hip_7.15" fn hipMemGetDefaultMemPool(out: Out<hipMemPool_t>, location: In<hipMemLocation>, kind: hipMemAllocationType) {
        out.fill_handle(|| {
            let (runtime, kind) = kind_at(location, kind)?;
            ensure!(
                kind.location.device().is_some(),
                InvalidValue,
                "HIP gives only a device's default pool; use hipMemGetMemPool or hipMemPoolCreate for the host"
            );
            Ok(runtime.memory.default_pool(kind))
        })
    }

    "hip_7.2" fn hipMemGetMemPool(out: Out<hipMemPool_t>, location: In<hipMemLocation>, kind: hipMemAllocationType) {
        out.fill_handle(|| kind_at(location, kind).map(|(runtime, kind)| runtime.memory.current_pool(kind)))
    }

    "hip_7.2" fn hipMemSetMemPool(location: In<hipMemLocation>, kind: hipMemAllocationType, pool: hipMemPool_t) {
        let (runtime, kind) = kind_at(location, kind)?;
        runtime.memory.set_current_pool(kind, handle(pool)).map_err(as_bad_value)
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
        let host_access = runtime.memory.pool_host_access(handle(pool))?;
        ensure!(
            count <= devices + usize::from(host_access != Access::None),
            InvalidDevice,
            "{count} access descriptions are more than the {devices} devices"
        );
        // SAFETY: the caller's count.
        let changes = unsafe { access_changes(runtime, list, count)? };
        let changes = device_changes(changes, |access| {
            ensure!(access == host_access, InvalidValue, "the host reads and writes a pool on the host, and no other");
            Ok(())
        })?;
        runtime.memory.set_pool_access(handle(pool), &changes)
    }

    "hip_5.1" fn hipMemPoolGetAccess(out: Out<hipMemAccessFlags>, pool: hipMemPool_t, location: In<hipMemLocation>) {
        let runtime = runtime()?;
        let access = match processor(runtime, location.get("the location")?).map_err(as_bad_value)? {
            Processor::Device(device) => runtime.memory.pool_access(handle(pool), device),
            Processor::Host => runtime.memory.pool_host_access(handle(pool)),
        };
        out.set(access_flags(access?))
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
