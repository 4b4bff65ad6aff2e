//! Kernels that are compiled or loaded at run time.

mod kernel;
mod source;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use hipshare_code::{Object, Refusal};
use hipshare_os::fork::PerProcess;
use hipshare_runtime::backend::Variable;
use hipshare_runtime::{Code, Direction, ModuleHandle, Registry, refused_object};
pub use kernel::{Argument, Kernel, Launch};
pub use source::{CodeObject, Source};

use crate::process::{Local, runtime, started};
use crate::users::{User, Users};
use crate::wait::Deadline;
use crate::{Device, Error, ErrorKind, Result, chores, stream, tensor};

static CODE: PerProcess<Registry> = PerProcess::new();

/// Kernels and variables, loaded for one device. Clones are the same module.
///
/// It stays loaded until it and its [`Kernel`]s have been dropped, and their launches are done. Dropping never waits.
///
/// ```no_run
/// use hipshare::{DType, Device, Launch, Module, Pool, Source};
///
/// let device = Device::new(0)?;
/// let text = r#"extern "C" __global__ void count(int* out, int first) { out[threadIdx.x] = first + threadIdx.x; }"#;
/// let count = Module::compile(device, &Source::new("count.hip", text))?.kernel("count")?;
///
/// let numbers = Pool::new(device)?.empty(DType::I32, &[64])?;
/// let stream = device.default_stream()?;
/// // SAFETY: the kernel takes these types, and writes one element for each thread.
/// unsafe { count.launch(&stream, Launch::new([1], [64]), &[(&numbers).into(), 7i32.into()])? };
/// # Ok::<(), hipshare::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    device: Device,
    loaded: Arc<Local<Loaded>>,
}

struct Loaded {
    handle: ModuleHandle,
    /// The linker's name for each of its source's name expressions.
    symbols: BTreeMap<String, String>,
    /// The streams that its kernels have been launched on.
    users: Users,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // A driver may wait for the whole device when it unloads code.
        let handle = self.handle;
        chores::repeat(move || {
            let _ = started().map(|runtime| CODE.unload_module(runtime.kernels, handle));
            true
        });
    }
}

impl Module {
    /// [`Source::compile`], and then loads the result.
    pub fn compile(device: Device, source: &Source) -> Result<Self> {
        // SAFETY: the compiler has just made it.
        unsafe { Self::from_object(device, source.compile(device)?) }
    }

    /// Loads a file that `hipshare cc --genco` wrote, or that has [`CodeObject::to_bytes`]. One that is cut off,
    /// damaged, or for another back end fails as [`Invalid`](ErrorKind::Invalid), with the cause.
    ///
    /// # Safety
    /// You trust whoever made the file, as for a shared library: on the cpu back end it is one.
    pub unsafe fn load(device: Device, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let object = Object::read_file(path).map_err(|refusal| match &refusal {
            Refusal::Unreadable(error) if error.kind() == io::ErrorKind::NotFound => {
                Error::new(ErrorKind::NotFound, refused_object(format_args!("{path:?}"), refusal))
            }
            _ => refused_object(format_args!("{path:?}"), refusal).into(),
        })?;
        // SAFETY: the caller's promise.
        unsafe { Self::from_object(device, object.into()) }
    }

    /// [`Self::load`] from memory.
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn from_bytes(device: Device, bytes: &[u8]) -> Result<Self> {
        let object = Object::read(bytes).map_err(|refusal| refused_object("these bytes", refusal))?;
        // SAFETY: the caller's promise.
        unsafe { Self::from_object(device, object.into()) }
    }

    /// # Safety
    /// As for [`Self::load`].
    unsafe fn from_object(device: Device, CodeObject { object, symbols, .. }: CodeObject) -> Result<Self> {
        traced!("Module::load", [device: device.0], {
            let users = Users::new(device.default_queue()?, false);
            // SAFETY: the caller's promise.
            let handle = unsafe { CODE.load_module(runtime()?.kernels, device.0, object)? };
            Ok(Self { device, loaded: Arc::new(Local::new(Loaded { handle, symbols, users })) })
        })
    }

    fn loaded(&self) -> Result<&Loaded> {
        self.loaded.get("module")
    }

    fn symbol(&self, name: &str) -> Result<CString> {
        let symbol = self.loaded()?.symbols.get(name).map_or(name, String::as_str);
        CString::new(symbol).map_err(|_| error!(NotFound, "no name in a module has a NUL, as {name:?} does"))
    }

    /// The device that it was loaded for.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The linker's names for its kernels.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let functions = CODE.functions(self.loaded()?.handle)?;
        Ok(functions.iter().map(|(name, _)| name.to_string_lossy().into()).collect())
    }

    /// The kernel that is `extern "C"` with this name, or has this linker name, or was given to [`Source::export`].
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        traced!("Module::kernel", [name], {
            let Loaded { handle, symbols, .. } = self.loaded()?;
            let function = CODE.function(*handle, &self.symbol(name)?).map_err(|error| {
                error!(NotFound, "{error}, or export it; the exports are {:?}", symbols.keys())
            })?;
            let code = CODE.kernel(runtime()?.kernels, function.0 as usize, self.device.0)?;
            Ok(Kernel { code: Arc::new(Local::new(code)), name: name.into(), module: self.clone() })
        })
    }

    /// Finds a variable, and waits for the launches that may be using it.
    fn idle_variable(&self, name: &str, timeout: Duration) -> Result<Variable> {
        let (Loaded { handle, users, .. }, deadline) = (self.loaded()?, Deadline::after(timeout));
        let found = CODE.module_variable(runtime()?.kernels, *handle, self.device.0, &self.symbol(name)?);
        let variable = found.map_err(|error| match error.code() {
            Code::NotFound => Error::new(ErrorKind::NotFound, error),
            _ => error.into(),
        })?;
        for queue in users.ahead_of(User::Anyone, false, self.device)? {
            stream::finish(queue, deadline)?;
        }
        Ok(variable)
    }

    /// Waits for the launches of its kernels so far, and copies out a `__device__`, `__constant__` or `__managed__`
    /// variable. It is named as a kernel is.
    pub fn read_variable(&self, name: &str, timeout: Duration) -> Result<Vec<u8>> {
        traced!("Module::read_variable", [name], {
            let Variable { address, size, .. } = self.idle_variable(name, timeout)?;
            let mut bytes = tensor::host_bytes(size)?;
            let sides = (bytes.as_mut_ptr(), address as *const u8);
            // SAFETY: the destination has this size, and the call waits.
            unsafe { tensor::copy(self.device.copier()?, sides, size, Direction::DeviceToHost)? };
            Ok(bytes)
        })
    }

    /// Waits likewise, and sets all the bytes of a variable.
    pub fn write_variable(&self, name: &str, bytes: &[u8], timeout: Duration) -> Result<()> {
        traced!("Module::write_variable", [name], {
            let Variable { address, size, .. } = self.idle_variable(name, timeout)?;
            ensure!(
                bytes.len() == size,
                Invalid,
                "the variable {name:?} has {size} bytes, not {}",
                bytes.len()
            );
            let sides = (address as *mut u8, bytes.as_ptr());
            // SAFETY: the source has this size, and the call waits.
            unsafe { tensor::copy(self.device.copier()?, sides, size, Direction::HostToDevice) }
        })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Module").field("device", &self.device).finish_non_exhaustive()
    }
}
