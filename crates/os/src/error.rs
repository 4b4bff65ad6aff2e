//! A failed system call, with the step at which it failed. Each crate's own error converts from it.

use std::fmt::Display;
use std::io;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::file_size;

/// The operating system's refusal of something.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {}", explain(source))]
pub struct SystemError {
    action: String,
    pub source: io::Error,
}

impl SystemError {
    /// `action` finishes the sentence "cannot", as "map a block" does.
    #[cold]
    pub fn new(action: impl Display, source: impl Into<io::Error>) -> Self {
        Self { action: action.to_string(), source: file_size::name_limit(source.into()) }
    }
}

/// Names the step at which a system call failed.
pub trait Context<T>: Sized {
    /// See [`SystemError::new`].
    fn to(self, action: impl Display) -> Result<T, SystemError>;

    /// The same for something that is done to a file.
    fn to_file(self, verb: &str, path: &Path) -> Result<T, SystemError> {
        self.to(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: impl Display) -> Result<T, SystemError> {
        self.map_err(|source| SystemError::new(action, source))
    }
}

/// Whether `error` says that the process, the user or the machine has no descriptors left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS))
}

/// `error` as text, with the limit and the remedy where it is about one.
pub fn explain(error: &io::Error) -> String {
    let limit = || getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    match error.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "the process has run out of file descriptors (the limit is {}); close some, or raise `ulimit -n`",
            limit()
        ),
        Some(libc::ENFILE) => "the machine has run out of file descriptors; raise fs.file-max".into(),
        Some(libc::ETOOMANYREFS) => format!(
            "this user has more than {} file descriptors in flight in sockets, which counts the blocks \
             of every exported pool; destroy some pools, or raise `ulimit -n` (RLIMIT_NOFILE)",
            limit()
        ),
        Some(libc::ENOMEM) => format!("{error}; free some memory, or raise `ulimit -v` or vm.max_map_count"),
        _ => error.to_string(),
    }
}
