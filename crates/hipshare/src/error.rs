//! Errors: a kind to match, and a message with the cause and the remedy.

use std::fmt;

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
    /// No living process has this name; or there is no such file, kernel or variable.
    NotFound,
    /// A living process has this name already.
    AlreadyExists,
    /// The memory or the event that some bytes name has been freed.
    Expired,
    /// The process at the other end has exited or was killed.
    PeerExited,
    /// A channel's sender was dropped, and all its frames have been received; or a queue has been closed here.
    Closed,
    /// This process was forked, and the call is on its parent's GPU, stream, event, range, channel or module.
    Forked,
    /// The back end, the device or the compiler is missing.
    Unavailable,
    /// Work on the device failed.
    Device,
    /// The operating system or the driver refused something.
    System,
}

/// A failure. It displays its cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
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

#[doc(hidden)]
impl From<hipshare_runtime::Error> for Error {
    #[cold]
    fn from(error: hipshare_runtime::Error) -> Self {
        let kind = match (error.cause(), error.code()) {
            (Some(Cause::Timeout), _) => ErrorKind::Timeout,
            (Some(Cause::Gone), _) => ErrorKind::PeerExited,
            (Some(Cause::Stale), _) => ErrorKind::Expired,
            (_, Code::OutOfMemory) => ErrorKind::OutOfMemory,
            (_, Code::NoDevice | Code::InvalidDevice | Code::NotSupported) => ErrorKind::Unavailable,
            (_, Code::Assert | Code::IllegalAddress | Code::LaunchFailure) => ErrorKind::Device,
            (_, Code::OperatingSystem | Code::Unknown) => ErrorKind::System,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

macro_rules! converts_through_the_runtime {
    ($($source:ty),*) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                hipshare_runtime::Error::from(error).into()
            }
        }
    )*};
}
converts_through_the_runtime!(
    hipshare_ipc::Error,
    hipshare_os::SystemError,
    hipshare_runtime::backend::Error
);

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
