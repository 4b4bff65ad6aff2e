//! A device's primary context, which PyTorch and other libraries in the process use too.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use hipshare_os::sync::{Mutex, OnceCell};
use hipshare_os::{Fd, fork, thread};

use super::bounce::Bounce;
use super::fence::CudaFence;
use super::foreign::Waiter;
use super::status::Status;
use super::streams::Stock;
use super::sys::{Driver, Handle};
use super::{loader, word};
use crate::Result;
use crate::gpu::inheritance;

/// A context that stays retained until the process ends.
pub(super) struct Context {
    pub driver: &'static Driver,
    pub handle: Handle,
    /// A copy of [`Contexts::ordinals`].
    pub ordinals: Box<[c_int]>,
    pub streams: Stock,
    pub bounce: Bounce,
    /// The serial number of the latest module that has been loaded into it ahead of need.
    pub modules_loaded: AtomicU64,
    /// See [`super::block::CudaBlock::keep_exports_fast`].
    pub standing_export: OnceLock<Fd>,
    pub waiter: OnceCell<&'static Waiter>,
    pub word_kernels: OnceLock<Result<word::Kernels>>,
    /// Follows its latest grid that may wait for other devices.
    pub last_team: OnceCell<CudaFence>,
}

impl Context {
    /// Makes driver calls with this context current. A thread of the program's then gets back what it had, even
    /// if that was none: other libraries take their device from the current context.
    #[inline(always)]
    pub fn with(&self, call: impl FnOnce(&Driver) -> Status) -> Status {
        self.switching_from(self.current(), call)
    }

    /// [`Self::with`] for recording, querying and waiting, on an event or a stream other than the null one.
    /// The driver takes the context from the handle, and two switches would add a quarter to such a call.
    /// It is not for work: with no context, the driver refuses a copy that spans two mappings.
    #[inline(always)]
    pub fn with_handle(&self, call: impl Fn(&Driver) -> Status) -> Status {
        let before = self.current();
        if before == Handle::NULL {
            let status = call(self.driver);
            if status != Status::INVALID_CONTEXT {
                return status;
            }
        }
        self.switching_from(before, call)
    }

    #[inline(always)]
    fn current(&self) -> Handle {
        let mut current = Handle::NULL;
        // SAFETY: the driver writes one handle. If it fails, so does the call that follows.
        let _ = unsafe { (self.driver.cuCtxGetCurrent)(&mut current) };
        current
    }

    #[inline(always)]
    fn switching_from(&self, before: Handle, call: impl FnOnce(&Driver) -> Status) -> Status {
        let driver = self.driver;
        if before == self.handle {
            return call(driver);
        }
        // SAFETY: the context is retained.
        let switched = unsafe { (driver.cuCtxSetCurrent)(self.handle) };
        if switched != Status::SUCCESS {
            return switched;
        }
        let status = call(driver);
        if !thread::is_ours() {
            // SAFETY: it was current a moment ago.
            let _ = unsafe { (driver.cuCtxSetCurrent)(before) };
        }
        status
    }

    /// Waits for all its work. Every `hipFree` does, so where the driver allows it no context is switched.
    pub fn synchronize(&self) -> Status {
        /// `cuCtxSynchronize_v2`, which came with CUDA 13.
        static BY_HANDLE: OnceLock<Option<unsafe extern "C" fn(Handle) -> Status>> = OnceLock::new();
        // SAFETY: that is the function's signature, and the context is retained.
        unsafe {
            match BY_HANDLE.get_or_init(|| loader::optional(b"cuCtxSynchronize_v2")) {
                Some(synchronize) => synchronize(self.handle),
                None => self.with(|driver| (driver.cuCtxSynchronize)()),
            }
        }
    }

    /// Makes a driver call that gives one value through a pointer.
    pub fn fetch<T: Default>(&self, action: &str, call: impl FnOnce(&Driver, *mut T) -> Status) -> Result<T> {
        Status::fetch(action, |out| self.with(|driver| call(driver, out)))
    }

    /// Releases an object from a destructor, unless it is the parent's in a forked child.
    pub fn dispose(&self, call: impl FnOnce(&Driver) -> Status) {
        if !fork::in_child() {
            let _ = self.with(call);
        }
    }
}

/// The contexts of all devices. Each is started when it is first needed, which takes a fifth of a
/// second and some hundreds of MiB.
pub(super) struct Contexts {
    pub driver: &'static Driver,
    /// The driver's number for each device.
    pub ordinals: Box<[c_int]>,
    slots: Box<[OnceLock<Context>]>,
    starting: Mutex<()>,
}

impl Contexts {
    /// The process's one set, as the contexts themselves are one set.
    pub fn shared(driver: &'static Driver, ordinals: &[usize]) -> &'static Self {
        static SHARED: OnceLock<Contexts> = OnceLock::new();
        SHARED.get_or_init(|| Self {
            driver,
            ordinals: ordinals.iter().map(|&ordinal| ordinal as c_int).collect(),
            slots: ordinals.iter().map(|_| OnceLock::new()).collect(),
            starting: Mutex::new(()),
        })
    }

    /// The device with the driver's number `ordinal`, unless it is hidden.
    pub fn index(&self, ordinal: c_int) -> Option<usize> {
        self.ordinals.iter().position(|&other| other == ordinal)
    }

    #[inline]
    pub fn get(&self, device: usize) -> Result<&Context> {
        self.slots[device].get().map_or_else(|| self.start(device), Ok)
    }

    /// A context that has been started, or else that of `device`.
    pub fn any_or(&self, device: usize) -> Result<&Context> {
        self.slots.iter().find_map(OnceLock::get).map_or_else(|| self.get(device), Ok)
    }

    /// Makes a call that concerns no device, and starts one for it only if the driver insists.
    pub fn with_any(&self, mut call: impl FnMut(&Driver) -> Status) -> Status {
        if let Some(started) = self.slots.iter().find_map(OnceLock::get) {
            return started.with(call);
        }
        match call(self.driver) {
            Status::INVALID_CONTEXT => {
                self.get(0).map_or(Status::INVALID_CONTEXT, |context| context.with(call))
            }
            status => status,
        }
    }

    #[cold]
    fn start(&self, device: usize) -> Result<&Context> {
        let _one_at_a_time = self.starting.lock();
        if let Some(context) = self.slots[device].get() {
            return Ok(context);
        }
        let driver = self.driver;
        let handle = Status::fetch(&format!("start GPU {device}"), |out| {
            // SAFETY: the driver writes one handle.
            inheritance::withhold(|| unsafe { (driver.cuDevicePrimaryCtxRetain)(out, self.ordinals[device]) })
        })?;
        Ok(self.slots[device].get_or_init(|| Context {
            driver,
            handle,
            ordinals: self.ordinals.clone(),
            streams: Stock::default(),
            bounce: Bounce::default(),
            modules_loaded: AtomicU64::new(0),
            standing_export: OnceLock::new(),
            waiter: OnceCell::default(),
            word_kernels: OnceLock::new(),
            last_team: OnceCell::default(),
        }))
    }
}
