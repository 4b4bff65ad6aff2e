//! What every back end must do. `HIPSHARE_BACKEND` picks the one to test; the default is cpu.

mod copies;
mod cpu;
mod kernels;
mod memory;
mod processes;
mod queues;
mod rig;
mod sample;
