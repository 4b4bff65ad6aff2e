//! What can go wrong in a back end.

use std::io;

use hipshare_os::SystemError;

/// The result of a back-end call.
pub type Result<T> = std::result::Result<T, Error>;

/// The classes of failure that callers treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The machine has no such device, or the process is meant to see none.
    NoDevice,
    /// There is a device, but it or its driver cannot be used.
    Unavailable,
    /// No memory or addresses left.
    OutOfMemory,
    /// No file descriptors left.
    OutOfDescriptors,
    /// An argument that only the back end could check, such as a descriptor or a setting.
    Invalid,
    /// This back end or device cannot do it.
    Unsupported,
    /// The module has no such kernel or variable.
    NotFound,
    /// The module has no code for this device.
    NoCode,
    /// The module's code is damaged, or over a limit.
    BadCode,
    /// A launch needs more registers or shared memory than there is.
    LaunchResources,
    /// Work touched an address that it may not.
    IllegalAddress,
    /// An assertion failed in a kernel.
    Assertion,
    /// Work failed in another way.
    WorkFailed,
    /// Anything else that the driver or the operating system reported.
    System,
}

/// A failure, with a message that gives its cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The class of failure.
    pub kind: ErrorKind,
    /// The cause and the remedy.
    pub message: Box<str>,
}

impl Error {
    /// An error of class `kind`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl From<SystemError> for Error {
    #[cold]
    fn from(error: SystemError) -> Self {
        let kind = match error.source.kind() {
            _ if hipshare_os::is_out_of_descriptors(&error.source) => ErrorKind::OutOfDescriptors,
            io::ErrorKind::FileTooLarge | io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::System,
        };
        Self::new(kind, error.to_string())
    }
}
