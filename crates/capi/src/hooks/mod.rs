//! What compilers' generated code calls. Most of it runs before `main`, and must start nothing.

mod amd;
mod cpu;
mod cuda;
mod fat_binary;

pub use fat_binary::{has_amd_code, preload};

use crate::process::{CODE, started};

/// Registers a variable that the devices use where it stands.
fn register_variable(address: usize, size: usize, managed: bool) {
    CODE.add_variable_in_place(address, size, managed);
    if managed && let Some(runtime) = started() {
        let _ = CODE.variable(runtime.kernels, address, 0);
    }
}
