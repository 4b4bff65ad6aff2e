//! Copies between two devices.

use std::ffi::{c_int, c_void};

use hipshare_runtime::CopyPlan;

use super::{describe, later, submit};
use crate::call::Result;
use crate::pointers::In;
use crate::thread::{self, NULL_STREAM};
use crate::types::*;

/// Queues the copy on `stream`, or else orders it with the null streams of both devices and the current one.
fn copy(plan: CopyPlan, [to, from]: [c_int; 2], stream: Option<hipStream_t>) -> Result<()> {
    let peers = [thread::device(to)?.1, thread::device(from)?.1];
    if let Some(stream) = stream {
        return submit(plan, later(stream));
    }
    let (runtime, stream) = thread::stream(NULL_STREAM)?;
    // SAFETY: as in `submit`.
    unsafe { runtime.copies.copy_between(stream, peers, plan) }
}

fn copy_3d(description: In<hipMemcpy3DPeerParms>, stream: Option<hipStream_t>) -> Result<()> {
    let description = description.get("the copy's description")?;
    copy(describe::from_3d_peer(&description)?, [description.dstDevice, description.srcDevice], stream)
}

entry! {
    "hip_4.2" unsafe fn hipMemcpyPeer(
        to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int, size: usize,
    ) {
        copy(describe::linear(to, from, size, hipMemcpyDeviceToDevice)?, [to_device, from_device], None)
    }
    "hip_4.2" unsafe fn hipMemcpyPeerAsync(
        to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int, size: usize,
        stream: hipStream_t,
    ) {
        copy(describe::linear(to, from, size, hipMemcpyDeviceToDevice)?, [to_device, from_device], Some(stream))
    }

    "hip_7.1" unsafe fn hipMemcpy3DPeer(description: In<hipMemcpy3DPeerParms>) { copy_3d(description, None) }
    "hip_7.1" unsafe fn hipMemcpy3DPeerAsync(description: In<hipMemcpy3DPeerParms>, stream: hipStream_t) {
        copy_3d(description, Some(stream))
    }
}
