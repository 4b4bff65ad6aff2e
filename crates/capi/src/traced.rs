//! Puts C calls in the trace: their arguments, told apart by type, and what came of them.

use std::any::Any;
use std::ffi::{c_int, c_void};

use hipshare_runtime::Error;
use hipshare_trace::{Call, Fields, Shared, Way};

use crate::call::status_of;
use crate::pointers::{In, Out};
use crate::status::{self, hipSuccess};
use crate::types::*;

/// A parameter's name and value.
pub type Argument<'a> = (&'static str, &'a dyn Any);

/// A call that the trace has the beginning of.
pub struct Traced {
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

/// Records the beginning of a call, if there is a trace.
#[cold]
pub fn enter(name: &str, arguments: &[Argument<'_>]) -> Option<Box<Traced>> {
    // These are the steps of `<<<>>>` before the launch itself.
    if name.starts_with("__") {
        return None;
    }
    let call = Call::enter(name, &|fields| arguments.iter().for_each(|argument| describe(argument, fields)))?;
    let output = arguments.iter().find(|(name, _)| *name == "out").and_then(|(_, value)| output(*value));
    Some(Box::new(Traced { call, output, passed: arguments.iter().find_map(|(_, value)| token(*value)) }))
}

/// Records the end of a call that [`enter`] has recorded.
#[cold]
pub fn leave(traced: Option<Box<Traced>>, failure: Option<&Error>) {
    let Some(Traced { call, output, passed }) = traced.map(|traced| *traced) else { return };
    let code = failure.map_or(hipSuccess, |error| status_of(error.code()));
    if let (None, Some((token, way))) = (failure, passed) {
        let bytes = match token {
            Token::At(place) => place.get("").ok(),
            Token::Bytes(bytes) => Some(bytes),
        };
        bytes.inspect(|bytes| Shared::Token(bytes).passed(way));
    }
    let result = status::name(code).and_then(|name| name.to_str().ok()).unwrap_or_default();
    call.leave(result, &|fields| match (failure, &output) {
        (Some(error), _) => _ = fields.text("message", error),
        (None, Some(Output::Address(place))) => {
            _ = place.get("").map(|out| fields.address("out", out.addr()))
        }
        (None, Some(Output::Number(place))) => _ = place.get("").map(|out| fields.signed("out", out.into())),
        (None, None) => {}
    });
}

/// Adds an argument that is a number, a pointer, a handle or a size. Tokens are secret, and are left out.
fn describe(&(name, value): &Argument<'_>, fields: &mut Fields<'_>) {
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
