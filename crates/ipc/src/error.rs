//! What can go wrong between processes.

use std::io;
use std::time::Duration;

use hipshare_os::SystemError;
use serde::{Deserialize, Serialize};

use crate::{FORMAT_VERSION, MAX_PEERS};

/// The result of a call that involves a peer.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, displayed with its cause and remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes or the descriptor did not come from hipshare, or were changed on the way.
    #[error("this is not {0}, or it is cut off or damaged; pass exactly what the export call gave")]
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
    /// A deadline has passed.
    #[error("timed out after {after:.1?} waiting for {awaited}")]
    Timeout { after: Duration, awaited: String },
    /// The [`crate::Host`] ended a wait.
    #[error("the wait was interrupted")]
    Interrupted,
    /// A peer could not do what it was asked.
    #[error("{message}")]
    Refused { cause: Cause, message: String },
    /// The kernel shows this user and others as one.
    #[error(
        "this process is `nobody` in a user namespace, where other users look the same, and it cannot make a \
         namespace in which to tell them apart ({0}); run it as another user there, or set HIPSHARE_DIR"
    )]
    UnknownUser(io::Error),
    /// The peer belongs to another user.
    #[error("the exporting process belongs to user {0}; IPC handles open only for the same user")]
    OtherUser(u32),
    /// Every seat is taken.
    #[error("this memory already has {MAX_PEERS} importers, which is the limit; close one first")]
    TooManyPeers,
    /// Every counter of an event is taken.
    #[error("this event has unfinished records on {0} streams, which is the limit; wait for one first")]
    TooManyRecords(usize),
    /// A system call failed.
    #[error(transparent)]
    System(#[from] SystemError),
}

/// The kinds of failure that callers, and peers, treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The process that was meant is not there.
    Gone,
    /// It does not have what was asked for.
    Stale,
    /// A message makes no sense.
    Invalid,
    /// Descriptors have run out, or a limit has been reached.
    Shortage,
    System,
    /// A wait has ended before what it was for.
    Timeout,
}

impl Error {
    /// Its kind.
    pub fn cause(&self) -> Cause {
        match self {
            Self::Unreachable | Self::OtherUser(_) => Cause::Gone,
            Self::Stale => Cause::Stale,
            Self::Malformed(_) | Self::Version { .. } => Cause::Invalid,
            Self::TooManyPeers | Self::TooManyRecords(_) => Cause::Shortage,
            Self::System(error) if hipshare_os::is_out_of_descriptors(&error.source) => Cause::Shortage,
            Self::Timeout { .. } | Self::Interrupted => Cause::Timeout,
            Self::System(_) | Self::UnknownUser(_) => Cause::System,
            Self::Refused { cause, .. } => *cause,
        }
    }
}
