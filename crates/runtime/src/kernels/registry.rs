//! The kernels and variables that programs register as they start, and their loading on first use.
//!
//! Host code names a kernel by the address of its stub, and a variable by that of its shadow.
//! Registering starts nothing, so a program may still fork afterwards.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_backend::{Address, Kernel, Kind, Module, Parameter, Variable};
use hipshare_os::unload;

use super::Kernels;
use super::modules::LoadedModule;
use super::unloading::QueuedWork;
use crate::collections::Map;
use crate::handle::{FunctionHandle, ModuleHandle, Table};
use crate::lock::{LEAF, Mutex, REGISTRY, RwLock};
use crate::observer::{self, Observation};
use crate::streams::{Stream, Streams};
use crate::{Code, Result, bail, ensure, error};

/// Device code that is linked into the process, or has been loaded.
pub struct Image {
    kind: Kind,
    /// What that back end loads; 0 for a code object.
    source: Address,
    module: Mutex<REGISTRY, Option<Arc<dyn Module>>>,
}

impl Image {
    /// Code for one back end.
    ///
    /// # Safety
    /// `source` is what that back end loads, and lasts until the image is removed from its registry.
    pub unsafe fn new(kind: Kind, source: *const c_void) -> Arc<Self> {
        Arc::new(Self { kind, source: source as Address, module: Mutex::new(None) })
    }

    /// The code of a code object.
    pub(super) fn loaded(kind: Kind, module: Arc<dyn Module>) -> Arc<Self> {
        Arc::new(Self { kind, source: 0, module: Mutex::new(Some(module)) })
    }

    /// The loaded code.
    pub fn module(&self, kernels: &Kernels) -> Result<Arc<dyn Module>> {
        let Self { kind, source, .. } = *self;
        let running = kernels.devices.backend.kind();
        ensure!(
            kind == running,
            NoBinaryForGpu,
            "this code was compiled for the {kind} back end and the process runs on {running}; recompile it with \
             `hipshare cc --backend {running}`"
        );
        let mut module = self.module.lock();
        if let Some(module) = &*module {
            return Ok(module.clone());
        }
        // SAFETY: the promise made to `new`.
        Ok(module.insert(unsafe { kernels.devices.backend.load(source as *const c_void)? }).clone())
    }
}

#[derive(Clone)]
pub(super) enum Symbol {
    Kernel(Arc<Image>, Arc<CStr>),
    Variable(Arc<Image>, CString),
    /// A variable that the devices use at its own address.
    InPlace {
        size: usize,
        managed: bool,
    },
}

#[derive(Default)]
pub(super) struct Symbols {
    /// Several libraries may each register one inline kernel or variable. The last one serves.
    pub(super) registered: Map<Address, Vec<Symbol>>,
    /// By the host's address and the device.
    kernels: Map<(Address, usize), Arc<dyn Kernel>>,
    variables: Map<(Address, usize), (Address, usize)>,
    carveouts: Map<Address, Option<u8>>,
    pub(super) modules: Table<ModuleHandle, LoadedModule>,
    pub(super) functions: Table<FunctionHandle, ModuleHandle>,
}

impl Symbols {
    pub(super) fn add(&mut self, host: Address, symbol: Symbol) {
        self.registered.entry(host).or_default().push(symbol);
    }

    /// Takes out what has been loaded for a stub on any of so many devices.
    pub(super) fn forget_kernel(&mut self, stub: Address, devices: usize) -> Vec<Arc<dyn Kernel>> {
        if !self.registered.contains_key(&stub) {
            self.carveouts.remove(&stub);
        }
        (0..devices).filter_map(|device| self.kernels.remove(&(stub, device))).collect()
    }
}

/// A process's kernels and variables, for one runtime.
#[derive(Default)]
pub struct Registry(pub(super) RwLock<REGISTRY, Symbols>);

impl Registry {
    fn add(&self, host: Address, symbol: Symbol) {
        if unload::is_exit() {
            unload::keep_every_library();
        }
        self.0.write().add(host, symbol);
    }

    fn symbol(&self, host: Address) -> Option<Symbol> {
        self.0.read().registered.get(&host)?.last().cloned()
    }

    /// Registers the kernel `name` of an image.
    pub fn add_kernel(&self, stub: Address, image: &Arc<Image>, name: &CStr) {
        self.add(stub, Symbol::Kernel(image.clone(), name.into()));
    }

    /// Registers the variable `name` of an image.
    pub fn add_variable(&self, shadow: Address, image: &Arc<Image>, name: &CStr) {
        self.add(shadow, Symbol::Variable(image.clone(), name.into()));
    }

    /// Registers a variable that devices use where it stands.
    pub fn add_variable_in_place(&self, address: Address, size: usize, managed: bool) {
        self.add(address, Symbol::InPlace { size, managed });
    }

    /// Makes the managed ones among those known to `kernels`, since programs pass their addresses as pointers.
    pub fn publish_managed(&self, kernels: &'static Kernels) {
        let is_managed = |symbol: &Symbol| matches!(symbol, Symbol::InPlace { managed: true, .. });
        let symbols = self.0.read();
        let managed = symbols.registered.iter().filter(|(_, stack)| stack.iter().any(is_managed));
        let addresses: Vec<_> = managed.map(|(&address, _)| address).collect();
        drop(symbols);
        addresses.into_iter().for_each(|address| drop(self.variable(kernels, address, 0)));
    }

    /// Undoes one registration at `host`: that of the image with `source`, if one is given. `kernels`
    /// is the one that has been using the registry, if there is one. Its library may be unloaded afterwards.
    pub fn remove(&self, host: Address, source: Option<*const c_void>, kernels: Option<&'static Kernels>) {
        // An exit unmaps nothing. It may come from a signal's handler that interrupted a holder of the lock,
        // and must not wait for a stream that is blocked for good.
        if unload::is_exit() {
            return;
        }
        let mut symbols = self.0.write();
        let Some(stack) = symbols.registered.get_mut(&host) else { return };
        let is_it = |symbol: &Symbol| match (symbol, source) {
            (Symbol::Kernel(image, _) | Symbol::Variable(image, _), Some(source)) => {
                image.source == source as Address
            }
            _ => true,
        };
        let removed = stack.iter().rposition(is_it).map(|position| stack.remove(position));
        if stack.is_empty() {
            symbols.registered.remove(&host);
        }
        let Some(kernels) = kernels else { return };
        let (loaded, mut had_variable) = (symbols.forget_kernel(host, kernels.devices.count()), false);
        for device in 0..kernels.devices.count() {
            if let Some((address, _)) = symbols.variables.remove(&(host, device)) {
                kernels.memory.remove_variable(address);
                had_variable = true;
            }
        }
        drop(symbols);
        let is_librarys_memory = match kernels.devices.backend.kind() {
            Kind::Cpu => had_variable || !loaded.is_empty(),
            Kind::Amd => matches!(removed, Some(Symbol::InPlace { .. })),
            Kind::Cuda => false,
        };
        if is_librarys_memory {
            await_queued_work(kernels.streams);
        }
        loaded.iter().for_each(|kernel| kernel.retire());
        drop((removed, loaded));
    }

    /// Whether a kernel has been registered at `stub`.
    pub fn has_kernel(&self, stub: Address) -> bool {
        self.0.read().registered.contains_key(&stub)
    }

    /// The name of the kernel at `stub`, which lasts as long as its registration; null if there is none.
    pub fn kernel_name(&self, stub: Address) -> *const c_char {
        if let Some(Symbol::Kernel(_, name)) = self.symbol(stub) { name.as_ptr() } else { std::ptr::null() }
    }

    /// The percentage of the cache that a kernel would like as shared memory. Nothing acts on it.
    pub fn carveout(&self, stub: Address) -> Option<u8> {
        *self.0.read().carveouts.get(&stub)?
    }

    /// Changes [`Self::carveout`].
    pub fn set_carveout(&self, stub: Address, percentage: Option<u8>) {
        self.0.write().carveouts.insert(stub, percentage);
    }

    /// The stub of a kernel that has been loaded.
    pub fn stub_of(&self, kernel: &Arc<dyn Kernel>) -> Option<Address> {
        self.0
            .read()
            .kernels
            .iter()
            .find(|(_, loaded)| Arc::ptr_eq(loaded, kernel))
            .map(|(&(stub, _), _)| stub)
    }

    /// The linker name of a kernel that has been loaded.
    pub(crate) fn name_of(&self, kernel: &Arc<dyn Kernel>) -> Option<CString> {
        let Symbol::Kernel(_, name) = self.symbol(self.stub_of(kernel)?)? else { return None };
        Some(CString::from(&*name))
    }

    /// The kernel with this stub, loaded for `device`.
    #[inline]
    pub fn kernel(&self, kernels: &Kernels, stub: Address, device: usize) -> Result<Arc<dyn Kernel>> {
        let loaded = self.0.read().kernels.get(&(stub, device)).cloned();
        loaded.map_or_else(|| self.load_kernel(kernels, stub, device), Ok)
    }

    #[cold]
    fn load_kernel(&self, kernels: &Kernels, stub: Address, device: usize) -> Result<Arc<dyn Kernel>> {
        let unknown = || {
            error!(
                InvalidDeviceFunction,
                "{stub:#x} is not a kernel; pass a __global__ function compiled with `hipshare cc`, or a function \
                 of a module that is still loaded"
            )
        };
        let Some(Symbol::Kernel(image, name)) = self.symbol(stub) else { return Err(unknown()) };
        let kernel = image.module(kernels)?.kernel(device, &name).map_err(crate::Error::from);
        let kernel =
            kernel.map_err(|error| error.recode(Code::InvalidSymbol, Code::InvalidDeviceFunction))?;
        observer::notify(Observation::KernelLoaded(&kernel, &name));
        // Each call takes memory for good, and a code object has no destructor to ask.
        if image.source != 0 {
            unload::watch();
        }
        let mut symbols = self.0.write();
        // Another thread may have unloaded it meanwhile.
        symbols.registered.get(&stub).ok_or_else(unknown)?;
        Ok(symbols.kernels.entry((stub, device)).or_insert_with(|| kernel.clone()).clone())
    }

    /// The address on `device`, and the size, of the variable with this shadow.
    pub fn variable(
        &self,
        kernels: &'static Kernels,
        shadow: Address,
        device: usize,
    ) -> Result<(Address, usize)> {
        ensure!(shadow != 0, InvalidSymbol, "the symbol is null");
        if let Some(&found) = self.0.read().variables.get(&(shadow, device)) {
            return Ok(found);
        }
        let Variable { address, size, is_managed } = match self.symbol(shadow) {
            Some(Symbol::Variable(image, name)) => image.module(kernels)?.variable(device, &name)?,
            Some(Symbol::InPlace { size, managed }) => {
                hipshare_os::allow_writes(shadow..shadow + size);
                Variable { address: shadow, size, is_managed: managed }
            }
            _ => bail!(
                InvalidSymbol,
                "{shadow:#x} is not a __device__ or __constant__ variable; pass the variable, not its name"
            ),
        };
        kernels.memory.add_variable(device, address, size, is_managed);
        unload::watch();
        self.0.write().variables.insert((shadow, device), (address, size));
        Ok((address, size))
    }
}

/// Waits for the work that may need a library's own memory: on cpu its code and variables, and on amd its managed ones.
/// Nothing shows which work that is, so a stream that may be waiting for the caller is given only a moment.
fn await_queued_work(streams: &Streams) {
    const PATIENCE: Duration = Duration::from_secs(1);
    /// The streams' tickets when the last such wait was given up, since a library unloads symbol by symbol.
    static GIVEN_UP: Mutex<LEAF, Vec<(u32, u64)>> = Mutex::new(Vec::new());

    let (began, work) = (Instant::now(), QueuedWork::now(streams));
    while !work.is_done(streams) {
        if streams.active().any(Stream::may_be_stalled)
            && (began.elapsed() > PATIENCE || *GIVEN_UP.lock() == work.tickets())
        {
            *GIVEN_UP.lock() = work.tickets().into();
            return;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// A pointer to each of the kernel's arguments, which `size` bytes at `buffer` hold like a structure.
pub fn unpack_arguments(
    kernel: &dyn Kernel,
    buffer: *const c_void,
    size: usize,
) -> Result<Vec<*const c_void>> {
    let (mut end, mut may_lie_later) = (0usize, false);
    let mut place = |parameter: &Parameter| {
        let offset = end.next_multiple_of(parameter.alignment);
        end = offset + parameter.size;
        may_lie_later |=
            offset.is_multiple_of(16) && offset.trailing_zeros() < (parameter.size | 128).trailing_zeros();
        buffer.wrapping_byte_add(offset)
    };
    let pointers = kernel.parameters().iter().map(&mut place).collect();
    ensure!(end <= size, InvalidValue, "the kernel's arguments take {end} bytes, and it was given {size}");
    ensure!(
        !may_lie_later || size < end + 16 || kernel.knows_alignments(),
        NotSupported,
        "the kernel's arguments take {end} bytes unless one aligns to more than 16, which the driver does not tell, \
         and it was given {size}; pass a pointer to each"
    );
    Ok(pointers)
}
