//! Anonymous files whose size is fixed, so that no peer can cause a SIGBUS in a mapping of one.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};

use crate::{Fd, file_size};

/// A file of `size` zero bytes, sealed against resizing and further seals.
pub fn create(name: &str, size: usize) -> io::Result<Fd> {
    let file = Fd::open(|| memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING))?;
    file_size::within_limit(|| Ok(ftruncate(&file, size as u64)?))?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// The size of `file`, if it is an anonymous file that cannot shrink.
pub fn sealed_size(file: impl AsFd) -> Option<usize> {
    let sealed = fcntl_get_seals(&file).ok()?.contains(SealFlags::SHRINK);
    usize::try_from(fstat(&file).ok()?.st_size).ok().filter(|_| sealed)
}
