//! Turns a hipcc command line into g++, clang++ or nvcc commands, and runs them. Internal to hipshare.
//!
//! [`Request::parse`] sorts the arguments. A [`Driver`] then compiles each source in one of five
//! ways (the host compiler alone, clang around the vector compiler, the host compiler around the rewrite, nvcc, or
//! clang for AMD's GPUs) and links with the host compiler. Nothing here knows the runtime beyond where its headers and library lie.

mod amd;
mod code_object;
mod cpu;
mod device_flags;
mod driver;
mod error;
pub mod files;
mod flags;
mod gcc;
mod host;
mod library;
mod link;
mod nvcc;
pub mod process;
mod record;
mod request;
mod response;
mod route;
pub mod rtc;
mod tools;
mod vector;

pub use code_object::Compiled;
pub use driver::{Driver, Installation};
pub use error::{Error, Result};
pub use hipshare_vector::VERSIONS as CLANG_VERSIONS;
pub use record::{compile_record, record_path};
pub use request::{Request, Stage};
pub use route::Route;
pub use tools::{Host, Nvcc};

/// The C library's file name, which is also its soname.
pub const LIBRARY: &str = "libamdhip64.so.7";
/// The names under which programs look for hiprtc, which are links to it.
pub const RTC_LIBRARIES: [&str; 2] = ["libhiprtc.so.7", "libhiprtc.so"];
