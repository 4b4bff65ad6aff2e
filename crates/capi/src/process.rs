//! The process's one runtime: which back end it has, and its start at the first call that needs it.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Once, OnceLock};

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{self, Kind};
use hipshare_runtime::{Error, Registry, Runtime, Settings, observer};

use crate::call::{Result, tell};

static RUNTIME: OnceLock<&'static Runtime> = OnceLock::new();
/// The back ends that the linked code was built for, in the order of `Kind::ALL`.
static REQUIRED: [AtomicBool; Kind::ALL.len()] = [const { AtomicBool::new(false) }; _];
/// The kernels and variables of the linked code.
pub static CODE: LazyLock<Registry> = LazyLock::new(Registry::default);

/// The runtime, which this starts if need be.
#[inline(always)]
pub fn runtime() -> Result<&'static Runtime> {
    RUNTIME.get().copied().map_or_else(start, Ok)
}

/// The runtime, if it has started in this very process.
pub fn started() -> Option<&'static Runtime> {
    RUNTIME.get().copied().filter(|_| !hipshare_os::fork::in_child())
}

/// The process's back end, if that is known without starting a runtime.
pub fn backend() -> Option<Kind> {
    let running = RUNTIME.get().map(|runtime| runtime.backend().kind());
    running
        .or_else(|| required().next())
        .or_else(|| hipshare_runtime::variable("HIPSHARE_BACKEND")?.parse().ok())
}

fn required() -> impl Iterator<Item = Kind> {
    Kind::ALL.into_iter().zip(&REQUIRED).filter(|(_, flag)| flag.load(Relaxed)).map(|(kind, _)| kind)
}

#[cold]
fn start() -> Result<&'static Runtime> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    // Many programs ignore the codes of their first calls, and nothing at all will work.
    static TOLD: Once = Once::new();
    let runtime = open().inspect_err(|error| TOLD.call_once(|| tell(error)))?;
    runtime.answer_inquiries("hip");
    crate::exit::watch();
    crate::hooks::preload(runtime);
    CODE.publish_managed(runtime.kernels);
    Ok(RUNTIME.get_or_init(|| runtime))
}

fn open() -> Result<&'static Runtime> {
    let settings = Settings::from_environment()?;
    hipshare_trace::start()?;
    observer::install(crate::observed::observer);
    let mut required = required();
    let (first, second) = (required.next(), required.next());
    if let (Some(one), Some(other)) = (first, second) {
        return Err(mixed(one, other));
    }
    if let Some(checked) = hipshare_check::start(first, settings)? {
        return Ok(checked);
    }
    let backend = match first {
        Some(kind) => backend::open(kind).map_err(Error::from).map_err(|error| {
            Error::new(error.code(), format_args!("this program was built for the {kind} back end: {error}"))
        })?,
        None => backend::open_default()?,
    };
    Ok(Runtime::new(backend, settings))
}

fn mixed(one: Kind, other: Kind) -> Error {
    error!(
        NotInitialized,
        "this process mixes the {one} back end and the {other} back end; build the program and all its libraries \
         with the same `hipshare cc --backend`"
    )
}

entry! {
    /// Everything that `hipshare cc` links calls this as it is loaded.
    "hipshare_1" unsafe fn __hipshareRequireBackend(name: *const c_char) -> () {
        // SAFETY: the generated code passes a string literal.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let Some(index) = Kind::ALL.iter().position(|kind| kind.name() == name) else {
            return tell(format_args!("this program was built for the {name} back end, which this release lacks"));
        };
        let running = started().map(|runtime| runtime.backend().kind()).filter(|&running| running != Kind::ALL[index]);
        if !REQUIRED[index].swap(true, Relaxed) && let Some(running) = running {
            tell(mixed(running, Kind::ALL[index]));
        }
    }
}
