//! Code objects, which hold kernels apart from any program. Internal to hipshare.

mod foreign;
mod object;

pub use object::{Content, LARGEST, Object, Refusal, VERSION};
