//! `ulimit -f`, which the kernel enforces with a signal that kills.

use std::mem::MaybeUninit;
use std::{io, ptr};

use rustix::process::{Resource, getrlimit};

/// The size to which this process may grow a file, shared memory included.
pub fn limit() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

/// Runs `write`, which grows or writes a file. Past the limit it fails with an error that names the limit,
/// and the program gets no signal.
pub fn within_limit<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (mut signal, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigemptyset(signal.as_mut_ptr());
        libc::sigaddset(signal.as_mut_ptr(), libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, signal.as_ptr(), before.as_mut_ptr());
    }
    let outcome = write();
    let is_too_large = outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge);
    // SAFETY: both sets were filled above. The signal was sent to this thread, so only it can take it.
    unsafe {
        if is_too_large {
            libc::sigtimedwait(signal.as_ptr(), ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
    outcome.map_err(name_limit)
}

/// Puts the limit and the remedy in an error that the limit caused.
pub fn name_limit(error: io::Error) -> io::Error {
    match (error.kind(), limit()) {
        (io::ErrorKind::FileTooLarge, Some(limit)) => {
            let message = format!("files and shared memory are limited to {limit} bytes; raise `ulimit -f`");
            io::Error::new(io::ErrorKind::FileTooLarge, message)
        }
        _ => error,
    }
}
