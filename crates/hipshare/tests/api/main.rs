//! The crate's tests, on the back end that `HIPSHARE_BACKEND` names. Peers are real processes.

#[macro_use]
extern crate hipshare_testing;

mod channels;
mod chaos;
mod events;
mod exits;
mod followers;
mod foreign;
mod forks;
mod memory;
mod messages;
mod names;
mod passing;
mod protection;
mod queue_soak;
mod queues;
mod resources;
mod rig;
mod sets;
mod shortage;
mod soak;
mod subscribers;

use hipshare_testing::main;
