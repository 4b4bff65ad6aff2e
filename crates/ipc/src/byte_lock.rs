//! Locks on bytes of a file. Each belongs to an open file, and the kernel drops it with that file's last
//! descriptor or mapping, in whichever process that is.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

/// Locks a byte against all other open files. False if another has it.
pub(crate) fn take_alone(file: impl AsFd, byte: u64) -> io::Result<bool> {
    match request(file, libc::F_OFD_SETLK, libc::F_WRLCK, byte..byte + 1) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        taken => taken.map(|_| true),
    }
}

/// Locks a byte beside any others that do the same.
pub(crate) fn take_shared(file: impl AsFd, byte: u64) -> io::Result<()> {
    request(file, libc::F_OFD_SETLK, libc::F_RDLCK, byte..byte + 1).map(drop)
}

/// Any one byte that another open file has locked, of a range that is not empty.
pub(crate) fn find(file: impl AsFd, bytes: Range<u64>) -> io::Result<Option<u64>> {
    let found = request(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes.clone())?;
    Ok((libc::c_int::from(found.l_type) != libc::F_UNLCK).then(|| bytes.start.max(found.l_start as u64)))
}

fn request(
    file: impl AsFd,
    command: libc::c_int,
    kind: libc::c_int,
    bytes: Range<u64>,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
