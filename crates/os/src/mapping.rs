//! A shared mapping of a file, absent in forked children.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, ptr};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::thread::futex;

use crate::fork::{self, Generation};
use crate::sync::Waker;

/// A shared, writable mapping. Other processes may write it, so it hands out no slice of bytes.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    size: usize,
    /// `None` if forked children have it too.
    only_in: Option<Generation>,
}

impl Mapping {
    /// Maps the first `size` bytes of `file`.
    pub fn shared(file: impl AsFd, size: usize) -> io::Result<Self> {
        let _exclusion = fork::exclude();
        let mut mapping = Self::inheritable(file, size)?;
        // SAFETY: the range is ours, and the advice leaves its contents alone.
        unsafe { madvise(mapping.address as _, size, Advice::LinuxDontFork)? };
        mapping.only_in = Some(Generation::current());
        Ok(mapping)
    }

    /// [`Self::shared`], but forked children keep it, and with it any lock that the open file has.
    pub fn inheritable(file: impl AsFd, size: usize) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free range.
        let start = unsafe { mmap(ptr::null_mut(), size, protection, MapFlags::SHARED, file, 0)? };
        Ok(Self { address: start as usize, size, only_in: None })
    }

    /// Its bytes as words, which are valid whatever other processes write. The file must be unable to shrink.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned. A forked child uses nothing that has a mapping which it lacks.
        unsafe { std::slice::from_raw_parts(self.address as *const AtomicU64, self.size / 8) }
    }

    /// One of its words, for all processes to sleep on. That word must have no other use.
    #[inline]
    pub fn waker(&self, index: usize) -> Waker<'_> {
        // SAFETY: the half is in bounds and aligned, and the word is never used at its full width.
        Waker(unsafe { AtomicU32::from_ptr(self.words()[index].as_ptr().cast()) }, futex::Flags::empty())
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
        if !self.only_in.is_some_and(Generation::is_inherited) {
            // SAFETY: the range is ours, and whatever borrowed from it is gone.
            let _ = unsafe { munmap(self.address as _, self.size) };
        }
    }
}
