//! Programs, as the driver's own graphs.

use std::any::Any;
use std::ffi::{c_int, c_uint};
use std::ptr;
use std::sync::Arc;

use super::context::Context;
use super::status::Status;
use super::sys::{AttributeValue, Driver, FillNode, Handle, HostNode, KernelNode};
use super::{callback, module, transfer};
use crate::{HostFunction, Kernel, Node, Program, Result, Work};

const ACTION: &str = "build a graph";
/// The only mode of a user object: nothing waits for its destructor.
const NO_DESTRUCTOR_SYNC: c_uint = 1;
const COOPERATIVE: c_int = 2;

pub(super) struct CudaProgram {
    context: &'static Context,
    pub executable: Handle,
    /// Whether it has host functions, and so can stall its stream.
    pub stalls: bool,
    _kernels: Vec<Arc<dyn Kernel>>,
}

impl Program for CudaProgram {}

impl CudaProgram {
    #[inline]
    pub fn of(program: &dyn Program) -> &Self {
        (program as &dyn Any).downcast_ref().expect("a program of the cuda back end")
    }

    /// # Safety
    /// As for [`crate::Backend::compile`].
    pub unsafe fn compile(context: &'static Context, nodes: &[Node]) -> Result<Self> {
        callback::sweep();
        // SAFETY: the driver writes one handle.
        let handle = context.fetch(ACTION, |driver, out| unsafe { (driver.cuGraphCreate)(out, 0) })?;
        let graph = Graph { context, handle };
        let (mut added, mut kernels) = (Vec::<Handle>::with_capacity(nodes.len()), Vec::new());
        for node in nodes {
            let after: Vec<_> = node.after.iter().map(|&index| added[index]).collect();
            // SAFETY: the caller vouches for the work.
            added.push(
                context.fetch(ACTION, |driver, out| unsafe { graph.add(driver, out, &node.work, &after) })?,
            );
            if let Work::Kernel { kernel, .. } = &node.work {
                kernels.push(kernel.clone());
            }
        }
        // SAFETY: the graph is live, and the driver writes one handle.
        let executable = context
            .fetch(ACTION, |driver, out| unsafe { (driver.cuGraphInstantiateWithFlags)(out, handle, 0) })?;
        let stalls = nodes.iter().any(|node| matches!(node.work, Work::Host(_)));
        Ok(Self { context, executable, stalls, _kernels: kernels })
    }
}

impl Drop for CudaProgram {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and the driver keeps it until its replays are done.
        self.context.dispose(|driver| unsafe { (driver.cuGraphExecDestroy)(self.executable) });
    }
}

struct Graph {
    context: &'static Context,
    handle: Handle,
}

impl Graph {
    /// # Safety
    /// The context is current, `after` are nodes of this graph, and `node` can be written.
    unsafe fn add(&self, driver: &Driver, node: *mut Handle, work: &Work, after: &[Handle]) -> Status {
        let (graph, context, count) = (self.handle, self.context.handle, after.len());
        let after = if count == 0 { ptr::null() } else { after.as_ptr() };
        // SAFETY: as the caller promises. The driver copies each description, with a kernel's arguments.
        unsafe {
            match work {
                Work::Kernel { kernel, shape, arguments } => {
                    let launch = KernelNode {
                        function: module::function(&**kernel),
                        grid: shape.grid,
                        block: shape.block,
                        dynamic_shared: shape.dynamic_shared as c_uint,
                        arguments: arguments.as_ptr(),
                        unused: [0; 3],
                    };
                    match (driver.cuGraphAddKernelNode_v2)(node, graph, after, count, &launch) {
                        Status::SUCCESS if shape.cooperative => (driver.cuGraphKernelNodeSetAttribute)(
                            *node,
                            COOPERATIVE,
                            &AttributeValue(1, [0; _]),
                        ),
                        status => status,
                    }
                }
                Work::Copy(transfer) => {
                    let copy = transfer::describe(transfer);
                    (driver.cuGraphAddMemcpyNode)(node, graph, after, count, &copy, context)
                }
                Work::Fill(fill) => {
                    let rows = FillNode {
                        address: fill.address,
                        pitch: if fill.rows == 1 { 0 } else { fill.row_pitch },
                        value: fill.value & (u32::MAX >> (32 - 8 * fill.element)),
                        element: fill.element as c_uint,
                        width: fill.count,
                        height: fill.rows,
                    };
                    (driver.cuGraphAddMemsetNode)(node, graph, after, count, &rows, context)
                }
                Work::Host(function) => match self.keep(driver, function) {
                    Ok(call) => (driver.cuGraphAddHostNode)(node, graph, after, count, &call),
                    Err(status) => status,
                },
                Work::Nothing => (driver.cuGraphAddEmptyNode)(node, graph, after, count),
            }
        }
    }

    /// Has the driver keep `function` for as long as this graph, what is made from it, or a replay lives.
    fn keep(&self, driver: &Driver, function: &HostFunction) -> std::result::Result<HostNode, Status> {
        let data = Box::into_raw(Box::new(function.clone())).cast();
        let (mut object, retire) = (Handle::NULL, callback::retire::<HostFunction>);
        // SAFETY: `data` is retired once: by the object's destructor, or here if there is no object.
        let status = unsafe {
            let mut status = (driver.cuUserObjectCreate)(&mut object, data, retire, 1, NO_DESTRUCTOR_SYNC);
            if status == Status::SUCCESS {
                status = (driver.cuGraphRetainUserObject)(self.handle, object, 1, 0);
                let _ = (driver.cuUserObjectRelease)(object, 1);
            } else {
                retire(data);
            }
            status
        };
        if status == Status::SUCCESS { Ok(HostNode { function: callback::run, data }) } else { Err(status) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and an executable one does not depend on it.
        self.context.dispose(|driver| unsafe { (driver.cuGraphDestroy)(self.handle) });
    }
}
