//! An owned descriptor that is closed in forked children.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::process::{Resource, getrlimit};

use crate::fork::{self, Exclusion};

/// An owned descriptor that a forked child does not keep.
#[derive(Debug)]
pub struct Fd(RawFd);

impl Fd {
    /// Runs `open`, which must not block and must set close-on-exec, with forks held back.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let exclusion = fork::exclude();
        Ok(Self::adopt(open()?, &exclusion))
    }

    /// Takes over a descriptor that was opened under `exclusion`.
    pub fn adopt(descriptor: OwnedFd, exclusion: &Exclusion) -> Self {
        let raw = descriptor.into_raw_fd();
        exclusion.descriptors().insert(raw);
        Self(raw)
    }

    /// A descriptor of our own for the same open file.
    pub fn duplicate(descriptor: impl AsFd) -> io::Result<Self> {
        Self::open(|| descriptor.as_fd().try_clone_to_owned())
    }

    /// A close-on-exec copy for the user to own: above the standard streams, and kept across forks.
    pub fn give_away(&self) -> io::Result<OwnedFd> {
        Ok(rustix::io::fcntl_dupfd_cloexec(self, 3)?)
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: open until `self` is dropped. In a forked child the runtime refuses all calls.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl AsRawFd for Fd {
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        if !fork::in_child() {
            let exclusion = fork::exclude();
            exclusion.descriptors().remove(&self.0);
            // SAFETY: we own the descriptor, and nothing borrows it any more.
            unsafe { libc::close(self.0) };
        }
    }
}

/// Whether `error` says that the process, the user or the machine has no descriptors left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS))
}

/// `error` as text, with the limit and the remedy where it is about descriptors.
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
        _ => error.to_string(),
    }
}
