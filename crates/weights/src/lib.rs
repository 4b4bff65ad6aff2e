//! Reads safetensors checkpoints onto a device, for `hipshare serve` and `hipshare.serve`. Internal to hipshare.
//!
//! docs/serve.md has the rules and the limits.

mod checkpoint;
mod config;
mod error;
mod folder;
mod header;
mod index;
mod json;
mod load;
mod types;

pub use checkpoint::Checkpoint;
pub use error::{Error, Result};
pub use folder::files_to_fetch;
pub use load::Loaded;
