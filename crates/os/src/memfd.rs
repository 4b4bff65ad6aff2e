//! Anonymous files. The size of one that is mapped is fixed, so that no peer can cause a SIGBUS.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{
    FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate,
    memfd_create,
};

use crate::{Fd, file_size};

/// A file of `size` zero bytes, sealed against resizing and further seals.
pub fn create(name: &str, size: usize) -> io::Result<Fd> {
    let file = unsealed(name, size)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

fn unsealed(name: &str, size: usize) -> io::Result<Fd> {
    let file = Fd::open(|| memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING))?;
    file_size::within_limit(|| Ok(ftruncate(&file, size as u64)?))?;
    Ok(file)
}

/// The size of `file`, if it is an anonymous file that cannot shrink.
pub fn sealed_size(file: impl AsFd) -> Option<usize> {
    let sealed = fcntl_get_seals(&file).ok()?.contains(SealFlags::SHRINK);
    usize::try_from(fstat(&file).ok()?.st_size).ok().filter(|_| sealed)
}

/// A file with these bytes, which nobody can change.
pub fn constant(name: &str, bytes: &[u8]) -> io::Result<Fd> {
    let file = unsealed(name, bytes.len())?;
    borrow(&file).write_all_at(bytes, 0)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL)?;
    Ok(file)
}

/// An empty file that is read and written, and never mapped.
pub fn growing(name: &str) -> io::Result<Fd> {
    unsealed(name, 0)
}

/// Writes to a [`growing`] file.
pub fn write_at(file: &Fd, bytes: &[u8], start: u64) -> io::Result<()> {
    file_size::within_limit(|| borrow(file).write_all_at(bytes, start))
}

/// Gives the memory of these bytes back, after which they read as zeros.
pub fn discard(file: &Fd, bytes: Range<u64>) {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    // If the kernel refuses, they stay until they are written again.
    let _ = fallocate(file, flags, bytes.start, bytes.end - bytes.start);
}

/// The first `size` bytes of a file.
pub fn read(file: &Fd, size: usize) -> io::Result<Vec<u8>> {
    read_at(file, size, 0)
}

/// The same, from `start` on.
pub fn read_at(file: &Fd, size: usize, start: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    borrow(file).read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn borrow(file: &Fd) -> ManuallyDrop<File> {
    // SAFETY: the descriptor is open, and the result never closes it. Its callers drop it before `file`.
    ManuallyDrop::new(unsafe { File::from_raw_fd(file.as_raw_fd()) })
}
