//! What surrounds every call: the fork check, the panic guard, the log and the thread's last error.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

pub use hipshare_runtime::Result;
use hipshare_runtime::{Code, Error, check_not_forked};

use crate::observe;
use crate::status::{self, hipError_t, hipSuccess};
use crate::traced::{self, Argument, Traced};

thread_local! {
    static LAST_CODE: Cell<hipError_t> = const { Cell::new(hipSuccess) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
    /// Carries a call's error to its [`Observed::leave`]. It has no destructor, so it works during exit too.
    static FAILURE: Cell<Option<ManuallyDrop<Error>>> = const { Cell::new(None) };
}

/// Whether `HIPSHARE_LOG` asks for each failed call to be printed.
static LOGGING: LazyLock<bool> = LazyLock::new(|| {
    hipshare_runtime::variable("HIPSHARE_LOG").is_some_and(|level| !matches!(&*level, "off" | "0"))
});

/// The error for a function that is not implemented.
pub fn unsupported(name: &str) -> Error {
    error!(NotSupported, "hipshare does not implement {name}; its compatibility page lists the calls it has")
}

/// What a query returns while there is work left. It is an answer, so it is not the last error.
pub fn ready(done: bool) -> Result<()> {
    if done { Ok(()) } else { Err(Error::new(Code::NotReady, "")) }
}

/// Runs the body of the entry point `name`, with no arguments for the trace.
#[inline(always)]
pub fn run(name: &'static str, body: impl FnOnce() -> Result<()>) -> hipError_t {
    let observed = observe::is_wanted().then(|| Observed::enter(name, &[])).flatten();
    let code = run_unobserved(name, body);
    observed.into_iter().for_each(Observed::leave);
    code
}

/// [`run`], for a caller that sees to the observers itself.
#[inline(always)]
pub fn run_unobserved(name: &'static str, body: impl FnOnce() -> Result<()>) -> hipError_t {
    match catch_unwind(AssertUnwindSafe(|| check_not_forked().and_then(|()| body()))) {
        Ok(Ok(())) => hipSuccess,
        Ok(Err(error)) => report(name, &error),
        Err(_) => report(
            name,
            &error!(Unknown, "hipshare has a bug, described on standard error; please report it"),
        ),
    }
}

/// A call whose beginning the observers have been told of.
pub struct Observed(Option<Box<Traced>>);

impl Observed {
    /// `None` in a forked child, whose calls are refused.
    #[cold]
    pub fn enter(name: &'static str, arguments: &[Argument<'_>]) -> Option<Self> {
        let enter = || {
            swap_failure(None);
            observe::enter(name);
            Self(traced::enter(name, arguments))
        };
        if hipshare_os::fork::in_child() { None } else { catch_unwind(AssertUnwindSafe(enter)).ok() }
    }

    /// Tells them how it ended.
    #[cold]
    pub fn leave(self) {
        let failure = swap_failure(None);
        let _ = catch_unwind(AssertUnwindSafe(|| {
            traced::leave(self.0, failure.as_ref());
            observe::leave(failure.as_ref());
        }));
    }
}

fn swap_failure(error: Option<Error>) -> Option<Error> {
    FAILURE.replace(error.map(ManuallyDrop::new)).map(ManuallyDrop::into_inner)
}

/// Prints a line on standard error, if that can be done.
pub fn tell(line: impl std::fmt::Display) {
    hipshare_os::stdio::complain(format_args!("hipshare: {line}"));
}

#[cold]
fn report(name: &str, error: &Error) -> hipError_t {
    if observe::is_wanted() {
        swap_failure(Some(error.clone()));
    }
    let code = status_of(error.code());
    if error.code() == Code::NotReady {
        return code;
    }
    if *LOGGING {
        tell(format_args!("{name}: {}: {error}", status::name(code).unwrap_or_default().to_string_lossy()));
    }
    LAST_CODE.set(code);
    let message = CString::new(format!("{name}: {error}")).unwrap_or_default();
    let _ = LAST_MESSAGE.try_with(|last| last.replace(message));
    code
}

/// HIP's number for a code.
pub fn status_of(code: Code) -> hipError_t {
    match code {
        Code::Assert => status::hipErrorAssert,
        Code::CapturedEvent => status::hipErrorCapturedEvent,
        Code::ContextAlreadyInUse => status::hipErrorContextAlreadyInUse,
        Code::ContextIsDestroyed => status::hipErrorContextIsDestroyed,
        Code::GraphExecUpdateFailure => status::hipErrorGraphExecUpdateFailure,
        Code::HostMemoryAlreadyRegistered => status::hipErrorHostMemoryAlreadyRegistered,
        Code::HostMemoryNotRegistered => status::hipErrorHostMemoryNotRegistered,
        Code::IllegalAddress => status::hipErrorIllegalAddress,
        Code::IllegalState => status::hipErrorIllegalState,
        Code::InvalidConfiguration => status::hipErrorInvalidConfiguration,
        Code::InvalidContext => status::hipErrorInvalidContext,
        Code::InvalidDevice => status::hipErrorInvalidDevice,
        Code::InvalidDeviceFunction => status::hipErrorInvalidDeviceFunction,
        Code::InvalidDevicePointer => status::hipErrorInvalidDevicePointer,
        Code::InvalidHandle => status::hipErrorInvalidHandle,
        Code::InvalidMemcpyDirection => status::hipErrorInvalidMemcpyDirection,
        Code::InvalidPitchValue => status::hipErrorInvalidPitchValue,
        Code::InvalidSymbol => status::hipErrorInvalidSymbol,
        Code::InvalidValue => status::hipErrorInvalidValue,
        Code::LaunchFailure => status::hipErrorLaunchFailure,
        Code::LaunchOutOfResources => status::hipErrorLaunchOutOfResources,
        Code::MissingConfiguration => status::hipErrorMissingConfiguration,
        Code::NoBinaryForGpu => status::hipErrorNoBinaryForGpu,
        Code::NoDevice => status::hipErrorNoDevice,
        Code::NotFound => status::hipErrorNotFound,
        Code::NotInitialized => status::hipErrorNotInitialized,
        Code::NotReady => status::hipErrorNotReady,
        Code::NotSupported => status::hipErrorNotSupported,
        Code::OperatingSystem => status::hipErrorOperatingSystem,
        Code::OutOfMemory => status::hipErrorOutOfMemory,
        Code::PeerAccessAlreadyEnabled => status::hipErrorPeerAccessAlreadyEnabled,
        Code::PeerAccessNotEnabled => status::hipErrorPeerAccessNotEnabled,
        Code::StreamCaptureImplicit => status::hipErrorStreamCaptureImplicit,
        Code::StreamCaptureInvalidated => status::hipErrorStreamCaptureInvalidated,
        Code::StreamCaptureIsolation => status::hipErrorStreamCaptureIsolation,
        Code::StreamCaptureMerge => status::hipErrorStreamCaptureMerge,
        Code::StreamCaptureUnjoined => status::hipErrorStreamCaptureUnjoined,
        Code::StreamCaptureUnmatched => status::hipErrorStreamCaptureUnmatched,
        Code::StreamCaptureUnsupported => status::hipErrorStreamCaptureUnsupported,
        Code::StreamCaptureWrongThread => status::hipErrorStreamCaptureWrongThread,
        Code::Unknown => status::hipErrorUnknown,
        Code::UnsupportedLimit => status::hipErrorUnsupportedLimit,
    }
}

entry! {
    "hip_4.2" fn hipGetLastError() -> hipError_t { LAST_CODE.replace(hipSuccess) }
    "hip_6.0" fn hipExtGetLastError() -> hipError_t { LAST_CODE.replace(hipSuccess) }
    "hip_4.2" fn hipPeekAtLastError() -> hipError_t { LAST_CODE.get() }
    "hipshare_1" fn hipshareGetLastErrorMessage() -> *const c_char {
        LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
    }
}
