//! An owned descriptor that is closed in forked children.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use crate::fork::{self, Exclusion, Generation};

/// The lowest number that is not a standard stream's.
const LOWEST: RawFd = 3;

/// An owned descriptor that a forked child does not keep.
///
/// It never has the number of a standard stream that the program has closed, and may still print to.
#[derive(Debug)]
pub struct Fd(RawFd, Generation);

impl Fd {
    /// Runs `open`, which must not block and must set close-on-exec, with forks held back.
    pub fn open<E: From<Errno>>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let exclusion = fork::exclude();
        Ok(Self::adopt(open()?, &exclusion)?)
    }

    /// Takes over a descriptor that was opened under `exclusion`.
    pub fn adopt(mut descriptor: OwnedFd, exclusion: &Exclusion) -> Result<Self, Errno> {
        if descriptor.as_raw_fd() < LOWEST {
            descriptor = fcntl_dupfd_cloexec(&descriptor, LOWEST)?;
        }
        let raw = descriptor.into_raw_fd();
        exclusion.descriptors().insert(raw);
        Ok(Self(raw, Generation::current()))
    }

    /// A descriptor of our own for the same open file.
    pub fn duplicate(descriptor: impl AsFd) -> io::Result<Self> {
        Ok(Self::open(|| fcntl_dupfd_cloexec(descriptor, LOWEST))?)
    }

    /// A new open file for the same file, with locks of its own.
    pub fn reopen(descriptor: impl AsFd) -> io::Result<Self> {
        let path = format!("/proc/thread-self/fd/{}", descriptor.as_fd().as_raw_fd());
        Ok(Self::open(|| rustix::fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()))?)
    }

    /// A close-on-exec copy for the user to own: above the standard streams, and kept across forks.
    pub fn give_away(&self) -> io::Result<OwnedFd> {
        Self::give_away_copy(self)
    }

    /// [`Self::give_away`] for any descriptor.
    pub fn give_away_copy(descriptor: impl AsFd) -> io::Result<OwnedFd> {
        Ok(fcntl_dupfd_cloexec(descriptor, LOWEST)?)
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: open until `self` is dropped. A forked child uses nothing that has an inherited one.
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
        if !self.1.is_inherited() {
            let exclusion = fork::exclude();
            exclusion.descriptors().remove(&self.0);
            // SAFETY: we own the descriptor, and nothing borrows it any more.
            unsafe { libc::close(self.0) };
        }
    }
}
