//! Internal to hipshare: `libamdhip64.so.7`. It converts arguments and errors, and nothing else.

// Types, constants and functions have HIP's names.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[macro_use]
mod entry;

mod call;
mod constants;
pub mod status;
pub mod types;
mod unsupported;
