//! The program's standard streams, which it may have closed, or sent to a file that can grow no more.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Mode, OFlags, fcntl_getfl, open};

use crate::{file_size, fork};

/// Prints a line on standard error, in one write. If that fails there is nobody to tell.
pub fn complain(line: impl std::fmt::Display) {
    let _ = file_size::within_limit(|| io::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// What stands in for closed streams, and how many threads rely on it.
struct Placeholders {
    files: Vec<OwnedFd>,
    users: usize,
}

/// Locked only under an exclusion, so a child never finds it locked.
static PLACEHOLDERS: Mutex<Placeholders> = Mutex::new(Placeholders { files: Vec::new(), users: 0 });

fn with_placeholders(action: impl FnOnce(&mut Placeholders)) {
    let _exclusion = fork::exclude();
    action(&mut PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner));
}

/// Runs `call`, so that no descriptor that it opens gets a standard stream's number. A program that had
/// closed the stream would print into that descriptor. This is for those that cannot be an [`crate::Fd`].
pub fn keeping_clear<T>(call: impl FnOnce() -> T) -> T {
    with_placeholders(|placeholders| {
        placeholders.users += 1;
        // Reading or writing one of these fails just as it does on a closed descriptor.
        while let Ok(file) = open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            && file.as_raw_fd() <= libc::STDERR_FILENO
        {
            placeholders.files.push(file);
        }
    });
    let result = call();
    with_placeholders(|placeholders| {
        placeholders.users -= 1;
        if placeholders.users == 0 {
            for file in placeholders.files.drain(..) {
                // Another thread may have put a file of its own there with `dup2`.
                if !fcntl_getfl(&file).is_ok_and(|flags| flags.contains(OFlags::PATH)) {
                    std::mem::forget(file);
                }
            }
        }
    });
    result
}
