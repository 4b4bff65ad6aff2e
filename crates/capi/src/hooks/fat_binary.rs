//! The device code of one source file, as nvcc's and clang's objects register it.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::Variable;
use hipshare_runtime::{Image, Runtime};

use crate::call::{Result, tell};
use crate::process::{CODE, started};

/// Generated code keeps this, and only hands it back.
pub type Handle = *mut *mut c_void;

struct FatBinary {
    handle: usize,
    image: Arc<Image>,
    /// The stubs and shadows that it has registered.
    symbols: Vec<usize>,
    /// Where host code keeps the address of each managed variable, and the variable's name.
    managed: Vec<(usize, Box<CStr>)>,
    /// The name, address and size of each managed variable that host code uses in place, until the module knows.
    in_place: Vec<(Box<CStr>, usize, usize)>,
}

impl FatBinary {
    fn preload(&mut self, runtime: &Runtime) -> Result<()> {
        let module = self.image.module(runtime.kernels)?;
        for (name, address, size) in std::mem::take(&mut self.in_place) {
            // SAFETY: the promise made to `add_in_place`.
            unsafe { module.place_variable(&name, address, size) }.inspect_err(|error| tell(error))?;
        }
        Ok(())
    }
}

static REGISTERED: Mutex<Vec<FatBinary>> = Mutex::new(Vec::new());

fn with<T>(handle: Handle, action: impl FnOnce(&mut FatBinary) -> T) -> Option<T> {
    REGISTERED.lock().iter_mut().rev().find(|binary| binary.handle == handle as usize).map(action)
}

/// Tells the back end of all the code there is. Loading a module waits for blocked streams, so it
/// must know of each before one blocks. A module that fails here fails again at its launch.
pub fn preload(runtime: &Runtime) {
    REGISTERED.lock().iter_mut().for_each(|binary| drop(binary.preload(runtime)));
}

/// Registers the code in `wrapper`, whose address serves as the handle.
pub fn register(wrapper: *const c_void, image: Arc<Image>) -> Handle {
    if let Some(runtime) = started() {
        let _ = image.module(runtime.kernels);
    }
    let (symbols, managed, in_place) = Default::default();
    REGISTERED.lock().push(FatBinary { handle: wrapper as usize, image, symbols, managed, in_place });
    wrapper as Handle
}

pub fn unregister(handle: Handle) {
    // A forked child may have inherited any lock in the locked state. An exit must not wait for a module's work.
    if hipshare_os::fork::in_child() || hipshare_os::unload::is_exit() {
        return;
    }
    let removed = REGISTERED.lock().extract_if(.., |binary| binary.handle == handle as usize).next();
    for &symbol in removed.iter().flat_map(|binary| &binary.symbols) {
        CODE.remove(symbol, Some(handle.cast()), started().map(|runtime| runtime.kernels));
    }
}

/// Registers a kernel's stub, or else a variable's shadow.
///
/// # Safety
/// `name` is a C string.
pub unsafe fn add_symbol(handle: Handle, host: *const c_void, name: *const c_char, is_kernel: bool) {
    // SAFETY: the caller's promise.
    let (host, name) = (host as usize, unsafe { CStr::from_ptr(name) });
    with(handle, |binary| {
        binary.symbols.push(host);
        if is_kernel {
            CODE.add_kernel(host, &binary.image, name)
        } else {
            CODE.add_variable(host, &binary.image, name)
        }
    });
}

/// Has the symbol at `address` forgotten when the code is.
pub fn own_symbol(handle: Handle, address: usize) {
    with(handle, |binary| binary.symbols.push(address));
}

/// Registers a managed variable, whose address host code keeps at `place`.
///
/// # Safety
/// `name` is a C string, and `place` can be written until the code is unregistered.
pub unsafe fn add_managed(handle: Handle, place: *mut *mut c_void, name: *const c_char) {
    // SAFETY: the caller's promise.
    with(handle, |binary| binary.managed.push((place as usize, unsafe { CStr::from_ptr(name) }.into())));
}

/// Registers a managed variable that host code uses at `address`.
///
/// # Safety
/// `name` is a C string, and the variable lasts until the code is unregistered.
pub unsafe fn add_in_place(handle: Handle, address: usize, size: usize, name: *const c_char) {
    with(handle, |binary| {
        // SAFETY: the caller's promise.
        binary.in_place.push((unsafe { CStr::from_ptr(name) }.into(), address, size));
        binary.symbols.push(address);
        let _ = started().map(|runtime| binary.preload(runtime));
    });
    super::register_variable(address, size, true);
}

/// Loads the code, and tells host code where its managed variables are.
pub fn bind_managed(handle: Handle, runtime: &Runtime, device: usize) -> Result<()> {
    let bind = |binary: &mut FatBinary| {
        for (place, name) in std::mem::take(&mut binary.managed) {
            let Variable { address, size, .. } =
                binary.image.module(runtime.kernels)?.variable(device, &name)?;
            // SAFETY: the promise made to `add_managed`.
            unsafe { (place as *mut usize).write(address) };
            binary.symbols.push(address);
            CODE.add_variable_in_place(address, size, true);
        }
        Ok(())
    };
    with(handle, bind).unwrap_or(Ok(()))
}
