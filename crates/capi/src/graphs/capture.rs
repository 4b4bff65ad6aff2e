//! Stream capture.

use std::ffi::{c_uint, c_ulonglong};
use std::ptr::{null, null_mut};

use hipshare_runtime::{CaptureInfo, CaptureMode};

use super::listed;
use crate::call::Result;
use crate::pointers::{In, Out, check_flags, handle};
use crate::thread;
use crate::types::*;

const MODES: [CaptureMode; 3] = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];

/// Where a caller wants a capture's graph, its stream's dependencies, and their count.
type Details = (Out<hipGraph_t>, Out<*const u64>, Out<usize>);

fn mode(mode: hipStreamCaptureMode) -> Result<CaptureMode> {
    MODES.get(mode as usize).copied().ok_or_else(|| error!(InvalidValue, "{mode} is no hipStreamCaptureMode"))
}

/// Stores a stream's status, and returns its capture if that is active.
fn status(stream: hipStream_t, out: Out<hipStreamCaptureStatus>) -> Result<Option<CaptureInfo>> {
    let (runtime, stream) = thread::stream(stream)?;
    out.require()?;
    let info = runtime.graphs.capture_info(stream)?;
    out.offer(match &info {
        None => hipStreamCaptureStatusNone,
        Some(info) if info.valid => hipStreamCaptureStatusActive,
        Some(_) => hipStreamCaptureStatusInvalidated,
    });
    Ok(info.filter(|info| info.valid))
}

fn describe(
    stream: hipStream_t,
    out: Out<hipStreamCaptureStatus>,
    id: Out<c_ulonglong>,
    details: Option<Details>,
) -> Result<()> {
    let Some(info) = status(stream, out)? else { return Ok(()) };
    id.offer(info.id);
    if let Some((graph, tails, count)) = details {
        graph.offer(info.graph.0 as hipGraph_t);
        tails.offer(if info.tails.is_empty() { null() } else { info.tails.as_ptr() });
        count.offer(info.tails.len());
    }
    Ok(())
}

entry! {
    "hip_4.3" fn hipStreamBeginCapture(stream: hipStream_t, how: hipStreamCaptureMode)
    and "hip_5.3" hipStreamBeginCapture_spt {
        let (runtime, stream) = thread::stream(stream)?;
        runtime.graphs.begin_capture(stream, mode(how)?)
    }

    "hip_6.1" fn hipStreamBeginCaptureToGraph(
        stream: hipStream_t, graph: hipGraph_t, after: In<hipGraphNode_t>, edges: *const hipGraphEdgeData,
        count: usize,
        how: hipStreamCaptureMode,
    ) {
        let (runtime, stream) = thread::stream(stream)?;
        ensure!(edges.is_null(), NotSupported, "dependencies have no data of their own; pass null for it");
        runtime.graphs.begin_capture_into(stream, mode(how)?, handle(graph), listed((after, count))?)
    }

    "hip_4.3" fn hipStreamEndCapture(stream: hipStream_t, out: Out<hipGraph_t>)
    and "hip_5.3" hipStreamEndCapture_spt {
        let (runtime, stream) = thread::stream(stream)?;
        let ended = runtime.graphs.end_capture(stream, !out.is_null());
        out.offer(ended.as_ref().map_or(null_mut(), |graph| graph.0 as hipGraph_t));
        ended.map(drop)
    }

    "hip_4.3" fn hipStreamIsCapturing(stream: hipStream_t, out: Out<hipStreamCaptureStatus>)
    and "hip_5.3" hipStreamIsCapturing_spt {
        status(stream, out).map(drop)
    }

    "hip_4.5" fn hipStreamGetCaptureInfo(
        stream: hipStream_t, out: Out<hipStreamCaptureStatus>, id: Out<c_ulonglong>,
    ) and "hip_5.3" hipStreamGetCaptureInfo_spt {
        describe(stream, out, id, None)
    }
    "hip_4.5" fn hipStreamGetCaptureInfo_v2(
        stream: hipStream_t, out: Out<hipStreamCaptureStatus>, id: Out<c_ulonglong>, graph: Out<hipGraph_t>,
        tails: Out<*const u64>, count: Out<usize>,
    ) and "hip_5.3" hipStreamGetCaptureInfo_v2_spt {
        describe(stream, out, id, Some((graph, tails, count)))
    }

    "hip_4.5" fn hipStreamUpdateCaptureDependencies(
        stream: hipStream_t, nodes: In<hipGraphNode_t>, count: usize, flags: c_uint,
    ) {
        let (runtime, stream) = thread::stream(stream)?;
        check_flags(flags, hipStreamSetCaptureDependencies)?;
        runtime.graphs.set_capture_tails(stream, listed((nodes, count))?, flags == hipStreamSetCaptureDependencies)
    }

    "hip_5.0" fn hipThreadExchangeStreamCaptureMode(place: Out<hipStreamCaptureMode>) {
        let before = mode(place.as_input().get("the mode")?)?.exchange();
        place.set(before as hipStreamCaptureMode)
    }
}
