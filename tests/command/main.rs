//! The `hipshare` command, run as a user runs it.

#[macro_use]
extern crate hipshare_testing;

mod amd;
mod bench;
mod check;
mod compile;
mod driver;
mod genco;
mod installation;
mod link;
mod modules;
mod nvrtc;
mod portable;
mod rtc;
mod run;
mod sandbox;
mod sdk;
mod serve;
#[path = "../support/mod.rs"]
mod support;
mod trace;
mod vector;

use hipshare_testing::main;
