//! A process's name, for people to read. It is never evidence of life; see [`crate::Seat`].

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use hipshare_os::fork::PerProcess;
use serde::{Deserialize, Serialize};

use crate::socket;

/// A pid, and the namespace in which it has that number. The pid 0 is a process that could not be seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Who {
    pub pid: u32,
    /// The inode of the pid namespace.
    pub namespace: u64,
}

impl Who {
    /// This process.
    pub fn me() -> Self {
        static NAMESPACE: PerProcess<OnceLock<u64>> = PerProcess::new();
        let look = || std::fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino());
        Self { pid: std::process::id(), namespace: *NAMESPACE.get_or_init(look) }
    }

    /// Whoever made the other end of a socket, living or not.
    pub fn behind(socket: impl AsFd) -> Self {
        match socket::peer(socket) {
            Ok(peer) if peer.pid > 0 => Self { pid: peer.pid as u32, ..Self::me() },
            _ => Self::default(),
        }
    }
}
