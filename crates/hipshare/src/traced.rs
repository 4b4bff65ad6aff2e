//! Puts this crate's calls in the trace that `HIPSHARE_TRACE` asks for.

use std::os::fd::OwnedFd;

use hipshare_runtime::observer::{Call, Fields, Observer};

use crate::bulk::Copies;
use crate::set::Claim;
use crate::snapshot::Snapshot;
use crate::{
    Buffer, CodeObject, Device, Event, Follower, Frame, Item, Kernel, Layout, Message, MessageFrame, Module,
    Pool, Queue, Receiver, Result, Sender, Stream, Tensor, TensorSet, VirtualRange,
};

/// Runs `body` as the call `name`, with these variables or named values as its arguments. It starts the
/// runtime, and lets the body ask the driver questions while another library captures a graph.
macro_rules! traced {
    ($name:literal, [$($key:ident $(: $value:expr)?),*], $body:expr) => {{
        let call = hipshare_runtime::observer::is_on().then(|| $crate::traced::enter($name, &[$((stringify!($key), &traced!(@ $key $($value)?))),*]));
        let outcome = $crate::traced::run(|| $body);
        if let Some(call) = call {
            $crate::traced::leave(call, outcome.as_ref().map(|value| value as _));
        }
        outcome
    }};
    (@ $key:ident) => { $key };
    (@ $key:ident $value:expr) => { $value };
}

#[inline(always)]
pub(crate) fn run<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _beside = crate::process::runtime()?.devices.beside_captures();
    body()
}

/// Who follows this process's calls.
pub(crate) fn observer() -> &'static dyn Observer {
    &hipshare_trace::Tracer
}

#[cold]
pub(crate) fn enter(name: &'static str, arguments: &[(&str, &dyn Shown)]) -> Call {
    Call::enter(observer, name, &|fields| arguments.iter().for_each(|(name, value)| value.show(name, fields)))
}

#[cold]
pub(crate) fn leave(call: Call, outcome: std::result::Result<&dyn Shown, &crate::Error>) {
    match outcome {
        Ok(value) => call.leave("Ok", &|fields| value.show("out", fields), None),
        Err(error) => {
            call.leave(&format!("{:?}", error.kind()), &|fields| fields.text("message", error), None)
        }
    }
}

/// An argument or a result. It is shown under the trace's lock, so it must take no other.
pub(crate) trait Shown {
    fn show(&self, _name: &str, _fields: &mut dyn Fields) {}
}

impl Shown for () {}
impl Shown for CodeObject {}
impl Shown for Copies {}
impl Shown for Device {}
impl Shown for Event {}
impl Shown for Follower {}
impl Shown for Kernel {}
impl Shown for Module {}
impl Shown for Pool {}
impl Shown for Queue {}
impl Shown for Receiver {}
impl Shown for Sender {}
impl Shown for Snapshot {}
/// Bytes may be a tensor's contents, or a secret.
impl Shown for Vec<u8> {}
impl Shown for Vec<Tensor> {}
impl Shown for (OwnedFd, usize) {}
impl Shown for Claim {}

impl<T: Shown + ?Sized> Shown for &T {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        (**self).show(name, fields);
    }
}

/// Shows values of each type as text.
macro_rules! shown_as_text {
    ($($type:ty: |$value:ident| $($text:expr),+;)*) => {$(
        impl Shown for $type {
            fn show(&self, name: &str, fields: &mut dyn Fields) {
                let $value = self;
                fields.text(name, &format_args!($($text),+));
            }
        }
    )*};
}

shown_as_text! {
    str: |text| "{}", text;
    Buffer: |buffer| "{} bytes at {:p}", buffer.size(), buffer.as_ptr();
    Layout: |layout| "{} {:?}", layout.dtype(), layout.shape();
    Tensor: |tensor| "{} {:?} at {:p}", tensor.dtype(), tensor.shape(), tensor.as_ptr();
    TensorSet: |set| "version {}, of {} tensors", set.version(), set.len();
}

impl Shown for u64 {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.number(name, *self);
    }
}

impl Shown for usize {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.number(name, *self as u64);
    }
}

impl Shown for Stream {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        match self.made.handle().into() {
            0u64 => fields.text(name, &"null stream"),
            _ => fields.text(name, &format_args!("stream {}", self.made.number())),
        };
    }
}

impl Shown for VirtualRange {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.address(name, self.as_ptr().addr());
    }
}

impl Shown for *mut u8 {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.address(name, self.addr());
    }
}

impl Shown for Frame {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.number("frame", self.number);
        fields.number("missed", self.missed);
        self.tensor.show(name, fields);
    }
}

impl Shown for Message {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        match self.as_tensor() {
            Some(tensor) => tensor.show(name, fields),
            None => fields.text(name, &format_args!("a message of {} tensors", self.tensors().len())),
        }
    }
}

impl Shown for MessageFrame {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.number("frame", self.number);
        fields.number("missed", self.missed);
        self.message.show(name, fields);
    }
}

impl Shown for Item {
    fn show(&self, name: &str, fields: &mut dyn Fields) {
        fields.number("item", self.number());
        fields.number("attempts", self.attempts().into());
        self.message().show(name, fields);
    }
}
