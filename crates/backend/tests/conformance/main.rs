//! What every back end must do. `HIPSHARE_BACKEND` picks the one to test; the default is cpu.

#[macro_use]
extern crate hipshare_testing;

mod amd;
mod copies;
mod cpu;
mod kernels;
mod memory;
mod processes;
mod queues;
mod rig;
mod rocm;
mod sample;

use hipshare_testing::main;
