//! The second copy of this library, which has PyTorch's shared CPU storages.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};
use std::path::PathBuf;

use pyo3::prelude::*;

/// A descriptor of a copy of the file, in memory. Not every Python has `os.memfd_create`.
///
/// It is no `hipshare_os::Fd`, after which a forked child could not start the GPU.
#[pyfunction]
pub fn copy_library(path: PathBuf) -> io::Result<RawFd> {
    // SAFETY: the name ends with a zero.
    let created = unsafe { libc::memfd_create(c"hipshare-host-library".as_ptr(), libc::MFD_CLOEXEC) };
    if created < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: a new descriptor has no other owner. Its clone never has a standard stream's number.
    let mut copy = unsafe { File::from_raw_fd(created) }.try_clone()?;
    io::copy(&mut File::open(path)?, &mut copy)?;
    Ok(copy.into_raw_fd())
}

/// Makes this copy of the library the one for CPU storages.
#[pyfunction]
pub fn serve_host() {
    hipshare::binding::serve_host();
}
