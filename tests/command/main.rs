//! The `hipshare` command, run as a user runs it.

mod check;
mod compile;
mod driver;
mod installation;
mod link;
mod run;
mod sandbox;
mod sdk;
mod serve;
#[path = "../support/mod.rs"]
mod support;
mod trace;
