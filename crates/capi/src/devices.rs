//! Choosing, setting up, waiting for and resetting devices, and peer access.

use std::ffi::{c_int, c_uint};

use hipshare_runtime::backend::Limit;

use crate::call::Result;
use crate::pointers::{In, Out, check_flags};
use crate::process::runtime;
use crate::thread::{current, device, set_device, suggest_device};
use crate::types::*;

/// HSA's numbers for PCI Express, and for a direct link with atomics.
const LINK_TYPES: [u32; 2] = [2, 4];

pub fn set_peer_access(peer: c_int, enable: bool) -> Result<()> {
    let (runtime, own) = current()?;
    runtime.memory.set_peer_access(own, runtime.devices.index(peer)?, enable)
}

pub fn check_device_flags(flags: c_uint) -> Result<()> {
    check_flags(flags, hipDeviceScheduleMask | hipDeviceMapHost | hipDeviceLmemResizeToMax)?;
    let schedules = (flags & hipDeviceScheduleMask).count_ones();
    ensure!(schedules <= 1, InvalidValue, "the flags {flags:#x} name {schedules} ways to wait; choose one");
    Ok(())
}

pub fn check_cache_config(config: hipFuncCache_t) -> Result<()> {
    ensure!(config <= hipFuncCachePreferEqual, InvalidValue, "{config} is no hipFuncCache_t");
    Ok(())
}

/// Every device's banks are four bytes wide, and HIP ignores a wish for others.
pub fn check_bank_size(config: hipSharedMemConfig) -> Result<()> {
    runtime()?;
    ensure!(config <= hipSharedMemBankSizeEightByte, InvalidValue, "{config} is no hipSharedMemConfig");
    Ok(())
}

fn limit(which: hipLimit_t) -> Result<Limit> {
    match which {
        hipLimitStackSize => Ok(Limit::Stack),
        hipLimitPrintfFifoSize => Ok(Limit::PrintfBuffer),
        hipLimitMallocHeapSize => Ok(Limit::MallocHeap),
        hipLimitRange.. => bail!(InvalidValue, "{which} is no hipLimit_t"),
        _ => bail!(UnsupportedLimit, "there is no limit {which:#x}; the stack, printf and the heap have one"),
    }
}

entry! {
    "hip_4.2" fn hipInit(flags: c_uint) {
        check_flags(flags, 0)?;
        runtime().map(drop)
    }

    "hip_4.2" fn hipGetDeviceCount(count: Out<c_int>) {
        count.offer(0);
        count.fill(|| Ok(runtime()?.devices.count() as c_int))
    }

    "hip_4.2" fn hipDeviceGet(out: Out<hipDevice_t>, ordinal: c_int) {
        out.fill(|| device(ordinal).map(|_| ordinal))
    }

    "hip_4.2" fn hipGetDevice(out: Out<c_int>) {
        out.fill(|| Ok(current()?.1 as c_int))
    }

    "hip_4.2" fn hipSetDevice(number: c_int) { set_device(number) }

    "hip_6.2" unsafe fn hipSetValidDevices(numbers: In<c_int>, length: c_int) {
        let runtime = runtime()?;
        let count = runtime.devices.count();
        let length = usize::try_from(length).ok().filter(|&length| length <= count);
        let length =
            length.ok_or_else(|| error!(InvalidValue, "the list must have from 0 to {count} devices"))?;
        // SAFETY: the caller gives the list's length.
        let devices = unsafe { numbers.list(length, "the devices")? }.map(|number| runtime.devices.index(number));
        if let Some(&first) = devices.collect::<Result<Vec<_>>>()?.first() {
            suggest_device(first);
        }
        Ok(())
    }

    "hip_4.2" fn hipDeviceSynchronize() alias "hip_4.2" hipCtxSynchronize {
        let (runtime, device) = current()?;
        runtime.waits.synchronize_device(device)
    }

    "hip_4.2" fn hipDeviceReset() {
        let (runtime, device) = current()?;
        runtime.reset_device(device)
    }

    "hip_4.2" fn hipGetDeviceFlags(out: Out<c_uint>) alias "hip_4.2" hipCtxGetFlags {
        let (runtime, device) = current()?;
        out.set(runtime.devices.preferences(device).flags)
    }

    "hip_4.2" fn hipSetDeviceFlags(flags: c_uint) {
        let (runtime, device) = current()?;
        check_device_flags(flags).map(|()| runtime.devices.preferences(device).flags = flags & hipDeviceScheduleMask)
    }

    "hip_4.2" fn hipDeviceGetCacheConfig(out: Out<hipFuncCache_t>) alias "hip_4.2" hipCtxGetCacheConfig {
        let (runtime, device) = current()?;
        out.set(runtime.devices.preferences(device).cache)
    }

    "hip_4.2" fn hipDeviceSetCacheConfig(config: hipFuncCache_t) alias "hip_4.2" hipCtxSetCacheConfig {
        let (runtime, device) = current()?;
        check_cache_config(config).map(|()| runtime.devices.preferences(device).cache = config)
    }

    "hip_4.2" fn hipDeviceGetSharedMemConfig(out: Out<hipSharedMemConfig>)
    alias "hip_4.2" hipCtxGetSharedMemConfig {
        runtime().and_then(|_| out.set(hipSharedMemBankSizeFourByte))
    }

    "hip_4.2" fn hipDeviceSetSharedMemConfig(config: hipSharedMemConfig) { check_bank_size(config) }
    "hip_4.2" fn hipCtxSetSharedMemConfig(config: hipSharedMemConfig) { check_bank_size(config) }

    "hip_4.2" fn hipDeviceGetLimit(out: Out<usize>, which: hipLimit_t) {
        let (runtime, device) = current()?;
        out.fill(|| Ok(runtime.backend().limit(device, limit(which)?)?))
    }

    "hip_5.3" fn hipDeviceSetLimit(which: hipLimit_t, value: usize) {
        let (runtime, device) = current()?;
        runtime.devices.set_limit(device, limit(which)?, value)
    }

    "hip_4.2" fn hipDeviceCanAccessPeer(out: Out<c_int>, number: c_int, peer: c_int) {
        out.fill(|| {
            let (runtime, device) = device(number)?;
            Ok(runtime.devices.can_access_peer(device, runtime.devices.index(peer)?)?.into())
        })
    }

    "hip_4.2" fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) {
        check_flags(flags, 0)?;
        set_peer_access(peer, true)
    }

    "hip_4.2" fn hipDeviceDisablePeerAccess(peer: c_int) { set_peer_access(peer, false) }

    "hip_4.2" fn hipDeviceGetP2PAttribute(
        out: Out<c_int>, which: hipDeviceP2PAttr, number: c_int, peer: c_int,
    ) {
        out.fill(|| {
            let (runtime, device) = device(number)?;
            let peer = runtime.devices.index(peer)?;
            let link = runtime.devices.link(device, peer)?;
            Ok(match which {
                hipDevP2PAttrPerformanceRank => link.rank as c_int,
                hipDevP2PAttrAccessSupported => runtime.devices.can_access_peer(device, peer)?.into(),
                hipDevP2PAttrNativeAtomicSupported => link.atomics.into(),
                hipDevP2PAttrHipArrayAccessSupported => 0,
                _ => bail!(InvalidValue, "{which} is no hipDeviceP2PAttr"),
            })
        })
    }

    "hip_4.2" fn hipExtGetLinkTypeAndHopCount(one: c_int, other: c_int, kind: Out<u32>, hops: Out<u32>) {
        let runtime = runtime()?;
        hops.require()?;
        ensure!(one != other && one.min(other) >= 0, InvalidValue, "{one} and {other} are not two devices");
        let link = runtime.devices.link(runtime.devices.index(one)?, runtime.devices.index(other)?)?;
        kind.set(LINK_TYPES[usize::from(link.atomics)])?;
        hops.set(1)
    }
}
