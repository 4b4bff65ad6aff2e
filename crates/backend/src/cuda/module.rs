//! Fat binaries and their kernels.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use hipshare_os::sync::{Mutex, OnceCell};

use super::context::{Context, Contexts};
use super::stalls;
use super::status::Status;
use super::sys::Handle;
use crate::{Address, Error, ErrorKind, Kernel, KernelInfo, Module, Parameter, Result, Variable};

/// What nvcc registers.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    fat_binary: *const c_void,
}

const WRAPPER_MAGIC: u32 = 0x4662_43b1;

/// The values of `CUfunction_attribute`.
#[derive(Clone, Copy)]
enum Attribute {
    MaxThreads = 0,
    StaticShared = 1,
    Constant = 2,
    Local = 3,
    Registers = 4,
    MaxDynamicShared = 8,
}

/// The live libraries, by serial number.
static LIBRARIES: Mutex<BTreeMap<u64, Weak<Library>>> = Mutex::new(BTreeMap::new());
static LAST_SERIAL: AtomicU64 = AtomicU64::new(0);

struct Library {
    contexts: &'static Contexts,
    handle: Handle,
    serial: u64,
    /// A code object's, which the driver may read whenever it loads the library into a context.
    code: Vec<u8>,
}

const LOADING: &str = "load device code";

impl Library {
    /// Loads the module, and gives its functions.
    fn functions(&self, context: &Context) -> Result<Vec<Handle>> {
        // SAFETY: the library is live, and the driver writes one value or `count` handles.
        unsafe {
            let module =
                context.fetch(LOADING, |driver, out| (driver.cuLibraryGetModule)(out, self.handle))?;
            let count =
                context.fetch(LOADING, |driver, out| (driver.cuModuleGetFunctionCount)(out, module))?;
            let mut functions = vec![Handle::NULL; count as usize];
            if count > 0 {
                context
                    .with(|driver| (driver.cuModuleEnumerateFunctions)(functions.as_mut_ptr(), count, module))
                    .check(LOADING)?;
            }
            Ok(functions)
        }
    }

    /// Loads the module and each of its functions, which the driver would load one by one.
    fn load_into(&self, context: &Context) -> Result<()> {
        // SAFETY: the functions are live.
        let load = |function| context.with(|driver| unsafe { (driver.cuFuncLoad)(function) }).check(LOADING);
        self.functions(context)?.into_iter().try_for_each(load)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        let Self { contexts, handle, serial, .. } = *self;
        let code = std::mem::take(&mut self.code);
        stalls::release_when_clear(move || {
            LIBRARIES.lock().remove(&serial);
            // SAFETY: the library is ours, and its kernels are gone.
            let _ = unsafe { (contexts.driver.cuLibraryUnload)(handle) };
            drop(code);
        });
    }
}

/// Loads every library into `context` now rather than at its first use, unless a stream is stalled.
pub(super) fn load_all(context: &Context) {
    let (loaded, last) =
        (context.modules_loaded.load(Ordering::Relaxed), LAST_SERIAL.load(Ordering::Relaxed));
    if loaded == last || stalls::any() {
        return;
    }
    let new: Vec<_> =
        LIBRARIES.lock().range(loaded + 1..).filter_map(|(_, library)| library.upgrade()).collect();
    for library in new {
        // A failure recurs, and is reported, at the first use.
        let _ = library.load_into(context);
    }
    context.modules_loaded.fetch_max(last, Ordering::Relaxed);
}

pub(super) struct CudaModule(Arc<Library>);

impl CudaModule {
    /// # Safety
    /// As for [`crate::Backend::load`].
    pub unsafe fn load(contexts: &'static Contexts, image: *const c_void) -> Result<Self> {
        // SAFETY: as the caller promises.
        let wrapper = unsafe { &*image.cast::<Wrapper>() };
        if wrapper.magic != WRAPPER_MAGIC {
            let message = "this is not device code from nvcc: recompile with `hipshare cc --backend cuda`";
            return Err(Error::new(ErrorKind::NoCode, message));
        }
        // SAFETY: the wrapper points at a fat binary, which outlives the module.
        unsafe { Self::new(contexts, wrapper.fat_binary, Vec::new()) }
    }

    /// # Safety
    /// As for [`crate::Backend::load_object`].
    pub unsafe fn load_object(contexts: &'static Contexts, code: Vec<u8>) -> Result<Self> {
        // SAFETY: the caller vouches for the code, which the library keeps.
        unsafe { Self::new(contexts, code.as_ptr().cast(), code) }
    }

    /// # Safety
    /// `binary` is a fat binary or a cubin, which is in `code` or outlives the module.
    unsafe fn new(contexts: &'static Contexts, binary: *const c_void, code: Vec<u8>) -> Result<Self> {
        // SAFETY: the driver reads the binary, and writes one handle.
        let handle = Status::fetch(LOADING, |out| unsafe {
            (contexts.driver.cuLibraryLoadData)(out, binary, 0, 0, 0, 0, 0, 0)
        })?;
        let mut libraries = LIBRARIES.lock();
        let serial = LAST_SERIAL.fetch_add(1, Ordering::Relaxed) + 1;
        let library = Arc::new(Library { contexts, handle, serial, code });
        libraries.insert(library.serial, Arc::downgrade(&library));
        Ok(Self(library))
    }
}

impl Module for CudaModule {
    fn kernel(&self, device: usize, name: &CStr) -> Result<Arc<dyn Kernel>> {
        let context = self.0.contexts.get(device)?;
        let action = format!("load the kernel {name:?}");
        // SAFETY: the handles are live, and the driver writes one value in each call.
        let (kernel, function) = unsafe {
            let kernel = context.fetch(&action, |driver, out| {
                (driver.cuLibraryGetKernel)(out, self.0.handle, name.as_ptr())
            })?;
            (kernel, context.fetch(&action, |driver, out| (driver.cuKernelGetFunction)(out, kernel))?)
        };
        let get = |attribute: Attribute| {
            // SAFETY: as above.
            context.fetch(&action, |driver, out| unsafe {
                (driver.cuFuncGetAttribute)(out, attribute as c_int, function)
            })
        };
        let info = KernelInfo {
            max_threads_per_block: get(Attribute::MaxThreads)? as u32,
            registers: get(Attribute::Registers)? as u32,
            static_shared: get(Attribute::StaticShared)? as usize,
            max_dynamic_shared: get(Attribute::MaxDynamicShared)? as usize,
            constant: get(Attribute::Constant)? as usize,
            local: get(Attribute::Local)? as usize,
        };
        Ok(Arc::new(CudaKernel {
            library: self.0.clone(),
            context,
            function,
            parameters: parameters(context, kernel, |index| stated_alignment(&self.0.code, name, index))?,
            info,
            max_dynamic_shared: info.max_dynamic_shared.into(),
            team: OnceCell::new(),
        }))
    }

    fn variable(&self, device: usize, name: &CStr) -> Result<Variable> {
        let (mut address, mut size, mut is_managed) = (0, 0, true);
        // SAFETY: the library is live, and the driver writes an address and a size.
        let status = self.0.contexts.get(device)?.with(|driver| unsafe {
            let status = (driver.cuLibraryGetManaged)(&mut address, &mut size, self.0.handle, name.as_ptr());
            is_managed = status == Status::SUCCESS;
            if is_managed {
                return status;
            }
            (driver.cuLibraryGetGlobal)(&mut address, &mut size, self.0.handle, name.as_ptr())
        });
        status.check(&format!("find the device variable {name:?}"))?;
        Ok(Variable { address, size, is_managed })
    }

    fn kernel_names(&self, device: usize) -> Result<Vec<CString>> {
        let context = self.0.contexts.get(device)?;
        // SAFETY: the function is live, and the driver gives a string that lasts as long.
        let name = |function| unsafe {
            let name = context.fetch(LOADING, |driver, out| (driver.cuFuncGetName)(out, function))?;
            Ok(CStr::from_ptr(name).into())
        };
        self.0.functions(context)?.into_iter().map(name).collect()
    }
}

fn parameters(
    context: &'static Context,
    kernel: Handle,
    stated: impl Fn(usize) -> Option<usize>,
) -> Result<Vec<Parameter>> {
    let mut parameters = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the kernel is live, and the driver writes two sizes.
        let status = context.with(|driver| unsafe {
            (driver.cuKernelGetParamInfo)(kernel, parameters.len(), &mut offset, &mut size)
        });
        if status == Status::INVALID_VALUE {
            return Ok(parameters);
        }
        status.check("read a kernel's parameters")?;
        // The driver does not tell the alignment. Its offsets show one of up to 16, which is all that its first
        // parameter's address has.
        let stated = size.is_multiple_of(32).then(|| stated(parameters.len())).flatten();
        let alignment = stated.unwrap_or(1 << (offset | size | 128).trailing_zeros());
        parameters.push(Parameter { size, alignment });
    }
}

/// Reads a line of PTX such as `.param .align 32 .b8 scale_param_2[64]`, which a code object keeps as text.
fn stated_alignment(code: &[u8], kernel: &CStr, index: usize) -> Option<usize> {
    let name = [b" .b8 ", kernel.to_bytes(), format!("_param_{index}[").as_bytes()].concat();
    let before = &code[..memchr::memmem::find(code, &name)?];
    str::from_utf8(before.rsplit(|&byte| byte == b' ').next()?).ok()?.parse().ok()
}

pub(super) struct CudaKernel {
    library: Arc<Library>,
    context: &'static Context,
    function: Handle,
    parameters: Vec<Parameter>,
    info: KernelInfo,
    max_dynamic_shared: AtomicUsize,
    team: OnceCell<Option<Address>>,
}

#[inline]
fn own(kernel: &dyn Kernel) -> &CudaKernel {
    (kernel as &dyn Any).downcast_ref().expect("a kernel of the cuda back end")
}

/// The driver's function for a kernel of this back end.
#[inline]
pub(super) fn function(kernel: &dyn Kernel) -> Handle {
    own(kernel).function
}

/// The variable through which a kernel is told of its team, if its module has one.
pub(super) fn team_variable(kernel: &dyn Kernel) -> Result<Option<Address>> {
    let CudaKernel { library, context, team, .. } = own(kernel);
    let find = || {
        // SAFETY: the library is live, and the driver writes an address and a size.
        let found = context.fetch("find a device variable", |driver, out| unsafe {
            (driver.cuLibraryGetGlobal)(out, &mut 0, library.handle, super::team::VARIABLE.as_ptr())
        });
        match found {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    };
    team.get_or_try_init(find).copied()
}

impl Kernel for CudaKernel {
    fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    fn knows_alignments(&self) -> bool {
        !self.library.code.is_empty()
    }

    fn info(&self) -> KernelInfo {
        KernelInfo { max_dynamic_shared: self.max_dynamic_shared.load(Ordering::Relaxed), ..self.info }
    }

    fn allow_dynamic_shared(&self, bytes: usize) -> Result<()> {
        let value = bytes.try_into().unwrap_or(c_int::MAX);
        // SAFETY: the function is live.
        let status = self.context.with(|driver| unsafe {
            (driver.cuFuncSetAttribute)(self.function, Attribute::MaxDynamicShared as c_int, value)
        });
        status.check(&format!("give a kernel {bytes} bytes of dynamic shared memory"))?;
        self.max_dynamic_shared.store(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn occupancy(&self, threads: u32, dynamic_shared: usize) -> Result<u32> {
        let ask = self.context.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor;
        // SAFETY: the function is live, and the driver writes one integer.
        let blocks = self.context.fetch("compute a kernel's occupancy", |_, out| unsafe {
            ask(out, self.function, threads as c_int, dynamic_shared)
        });
        blocks.map(|blocks| blocks as c_uint)
    }

    /// The driver runs its own copy of the code.
    fn retire(&self) {}
}
