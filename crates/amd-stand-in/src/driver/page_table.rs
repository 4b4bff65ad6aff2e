//! One GPU's view of one process's memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Mutex, MutexGuard};

use rustix::io::{Errno, Result};

use crate::gpu::{Fault, Outcome};
use crate::lock;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Access {
    #[default]
    None,
    Read,
    Write,
    /// The program's own pages, at their own addresses. The kernel forgets them when they are unmapped, which is not
    /// seen here, so they give way to any other mapping.
    AsTheHost,
}

/// Whoever adds a mapping keeps its memory until the mapping is removed.
#[derive(Clone, Copy, Default)]
pub struct Mapping {
    pub start: u64,
    pub size: u64,
    pub host: u64,
    pub access: Access,
}

#[derive(Default)]
pub struct PageTable {
    /// Held while waiting for `mappings`, which a busy GPU would otherwise take again at once.
    turn: Mutex<()>,
    mappings: Mutex<BTreeMap<u64, Mapping>>,
}

impl PageTable {
    fn enter(&self) -> MutexGuard<'_, BTreeMap<u64, Mapping>> {
        let _turn = lock(&self.turn);
        lock(&self.mappings)
    }

    pub fn map(&self, mapping: Mapping) -> Result<()> {
        let Mapping { start, size, .. } = mapping;
        let end = start.checked_add(size).filter(|&end| end <= 1 << 47).ok_or(Errno::INVAL)?;
        let mut mappings = self.enter();
        let others = mappings.range(..end).rev().map(|(_, other)| *other);
        let others: Vec<_> = others.take_while(|other| other.end() > start).collect();
        if others.iter().any(|it| it.access != Access::AsTheHost) || size == 0 || (start | size) % 4096 != 0 {
            return Err(Errno::INVAL);
        }
        for other in others {
            mappings.remove(&other.start);
            for (start, end) in
                [(other.start, start), (end, other.end())].into_iter().filter(|it| it.0 < it.1)
            {
                mappings.insert(start, Mapping { start, size: end - start, host: start, ..other });
            }
        }
        mappings.insert(start, mapping);
        Ok(())
    }

    /// When this returns, the GPU no longer uses the mapping.
    pub fn unmap(&self, start: u64) {
        self.enter().remove(&start);
    }

    /// Changes wait until the result is dropped, so it is for one short turn of work.
    pub fn memory(&self) -> Memory<'_> {
        Memory { mappings: self.enter(), recent: Default::default(), oldest: Cell::new(0) }
    }
}

/// Reads and writes by the GPU's addresses.
pub struct Memory<'a> {
    mappings: MutexGuard<'a, BTreeMap<u64, Mapping>>,
    recent: [Cell<Mapping>; 8],
    oldest: Cell<usize>,
}

impl Mapping {
    fn end(&self) -> u64 {
        self.start + self.size
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    /// The host's address for one that this contains, and how many bytes follow it.
    #[inline]
    pub fn at(&self, address: u64) -> (*mut u8, u64) {
        let offset = address - self.start;
        ((self.host + offset) as *mut u8, self.size - offset)
    }
}

impl Memory<'_> {
    pub fn mapping(&self, address: u64, write: bool) -> Outcome<Mapping> {
        let mapping = match self.recent.iter().map(Cell::get).find(|mapping| mapping.contains(address)) {
            Some(mapping) => mapping,
            None => {
                let below = self.mappings.range(..=address).next_back().map(|(_, mapping)| *mapping);
                let mapping = below.filter(|it| it.contains(address)).ok_or(Fault::NotPresent(address))?;
                self.recent[self.oldest.replace((self.oldest.get() + 1) % self.recent.len())].set(mapping);
                mapping
            }
        };
        match mapping.access {
            Access::None => Err(Fault::NotPresent(address)),
            Access::Read if write => Err(Fault::ReadOnly(address)),
            _ => Ok(mapping),
        }
    }

    /// An aligned word, which cannot cross a page.
    fn word<T>(&self, address: u64, write: bool) -> Outcome<*mut T> {
        let address = address & !(size_of::<T>() as u64 - 1);
        Ok(self.mapping(address, write)?.at(address).0.cast())
    }

    pub fn u32(&self, address: u64) -> Outcome<u32> {
        // SAFETY: it is aligned, and mapped while `self` lives.
        Ok(unsafe { AtomicU32::from_ptr(self.word(address, false)?) }.load(Acquire))
    }

    pub fn u64(&self, address: u64) -> Outcome<u64> {
        // SAFETY: as above.
        Ok(unsafe { AtomicU64::from_ptr(self.word(address, false)?) }.load(Acquire))
    }

    pub fn atomic_u32(&self, address: u64) -> Outcome<&AtomicU32> {
        // SAFETY: as above.
        Ok(unsafe { AtomicU32::from_ptr(self.word(address, true)?) })
    }

    pub fn atomic_u64(&self, address: u64) -> Outcome<&AtomicU64> {
        // SAFETY: as above.
        Ok(unsafe { AtomicU64::from_ptr(self.word(address, true)?) })
    }

    pub fn copy(&self, mut to: u64, mut from: u64, mut size: u64) -> Outcome<()> {
        while size > 0 {
            let (source, readable) = self.mapping(from, false)?.at(from);
            let (target, writable) = self.mapping(to, true)?.at(to);
            let part = size.min(readable).min(writable);
            // SAFETY: both are mapped for so many bytes.
            unsafe { ptr::copy(source, target, part as usize) };
            (to, from, size) = (to + part, from + part, size - part);
        }
        Ok(())
    }
}
