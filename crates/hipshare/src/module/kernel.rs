//! Launching a module's kernels on tensors.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{self, Shape};

use super::Module;
use crate::process::{Local, runtime};
use crate::users::User;
use crate::{Result, Stream, Tensor};

/// A kernel of a [`Module`], which it keeps loaded. Threads may share one.
#[derive(Clone)]
pub struct Kernel {
    /// It is dropped before its module, which is then what unloads the code.
    pub(super) code: Arc<Local<Arc<dyn backend::Kernel>>>,
    pub(super) name: Arc<str>,
    pub(super) module: Module,
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch(Shape);

impl Launch {
    /// A grid of `blocks`, each of `threads`. Both have one to three sizes, x first.
    pub fn new<const GRID: usize, const BLOCK: usize>(blocks: [u32; GRID], threads: [u32; BLOCK]) -> Self {
        const { assert!(1 <= GRID && GRID <= 3 && 1 <= BLOCK && BLOCK <= 3, "a launch has one to three axes") };
        let axes = |sizes: &[u32]| std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1));
        Self(Shape { grid: axes(&blocks), block: axes(&threads), dynamic_shared: 0, cooperative: false })
    }

    /// Gives each block this many bytes of `extern __shared__` memory.
    #[must_use]
    pub fn shared_memory(self, bytes: usize) -> Self {
        Self(Shape { dynamic_shared: bytes, ..self.0 })
    }

    /// Has all its blocks run at once, so that they can wait for each other with `grid.sync()`. There can then be no
    /// more than [`Kernel::resident_blocks`].
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self(Shape { cooperative: true, ..self.0 })
    }
}

/// One argument of a launch: a `&Tensor`, a number or a `bool`, each by `into`, or else [`Self::bytes`].
///
/// A tensor is the address of its first element. Pass its shape, and its strides unless it is contiguous, beside it.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a>(Value<'a>);

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    Tensor(&'a Tensor),
    /// The first so many bytes.
    Number([u8; 8], usize),
    Bytes(&'a [u8]),
}

impl<'a> Argument<'a> {
    /// Any other value, such as a struct, as the kernel lays it out. Call [`Tensor::use_on`] for each tensor that
    /// it points into.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self(Value::Bytes(bytes))
    }

    fn number<const SIZE: usize>(bytes: [u8; SIZE]) -> Self {
        Self(Value::Number(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)), SIZE))
    }
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Value::Tensor(tensor))
    }
}

impl From<bool> for Argument<'_> {
    fn from(value: bool) -> Self {
        u8::from(value).into()
    }
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl From<$type> for Argument<'_> {
            fn from(value: $type) -> Self {
                Self::number(value.to_ne_bytes())
            }
        }
    )*};
}
numbers!(i8 u8 i16 u16 i32 u32 i64 u64 isize usize f32 f64);

impl Kernel {
    fn code(&self) -> Result<&Arc<dyn backend::Kernel>> {
        self.code.get("kernel")
    }

    /// The most threads that a block of it can have.
    pub fn max_threads(&self) -> Result<u32> {
        Ok(self.code()?.info().max_threads_per_block)
    }

    /// How many blocks of so many threads, and bytes of `extern __shared__` memory, the device runs at once.
    pub fn resident_blocks(&self, threads: u32, shared_memory: usize) -> Result<u32> {
        crate::traced::run(|| {
            let (runtime, code) = (runtime()?, self.with_shared_memory(shared_memory)?);
            let multiprocessors = runtime.devices.info(self.module.device.0).multiprocessors;
            Ok(runtime.kernels.occupancy(&**code, threads, shared_memory)? * multiprocessors)
        })
    }

    /// Raises its limit if need be. That is never lowered, so no other thread's launch is refused.
    fn with_shared_memory(&self, bytes: usize) -> Result<&Arc<dyn backend::Kernel>> {
        static RAISING: PerProcess<Mutex<()>> = PerProcess::new();
        let code = self.code()?;
        if bytes > code.info().max_dynamic_shared {
            let _raising = RAISING.lock();
            code.allow_dynamic_shared(bytes.max(code.info().max_dynamic_shared))?;
        }
        Ok(code)
    }

    /// Queues a launch after the work on its tensors so far. Whatever uses them later, or passes them to another
    /// process, comes after it, and they may be dropped at once. A read-only tensor counts as only read.
    ///
    /// The number of arguments and the size of each are checked. A failed `assert` in the kernel fails the next
    /// wait for the stream.
    ///
    /// # Safety
    /// The arguments have the kernel's types. It stays within its tensors, and writes none that is read-only.
    pub unsafe fn launch(&self, stream: &Stream, launch: Launch, arguments: &[Argument<'_>]) -> Result<()> {
        let (name, Launch(shape)) = (&*self.name, launch);
        traced!("Kernel::launch", [name, stream], {
            let (code, queue) = (self.with_shared_memory(shape.dynamic_shared)?, stream.queue()?);
            let (here, there) = (self.module.device.0, queue.device());
            ensure!(
                here == there,
                Invalid,
                "the module is loaded for device {here}, and the stream is on device {there}"
            );
            let (taken, given) = (code.parameters().len(), arguments.len());
            ensure!(taken == given, Invalid, "the kernel {name} takes {taken} arguments, not {given}");

            let mut addresses = Vec::with_capacity(given);
            for Argument(value) in arguments {
                addresses.push(if let Value::Tensor(tensor) = value {
                    tensor.address()?.addr().to_ne_bytes()
                } else {
                    [0; 8]
                });
            }
            let mut pointers = Vec::<*const c_void>::with_capacity(given);
            for (index, (Argument(value), parameter)) in arguments.iter().zip(code.parameters()).enumerate() {
                let bytes = match value {
                    Value::Tensor(_) => &addresses[index][..],
                    Value::Number(bytes, size) => &bytes[..*size],
                    Value::Bytes(bytes) => bytes,
                };
                let (place, wanted, found) = (index + 1, parameter.size, bytes.len());
                ensure!(
                    wanted == found,
                    Invalid,
                    "argument {place} of the kernel {name} has {wanted} bytes, not {found}"
                );
                pointers.push(bytes.as_ptr().cast());
            }

            for Argument(value) in arguments {
                if let Value::Tensor(tensor) = value {
                    tensor.use_on(stream)?;
                }
            }
            self.module.loaded()?.users.add(User::Ours(queue), true);
            // SAFETY: there is a value of the right size for each parameter, and the caller vouches for the rest.
            unsafe { Ok(runtime()?.kernels.launch(queue, code, shape, pointers.as_ptr())?) }
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Kernel {{ {:?} }}", self.name)
    }
}
