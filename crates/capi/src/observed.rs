//! Describes C calls to the runtime's observer: their arguments, told apart by type, and what came of them.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hipshare_check::Checker;
use hipshare_runtime::Error;
pub use hipshare_runtime::observer::is_on;
use hipshare_runtime::observer::{Call, Fields, Observer, Shared, Way};
use hipshare_trace::Tracer;

use crate::pointers::{In, Out};
use crate::status::{self, hipError_t, hipSuccess};
use crate::types::*;

thread_local! {
    /// Carries a call's error to its [`Observed::leave`]. It has no destructor, so it works during exit too.
    static FAILURE: Cell<Option<ManuallyDrop<Error>>> = const { Cell::new(None) };
}

/// The loader calls it, since a process may crash before its first call.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        hipshare_check::watch_for_crashes();
    }
    at_load
};

/// A parameter's name and value.
pub type Argument<'a> = (&'static str, &'a dyn Any);

/// A call whose beginning the observer has been told of.
pub struct Observed {
    call: Call,
    output: Option<Output>,
    passed: Option<(Token, Way)>,
}

/// Where a call leaves its main result.
enum Output {
    Address(In<*mut c_void>),
    Number(In<c_int>),
}

/// The bytes that a call exports or imports. Those behind a pointer are read only after its success.
enum Token {
    At(In<[u8; 64]>),
    Bytes([u8; 64]),
}

/// Who follows this process's calls.
pub fn observer() -> &'static dyn Observer {
    if hipshare_check::is_asked_for() { &Checker(&Tracer) } else { &Tracer }
}

/// Keeps the error of this thread's call for its observer, and returns the one that was kept.
pub fn swap_failure(error: Option<Error>) -> Option<Error> {
    FAILURE.replace(error.map(ManuallyDrop::new)).map(ManuallyDrop::into_inner)
}

impl Observed {
    /// `None` in a forked child, whose calls are refused.
    #[cold]
    pub fn enter(name: &'static str, arguments: &[Argument<'_>]) -> Option<Self> {
        let enter = || {
            swap_failure(None);
            let inputs = |fields: &mut dyn Fields| arguments.iter().for_each(|it| describe(it, fields));
            let out = arguments.iter().find(|(name, _)| *name == "out");
            Self {
                call: Call::enter(observer, name, &inputs),
                output: out.and_then(|(_, value)| output(*value)),
                passed: arguments.iter().find_map(|(_, value)| token(*value)),
            }
        };
        if hipshare_os::fork::in_child() { None } else { catch_unwind(AssertUnwindSafe(enter)).ok() }
    }

    /// Tells it how the call ended.
    #[cold]
    pub fn leave(self) {
        let failure = swap_failure(None);
        let code = failure.as_ref().map_or(hipSuccess, |error| error.code() as hipError_t);
        let result = status::name(code).and_then(|name| name.to_str().ok()).unwrap_or_default();
        self.leave_with(result, failure.as_ref());
    }

    /// The same, for a call that returns no `hipError_t`.
    pub fn leave_with(self, result: &str, failure: Option<&Error>) {
        let _ = catch_unwind(AssertUnwindSafe(|| self.report(result, failure)));
    }

    fn report(self, result: &str, failure: Option<&Error>) {
        if let (None, Some((token, way))) = (failure, self.passed) {
            let bytes = match token {
                Token::At(place) => place.get("").ok(),
                Token::Bytes(bytes) => Some(bytes),
            };
            if let Some(bytes) = &bytes {
                Shared::Token(bytes).passed(way);
            }
        }
        let outputs = |fields: &mut dyn Fields| match (failure, &self.output) {
            (Some(error), _) => fields.text("message", error),
            (None, Some(Output::Address(place))) => {
                _ = place.get("").map(|out| fields.address("out", out.addr()))
            }
            (None, Some(Output::Number(place))) => {
                _ = place.get("").map(|out| fields.signed("out", out.into()))
            }
            (None, None) => {}
        };
        self.call.leave(result, &outputs, failure);
    }
}

/// Adds an argument that is a number, a pointer, a handle or a size. Tokens are secret, and are left out.
fn describe(&(name, value): &Argument<'_>, fields: &mut dyn Fields) {
    let name = match name {
        "number" => "device",
        name => name.trim_start_matches('_'),
    };
    if let Some(pointer) = value.downcast_ref::<*mut c_void>() {
        fields.address(name, pointer.addr());
    } else if let Some(&size) = value.downcast_ref::<usize>() {
        fields.number(name, size as u64);
    } else if let Some(pointer) = value.downcast_ref::<*const c_void>() {
        fields.address(name, pointer.addr());
    } else if let Some(&number) = value.downcast_ref::<u32>() {
        fields.number(name, number.into());
    } else if let Some(&number) = value.downcast_ref::<c_int>() {
        fields.signed(name, number.into());
    } else if let Some(&number) = value.downcast_ref::<u64>() {
        fields.number(name, number);
    } else if let Some(&dim3 { x, y, z }) = value.downcast_ref() {
        fields.sizes(name, [x, y, z]);
    } else if let Some(&hipExtent { width, height, depth }) = value.downcast_ref() {
        fields.sizes(name, [width, height, depth]);
    }
}

fn output(value: &dyn Any) -> Option<Output> {
    let address = value.downcast_ref().map(Out::as_input).map(Output::Address);
    address.or_else(|| value.downcast_ref().map(Out::as_input).map(Output::Number))
}

fn token(value: &dyn Any) -> Option<(Token, Way)> {
    fn at<T: Copy>(place: In<T>) -> Token {
        const { assert!(size_of::<T>() == 64) };
        // SAFETY: the sizes are equal, and each of these types is an array of bytes.
        Token::At(unsafe { place.cast() })
    }
    fn exported<T: Copy + 'static>(value: &dyn Any) -> Option<Token> {
        value.downcast_ref::<Out<T>>().map(|out| at(out.as_input()))
    }
    let export = exported::<hipMemPoolPtrExportData>(value)
        .or_else(|| exported::<hipIpcMemHandle_t>(value))
        .or_else(|| exported::<hipIpcEventHandle_t>(value));
    let import = (value.downcast_ref::<In<hipMemPoolPtrExportData>>().copied().map(at))
        .or_else(|| value.downcast_ref::<hipIpcMemHandle_t>().map(|handle| Token::Bytes(handle.reserved)))
        .or_else(|| value.downcast_ref::<hipIpcEventHandle_t>().map(|handle| Token::Bytes(handle.reserved)));
    export.map(|token| (token, Way::Export)).or(import.map(|token| (token, Way::Import)))
}
