//! Errors: a kind to match, and a message with the cause and the remedy.

use std::{fmt, io};

use hipshare_ipc::Cause;
use hipshare_runtime::Code;

/// The result of a call to this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wait ran out of time. Nothing was done and nothing is lost, so the call can be repeated.
    Timeout,
    /// An argument, a setting, or bytes from another process make no sense.
    Invalid,
    /// Memory or descriptors ran out, or a limit was reached.
    OutOfMemory,
    /// No living process has this name.
    NotFound,
    /// A living process has this name already.
    AlreadyExists,
    /// The memory that some bytes name has been freed.
    Expired,
    /// The process at the other end has exited or was killed.
    PeerExited,
    /// A channel's sender was dropped, and all its frames have been received.
    Closed,
    /// This process was forked, and the call is on its parent's GPU, stream, event, range or channel.
    Forked,
    /// The back end or the device is missing.
    Unavailable,
    /// Work on the device failed.
    Device,
    /// The operating system or the driver refused something.
    System,
}

/// A failure. It displays its cause and, where there is one, the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// The same, as the answer to another process.
    pub(crate) fn for_peer(self) -> hipshare_ipc::Error {
        let cause = match self.kind {
            ErrorKind::Invalid => Cause::Invalid,
            ErrorKind::OutOfMemory => Cause::Shortage,
            _ => Cause::System,
        };
        hipshare_ipc::Error::Refused { cause, message: self.message.into() }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Converts an internal crate's error, as a public `From` would without naming its type to users.
pub(crate) trait Lift<T> {
    fn lift(self) -> Result<T>;
}

impl<T> Lift<T> for hipshare_ipc::Result<T> {
    #[inline]
    fn lift(self) -> Result<T> {
        use hipshare_ipc::Error::{Interrupted, Timeout};
        self.map_err(|error| {
            let kind = match error.cause() {
                _ if matches!(error, Timeout { .. } | Interrupted) => ErrorKind::Timeout,
                Cause::Gone => ErrorKind::PeerExited,
                Cause::Nothing => ErrorKind::Expired,
                Cause::Invalid => ErrorKind::Invalid,
                Cause::Shortage => ErrorKind::OutOfMemory,
                Cause::System => ErrorKind::System,
            };
            Error::new(kind, error)
        })
    }
}

impl<T> Lift<T> for hipshare_runtime::backend::Result<T> {
    fn lift(self) -> Result<T> {
        self.map_err(hipshare_runtime::Error::from).lift()
    }
}

impl<T> Lift<T> for hipshare_runtime::Result<T> {
    #[inline]
    fn lift(self) -> Result<T> {
        self.map_err(|error| {
            let kind = match error.code() {
                Code::OutOfMemory => ErrorKind::OutOfMemory,
                Code::NoDevice | Code::InvalidDevice | Code::NotSupported => ErrorKind::Unavailable,
                Code::Assert | Code::IllegalAddress | Code::LaunchFailure => ErrorKind::Device,
                Code::OperatingSystem | Code::Unknown => ErrorKind::System,
                _ => ErrorKind::Invalid,
            };
            Error::new(kind, error)
        })
    }
}

/// Names the step at which a system call failed.
pub(crate) trait Context<T> {
    fn to(self, action: &str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|error| hipshare_ipc::Error::System { action: action.into(), source: error.into() })
            .lift()
    }
}

/// An [`Error`] of a kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an `error!` unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err(error!($($error)+));
        }
    };
}
