//! The crate's tests, on the back end that `HIPSHARE_BACKEND` names. Peers are real processes.

#[macro_use]
extern crate hipshare_testing;

mod channels;
mod foreign;
mod memory;
mod passing;
mod rig;
mod sets;
mod soak;

use hipshare_testing::main;
