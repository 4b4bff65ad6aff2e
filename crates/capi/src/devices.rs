//! Choosing devices, waiting for them, and peer access.

use std::ffi::{c_int, c_uint};

use crate::call::Result;
use crate::pointers::{Out, check_flags};
use crate::process::runtime;
use crate::thread::{current, device, set_device};
use crate::types::*;

fn set_peer_access(peer: c_int, enable: bool) -> Result<()> {
    let (runtime, own) = current()?;
    runtime.set_peer_access(own, runtime.device(peer)?, enable)
}

entry! {
    "hip_4.2" fn hipInit(flags: c_uint) {
        check_flags(flags, 0)?;
        runtime().map(drop)
    }

    "hip_4.2" fn hipGetDeviceCount(count: Out<c_int>) {
        count.offer(0);
        count.fill(|| Ok(runtime()?.device_count() as c_int))
    }

    "hip_4.2" fn hipDeviceGet(out: Out<hipDevice_t>, ordinal: c_int) {
        out.fill(|| device(ordinal).map(|_| ordinal))
    }

    "hip_4.2" fn hipGetDevice(out: Out<c_int>) {
        out.fill(|| Ok(current()?.1 as c_int))
    }

    "hip_4.2" fn hipSetDevice(number: c_int) {
        set_device(number)
    }

    "hip_4.2" fn hipDeviceSynchronize() {
        let (runtime, device) = current()?;
        runtime.synchronize_device(device)
    }

    "hip_4.2" fn hipDeviceCanAccessPeer(out: Out<c_int>, number: c_int, peer: c_int) {
        out.fill(|| {
            let (runtime, device) = device(number)?;
            Ok(runtime.can_access_peer(device, runtime.device(peer)?)?.into())
        })
    }

    "hip_4.2" fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) {
        check_flags(flags, 0)?;
        set_peer_access(peer, true)
    }

    "hip_4.2" fn hipDeviceDisablePeerAccess(peer: c_int) {
        set_peer_access(peer, false)
    }
}
