//! The process's GPUs. AMD's runtime has hidden and ordered them by the environment.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use hipshare_os::stdio;
use hipshare_os::sync::{Mutex, OnceCell};

use super::private::Private;
use super::properties;
use super::status::{Status, call, fetch};
use super::stream::Stream;
use super::sys::{Driver, Handle};
use super::{exit, gate, loader};
use crate::executor::{self, Executors};
use crate::{CaptureRule, DeviceInfo, Result};

pub(super) type Executor = executor::Executor<Gpu>;

pub(super) struct Gpu {
    pub info: DeviceInfo,
    /// What ROCr calls it.
    pub agent: Handle,
    pub executors: Executors<Self>,
    /// Its queues, if other libraries use it too.
    pub queues: Mutex<Vec<Weak<Private>>>,
    /// Those that we have made.
    pub streams: Mutex<Vec<Handle>>,
    errands: OnceCell<Handle>,
    host_pool: OnceCell<Handle>,
    /// Whether [`Self::prepare`] has had the null stream made.
    has_stream: AtomicBool,
}

static GPUS: OnceCell<Box<[Arc<Gpu>]>> = OnceCell::new();

/// Starts the runtime, unless that has been done.
pub(super) fn start() -> Result<&'static [Arc<Gpu>]> {
    let gpus = GPUS.get_or_try_init(|| {
        loader::start()?;
        // SAFETY: the runtime writes one integer.
        let count = fetch("count the GPUs", |driver, out| unsafe { (driver.hipGetDeviceCount)(out) })?;
        let agents = properties::agents()?;
        let gpu = |ordinal| {
            let (info, agent) = properties::describe(ordinal, &agents)?;
            let (executors, queues) = (Executors::new(), Mutex::default());
            Ok(Arc::new(Gpu {
                info,
                agent,
                executors,
                queues,
                streams: Mutex::default(),
                errands: OnceCell::new(),
                host_pool: OnceCell::new(),
                has_stream: AtomicBool::new(false),
            }))
        };
        let gpus = (0..count).map(gpu).collect::<Result<_>>()?;
        Ok::<_, crate::Error>(gpus)
    })?;
    exit::watch();
    Ok(gpus)
}

/// The result of [`start`].
#[inline]
pub(super) fn all() -> &'static [Arc<Gpu>] {
    GPUS.get().expect("AMD's runtime has started")
}

#[inline]
pub(super) fn gpu(device: usize) -> &'static Arc<Gpu> {
    &all()[device]
}

impl executor::Device for Gpu {
    fn executors(&self) -> &Executors<Self> {
        &self.executors
    }

    /// Our threads may ask and wait while another library captures a graph.
    fn prepare_thread(&self) {
        exchange_capture_rule(CaptureRule::RELAXED);
        exit::mark_own_thread();
    }
}

pub(super) fn exchange_capture_rule(CaptureRule(mut rule): CaptureRule) -> CaptureRule {
    // SAFETY: the runtime reads and writes one integer.
    let _ = call(|driver| unsafe { (driver.hipThreadExchangeStreamCaptureMode)(&mut rule) });
    CaptureRule(rule)
}

impl Gpu {
    #[inline]
    pub fn index(&self) -> usize {
        self.info.ordinal
    }

    pub fn private_queues(&self) -> Vec<Arc<Private>> {
        self.queues.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The stream for work that a queue's own cannot or must not do.
    pub fn errands(&'static self) -> Result<Stream> {
        let handle = self.errands.get_or_try_init(|| Stream::create(self, gate::ERRANDS).map(|it| it.handle));
        handle.map(|&handle| Stream { gpu: self, handle })
    }

    /// One of ROCr's pools of the host's memory near it.
    pub fn host_pool(&self) -> Result<Handle> {
        self.host_pool.get_or_try_init(|| properties::host_pool(self)).copied()
    }

    /// Has the runtime make its null stream now. At a GPU's first stream it compiles kernels of its own (6.3 to 7.2),
    /// and an exit would destroy the compiler under a thread of ours.
    pub fn prepare(&'static self) {
        let null = Stream::null(self);
        if !self.has_stream.load(Relaxed) && self.streams.lock().is_empty() {
            self.has_stream
                .store(!null.may_be_asked() || stdio::keeping_clear(|| null.is_idle()).is_ok(), Relaxed);
        }
    }

    /// Makes calls with this as the thread's device. It then gets back the one that it had, which other libraries use.
    #[inline]
    pub fn call(&self, body: impl FnOnce(&Driver) -> Status) -> Status {
        call(|driver| {
            let (own, mut before) = (self.index() as c_int, 0);
            // SAFETY: the runtime writes one integer, and both devices exist.
            unsafe {
                if all().len() == 1 || (driver.hipGetDevice)(&mut before) == Status::SUCCESS && before == own
                {
                    return body(driver);
                }
                let _ = (driver.hipSetDevice)(own);
                let status = body(driver);
                let _ = (driver.hipSetDevice)(before);
                status
            }
        })
    }

    /// Makes a call that gives one value through a pointer.
    pub fn fetch<T: Default>(&self, action: &str, body: impl FnOnce(&Driver, *mut T) -> Status) -> Result<T> {
        Status::fetch(action, |out| self.call(|driver| body(driver, out)))
    }

    /// Whether it can be given access to the memory of the GPU with this index.
    pub fn reaches(&self, owner: usize) -> Result<bool> {
        // SAFETY: the runtime writes one integer.
        let ask = |driver: &Driver, out| unsafe {
            (driver.hipDeviceCanAccessPeer)(out, self.index() as c_int, owner as c_int)
        };
        Ok(owner == self.index() || fetch("ask whether two GPUs are peers", ask)? != 0)
    }
}
