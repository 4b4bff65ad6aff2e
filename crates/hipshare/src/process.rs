//! The process's one runtime, which starts at the first call that needs it.

use std::fmt;
use std::sync::OnceLock;

use hipshare_runtime::backend::{self, Kind};
use hipshare_runtime::{Runtime, Settings};
use parking_lot::Mutex;

use crate::error::Lift;
use crate::{Error, ErrorKind, Result};

/// Enough for the driver's calls, and for a host program's thread-local storage.
const STACK: usize = 4 << 20;

/// What runs the work. `HIPSHARE_BACKEND` chooses; by default it is the GPU, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Host memory and threads.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
}

impl Backend {
    pub(crate) fn of(runtime: &Runtime) -> Self {
        match runtime.backend().kind() {
            Kind::Cpu => Self::Cpu,
            Kind::Cuda => Self::Cuda,
        }
    }

    /// Its name in `HIPSHARE_BACKEND`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => Kind::Cpu.name(),
            Self::Cuda => Kind::Cuda.name(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// The back end of this process, which this starts if need be.
pub fn backend() -> Result<Backend> {
    runtime().map(Backend::of)
}

static RUNTIME: OnceLock<&'static Runtime> = OnceLock::new();

/// The runtime. Every call that takes a lock or touches shared memory asks for it first.
#[inline]
pub(crate) fn runtime() -> Result<&'static Runtime> {
    hipshare_runtime::check_not_forked().map_err(|error| Error::new(ErrorKind::Forked, error))?;
    RUNTIME.get().copied().map_or_else(start, Ok)
}

/// The runtime, if it has started in this very process. Destructors do nothing without it.
#[inline]
pub(crate) fn started() -> Option<&'static Runtime> {
    RUNTIME.get().copied().filter(|_| !hipshare_os::fork::in_child())
}

/// The runtime for facts that hold in a forked child too, asked by something that it has made.
pub(crate) fn known() -> &'static Runtime {
    RUNTIME.wait()
}

#[cold]
fn start() -> Result<&'static Runtime> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let settings = Settings::from_environment().lift()?;
    let runtime = Runtime::new(backend::open_default().lift()?, settings);
    runtime.answer_inquiries("rust");
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<std::thread::Thread> {
    use crate::error::Context;
    Ok(hipshare_os::thread::spawn(name, STACK, body).to("start a thread")?.thread().clone())
}

/// A value that is made on first use, by one thread, in a way that may fail.
pub(crate) struct Lazy<T>(OnceLock<T>, Mutex<()>);

impl<T> Lazy<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new(), Mutex::new(()))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _making = self.1.lock();
        self.get().map_or_else(|| make().map(|value| self.0.get_or_init(|| value)), Ok)
    }

    /// Waits for another thread to finish making it.
    pub(crate) fn wait(&self) -> &T {
        self.0.wait()
    }
}
