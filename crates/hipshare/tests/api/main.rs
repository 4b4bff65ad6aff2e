//! The crate's tests, on the back end that `HIPSHARE_BACKEND` names. Peers are real processes.

mod channels;
mod foreign;
mod memory;
mod passing;
mod rig;
mod sets;
mod soak;
