//! What can go wrong between processes.

use std::io;

use crate::{FORMAT_VERSION, MAX_PEERS};

/// The result of a call that involves a peer.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, displayed with its cause and remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes or the descriptor did not come from hipshare, or were changed on the way.
    #[error("this is not {0}, or it is damaged; pass exactly what the export call gave")]
    Malformed(&'static str),
    /// The peer runs a release with other formats.
    #[error(
        "{what} has format version {theirs} and this process uses version {FORMAT_VERSION}; \
         run both processes on the same hipshare release"
    )]
    Version { what: &'static str, theirs: u8 },
    /// The allocation is gone.
    #[error("what this handle names has been freed; keep it alive in some process until it is imported")]
    Stale,
    /// Nobody answers at the exporter's socket.
    #[error(
        "the exporting process has exited, has released this memory, or is out of reach; processes in \
         different network namespaces must set HIPSHARE_DIR to a folder that both can see"
    )]
    Unreachable,
    /// The exporter is alive and did not answer.
    #[error("the exporting process did not answer within {0} s; it may be stopped, so continue it and retry")]
    Timeout(u64),
    /// The peer belongs to another user.
    #[error("the exporting process belongs to user {0}; IPC handles open only for the same user")]
    OtherUser(u32),
    /// Every seat is taken.
    #[error("this memory already has {MAX_PEERS} importers, which is the limit; close one first")]
    TooManyPeers,
    /// Every lane of a beacon is taken.
    #[error("this event has unfinished records on {0} streams, which is the limit; wait for one first")]
    TooManyRecords(usize),
    /// A system call failed.
    #[error("cannot {action}: {}", hipshare_os::explain(source))]
    System { action: String, source: io::Error },
}

/// Names the step at which a system call failed.
pub(crate) trait Context<T> {
    fn to(self, action: &str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|source| Error::System { action: action.into(), source: source.into() })
    }
}
