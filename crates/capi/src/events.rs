//! Events.

use std::ffi::c_uint;

use hipshare_runtime::{Code, EventKind, Runtime, Stream};

use crate::call::{Result, ready};
use crate::pointers::{Out, check_flags, handle};
use crate::process::runtime;
use crate::thread::{self, current};
use crate::types::*;

fn create(out: Out<hipEvent_t>, flags: c_uint) -> Result<()> {
    let scopes = hipEventDisableSystemFence | hipEventReleaseToDevice | hipEventReleaseToSystem;
    check_flags(flags, hipEventBlockingSync | hipEventDisableTiming | hipEventInterprocess | scopes)?;
    ensure!(
        (flags & scopes).count_ones() <= 1,
        InvalidValue,
        "the flags {flags:#x} name two release scopes; choose one"
    );
    let kind = match (flags & hipEventInterprocess != 0, flags & hipEventDisableTiming != 0) {
        (false, false) => EventKind::Timed,
        (false, true) => EventKind::Plain,
        (true, true) => EventKind::Interprocess,
        (true, false) => {
            bail!(InvalidValue, "an interprocess event keeps no time; add hipEventDisableTiming")
        }
    };
    let (runtime, device) = current()?;
    out.fill_handle(|| runtime.events.create(device, kind))
}

/// The stream of a record or a wait, and whether that is to be a node. Outside a capture, an external one
/// is like any other.
fn stream_for(stream: hipStream_t, flags: c_uint) -> Result<(&'static Runtime, &'static Stream, bool)> {
    check_flags(flags, hipEventRecordExternal | hipEventWaitExternal)?;
    let (runtime, stream) = thread::stream(stream)?;
    Ok((runtime, stream, flags != 0 && stream.is_capturing()))
}

fn record(event: hipEvent_t, stream: hipStream_t, flags: c_uint) -> Result<()> {
    match stream_for(stream, flags)? {
        (runtime, stream, true) => {
            runtime.graphs.capture_task(stream, runtime.graphs.record_task(handle(event))?)
        }
        (runtime, stream, false) => runtime.events.record(handle(event), stream),
    }
}

entry! {
    "hip_4.2" fn hipEventCreate(out: Out<hipEvent_t>) { create(out, hipEventDefault) }
    "hip_4.2" fn hipEventCreateWithFlags(out: Out<hipEvent_t>, flags: c_uint) { create(out, flags) }
    "hip_4.2" fn hipEventDestroy(event: hipEvent_t) {
        let code = if event.is_null() { Code::InvalidHandle } else { Code::ContextIsDestroyed };
        runtime()?.events.destroy(handle(event)).map_err(|error| error.recode(Code::InvalidHandle, code))
    }

    "hip_4.2" fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) and "hip_5.2" hipEventRecord_spt {
        record(event, stream, 0)
    }

    "hip_6.4" fn hipEventRecordWithFlags(event: hipEvent_t, stream: hipStream_t, flags: c_uint) {
        record(event, stream, flags)
    }

    "hip_4.2" fn hipEventQuery(event: hipEvent_t) { ready(runtime()?.events.query(handle(event))?) }
    "hip_4.2" fn hipEventSynchronize(event: hipEvent_t) { runtime()?.events.synchronize(handle(event)) }

    "hip_4.2" fn hipEventElapsedTime(out: Out<f32>, start: hipEvent_t, stop: hipEvent_t) {
        out.fill(|| runtime()?.events.elapsed_milliseconds(handle(start), handle(stop)))
    }

    "hip_4.2" fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint)
    and "hip_5.2" hipStreamWaitEvent_spt {
        match stream_for(stream, flags).map_err(thread::as_bad_handle)? {
            (runtime, stream, true) => {
                runtime.graphs.capture_task(stream, runtime.graphs.wait_task(handle(event))?)
            }
            (runtime, stream, false) => runtime.events.wait(stream, handle(event)),
        }
    }
}
