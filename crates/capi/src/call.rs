//! What surrounds every call: the fork check, the panic guard, the log and the thread's last error.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

pub use hipshare_runtime::Result;
use hipshare_runtime::{Code, Error};

use crate::observed::{self, Observed};
use crate::status::{self, hipError_t, hipSuccess};

thread_local! {
    static LAST_CODE: Cell<hipError_t> = const { Cell::new(hipSuccess) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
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
    let observed = observed::is_on().then(|| Observed::enter(name, &[])).flatten();
    let code = run_unobserved(name, body);
    if let Some(observed) = observed {
        observed.leave();
    }
    code
}

/// [`run`], for a caller that sees to the observer itself.
#[inline(always)]
pub fn run_unobserved(name: &'static str, body: impl FnOnce() -> Result<()>) -> hipError_t {
    match catch_unwind(AssertUnwindSafe(|| check_not_forked().and_then(|()| body()))) {
        Ok(Ok(())) => hipSuccess,
        Ok(Err(error)) => report(name, &error),
        Err(_) => report(name, &bug()),
    }
}

/// The error for a panic.
#[cold]
pub fn bug() -> Error {
    error!(Unknown, "hipshare has a bug, described on standard error; please report it")
}

/// Fails in a child that was forked after a runtime had started.
#[inline(always)]
fn check_not_forked() -> Result<()> {
    ensure!(
        !hipshare_os::fork::in_child(),
        NotInitialized,
        "this process was forked after its parent had started the GPU runtime, which cannot be used in \
         such a child; fork before the first call, or start the child with exec (spawn or forkserver in Python)"
    );
    Ok(())
}

/// Prints a line on standard error, if that can be done.
pub fn tell(line: impl std::fmt::Display) {
    hipshare_os::stdio::complain(format_args!("hipshare: {line}"));
}

#[cold]
fn report(name: &str, error: &Error) -> hipError_t {
    if observed::is_on() {
        observed::swap_failure(Some(error.clone()));
    }
    let code = error.code() as hipError_t;
    if error.code() == Code::NotReady {
        return code;
    }
    LAST_CODE.set(code);
    explain(name, &status::name(code).unwrap_or_default().to_string_lossy(), error);
    code
}

/// Logs a failure, and makes it the thread's last message.
pub fn explain(name: &str, code: &str, error: &Error) {
    if *LOGGING {
        tell(format_args!("{name}: {code}: {error}"));
    }
    let message = CString::new(format!("{name}: {error}")).unwrap_or_default();
    let _ = LAST_MESSAGE.try_with(|last| last.replace(message));
}

entry! {
    "hip_4.2" fn hipGetLastError() -> hipError_t { LAST_CODE.replace(hipSuccess) }
    "hip_6.0" fn hipExtGetLastError() -> hipError_t { LAST_CODE.replace(hipSuccess) }
    "hip_4.2" fn hipPeekAtLastError() -> hipError_t { LAST_CODE.get() }
    "hipshare_1" fn hipshareGetLastErrorMessage() -> *const c_char {
        LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
    }
}
