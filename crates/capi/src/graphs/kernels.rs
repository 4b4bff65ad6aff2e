//! Kernel nodes, and their attributes.

use std::ffi::{c_uint, c_void};

use hipshare_runtime::backend::{Shape, Work};
use hipshare_runtime::{AccessWindow, Action, NodeKind, Residence, Task};

use super::{add, get, set, set_in};
use crate::call::Result;
use crate::launch_forms::Arguments;
use crate::pointers::{In, Out, handle};
use crate::process::{CODE, runtime};
use crate::thread::current;
use crate::types::*;

type Node = hipGraphNode_t;

const RESIDENCES: [Residence; 3] = [Residence::Normal, Residence::Streaming, Residence::Persisting];

/// A kernel of the current device. The C caller promises that the arguments are the kernel's.
pub(super) fn kernel_task(launch: hipKernelNodeParams) -> Result<Task> {
    let (runtime, device) = current()?;
    ensure!(!launch.func.is_null(), InvalidValue, "the kernel is null");
    let kernel = CODE.kernel(runtime.kernels, launch.func as usize, device)?;
    let [grid, block] = [launch.gridDim, launch.blockDim].map(|dim3 { x, y, z }| [x, y, z]);
    let shape = Shape { grid, block, dynamic_shared: launch.sharedMemBytes as usize, cooperative: false };
    // Callers leave `extra` uninitialised when they list the arguments.
    let extra = if launch.kernelParams.is_null() { launch.extra } else { std::ptr::null_mut() };
    let unpacked;
    // SAFETY: that promise.
    let arguments = match unsafe { Arguments::either(launch.kernelParams.cast(), extra.cast()) }? {
        Arguments::Listed(pointers) => pointers,
        Arguments::Packed(buffer, size) => {
            unpacked = hipshare_runtime::unpack_arguments(&*kernel, buffer, size)?;
            unpacked.as_ptr()
        }
    };
    // SAFETY: that promise; what the kernel does is the C program's business.
    unsafe { runtime.graphs.kernel_task(device, kernel, shape, arguments) }
}

fn task(launch: In<hipKernelNodeParams>) -> Result<Task> {
    kernel_task(launch.get("the kernel node's parameters")?)
}

fn describe(task: &Task) -> Option<hipKernelNodeParams> {
    let Action::Work(Work::Kernel { kernel, shape, arguments }) = task.action() else { return None };
    let [gridDim, blockDim] = [shape.grid, shape.block].map(|[x, y, z]| dim3 { x, y, z });
    Some(hipKernelNodeParams {
        func: CODE.stub_of(kernel)? as *mut c_void,
        gridDim,
        blockDim,
        sharedMemBytes: shape.dynamic_shared as c_uint,
        kernelParams: arguments.as_ptr() as *mut *mut c_void,
        extra: std::ptr::null_mut(),
    })
}

fn window(window: hipAccessPolicyWindow) -> Result<AccessWindow> {
    let residence = |value: hipAccessProperty| {
        let known = RESIDENCES.get(value as usize).copied();
        known.ok_or_else(|| error!(InvalidValue, "{value} is no hipAccessProperty"))
    };
    Ok(AccessWindow {
        address: window.base_ptr as usize,
        size: window.num_bytes,
        hit_ratio: window.hitRatio,
        hit: residence(window.hitProp)?,
        miss: residence(window.missProp)?,
    })
}

fn unknown(which: hipLaunchAttributeID) -> hipshare_runtime::Error {
    error!(InvalidValue, "{which} is no attribute of a kernel node")
}

entry! {
    "hip_4.3" unsafe fn hipGraphAddKernelNode(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize, launch: In<hipKernelNodeParams>,
    ) {
        add(out, graph, (after, count), || task(launch))
    }
    "hip_4.4" fn hipGraphKernelNodeGetParams(node: Node, out: Out<hipKernelNodeParams>) {
        get(node, NodeKind::Kernel, out, describe)
    }
    "hip_4.4" unsafe fn hipGraphKernelNodeSetParams(node: Node, launch: In<hipKernelNodeParams>) {
        set(node, task(launch)?)
    }
    "hip_4.4" unsafe fn hipGraphExecKernelNodeSetParams(
        exec: hipGraphExec_t, node: Node, launch: In<hipKernelNodeParams>,
    ) {
        set_in(exec, node, task(launch)?)
    }

    "hip_5.0" fn hipGraphKernelNodeSetAttribute(
        node: Node, which: hipLaunchAttributeID, value: In<hipLaunchAttributeValue>,
    ) {
        let runtime = runtime()?;
        let mut attributes = runtime.graphs.kernel_attributes(handle(node))?;
        // SAFETY: the identifier says which member holds the value.
        unsafe {
            match which {
                hipLaunchAttributeAccessPolicyWindow => {
                    attributes.window = window(value.cast().get("the value")?)?;
                }
                hipLaunchAttributeCooperative => attributes.cooperative = value.cast().get("the value")?,
                hipLaunchAttributePriority => attributes.priority = value.cast().get("the value")?,
                _ => return Err(unknown(which)),
            }
        }
        runtime.graphs.set_kernel_attributes(handle(node), attributes)
    }

    "hip_5.0" fn hipGraphKernelNodeGetAttribute(
        node: Node, which: hipLaunchAttributeID, out: Out<hipLaunchAttributeValue>,
    ) {
        let attributes = runtime()?.graphs.kernel_attributes(handle(node))?;
        let AccessWindow { address, size, hit_ratio, hit, miss } = attributes.window;
        let window = hipAccessPolicyWindow {
            base_ptr: address as *mut c_void,
            num_bytes: size,
            hitRatio: hit_ratio,
            hitProp: hit as hipAccessProperty,
            missProp: miss as hipAccessProperty,
        };
        // SAFETY: the identifier says which member takes the value.
        unsafe {
            match which {
                hipLaunchAttributeAccessPolicyWindow => out.cast().set(window),
                hipLaunchAttributeCooperative => out.cast().set(attributes.cooperative),
                hipLaunchAttributePriority => out.cast().set(attributes.priority),
                _ => Err(unknown(which)),
            }
        }
    }

    "hip_5.3" fn hipGraphKernelNodeCopyAttributes(from: Node, to: Node) {
        let runtime = runtime()?;
        runtime.graphs.set_kernel_attributes(handle(to), runtime.graphs.kernel_attributes(handle(from))?)
    }
}
