//! Device code. The runtime loads it for one GPU at a time, so that is done when each first needs it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use hipshare_code::{Object, Refusal};
use hipshare_os::fork;
use hipshare_os::sync::{Mutex, OnceCell};

use super::bundle::{Contents, MANAGED};
use super::device::{self, Gpu};
use super::kernel::AmdKernel;
use super::status::dispose;
use super::stream::Stream;
use super::sys::{Handle, INFERRED};
use super::{cleaner, helpers, host};
use crate::{Address, Error, ErrorKind, Kernel, Module, Result, Variable};

/// What clang's objects register.
#[repr(C)]
struct Wrapper {
    magic: [u8; 4],
    version: u32,
    bundle: *const u8,
}

enum Source {
    /// The address of a bundle in the program, whose length is in its own headers.
    Linked(Address),
    Object(Vec<u8>),
}

struct Library {
    source: Source,
    /// By device.
    loaded: Box<[OnceCell<Loaded>]>,
    /// The one place of each managed variable, for the host and for the GPUs.
    managed: Mutex<BTreeMap<CString, (Variable, Address)>>,
}

struct Loaded {
    module: Handle,
    contents: Contents,
    /// The runtime may read it for as long as the module is loaded.
    _code: Vec<u8>,
}

pub(super) struct AmdModule(Arc<Library>);

impl AmdModule {
    /// # Safety
    /// As for [`crate::Backend::load`].
    pub unsafe fn load(image: *const c_void) -> Result<Self> {
        // SAFETY: as the caller promises.
        let wrapper = unsafe { &*image.cast::<Wrapper>() };
        if wrapper.magic != *b"FPIH" {
            let message = "this is not device code from clang: recompile with `hipshare cc --backend amd`";
            return Err(Error::new(ErrorKind::NoCode, message));
        }
        Ok(Self::new(Source::Linked(wrapper.bundle as Address)))
    }

    pub fn load_object(code: Vec<u8>) -> Self {
        Self::new(Source::Object(code))
    }

    fn new(source: Source) -> Self {
        let loaded = device::all().iter().map(|_| OnceCell::new()).collect();
        Self(Arc::new(Library { source, loaded, managed: Mutex::default() }))
    }
}

impl Library {
    fn on(&self, device: usize) -> Result<&Loaded> {
        self.loaded[device].get_or_try_init(|| self.load(device::gpu(device)))
    }

    fn load(&self, gpu: &'static Gpu) -> Result<Loaded> {
        let code = match &self.source {
            &Source::Linked(address) => Cow::Owned(Object::read_memory(address).map_err(unreadable)?.code),
            Source::Object(code) => Cow::Borrowed(&code[..]),
        };
        // ROCm 6.3 does not know the newer kinds of compression.
        let code = hipshare_code::expand(&code).map_err(unreadable)?.into_owned();
        let objects = hipshare_code::unbundle(&code).unwrap_or_else(|| vec![("some GPU".into(), &code)]);
        let architecture = &gpu.info.architecture;
        let contents = Contents::read(&objects, architecture)?;
        let targets = objects.iter().map(|(target, _)| &**target).collect::<Vec<_>>().join(" and ");
        let action = format!("load code for {targets} on a {architecture}");
        // SAFETY: its headers have been checked, and the runtime writes one handle.
        let module =
            gpu.fetch(&action, |driver, out| unsafe { (driver.hipModuleLoadData)(out, code.as_ptr()) })?;
        let loaded = Loaded { module, contents, _code: code };
        // SAFETY: nothing has used the module.
        let unload = || dispose(|driver| unsafe { (driver.hipModuleUnload)(module) });
        self.share_managed(gpu, &loaded).inspect_err(|_| unload())?;
        Ok(loaded)
    }

    /// The runtime gives each GPU's module managed variables of its own. This points them all at the first.
    fn share_managed(&self, gpu: &'static Gpu, loaded: &Loaded) -> Result<()> {
        let mut managed = self.managed.lock();
        for (name, &distance) in &loaded.contents.managed {
            let Some(&(_, on_device)) = managed.get(name) else {
                let own = Variable { is_managed: true, ..loaded.global(gpu, name)? };
                managed.insert(name.clone(), (own, own.address));
                continue;
            };
            let first_value =
                CString::new([name.to_bytes(), MANAGED.as_bytes()].concat()).expect("it has no zero");
            let pointer = loaded.global(gpu, &first_value)?.address.wrapping_add_signed(distance);
            let (stream, value) = (Stream::null(gpu), (&raw const on_device).addr());
            // SAFETY: the pointer is the module's, which nothing has used. The copy is done before its source goes.
            let status = stream.call(|driver, stream| unsafe {
                (driver.hipMemcpyAsync)(pointer, value, size_of::<Address>(), INFERRED, stream)
            });
            status.check("place a managed variable").and_then(|()| stream.finish())?;
        }
        Ok(())
    }
}

fn unreadable(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Unreadable(error) => {
            hipshare_os::SystemError::new("read the program's code for the GPU", error).into()
        }
        _ => Error::new(ErrorKind::BadCode, format!("cannot load the code for the GPU: {refusal}")),
    }
}

impl Loaded {
    fn global(&self, gpu: &Gpu, name: &CStr) -> Result<Variable> {
        let mut size = 0;
        // SAFETY: the module is live, and the runtime writes an address and a size.
        let address = gpu.fetch(&format!("find the device variable {name:?}"), |driver, out| unsafe {
            (driver.hipModuleGetGlobal)(out, &mut size, self.module, name.as_ptr())
        })?;
        Ok(Variable { address, size, is_managed: false })
    }
}

/// Waits for the work that our queues hold back now, of which the runtime knows nothing. `None` if there is none.
fn held_work() -> Option<impl FnOnce() + Send> {
    let mut jobs: Vec<_> = device::all().iter().flat_map(|gpu| gpu.executors.last_jobs()).collect();
    jobs.retain(|(ticket, executor)| !executor.has_reached(*ticket));
    (!jobs.is_empty())
        .then_some(move || jobs.into_iter().for_each(|(ticket, executor)| executor.wait_for(ticket)))
}

impl Drop for Library {
    fn drop(&mut self) {
        if fork::in_child() {
            return;
        }
        for (device, loaded) in std::mem::take(&mut self.loaded).into_iter().enumerate() {
            let (gpu, Some(loaded)) = (device::gpu(device), loaded.into_inner()) else { continue };
            let unload = move || {
                // SAFETY: the module is ours, and its kernels are gone. The runtime waits for the work that it has.
                let _ = gpu.call(|driver| unsafe { (driver.hipModuleUnload)(loaded.module) });
                drop(loaded);
            };
            // Held work may copy its variables.
            let _ = match held_work() {
                Some(wait) => helpers::run(gpu, move || {
                    wait();
                    cleaner::start(gpu, unload).map(drop)
                }),
                None => cleaner::start(gpu, unload).map(drop),
            };
        }
    }
}

impl Drop for AmdModule {
    /// A linked module's managed variables are about to go, with the library that has them.
    fn drop(&mut self) {
        if fork::in_child() || matches!(self.0.source, Source::Object(_)) {
            return;
        }
        let pinned: Vec<_> = self.0.managed.lock().values().map(|(variable, _)| variable.address).collect();
        if pinned.is_empty() {
            return;
        }
        // The layer above has waited for held work, unless that may be waiting for the caller.
        for gpu in device::all() {
            let streams = gpu.streams.lock().clone();
            streams.into_iter().for_each(|handle| drop(Stream { gpu, handle }.finish()));
        }
        // SAFETY: each was pinned for this module, whose work is done.
        pinned.into_iter().for_each(|address| drop(unsafe { host::unregister(address) }));
    }
}

impl Module for AmdModule {
    fn kernel(&self, device: usize, name: &CStr) -> Result<Arc<dyn Kernel>> {
        let Loaded { module, contents, .. } = self.0.on(device)?;
        let missing =
            || Error::new(ErrorKind::NotFound, format!("the code for the GPU has no kernel {name:?}"));
        let parameters = contents.kernels.get(name).ok_or_else(missing)?.clone();
        // SAFETY: the library keeps the module loaded.
        Ok(Arc::new(unsafe {
            AmdKernel::new(self.0.clone(), device::gpu(device), *module, name, parameters)?
        }))
    }

    fn variable(&self, device: usize, name: &CStr) -> Result<Variable> {
        let loaded = self.0.on(device)?;
        let managed = self.0.managed.lock().get(name).map(|&(variable, _)| variable);
        managed.map_or_else(|| loaded.global(device::gpu(device), name), Ok)
    }

    fn kernel_names(&self, device: usize) -> Result<Vec<CString>> {
        Ok(self.0.on(device)?.contents.kernels.keys().cloned().collect())
    }

    unsafe fn place_variable(&self, name: &CStr, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let on_device = unsafe { host::register(device::gpu(0), address, size)? };
        self.0.managed.lock().insert(name.into(), (Variable { address, size, is_managed: true }, on_device));
        Ok(())
    }
}
