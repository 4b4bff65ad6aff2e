//! Records a process's calls and stream work in a file, and reads it back. Internal to hipshare.
//!
//! Each copy of this crate in a process has one file, in the folder that `HIPSHARE_TRACE` names. A record is
//! in the kernel's hands as soon as it is made, so it survives the process.

mod file;
mod observer;
mod recorder;
mod sharing;
mod streams;

pub use file::{EXTENSION, Flaw, Kind, Reader, Record, Value};
pub use observer::Tracer;
pub use recorder::start;
