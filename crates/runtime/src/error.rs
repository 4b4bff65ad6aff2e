//! Errors: one of HIP's codes, and a message with the cause and the remedy.

use std::fmt;

use hipshare_backend::{Address, ErrorKind};
use hipshare_ipc::Cause;

/// The result of a runtime call.
pub type Result<T> = std::result::Result<T, Error>;

/// HIP's error codes, without their prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Assert,
    CapturedEvent,
    ContextAlreadyInUse,
    ContextIsDestroyed,
    GraphExecUpdateFailure,
    HostMemoryAlreadyRegistered,
    HostMemoryNotRegistered,
    IllegalAddress,
    IllegalState,
    InvalidConfiguration,
    InvalidContext,
    InvalidDevice,
    InvalidDeviceFunction,
    InvalidDevicePointer,
    InvalidHandle,
    InvalidMemcpyDirection,
    InvalidPitchValue,
    InvalidSymbol,
    InvalidValue,
    LaunchFailure,
    LaunchOutOfResources,
    MissingConfiguration,
    NoBinaryForGpu,
    NoDevice,
    NotFound,
    NotInitialized,
    NotReady,
    NotSupported,
    OperatingSystem,
    OutOfMemory,
    PeerAccessAlreadyEnabled,
    PeerAccessNotEnabled,
    StreamCaptureImplicit,
    StreamCaptureInvalidated,
    StreamCaptureIsolation,
    StreamCaptureMerge,
    StreamCaptureUnjoined,
    StreamCaptureUnmatched,
    StreamCaptureUnsupported,
    StreamCaptureWrongThread,
    Unknown,
    UnsupportedLimit,
}

/// A failure. It is one pointer wide, so that results travel in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<(Code, String, Option<Refused>)>);

/// Memory that a copy or a fill was not allowed to use.
#[derive(Clone, Copy, Debug)]
pub struct Refused {
    pub address: Address,
    pub size: usize,
    pub write: bool,
}

impl Error {
    /// An error with this code. The message gives the cause and, where there is one, the remedy.
    #[cold]
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self(Box::new((code, message.to_string(), None)))
    }

    /// HIP's code for it.
    pub fn code(&self) -> Code {
        self.0.0
    }

    /// The memory that it is about, if a copy or a fill failed because of that.
    pub fn refused(&self) -> Option<Refused> {
        self.0.2
    }

    #[cold]
    pub(crate) fn about(mut self, refused: Refused) -> Self {
        self.0.2 = Some(refused);
        self
    }

    /// The same error with `to` in place of the code `from`.
    #[must_use]
    pub fn recode(mut self, from: Code, to: Code) -> Self {
        if self.0.0 == from {
            self.0.0 = to;
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<hipshare_backend::Error> for Error {
    #[cold]
    fn from(error: hipshare_backend::Error) -> Self {
        let code = match error.kind {
            ErrorKind::NoDevice | ErrorKind::Unavailable => Code::NoDevice,
            ErrorKind::OutOfMemory | ErrorKind::OutOfDescriptors => Code::OutOfMemory,
            ErrorKind::Invalid => Code::InvalidValue,
            ErrorKind::Unsupported => Code::NotSupported,
            ErrorKind::NotFound => Code::InvalidSymbol,
            ErrorKind::NoCode => Code::NoBinaryForGpu,
            ErrorKind::LaunchResources => Code::LaunchOutOfResources,
            ErrorKind::IllegalAddress => Code::IllegalAddress,
            ErrorKind::Assertion => Code::Assert,
            ErrorKind::WorkFailed => Code::LaunchFailure,
            ErrorKind::System => Code::OperatingSystem,
        };
        Self::new(code, error)
    }
}

impl From<hipshare_ipc::Error> for Error {
    #[cold]
    fn from(error: hipshare_ipc::Error) -> Self {
        let code = match error.cause() {
            Cause::Invalid => Code::InvalidValue,
            Cause::Gone | Cause::Nothing => Code::InvalidHandle,
            Cause::Shortage => Code::OutOfMemory,
            Cause::System if matches!(error, hipshare_ipc::Error::Timeout { .. }) => Code::InvalidHandle,
            Cause::System => Code::OperatingSystem,
        };
        Self::new(code, error)
    }
}

/// Names the step at which a system call failed.
pub(crate) trait Context<T> {
    fn to(self, action: &str) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            hipshare_ipc::Error::System { action: action.into(), source: error.into() }.into()
        })
    }
}

/// An [`Error`] with a [`Code`] and a formatted message.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Code::$code, format_args!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}
