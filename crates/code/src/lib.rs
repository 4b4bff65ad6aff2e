//! Code objects, which hold kernels apart from any program, and compiling them at run time. Internal to hipshare.

mod amd;
mod cache;
mod client;
mod command;
mod foreign;
mod object;
mod program;
pub mod protocol;

pub use amd::{expand, unbundle};
pub use client::{Wanted, compile, link};
pub use command::{BESIDE_LIBRARY, IN_PREFIX};
pub use object::{Content, LARGEST, Object, Refusal, VERSION};
pub use program::{Compiled, Error, Program, Result, Target, Text, take_architectures};
