//! Streams and host functions.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use hipshare_runtime::StreamKind;

use crate::call::{Result, ready};
use crate::pointers::{Out, check_flags, handle};
use crate::process::runtime;
use crate::thread::{self, current, or_per_thread};
use crate::types::*;

fn create(out: Out<hipStream_t>, flags: c_uint, priority: c_int) -> Result<()> {
    check_flags(flags, hipStreamNonBlocking)?;
    let (runtime, device) = current()?;
    out.fill_handle(|| Ok(runtime.create_stream(device, flags == hipStreamDefault, priority)?.handle()))
}

fn synchronize(stream: hipStream_t) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    runtime.synchronize_stream(stream)
}

fn query(stream: hipStream_t) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    ready(runtime.query_stream(stream)?)
}

fn flags(stream: hipStream_t) -> Result<c_uint> {
    let non_blocking = thread::stream(stream)?.1.kind() == StreamKind::NonBlocking;
    Ok(if non_blocking { hipStreamNonBlocking } else { hipStreamDefault })
}

fn launch_host_function(stream: hipStream_t, function: hipHostFn_t, data: *mut c_void) -> Result<()> {
    let function = function.ok_or_else(|| error!(InvalidValue, "the host function is null"))?;
    let ((runtime, stream), data) = (thread::stream(stream)?, data as usize);
    // SAFETY: the C caller asked for this call, on another thread.
    runtime.call_on_host(stream, Arc::new(move || unsafe { function(data as *mut c_void) }))
}

entry! {
    "hip_4.2" fn hipStreamCreate(out: Out<hipStream_t>) { create(out, hipStreamDefault, 0) }
    "hip_4.2" fn hipStreamCreateWithFlags(out: Out<hipStream_t>, flags: c_uint) { create(out, flags, 0) }
    "hip_4.2" fn hipStreamCreateWithPriority(out: Out<hipStream_t>, flags: c_uint, priority: c_int) {
        create(out, flags, priority)
    }

    "hip_4.2" fn hipStreamDestroy(stream: hipStream_t) {
        ensure!(stream > hipStreamPerThread, InvalidHandle, "a default stream cannot be destroyed");
        runtime()?.destroy_stream(handle(stream))
    }

    "hip_4.2" fn hipStreamSynchronize(stream: hipStream_t) { synchronize(stream) }
    "hip_5.2" fn hipStreamSynchronize_spt(stream: hipStream_t) { synchronize(or_per_thread(stream)) }
    "hip_4.2" fn hipStreamQuery(stream: hipStream_t) { query(stream) }
    "hip_5.2" fn hipStreamQuery_spt(stream: hipStream_t) { query(or_per_thread(stream)) }
    "hip_4.2" fn hipStreamGetFlags(stream: hipStream_t, out: Out<c_uint>) { out.fill(|| flags(stream)) }

    "hip_4.2" fn hipStreamGetPriority(stream: hipStream_t, out: Out<c_int>) {
        out.fill(|| Ok(thread::stream(stream)?.1.priority()))
    }

    "hip_4.2" fn hipStreamGetDevice(stream: hipStream_t, out: Out<hipDevice_t>) {
        out.fill(|| Ok(thread::stream(stream)?.1.device() as hipDevice_t))
    }

    "hip_4.2" fn hipDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        let (runtime, device) = current()?;
        least.offer(*runtime.info(device).priorities.end());
        greatest.offer(*runtime.info(device).priorities.start());
        Ok(())
    }

    "hip_5.3" fn hipLaunchHostFunc(stream: hipStream_t, function: hipHostFn_t, data: *mut c_void) {
        launch_host_function(stream, function, data)
    }

    "hip_5.3" fn hipLaunchHostFunc_spt(stream: hipStream_t, function: hipHostFn_t, data: *mut c_void) {
        launch_host_function(or_per_thread(stream), function, data)
    }
}
