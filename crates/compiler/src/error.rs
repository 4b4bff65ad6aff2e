//! Why a compilation stopped.

use std::path::PathBuf;
use std::process::ExitStatus;

use hipshare_os::SystemError;

/// The result of a step of a compilation.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with its cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault in the command line or in the machine's set-up.
    #[error("{0}")]
    Refused(String),
    /// A file could not be used.
    #[error(transparent)]
    System(#[from] SystemError),
    /// A fault in a source file. The message starts with the file and line.
    #[error(transparent)]
    Source(#[from] hipshare_rewrite::Error),
    /// Device code that cannot run, or a fault in the vector compiler.
    #[error(transparent)]
    Vector(#[from] hipshare_vector::Error),
    /// A setting of the back end is wrong.
    #[error(transparent)]
    Backend(#[from] hipshare_backend::Error),
    /// A program failed, and has had its say.
    #[error("{} ended with {status}", program.display())]
    Failed { program: PathBuf, status: ExitStatus },
    /// This process was asked to end by a signal.
    #[error("interrupted by signal {0}")]
    Interrupted(i32),
}
