//! Executable graphs.

use std::ffi::{c_char, c_uint, c_ulonglong};
use std::ptr::null_mut;

use hipshare_runtime::{Code, ExecHandle, ExecOptions, Mismatch};

use crate::call::Result;
use crate::pointers::{Out, check_flags, handle};
use crate::process::runtime;
use crate::thread;
use crate::types::*;

type Exec = hipGraphExec_t;

/// The flags that every way to instantiate takes.
const COMMON_FLAGS: c_uint = hipGraphInstantiateFlagAutoFreeOnLaunch | hipGraphInstantiateFlagUseNodePriority;

fn instantiate(graph: hipGraph_t, flags: u64, known: c_uint) -> Result<ExecHandle> {
    let runtime = runtime()?;
    check_flags(flags, known)?;
    let frees_on_launch = flags & u64::from(hipGraphInstantiateFlagAutoFreeOnLaunch) != 0;
    runtime.graphs.instantiate(handle(graph), ExecOptions { frees_on_launch, flags })
}

fn instantiate_with(graph: hipGraph_t, request: &hipGraphInstantiateParams) -> Result<ExecHandle> {
    let uploads = request.flags & u64::from(hipGraphInstantiateFlagUpload) != 0;
    let stream = uploads.then(|| thread::stream(request.uploadStream)).transpose()?;
    let known = COMMON_FLAGS | hipGraphInstantiateFlagUpload | hipGraphInstantiateFlagDeviceLaunch;
    let exec = instantiate(graph, request.flags, known)?;
    if let Some((runtime, stream)) = stream {
        runtime.graphs.upload_graph(exec, stream).inspect_err(|_| drop(runtime.graphs.destroy_exec(exec)))?;
    }
    Ok(exec)
}

entry! {
    "hip_4.3" fn hipGraphInstantiate(
        out: Out<Exec>, graph: hipGraph_t, culprit: Out<hipGraphNode_t>, log: Out<c_char>, room: usize,
    ) {
        culprit.offer(null_mut());
        if room > 0 {
            log.offer(0);
        }
        out.fill_handle(|| instantiate(graph, 0, 0))
    }

    "hip_4.5" fn hipGraphInstantiateWithFlags(out: Out<Exec>, graph: hipGraph_t, flags: c_ulonglong) {
        out.fill_handle(|| instantiate(graph, flags, COMMON_FLAGS))
    }

    "hip_6.1" fn hipGraphInstantiateWithParams(
        out: Out<Exec>, graph: hipGraph_t, place: Out<hipGraphInstantiateParams>,
    ) {
        let request = place.as_input().get("the parameters")?;
        let outcome = out.fill_handle(|| instantiate_with(graph, &request));
        let result_out = if outcome.is_ok() { hipGraphInstantiateSuccess } else { hipGraphInstantiateError };
        place.offer(hipGraphInstantiateParams { result_out, errNode_out: null_mut(), ..request });
        outcome
    }

    "hip_6.2" fn hipGraphExecGetFlags(exec: Exec, out: Out<c_ulonglong>) {
        out.set(runtime()?.graphs.exec_options(handle(exec))?.flags)
    }

    "hip_4.3" fn hipGraphExecDestroy(exec: Exec) { runtime()?.graphs.destroy_exec(handle(exec)) }
    "hip_4.3" fn hipGraphLaunch(exec: Exec, stream: hipStream_t) and "hip_5.3" hipGraphLaunch_spt {
        let (runtime, stream) = thread::stream(stream)?;
        runtime.graphs.launch_graph(handle(exec), stream)
    }

    "hip_5.3" fn hipGraphUpload(exec: Exec, stream: hipStream_t) {
        let (runtime, stream) = thread::stream(stream)?;
        runtime.graphs.upload_graph(handle(exec), stream)
    }

    "hip_4.5" fn hipGraphExecUpdate(
        exec: Exec, graph: hipGraph_t, culprit: Out<hipGraphNode_t>, result: Out<hipGraphExecUpdateResult>,
    ) {
        let runtime = runtime()?;
        culprit.require()?;
        result.require()?;
        let mismatch = runtime.graphs.update_exec(handle(exec), handle(graph));
        let (verdict, node) = match mismatch {
            Ok(None) => (hipGraphExecUpdateSuccess, None),
            Ok(Some(Mismatch::Topology(node))) => (hipGraphExecUpdateErrorTopologyChanged, node),
            Ok(Some(Mismatch::Kind(node))) => (hipGraphExecUpdateErrorNodeTypeChanged, Some(node)),
            Ok(Some(Mismatch::Device(node))) => {
                (hipGraphExecUpdateErrorUnsupportedFunctionChange, Some(node))
            }
            Ok(Some(Mismatch::Parameters(node))) => (hipGraphExecUpdateErrorParametersChanged, Some(node)),
            Err(_) => (hipGraphExecUpdateError, None),
        };
        culprit.offer(node.map_or(0, |node| node.0) as hipGraphNode_t);
        result.offer(verdict);
        mismatch?.map_or(Ok(()), |mismatch| Err(mismatch.error(Code::GraphExecUpdateFailure)))
    }

    "hip_5.3" fn hipGraphNodeSetEnabled(exec: Exec, node: hipGraphNode_t, enabled: c_uint) {
        runtime()?.graphs.enable_node(handle(exec), handle(node), enabled != 0)
    }

    "hip_5.3" fn hipGraphNodeGetEnabled(exec: Exec, node: hipGraphNode_t, out: Out<c_uint>) {
        out.set(runtime()?.graphs.is_node_enabled(handle(exec), handle(node))?.into())
    }
}
