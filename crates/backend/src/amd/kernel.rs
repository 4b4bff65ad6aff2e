//! Kernels, and their launch.

use std::any::Any;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::device::Gpu;
use super::stream::Stream;
use super::sys::Handle;
use crate::{Error, ErrorKind, Kernel, KernelInfo, Parameter, Result, Shape};

/// The values of `hipFunction_attribute`.
#[derive(Clone, Copy)]
enum Attribute {
    MaxThreads = 0,
    StaticShared = 1,
    Local = 3,
    Registers = 4,
    MaxDynamicShared = 8,
}

pub(super) struct AmdKernel {
    /// What keeps the module loaded.
    _owner: Arc<dyn Send + Sync>,
    gpu: &'static Gpu,
    function: Handle,
    parameters: Vec<Parameter>,
    info: KernelInfo,
    max_dynamic_shared: AtomicUsize,
}

impl AmdKernel {
    /// # Safety
    /// `module` is loaded on `gpu`, and stays so while `owner` lives.
    pub unsafe fn new(
        owner: Arc<dyn Send + Sync>,
        gpu: &'static Gpu,
        module: Handle,
        name: &CStr,
        parameters: Vec<Parameter>,
    ) -> Result<Self> {
        let action = format!("load the kernel {name:?}");
        // SAFETY: the module is live, and the runtime writes one handle.
        let function = gpu.fetch(&action, |driver, out| unsafe {
            (driver.hipModuleGetFunction)(out, module, name.as_ptr())
        })?;
        let get = |attribute: Attribute| {
            // SAFETY: the function is live, and the runtime writes one integer.
            gpu.fetch(&action, |driver, out| unsafe {
                (driver.hipFuncGetAttribute)(out, attribute as c_int, function)
            })
        };
        let info = KernelInfo {
            max_threads_per_block: get(Attribute::MaxThreads)? as u32,
            registers: get(Attribute::Registers)? as u32,
            static_shared: get(Attribute::StaticShared)? as usize,
            max_dynamic_shared: get(Attribute::MaxDynamicShared)? as usize,
            // Constants are in ordinary memory, and the runtime counts none.
            constant: 0,
            local: get(Attribute::Local)? as usize,
        };
        let max_dynamic_shared = info.max_dynamic_shared.into();
        Ok(Self { _owner: owner, gpu, function, parameters, info, max_dynamic_shared })
    }
}

#[inline]
fn own(kernel: &dyn Kernel) -> &AmdKernel {
    (kernel as &dyn Any).downcast_ref().expect("a kernel of the amd back end")
}

/// The runtime's function for a kernel of this back end.
#[inline]
pub(super) fn function(kernel: &dyn Kernel) -> Handle {
    own(kernel).function
}

/// The GPU that it was loaded for.
pub(super) fn gpu(kernel: &dyn Kernel) -> &'static Gpu {
    own(kernel).gpu
}

/// The hardware counts a grid in threads, with 32 bits.
#[inline]
pub(super) fn check_shape(Shape { grid, block, .. }: Shape) -> Result<()> {
    if (0..3).all(|axis| grid[axis].checked_mul(block[axis]).is_some()) {
        return Ok(());
    }
    let message =
        format!("an AMD GPU has under 2^32 threads along an axis, and {grid:?} blocks of {block:?} are more");
    Err(Error::new(ErrorKind::Invalid, message))
}

/// # Safety
/// As for [`crate::Queue::submit`].
#[inline]
pub(super) unsafe fn launch(
    stream: Stream,
    kernel: &dyn Kernel,
    shape: Shape,
    arguments: *const *const c_void,
) -> Result<()> {
    let (function, [gx, gy, gz], [bx, by, bz]) = (function(kernel), shape.grid, shape.block);
    let shared = shape.dynamic_shared as c_uint;
    // SAFETY: as the caller promises. The runtime copies the arguments.
    let status = stream.call(|driver, stream| unsafe {
        match shape.cooperative {
            false => {
                (driver.hipModuleLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, arguments, 0)
            }
            true => (driver.hipModuleLaunchCooperativeKernel)(
                function, gx, gy, gz, bx, by, bz, shared, stream, arguments,
            ),
        }
    });
    status.check("launch a kernel")
}

impl Kernel for AmdKernel {
    fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    fn info(&self) -> KernelInfo {
        KernelInfo { max_dynamic_shared: self.max_dynamic_shared.load(Ordering::Relaxed), ..self.info }
    }

    /// A kernel has all that there is from the start.
    fn allow_dynamic_shared(&self, bytes: usize) -> Result<()> {
        let most = self.info.max_dynamic_shared;
        if bytes > most {
            let message = format!("this kernel can have {most} bytes of dynamic shared memory, not {bytes}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.max_dynamic_shared.store(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn occupancy(&self, threads: u32, dynamic_shared: usize) -> Result<u32> {
        // SAFETY: the function is live, and the runtime writes one integer.
        let blocks = self.gpu.fetch("compute a kernel's occupancy", |driver, out| unsafe {
            (driver.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor)(
                out,
                self.function,
                threads as c_int,
                dynamic_shared,
            )
        });
        blocks.map(|blocks| blocks as c_uint)
    }

    /// The runtime runs its own copy of the code.
    fn retire(&self) {}
}
