//! The process's one runtime, which starts at the first call that needs it.
//!
//! A child that is forked on the cpu back end starts one of its own. What it inherits belongs to the parent's,
//! whose threads and descriptors it lacks; [`crate::fork`] has what it can do with that.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use hipshare_os::fork::{Generation, PerProcess};
use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{self, Kind};
use hipshare_runtime::{Runtime, Settings, observer};

use crate::Result;

/// What runs the work. `HIPSHARE_BACKEND` chooses; by default it is the GPU, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Host memory and threads.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// An AMD GPU.
    Amd,
}

impl Backend {
    pub(crate) fn of(runtime: &Runtime) -> Self {
        match runtime.backend().kind() {
            Kind::Cpu => Self::Cpu,
            Kind::Cuda => Self::Cuda,
            Kind::Amd => Self::Amd,
        }
    }

    /// Its name in `HIPSHARE_BACKEND`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => Kind::Cpu.name(),
            Self::Cuda => Kind::Cuda.name(),
            Self::Amd => Kind::Amd.name(),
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

static IS_FOR_HOST: AtomicBool = AtomicBool::new(false);

/// Has this copy of the library serve the host's memory, whatever devices there are. Call it before any other.
pub fn serve_host() {
    IS_FOR_HOST.store(true, Release);
}

static KEEPS_NOTHING: PerProcess<AtomicBool> = PerProcess::new();

/// Says that nobody will open this process's bytes after its exit, so that no process stays behind for them.
pub fn keep_nothing_after_exit() {
    KEEPS_NOTHING.store(true, Release);
}

pub(crate) fn keeps_bytes_after_exit() -> bool {
    !KEEPS_NOTHING.load(Acquire)
}

struct Started {
    runtime: &'static Runtime,
    settings: Settings,
    generation: Generation,
}

/// This process's, or else its nearest ancestor's.
static LATEST: AtomicPtr<Started> = AtomicPtr::new(std::ptr::null_mut());

#[inline]
fn latest() -> Option<&'static Started> {
    // SAFETY: it is null, or a box that is never freed.
    unsafe { LATEST.load(Acquire).as_ref() }
}

/// The runtime. Every call that takes a lock or touches shared memory asks for it first.
#[inline]
pub(crate) fn runtime() -> Result<&'static Runtime> {
    started().map_or_else(start, Ok)
}

/// The runtime, if it has started in this very process.
#[inline]
pub(crate) fn started() -> Option<&'static Runtime> {
    latest().filter(|started| !started.generation.is_inherited()).map(|started| started.runtime)
}

/// Whether this process or an ancestor has made a call.
pub(crate) fn has_ever_started() -> bool {
    latest().is_some()
}

/// The runtime for facts that hold in a forked child too, asked by something that it has made.
pub(crate) fn known() -> &'static Runtime {
    latest().expect("a runtime made the caller").runtime
}

#[cold]
fn start() -> Result<&'static Runtime> {
    static STARTING: PerProcess<Mutex<()>> = PerProcess::new();
    let _starting = STARTING.lock();
    if let Some(runtime) = started() {
        return Ok(runtime);
    }
    let settings = match latest() {
        Some(parent) => {
            check_usable_here(parent.runtime.backend().kind())?;
            parent.settings
        }
        None => {
            let settings = Settings::from_environment()?;
            hipshare_trace::start()?;
            observer::install(crate::traced::observer);
            settings
        }
    };
    let mut backend = match latest() {
        _ if IS_FOR_HOST.load(Acquire) => backend::open_host()?,
        Some(_) => backend::open(Kind::Cpu)?,
        None => backend::open_default(false)?,
    };
    check_usable_here(backend.kind())?;
    backend.expect_other_libraries();
    if backend.kind() == Kind::Cpu {
        crate::fork::watch();
    }
    let runtime = Runtime::new(backend, settings);
    crate::chores::add_round(runtime);
    runtime.answer_inquiries("rust");
    LATEST.store(
        Box::leak(Box::new(Started { runtime, settings, generation: Generation::current() })),
        Release,
    );
    Ok(runtime)
}

fn check_usable_here(kind: Kind) -> Result<()> {
    ensure!(
        kind == Kind::Cpu || !hipshare_os::fork::in_child(),
        Forked,
        "this process was forked after its parent had started the GPU, which cannot be used in such a child; \
         fork before the first call, or start the child with exec (spawn or forkserver in Python)"
    );
    Ok(())
}

/// Something that only the process which made it can use. A forked child does not even drop it.
#[derive(Debug)]
pub(crate) struct Local<T>(ManuallyDrop<T>, Generation);

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value), Generation::current())
    }

    /// `None` in a forked child.
    #[inline]
    pub(crate) fn here(&self) -> Option<&T> {
        (!self.1.is_inherited()).then_some(&self.0)
    }

    /// `what` names it in the error that a forked child gets.
    #[inline]
    pub(crate) fn get(&self, what: &str) -> Result<&T> {
        self.here().ok_or_else(|| {
            let own = error!(
                Forked,
                "this {what} belongs to the process that this one was forked from; make one here"
            );
            runtime().err().unwrap_or(own)
        })
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if !self.1.is_inherited() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}
