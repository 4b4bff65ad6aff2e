//! `hipshare ps`, on real processes of the back end that `HIPSHARE_BACKEND` names.

#[macro_use]
extern crate hipshare_testing;

mod asking;
mod hip;
#[allow(dead_code, reason = "it serves the Rust API's tests too")]
#[path = "../../crates/hipshare/tests/api/rig.rs"]
mod rig;
mod stage;
#[path = "../support/mod.rs"]
mod support;
mod tensors;

use hipshare_testing::main;
