//! Records a process's calls and stream work in a file, and reads it back. Internal to hipshare.
//!
//! Each copy of this crate in a process has one file, in the folder that `HIPSHARE_TRACE` names. A record is
//! in the kernel's hands as soon as it is made, so it survives the process. Callers ask [`is_on`] first.

mod calls;
mod file;
mod recorder;
mod sharing;
mod streams;

pub use calls::Call;
pub use file::{EXTENSION, Fields, Flaw, Kind, Reader, Record, Value};
pub use recorder::{is_on, is_wanted, start};
pub use sharing::{Shared, Way};
pub use streams::{collect, name_kernel, watch_queue};
