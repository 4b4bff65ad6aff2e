//! Buffer objects. Each is a memfd whose name gives its GPU and flags, and its dma-buf is a duplicate of that.

use std::collections::HashMap;
use std::os::fd::{OwnedFd, RawFd};
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use rustix::fs::{self, MemfdFlags, SealFlags, XattrFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::keeper::{Keeper, Kept};
use super::{abi, borrow, failures, vram::Vram};
use crate::lock;
use crate::settings::Settings;

const METADATA: &str = "user.metadata";

/// The buffers that this process holds.
pub struct Buffers {
    pub keeper: Keeper,
    pub vram: Vram,
    by_inode: Mutex<HashMap<u64, Weak<Buffer>>>,
    by_offset: Mutex<HashMap<u64, Weak<Buffer>>>,
}

pub struct Buffer {
    owner: &'static Buffers,
    file: Kept,
    pub inode: u64,
    pub size: u64,
    pub gpu: usize,
    pub flags: u32,
    /// Where the GPUs' work finds it. This is not the address that the program knows.
    pub host: u64,
}

/// What a dma-buf tells of its buffer.
pub struct Description {
    inode: u64,
    pub size: u64,
    pub gpu: usize,
    pub flags: u32,
}

impl Description {
    pub fn of(fd: RawFd) -> Result<Self> {
        let status = fs::fstat(borrow(fd)?)?;
        let link = std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).unwrap_or_default();
        let parse = || {
            let name = link.to_str()?.strip_prefix("/memfd:dmabuf-")?.strip_suffix(" (deleted)")?;
            let (gpu, flags) = name.split_once('-')?;
            Some((gpu.parse().ok()?, u32::from_str_radix(flags, 16).ok()?))
        };
        let (gpu, flags) = parse().ok_or(Errno::INVAL)?;
        Ok(Self { inode: status.st_ino, size: status.st_size as u64, gpu, flags })
    }
}

impl Buffers {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (keeper, vram) = (Keeper::new()?, Vram::new(settings));
        Ok(Self { keeper, vram, by_inode: Mutex::default(), by_offset: Mutex::default() })
    }

    pub fn create(&'static self, gpu: usize, size: u64, flags: u32) -> Result<Arc<Buffer>> {
        let file = self.keeper.create(move || {
            let fd = fs::memfd_create(format!("dmabuf-{gpu}-{flags:x}"), MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&fd, size).map_err(|_| Errno::NOMEM)?;
            fs::fcntl_add_seals(&fd, SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
            Ok(fd)
        })?;
        if flags & abi::VRAM != 0 {
            self.vram.charge(&self.keeper, &file, gpu, size)?;
        }
        self.add(file, size, gpu, flags)
    }

    pub fn import(&'static self, fd: RawFd) -> Result<Arc<Buffer>> {
        failures::check("import")?;
        let Description { inode, size, gpu, flags } = Description::of(fd)?;
        let known = lock(&self.by_inode).get(&inode).and_then(Weak::upgrade);
        known.map_or_else(|| self.add(self.keeper.take(borrow(fd)?)?, size, gpu, flags), Ok)
    }

    fn add(&'static self, file: Kept, size: u64, gpu: usize, flags: u32) -> Result<Arc<Buffer>> {
        let (inode, host) = file.with(move |fd| -> Result<_> {
            let (inode, access) = (fs::fstat(fd)?.st_ino, ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: a new mapping.
            unsafe {
                let host = mm::mmap(ptr::null_mut(), size as usize, access, MapFlags::SHARED, fd, 0)?;
                mm::madvise(host, size as usize, Advice::LinuxDontFork)?;
                Ok((inode, host as u64))
            }
        })?;
        let buffer = Arc::new(Buffer { owner: self, file, inode, size, gpu, flags, host });
        lock(&self.by_inode).insert(inode, Arc::downgrade(&buffer));
        lock(&self.by_offset).insert(buffer.mmap_offset(), Arc::downgrade(&buffer));
        Ok(buffer)
    }

    /// Maps a buffer for the host, through a render node. The mapping keeps the memory.
    ///
    /// # Safety
    /// As for `mmap`.
    pub unsafe fn mmap(
        &self,
        at: usize,
        size: usize,
        access: ProtFlags,
        flags: MapFlags,
        offset: u64,
    ) -> Result<usize> {
        let buffer = lock(&self.by_offset).get(&offset).and_then(Weak::upgrade);
        let buffer = buffer.filter(|buffer| size as u64 <= buffer.size).ok_or(Errno::INVAL)?;
        // SAFETY: the caller's promise.
        buffer.file.with(move |fd| Ok(unsafe { mm::mmap(at as _, size, access, flags, fd, 0) }? as usize))
    }
}

impl Buffer {
    pub fn is_vram(&self) -> bool {
        self.flags & abi::VRAM != 0
    }

    /// Any number would do that no other buffer has.
    pub fn mmap_offset(&self) -> u64 {
        self.host
    }

    pub fn export(&self, close_on_exec: bool) -> Result<OwnedFd> {
        failures::check("export")?;
        self.owner.keeper.give(&self.file, close_on_exec)
    }

    /// What any process has stored with the buffer, or zeros.
    pub fn metadata<const N: usize>(&self) -> Result<[u8; N]> {
        self.file.with(|fd| {
            let mut bytes = [0; N];
            match fs::fgetxattr(fd, METADATA, &mut bytes[..]) {
                Ok(_) | Err(Errno::NODATA) => Ok(bytes),
                Err(error) => Err(error),
            }
        })
    }

    pub fn set_metadata<const N: usize>(&self, bytes: [u8; N]) -> Result<()> {
        self.file.with(move |fd| fs::fsetxattr(fd, METADATA, &bytes, XattrFlags::empty()))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.owner.by_inode).remove(&self.inode);
        lock(&self.owner.by_offset).remove(&self.mmap_offset());
        // SAFETY: the mapping is ours, and a handle holds the buffer while a page table points there.
        let _ = unsafe { mm::munmap(self.host as _, self.size as usize) };
    }
}
