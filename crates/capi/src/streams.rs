//! Streams and host functions.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use hipshare_runtime::{Code, StreamKind};

use crate::call::{self, Result, ready};
use crate::pointers::{In, Out, check_flags, handle};
use crate::process::runtime;
use crate::status::hipSuccess;
use crate::thread::{self, current};
use crate::types::*;

fn create(out: Out<hipStream_t>, flags: c_uint, priority: c_int) -> Result<()> {
    check_flags(flags, hipStreamNonBlocking)?;
    let (runtime, device) = current()?;
    out.fill_handle(|| Ok(runtime.streams.create(device, flags == hipStreamDefault, priority)?.handle()))
}

fn flags(stream: hipStream_t) -> Result<c_uint> {
    let non_blocking = thread::stream(stream)?.1.kind() == StreamKind::NonBlocking;
    ensure!(
        !stream.is_null(),
        InvalidValue,
        "the stream is null; pass hipStreamLegacy for the default stream"
    );
    Ok(if non_blocking { hipStreamNonBlocking } else { hipStreamDefault })
}

fn no_attribute(which: hipLaunchAttributeID) -> hipshare_runtime::Error {
    error!(
        InvalidValue,
        "a stream has no attribute {which}; it has a synchronisation policy, and a fixed priority"
    )
}

entry! {
    "hip_4.2" fn hipStreamCreate(out: Out<hipStream_t>) { create(out, hipStreamDefault, 0) }
    "hip_4.2" fn hipStreamCreateWithFlags(out: Out<hipStream_t>, flags: c_uint) { create(out, flags, 0) }
    "hip_4.2" fn hipStreamCreateWithPriority(out: Out<hipStream_t>, flags: c_uint, priority: c_int) {
        create(out, flags, priority)
    }

    "hip_4.2" fn hipStreamDestroy(stream: hipStream_t) {
        ensure!(stream > hipStreamPerThread, InvalidHandle, "a default stream cannot be destroyed");
        runtime()?.streams.destroy(handle(stream))
    }

    "hip_4.2" fn hipStreamSynchronize(stream: hipStream_t) and "hip_5.2" hipStreamSynchronize_spt {
        let (runtime, stream) = thread::stream(stream)?;
        runtime.waits.synchronize_stream(stream)
    }
    "hip_4.2" fn hipStreamQuery(stream: hipStream_t) and "hip_5.2" hipStreamQuery_spt {
        let (runtime, stream) = thread::stream(stream)?;
        ready(runtime.waits.query_stream(stream)?)
    }
    "hip_4.2" fn hipStreamGetFlags(stream: hipStream_t, out: Out<c_uint>)
    and "hip_5.2" hipStreamGetFlags_spt {
        out.fill(|| flags(stream))
    }

    "hip_4.2" fn hipStreamGetPriority(stream: hipStream_t, out: Out<c_int>)
    and "hip_5.2" hipStreamGetPriority_spt {
        out.fill(|| Ok(thread::stream(stream)?.1.priority()))
    }

    "hip_7.1" fn hipStreamGetId(stream: hipStream_t, out: Out<u64>) {
        out.fill(|| Ok(thread::stream(stream).map_err(thread::as_bad_handle)?.1.id()))
    }

    "hip_4.2" fn hipGetStreamDeviceId(stream: hipStream_t) -> c_int {
        let mut device = -1;
        let find = || thread::stream(stream).map(|(_, stream)| device = stream.device() as c_int);
        call::run("hipGetStreamDeviceId", find);
        device
    }

    "hip_7.1" fn hipStreamGetAttribute(stream: hipStream_t, which: hipLaunchAttributeID, out: Out<c_int>) {
        let stream = thread::stream(stream)?.1;
        out.set(match which {
            hipLaunchAttributeSynchronizationPolicy => {
                stream.waiting_policy().unwrap_or(hipSyncPolicyAuto) as c_int
            }
            hipLaunchAttributePriority => stream.priority(),
            _ => return Err(no_attribute(which)),
        })
    }

    "hip_7.1" fn hipStreamSetAttribute(
        stream: hipStream_t, which: hipLaunchAttributeID, value: In<hipSynchronizationPolicy>,
    ) {
        let stream = thread::stream(stream)?.1;
        let policy = value.get("the value")?;
        if which != hipLaunchAttributeSynchronizationPolicy {
            return Err(no_attribute(which));
        }
        let known = hipSyncPolicyAuto..=hipSyncPolicyBlockingSync;
        ensure!(known.contains(&policy), InvalidValue, "{policy} is no hipSynchronizationPolicy");
        stream.set_waiting_policy(policy);
        Ok(())
    }

    "hip_4.2" unsafe fn hipExtStreamCreateWithCUMask(out: Out<hipStream_t>, words: u32, mask: In<u32>) {
        let (runtime, device) = current()?;
        out.require().map_err(|error| error.recode(Code::InvalidValue, Code::InvalidHandle))?;
        // SAFETY: the caller gives the mask's length.
        let mask = unsafe { mask.list(words as usize, "the mask")? };
        out.fill_handle(|| Ok(runtime.streams.create_masked(device, mask)?.handle()))
    }

    "hip_4.2" unsafe fn hipExtStreamGetCUMask(stream: hipStream_t, room: u32, out: *mut u32) {
        let (runtime, stream) = thread::stream(stream)?;
        let mask = runtime.streams.mask(stream);
        let words = mask.len();
        ensure!(
            !out.is_null() && words <= room as usize,
            InvalidValue,
            "the mask needs a buffer of {words} words"
        );
        // SAFETY: the caller says that the buffer has `room` words.
        unsafe { out.copy_from_nonoverlapping(mask.as_ptr(), words) };
        Ok(())
    }

    "hip_4.2" fn hipStreamGetDevice(stream: hipStream_t, out: Out<hipDevice_t>) {
        out.fill(|| Ok(thread::stream(stream)?.1.device() as hipDevice_t))
    }

    "hip_4.2" fn hipDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        let (runtime, device) = current()?;
        least.offer(*runtime.devices.info(device).priorities.end());
        greatest.offer(*runtime.devices.info(device).priorities.start());
        Ok(())
    }

    "hip_4.2" fn hipStreamAddCallback(
        stream: hipStream_t, callback: hipStreamCallback_t, data: *mut c_void, flags: c_uint,
    ) and "hip_5.3" hipStreamAddCallback_spt {
        let (named, (runtime, stream)) = (stream as usize, thread::stream(stream)?);
        let callback = callback.ok_or_else(|| error!(InvalidValue, "the callback is null"))?;
        check_flags(flags, 0)?;
        runtime.streams.refuse_capture(stream, "a callback, unlike a host function,")?;
        let data = data as usize;
        // SAFETY: the C caller asked for this call, on another thread.
        let call = Arc::new(move || unsafe { callback(named as _, hipSuccess, data as _) });
        runtime.streams.call_on_host(stream, call).map(drop)
    }

    "hip_5.3" fn hipLaunchHostFunc(stream: hipStream_t, function: hipHostFn_t, data: *mut c_void)
    and "hip_5.3" hipLaunchHostFunc_spt {
        let call = hipHostNodeParams { r#fn: function, userData: data };
        let function = function.ok_or_else(|| error!(InvalidValue, "the host function is null"))?;
        let ((runtime, stream), data) = (thread::stream(stream)?, data as usize);
        if stream.is_capturing() {
            return runtime.graphs.capture_task(stream, crate::graphs::host_task(call)?);
        }
        // SAFETY: the C caller asked for this call, on another thread.
        runtime.streams.call_on_host(stream, Arc::new(move || unsafe { function(data as *mut c_void) })).map(drop)
    }
}
