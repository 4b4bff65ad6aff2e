//! Why a checkpoint cannot be served.

use std::path::{Path, PathBuf};

use hipshare_os::SystemError;

/// The remedy for a damaged file.
pub(crate) const AGAIN: &str = "download or write it again";

/// The result of a call to this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// A value, or a fault that does not yet say which file has it.
pub(crate) type Checked<T> = std::result::Result<T, String>;

/// A failure, with its cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is damaged, is past a limit, or does not fit the others.
    #[error("cannot serve {}: {fault}", path.display())]
    Invalid { path: PathBuf, fault: String },
    /// There is nothing to serve in this folder.
    #[error("cannot serve {}: the folder has no .safetensors file of a model", .0.display())]
    NoWeights(PathBuf),
    /// A file could not be opened or read.
    #[error(transparent)]
    System(#[from] SystemError),
    /// The device or the name could not be used, or the call was interrupted.
    #[error(transparent)]
    Runtime(#[from] hipshare::Error),
}

/// For `map_err`: says which file has the fault.
pub(crate) fn about(path: &Path) -> impl FnOnce(String) -> Error {
    move |fault| Error::Invalid { path: path.into(), fault }
}
