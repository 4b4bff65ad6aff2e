//! Errors: one of HIP's codes, the cause, and a message with the remedy.

use std::fmt;

use hipshare_backend::{Address, ErrorKind};
use hipshare_ipc::Cause;
use hipshare_os::SystemError;

/// The result of a runtime call.
pub type Result<T> = std::result::Result<T, Error>;

/// HIP's error codes, with its numbers and without its prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    InvalidConfiguration = 9,
    InvalidPitchValue = 12,
    InvalidSymbol = 13,
    InvalidDevicePointer = 17,
    InvalidMemcpyDirection = 21,
    MissingConfiguration = 52,
    InvalidDeviceFunction = 98,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoBinaryForGpu = 209,
    UnsupportedLimit = 215,
    ContextAlreadyInUse = 216,
    FileNotFound = 301,
    OperatingSystem = 304,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    LaunchOutOfResources = 701,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    ContextIsDestroyed = 709,
    Assert = 710,
    HostMemoryAlreadyRegistered = 712,
    HostMemoryNotRegistered = 713,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
    NotSupported = 801,
    StreamCaptureUnsupported = 900,
    StreamCaptureInvalidated = 901,
    StreamCaptureMerge = 902,
    StreamCaptureUnmatched = 903,
    StreamCaptureUnjoined = 904,
    StreamCaptureIsolation = 905,
    StreamCaptureImplicit = 906,
    CapturedEvent = 907,
    StreamCaptureWrongThread = 908,
    GraphExecUpdateFailure = 910,
    Unknown = 999,
}

/// A failure. It is one pointer wide, so that results travel in registers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    code: Code,
    message: String,
    cause: Option<Cause>,
    refused: Option<Refused>,
}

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
        Self(Box::new(Details { code, message: message.to_string(), cause: None, refused: None }))
    }

    /// HIP's code for it.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What went wrong between processes, if that is the failure. HIP has one code for several causes.
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause
    }

    pub(crate) fn caused_by(mut self, cause: Cause) -> Self {
        self.0.cause = Some(cause);
        self
    }

    /// The memory that it is about, if a copy or a fill failed because of that.
    pub fn refused(&self) -> Option<Refused> {
        self.0.refused
    }

    #[cold]
    pub(crate) fn about(mut self, refused: Refused) -> Self {
        self.0.refused = Some(refused);
        self
    }

    /// The same error with `to` in place of the code `from`.
    #[must_use]
    pub fn recode(mut self, from: Code, to: Code) -> Self {
        if self.0.code == from {
            self.0.code = to;
        }
        self
    }
}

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
            ErrorKind::BadCode => Code::InvalidImage,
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
            Cause::Gone | Cause::Stale | Cause::Timeout => Code::InvalidHandle,
            Cause::Shortage => Code::OutOfMemory,
            Cause::System => Code::OperatingSystem,
        };
        Self::new(code, &error).caused_by(error.cause())
    }
}

impl From<SystemError> for Error {
    fn from(error: SystemError) -> Self {
        hipshare_ipc::Error::from(error).into()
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
