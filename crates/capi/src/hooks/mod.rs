//! What compilers' generated code calls. Most of it runs before `main`, and must start nothing.

mod amd;
mod cpu;
mod cuda;
mod fat_binary;

pub use fat_binary::preload;
