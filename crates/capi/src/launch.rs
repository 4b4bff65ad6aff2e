//! Launching kernels, and the configuration that `<<<>>>` leaves for a kernel's stub.

use std::cell::Cell;
use std::ffi::c_void;

use hipshare_runtime::backend::Shape;

use crate::call::Result;
use crate::pointers::Out;
use crate::process::CODE;
use crate::thread;
use crate::types::*;

/// How deeply launches can stand in each other's arguments. The stack wraps, so that what an
/// exception in an argument leaves behind does no harm.
const DEPTH: usize = 32;

#[derive(Clone, Copy)]
pub struct Configuration {
    pub grid: dim3,
    pub block: dim3,
    pub shared: usize,
    pub stream: hipStream_t,
}

struct Stack {
    top: Cell<usize>,
    entries: [Cell<Option<Configuration>>; DEPTH],
}

thread_local! {
    static STACK: Stack = const { Stack { top: Cell::new(0), entries: [const { Cell::new(None) }; DEPTH] } };
}

impl Configuration {
    pub fn push(self) {
        STACK.with(|stack| {
            stack.top.set((stack.top.get() + 1) % DEPTH);
            stack.entries[stack.top.get()].set(Some(self));
        });
    }

    pub fn pop() -> Result<Self> {
        let popped = STACK
            .with(|stack| stack.entries[stack.top.replace((stack.top.get() + DEPTH - 1) % DEPTH)].take());
        popped.ok_or_else(|| {
            error!(
                MissingConfiguration,
                "a kernel was called like a function; launch it with <<<grid, block>>>"
            )
        })
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        let axes = |dim3 { x, y, z }| [x, y, z];
        Shape {
            grid: axes(self.grid),
            block: axes(self.block),
            dynamic_shared: self.shared,
            cooperative: false,
        }
    }

    /// Launches the kernel with this stub.
    ///
    /// # Safety
    /// `arguments` is null, or points to a pointer to each of the kernel's arguments.
    pub unsafe fn launch(self, stub: *const c_void, arguments: *const *const c_void) -> Result<()> {
        let (runtime, stream) = thread::stream(self.stream)?;
        let kernel = CODE.kernel(runtime.kernels, stub as usize, stream.device())?;
        // SAFETY: the caller's promise; what the kernel does is the C program's business.
        unsafe { runtime.kernels.launch(stream, &kernel, self.shape(), arguments) }
    }
}

entry! {
    "hip_4.2" fn __hipPushCallConfiguration(grid: dim3, block: dim3, shared: usize, stream: hipStream_t)
    alias "hipshare_1" __hipshareCudaPushCallConfiguration {
        Configuration { grid, block, shared, stream }.push();
        Ok(())
    }

    /// Takes the top of the stack apart, for a stub that will launch with it.
    "hip_4.2" fn __hipPopCallConfiguration(
        grid: Out<dim3>, block: Out<dim3>, shared: Out<usize>, stream: Out<hipStream_t>,
    ) alias "hipshare_1" __hipshareCudaPopCallConfiguration {
        let popped = Configuration::pop()?;
        grid.offer(popped.grid);
        block.offer(popped.block);
        shared.offer(popped.shared);
        stream.offer(popped.stream);
        Ok(())
    }

    "hip_4.2" unsafe fn hipLaunchKernel(
        stub: *const c_void, grid: dim3, block: dim3, arguments: *const *const c_void, shared: usize, stream: hipStream_t,
    ) and "hip_5.2" hipLaunchKernel_spt {
        // SAFETY: HIP's callers pass the kernel's arguments.
        unsafe { Configuration { grid, block, shared, stream }.launch(stub, arguments) }
    }
}
