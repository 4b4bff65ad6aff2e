//! A shared mapping of a file, absent in forked children.

use std::io;
use std::os::fd::AsFd;
use std::ptr;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::fork;

/// A shared, writable mapping. Other processes may write it, so it hands out no slice.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    size: usize,
}

impl Mapping {
    /// Maps the first `size` bytes of `file`.
    pub fn shared(file: impl AsFd, size: usize) -> io::Result<Self> {
        let _exclusion = fork::exclude();
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free range.
        let start = unsafe { mmap(ptr::null_mut(), size, protection, MapFlags::SHARED, file, 0)? };
        let mapping = Self { address: start as usize, size };
        // SAFETY: the range is ours, and the advice leaves its contents alone.
        unsafe { madvise(start, size, Advice::LinuxDontFork)? };
        Ok(mapping)
    }

    /// The first byte's address, a multiple of the page size.
    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Faults the first `size` bytes in with one call, where the kernel can.
    pub fn populate(&self, size: usize) {
        // SAFETY: the range is ours, and the advice leaves its contents alone.
        let _ = unsafe { madvise(self.address as _, size.min(self.size), Advice::LinuxPopulateWrite) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !fork::in_child() {
            // SAFETY: the range is ours, and whatever borrowed from it is gone.
            let _ = unsafe { munmap(self.address as _, self.size) };
        }
    }
}
