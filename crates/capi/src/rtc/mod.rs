//! Compiling and linking at run time. These calls need no device, so they work in a forked child too.

/// As `entry!`, for calls that return a [`hiprtcResult`]. The body gives an [`Outcome`].
macro_rules! rtc_entry {
    ($($version:literal unsafe fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {
        entry! { $($version unsafe fn $name($($parameter: $type),*) -> hiprtcResult {
            run(stringify!($name), &[$((stringify!($parameter), &$parameter)),*], || $body)
        })* }
    };
}

mod link;
mod program;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hipshare_code::Target;
use hipshare_os::sync::Mutex;
use hipshare_runtime::Error;
use hipshare_runtime::backend::Kind;

use crate::call::{self, Result};
use crate::observed::{self, Argument, Observed};
use crate::pointers::Out;
use crate::types::*;
use crate::{process, thread};

/// A failure's code, and its cause.
struct Failure(hiprtcResult, Error);
type Outcome = std::result::Result<(), Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(HIPRTC_ERROR_INVALID_INPUT, error)
    }
}

/// As `call::run`, but the thread's last `hipError_t` stays as it is.
fn run(name: &'static str, arguments: &[Argument<'_>], body: impl FnOnce() -> Outcome) -> hiprtcResult {
    let observed = observed::is_on().then(|| Observed::enter(name, arguments)).flatten();
    let outcome = catch_unwind(AssertUnwindSafe(body));
    let failure = outcome.unwrap_or_else(|_| Err(Failure(HIPRTC_ERROR_INTERNAL_ERROR, call::bug()))).err();
    let code = failure.as_ref().map_or(HIPRTC_SUCCESS, |failure| failure.0);
    let result = code_name(code).to_str().unwrap_or_default();
    if let Some(Failure(_, error)) = &failure {
        call::explain(name, result, error);
    }
    if let Some(observed) = observed {
        observed.leave_with(result, failure.as_ref().map(|failure| &failure.1));
    }
    code
}

fn code_name(code: hiprtcResult) -> &'static CStr {
    match code {
        HIPRTC_SUCCESS => c"HIPRTC_SUCCESS",
        HIPRTC_ERROR_OUT_OF_MEMORY => c"HIPRTC_ERROR_OUT_OF_MEMORY",
        HIPRTC_ERROR_PROGRAM_CREATION_FAILURE => c"HIPRTC_ERROR_PROGRAM_CREATION_FAILURE",
        HIPRTC_ERROR_INVALID_INPUT => c"HIPRTC_ERROR_INVALID_INPUT",
        HIPRTC_ERROR_INVALID_PROGRAM => c"HIPRTC_ERROR_INVALID_PROGRAM",
        HIPRTC_ERROR_INVALID_OPTION => c"HIPRTC_ERROR_INVALID_OPTION",
        HIPRTC_ERROR_COMPILATION => c"HIPRTC_ERROR_COMPILATION",
        HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE => c"HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE",
        HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION => {
            c"HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION"
        }
        HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION => {
            c"HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION"
        }
        HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID => c"HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID",
        HIPRTC_ERROR_INTERNAL_ERROR => c"HIPRTC_ERROR_INTERNAL_ERROR",
        HIPRTC_ERROR_LINKING => c"HIPRTC_ERROR_LINKING",
        _ => c"Invalid HIPRTC error code",
    }
}

/// The objects of one kind. Each has a lock of its own, so threads compile side by side.
struct Table<T> {
    noun: &'static str,
    objects: Mutex<BTreeMap<u64, Arc<Mutex<T>>>>,
}

impl<T> Table<T> {
    const fn new(noun: &'static str) -> Self {
        Self { noun, objects: Mutex::new(BTreeMap::new()) }
    }

    fn insert(&self, object: T) -> u64 {
        /// No handle is used twice, or is like the runtime's or an address.
        static NEXT: AtomicU64 = AtomicU64::new(0x5f << 56);
        let handle = NEXT.fetch_add(1, Relaxed);
        self.objects.lock().insert(handle, Arc::new(Mutex::new(object)));
        handle
    }

    fn get(&self, handle: Handle) -> Result<Arc<Mutex<T>>> {
        self.objects.lock().get(&(handle as u64)).cloned().ok_or_else(|| self.unknown(handle))
    }

    fn remove(&self, handle: Handle) -> Result<()> {
        let object = self.objects.lock().remove(&(handle as u64));
        object.map(drop).ok_or_else(|| self.unknown(handle))
    }

    fn unknown(&self, handle: Handle) -> Error {
        error!(InvalidValue, "{handle:p} is no {}, or one that has been destroyed", self.noun)
    }
}

/// Code for `backend`, and for the current device if that is a GPU.
fn target(backend: Kind, needs_device: bool) -> Target {
    let may_be_gpu =
        backend != Kind::Cpu && needs_device && process::backend().is_none_or(|own| own == backend);
    let current = may_be_gpu.then(thread::current).and_then(Result::ok);
    let current = current.filter(|(runtime, _)| runtime.backend().kind() == backend);
    let architecture = current.map(|(runtime, device)| runtime.devices.info(device).architecture.clone());
    Target { backend: backend.name().into(), architecture }
}

entry! {
    "hip_4.2" fn hiprtcGetErrorString(code: hiprtcResult) -> *const c_char { code_name(code).as_ptr() }
}

rtc_entry! {
    "hip_4.2" unsafe fn hiprtcVersion(major: Out<c_int>, minor: Out<c_int>) {
        // AMD's has this version in every release.
        minor.require()?;
        major.set(9)?;
        Ok(minor.set(0)?)
    }
}
