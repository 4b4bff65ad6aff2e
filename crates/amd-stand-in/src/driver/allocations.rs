//! amdkfd's handles to memory. Each has one address, at which it can be mapped for several GPUs.

use std::os::fd::IntoRawFd;
use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, MsyncFlags, ProtFlags};

use super::buffer::Buffer;
use super::page_table::{Access, Mapping};
use super::{Driver, REGISTERS, abi, failures};
use crate::lock;
use crate::settings::MOST_GPUS;

enum Backing {
    Buffer(Arc<Buffer>),
    /// The program's own memory, at this address.
    User(u64),
    /// Doorbells and the like, as the GPU sees them.
    Registers(u64),
}

pub struct Allocation {
    backing: Backing,
    address: u64,
    size: u64,
    flags: u32,
    mapped: [bool; MOST_GPUS],
}

impl Allocation {
    fn mappings(&self) -> impl Iterator<Item = Mapping> {
        let host = match self.backing {
            Backing::Buffer(ref buffer) => buffer.host,
            Backing::User(host) | Backing::Registers(host) => host,
        };
        let size = self.size;
        let access = if self.flags & abi::WRITABLE != 0 { Access::Write } else { Access::Read };
        let copies = if self.flags & abi::AQL_QUEUE != 0 { 2 } else { 1 };
        (0..copies).map(move |copy| Mapping { start: self.address + copy * size, size, host, access })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Backing::Registers(host) = self.backing {
            // SAFETY: the mapping is ours, and no page table points there any more.
            let _ = unsafe { mm::munmap(host as _, self.size as usize) };
        }
    }
}

/// The kernel takes every page for writing. To spare memory, this takes the first and sees that the rest are mapped.
fn check_user_pages(host: u64, size: u64) -> Result<()> {
    if !host.is_multiple_of(4096) {
        return Err(Errno::INVAL);
    }
    // SAFETY: neither call changes what the memory holds.
    let usable = unsafe {
        mm::msync(host as _, size as usize, MsyncFlags::ASYNC).is_ok()
            && libc::madvise(host as _, 4096, libc::MADV_POPULATE_WRITE) == 0
    };
    if usable { Ok(()) } else { Err(Errno::FAULT) }
}

impl Driver {
    fn add_allocation(&self, backing: Backing, address: u64, size: u64, flags: u32) -> u64 {
        let handle = self.new_handle();
        lock(&self.allocations)
            .insert(handle, Allocation { backing, address, size, flags, mapped: [false; MOST_GPUS] });
        handle
    }

    pub(super) fn allocate(&'static self, request: &mut abi::Allocate) -> Result<()> {
        let (gpu, flags) = (self.gpu(request.gpu_id)?, request.flags);
        let has = |flag| flags & flag != 0;
        if request.size == 0 || has(abi::VRAM) && has(abi::PUBLIC) && !self.settings.large_bar {
            return Err(Errno::INVAL);
        }
        let size = if has(abi::AQL_QUEUE) { request.size / 2 } else { request.size };
        let size = size.checked_next_multiple_of(4096).ok_or(Errno::NOMEM)?;
        let backing = if has(abi::VRAM | abi::GTT) {
            failures::check(if has(abi::VRAM) { "vram" } else { "gtt" })?;
            let buffer = self.buffers.create(gpu, size, flags)?;
            request.mmap_offset = buffer.mmap_offset();
            Backing::Buffer(buffer)
        } else if has(abi::USERPTR) {
            failures::check("userptr")?;
            check_user_pages(request.mmap_offset, size)?;
            Backing::User(request.mmap_offset)
        } else if has(abi::DOORBELL | abi::MMIO) {
            request.mmap_offset = REGISTERS;
            let access = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: a new mapping.
            Backing::Registers(unsafe {
                mm::mmap_anonymous(0 as _, size as usize, access, MapFlags::PRIVATE)
            }? as u64)
        } else {
            return Err(Errno::INVAL);
        };
        request.handle = self.add_allocation(backing, request.address, size, flags);
        Ok(())
    }

    pub(super) fn free(&self, handle: u64) -> Result<()> {
        let mut allocations = lock(&self.allocations);
        if allocations.get(&handle).ok_or(Errno::INVAL)?.mapped.contains(&true) {
            return Err(Errno::BUSY);
        }
        allocations.remove(&handle);
        Ok(())
    }

    pub(super) fn map(&self, handle: u64, gpu: usize) -> Result<()> {
        failures::check("map")?;
        let mut allocations = lock(&self.allocations);
        let allocation = allocations.get_mut(&handle).ok_or(Errno::NOMEM)?;
        let foreign = matches!(&allocation.backing, Backing::Buffer(it) if it.is_vram() && it.gpu != gpu);
        if allocation.address == 0 || foreign && !self.settings.peers {
            return Err(Errno::INVAL);
        }
        if !allocation.mapped[gpu] {
            for (done, mapping) in allocation.mappings().enumerate() {
                let result = self.page_tables[gpu].map(mapping);
                if result.is_err() && done > 0 {
                    self.page_tables[gpu].unmap(allocation.address);
                }
                result?;
            }
            allocation.mapped[gpu] = true;
        }
        Ok(())
    }

    pub(super) fn unmap(&self, handle: u64, gpu: usize) -> Result<()> {
        let mut allocations = lock(&self.allocations);
        let allocation = allocations.get_mut(&handle).ok_or(Errno::NOMEM)?;
        if !std::mem::take(&mut allocation.mapped[gpu]) {
            return Err(Errno::INVAL);
        }
        for mapping in allocation.mappings() {
            self.page_tables[gpu].unmap(mapping.start);
        }
        Ok(())
    }

    pub(super) fn import(&'static self, request: &mut abi::Import) -> Result<()> {
        self.gpu(request.gpu_id)?;
        let buffer = self.buffers.import(request.fd)?;
        let size = buffer.size;
        request.handle = self.add_allocation(Backing::Buffer(buffer), request.address, size, abi::WRITABLE);
        Ok(())
    }

    pub(super) fn export(&self, request: &mut abi::Export) -> Result<()> {
        match &lock(&self.allocations).get(&request.handle).ok_or(Errno::INVAL)?.backing {
            Backing::Buffer(buffer) => {
                request.fd = buffer.export(request.flags & libc::O_CLOEXEC != 0)?.into_raw_fd()
            }
            _ => return Err(Errno::PERM),
        }
        Ok(())
    }
}
