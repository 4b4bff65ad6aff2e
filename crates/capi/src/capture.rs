//! Stream capture, and launching what it recorded.

use std::ffi::{c_char, c_ulonglong};

use hipshare_runtime::CaptureMode;

use crate::call::Result;
use crate::pointers::{In, Out, handle};
use crate::process::runtime;
use crate::thread;
use crate::types::*;

const MODES: [CaptureMode; 3] = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];

fn mode(mode: hipStreamCaptureMode) -> Result<CaptureMode> {
    MODES.get(mode as usize).copied().ok_or_else(|| error!(InvalidValue, "{mode} is no hipStreamCaptureMode"))
}

/// A stream's status, and its capture's number if it has one.
fn status(stream: hipStream_t) -> Result<(hipStreamCaptureStatus, Option<u64>)> {
    let (runtime, stream) = thread::stream(stream)?;
    Ok(match runtime.capture_info(stream)? {
        None => (hipStreamCaptureStatusNone, None),
        Some(info) if info.valid => (hipStreamCaptureStatusActive, Some(info.id)),
        Some(info) => (hipStreamCaptureStatusInvalidated, Some(info.id)),
    })
}

entry! {
    "hip_4.3" fn hipStreamBeginCapture(stream: hipStream_t, how: hipStreamCaptureMode) {
        let (runtime, stream) = thread::stream(stream)?;
        runtime.begin_capture(stream, mode(how)?)
    }

    "hip_4.3" fn hipStreamEndCapture(stream: hipStream_t, out: Out<hipGraph_t>) {
        let (runtime, stream) = thread::stream(stream)?;
        out.offer(std::ptr::null_mut());
        out.fill_handle(|| runtime.end_capture(stream))
    }

    "hip_4.3" fn hipStreamIsCapturing(stream: hipStream_t, out: Out<hipStreamCaptureStatus>) {
        out.fill(|| Ok(status(stream)?.0))
    }

    "hip_4.5" fn hipStreamGetCaptureInfo(stream: hipStream_t, out: Out<hipStreamCaptureStatus>, id: Out<c_ulonglong>) {
        out.fill(|| {
            let (status, number) = status(stream)?;
            number.inspect(|&number| id.offer(number));
            Ok(status)
        })
    }

    "hip_5.0" fn hipThreadExchangeStreamCaptureMode(place: Out<hipStreamCaptureMode>) {
        let before = mode(place.as_input().get("the mode")?)?.exchange();
        place.set(before as hipStreamCaptureMode)
    }

    "hip_4.3" fn hipGraphInstantiate(
        out: Out<hipGraphExec_t>, graph: hipGraph_t, _node: In<hipGraphNode_t>, _log: In<c_char>, _room: usize,
    ) {
        out.fill_handle(|| runtime()?.instantiate(handle(graph)))
    }

    "hip_4.3" fn hipGraphLaunch(exec: hipGraphExec_t, stream: hipStream_t) {
        let (runtime, stream) = thread::stream(stream)?;
        runtime.launch_graph(handle(exec), stream)
    }

    "hip_4.3" fn hipGraphDestroy(graph: hipGraph_t) { runtime()?.destroy_graph(handle(graph)) }
    "hip_4.3" fn hipGraphExecDestroy(exec: hipGraphExec_t) { runtime()?.destroy_exec(handle(exec)) }
}
