//! Internal to hipshare: `libamdhip64.so.7`. It converts arguments and errors, and nothing else.

// Types, constants and functions have HIP's names.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[macro_use]
extern crate hipshare_runtime;

#[macro_use]
mod entry;

mod call;
mod constants;
mod contexts;
mod cooperative;
mod copies;
mod devices;
mod events;
mod exit;
mod functions;
mod graphs;
mod hooks;
mod identity;
mod ipc;
mod jit_options;
mod launch;
mod launch_forms;
mod lookup;
mod memory;
mod modules;
mod observed;
mod pointers;
mod pools;
mod process;
mod properties;
mod rtc;
mod sharing;
pub mod status;
mod streams;
mod symbols;
mod thread;
pub mod types;
mod unsupported;
mod virtual_memory;
mod words;
