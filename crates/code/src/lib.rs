//! Code objects, which hold kernels apart from any program, and compiling them at run time. Internal to hipshare.

mod client;
mod foreign;
mod object;
mod program;

pub use client::{compile, link};
pub use object::{Content, LARGEST, Object, Refusal, VERSION};
pub use program::{Compiled, Error, Program, Result, Target, Text};
