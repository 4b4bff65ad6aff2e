//! Kernels that the host compiler made, which the grid crate runs.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::time::Duration;

use hipshare_grid::image::Image;
use hipshare_grid::{DEFAULT_STACK, FaultKind, Launch, MAX_DYNAMIC_SHARED, Team};

use super::device::{
    BLOCKS_PER_MULTIPROCESSOR, Device, SHARED_PER_BLOCK, SHARED_PER_MULTIPROCESSOR,
    THREADS_PER_MULTIPROCESSOR,
};
use super::library::Library;
use crate::{
    Arguments, Error, ErrorKind, Kernel, KernelInfo, Limit, Module, Parameter, Result, Shape, Variable,
};

pub(super) enum CpuModule {
    /// The portable route makes a module of each kernel.
    Portable(hipshare_grid::Kernel),
    Vector(&'static Image),
}

impl CpuModule {
    /// # Safety
    /// `code` is a kernel's descriptor or an image, and outlives the module and its kernels.
    pub unsafe fn load(code: *const c_void, warp_size: u32) -> Result<Self> {
        // SAFETY: as the caller promises.
        let Some(image) = unsafe { Image::from_raw(code) }.map_err(unusable)? else {
            // SAFETY: as above.
            return unsafe { hipshare_grid::Kernel::from_raw(code) }.map(Self::Portable).map_err(unusable);
        };
        check_warp_size(image, warp_size)?;
        Ok(Self::Vector(image))
    }
}

impl Module for CpuModule {
    fn kernel(&self, _device: usize, name: &CStr) -> Result<Arc<dyn Kernel>> {
        let code = match self {
            Self::Portable(kernel) => *kernel,
            Self::Vector(image) => image.kernel(name).ok_or_else(|| missing("kernel", name))?,
        };
        Ok(Arc::new(CpuKernel::new(code, None)))
    }

    fn variable(&self, _device: usize, name: &CStr) -> Result<Variable> {
        let found = if let Self::Vector(image) = self { image.variable(name) } else { None };
        let (address, size) = found.ok_or_else(|| missing("variable", name))?;
        Ok(Variable { address, size, is_managed: false })
    }

    fn kernel_names(&self, _device: usize) -> Result<Vec<CString>> {
        Err(Error::new(ErrorKind::Unsupported, "only a code object lists its kernels"))
    }
}

pub(super) fn unusable(error: hipshare_grid::Error) -> Error {
    Error::new(ErrorKind::NoCode, error.to_string())
}

pub(super) fn check_warp_size(image: &Image, warp_size: u32) -> Result<()> {
    if ![0, warp_size].contains(&image.warp_size) {
        let message = format!(
            "this code asked for its warp size when it was compiled, and was told {}; to run it with warps of \
                 {warp_size}, compile it with HIPSHARE_CPU_WARP_SIZE={warp_size} too",
            image.warp_size
        );
        return Err(Error::new(ErrorKind::NoCode, message));
    }
    Ok(())
}

pub(super) fn missing(what: &str, name: &CStr) -> Error {
    let message =
        format!("the device code has no {what} {name:?}; is it hidden from the device pass by an #if?");
    Error::new(ErrorKind::NotFound, message)
}

pub(super) struct CpuKernel {
    code: hipshare_grid::Kernel,
    parameters: Vec<Parameter>,
    max_dynamic_shared: AtomicUsize,
    /// Each queued launch has a reference.
    uses: Arc<Uses>,
}

struct Uses {
    is_retired: AtomicBool,
    /// That of a code object.
    _library: Option<Arc<Library>>,
}

/// Keeps a kernel's library from being unloaded.
pub(super) struct Use {
    _reference: Arc<Uses>,
}

impl CpuKernel {
    pub fn new(code: hipshare_grid::Kernel, library: Option<Arc<Library>>) -> Self {
        let parameters = (code.parameters().iter())
            .map(|parameter| Parameter { size: parameter.size, alignment: parameter.alignment })
            .collect();
        let max_dynamic_shared = (SHARED_PER_BLOCK - code.static_shared()).into();
        let uses = Arc::new(Uses { is_retired: false.into(), _library: library });
        Self { code, parameters, max_dynamic_shared, uses }
    }
}

impl Kernel for CpuKernel {
    fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    fn info(&self) -> KernelInfo {
        KernelInfo {
            max_threads_per_block: self.code.max_threads(),
            registers: 32,
            static_shared: self.code.static_shared(),
            max_dynamic_shared: self.max_dynamic_shared.load(Ordering::Relaxed),
            ..KernelInfo::default()
        }
    }

    fn allow_dynamic_shared(&self, bytes: usize) -> Result<()> {
        let all = bytes.saturating_add(self.code.static_shared());
        if all > MAX_DYNAMIC_SHARED {
            let message = format!("a block can have {MAX_DYNAMIC_SHARED} bytes of shared memory, not {all}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.max_dynamic_shared.store(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn occupancy(&self, threads: u32, dynamic_shared: usize) -> Result<u32> {
        let by_threads =
            if threads > self.code.max_threads() { 0 } else { THREADS_PER_MULTIPROCESSOR / threads.max(1) };
        let by_shared =
            SHARED_PER_MULTIPROCESSOR / dynamic_shared.saturating_add(self.code.static_shared()).max(1);
        Ok(BLOCKS_PER_MULTIPROCESSOR.min(by_threads).min(by_shared as u32))
    }

    fn retire(&self) {
        self.uses.is_retired.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        while Arc::strong_count(&self.uses) > 1 {
            std::thread::sleep(Duration::from_micros(100));
        }
        fence(Ordering::Acquire);
    }
}

fn own(kernel: &dyn Kernel) -> &CpuKernel {
    (kernel as &dyn Any).downcast_ref().expect("a kernel of the cpu back end")
}

/// The code of a kernel of the cpu back end, which lasts as long as the kernel.
pub fn code(kernel: &dyn Kernel) -> hipshare_grid::Kernel {
    own(kernel).code
}

/// Call it before a launch is queued, and keep the result until that has run.
pub(super) fn begin_use(kernel: &dyn Kernel) -> Result<Use> {
    let uses = own(kernel).uses.clone();
    fence(Ordering::SeqCst);
    if uses.is_retired.load(Ordering::Relaxed) {
        return Err(Error::new(ErrorKind::NoCode, "the library that has this kernel has been unloaded"));
    }
    Ok(Use { _reference: uses })
}

/// Runs a whole grid, which may have this rank in a team of several.
///
/// # Safety
/// `arguments` suit the kernel, and the addresses that it uses are valid.
pub(super) unsafe fn run(
    device: &Device,
    code: hipshare_grid::Kernel,
    shape @ Shape { grid, block, dynamic_shared, cooperative }: Shape,
    arguments: &Arguments,
    member: Option<(Arc<Team>, usize)>,
) -> Result<()> {
    // Host code needs far more stack than the sizes that programs ask of a GPU.
    let stack = device.limit(Limit::Stack).max(DEFAULT_STACK);
    let launch = Launch { grid, block, dynamic_shared, warp_size: device.settings.warp_size, stack };
    let alone = || cooperative.then(|| (Arc::new(Team::new(vec![shape.threads()])), 0));
    // SAFETY: as the caller promises.
    let outcome = unsafe {
        match member.or_else(alone) {
            Some(member) => hipshare_grid::run_cooperative(code, &launch, arguments.as_ptr(), member),
            None => hipshare_grid::run(code, &launch, arguments.as_ptr()),
        }
    };
    outcome.map_err(|fault| {
        let kind = match fault.kind {
            FaultKind::Assertion => ErrorKind::Assertion,
            FaultKind::Resources => ErrorKind::LaunchResources,
            FaultKind::Divergence | FaultKind::Trap | FaultKind::Stopped => ErrorKind::WorkFailed,
        };
        Error::new(kind, fault.message)
    })
}
