//! What the kernel keeps for one process.

mod abi;
mod allocations;
mod buffer;
pub mod events;
pub mod failures;
mod gem;
mod ioctl;
mod keeper;
pub mod page_table;
mod svm;
pub mod topology;
mod vram;

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};
use std::{process, ptr};

use rustix::fs::fstat;
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use self::{allocations::Allocation, buffer::Buffers, events::Events, page_table::PageTable};
use crate::gpu::Engine;
use crate::lock;
use crate::settings::Settings;

/// The offsets in `/dev/kfd` from here on are registers. Queues are polled, so writes to them need do nothing.
const REGISTERS: u64 = 1 << 62;

/// A device file.
#[derive(Clone, Copy)]
pub enum Node {
    Kfd,
    Render(usize),
}

impl Node {
    pub fn at(path: &[u8]) -> Option<Self> {
        if path == b"/dev/kfd" {
            return Some(Self::Kfd);
        }
        let minor: usize = str::from_utf8(path.strip_prefix(b"/dev/dri/renderD")?).ok()?.parse().ok()?;
        minor.checked_sub(128).map(Self::Render)
    }

    pub fn exists(self) -> Result<()> {
        let gpu = if let Self::Render(gpu) = self { gpu } else { 0 };
        if gpu < Settings::read().gpus { Ok(()) } else { Err(Errno::NOENT) }
    }
}

pub struct Driver {
    process: u32,
    /// Of the socket of which every open device is a duplicate.
    inode: u64,
    settings: Settings,
    buffers: Buffers,
    allocations: Mutex<HashMap<u64, Allocation>>,
    gem: Mutex<gem::Handles>,
    render_nodes: Mutex<HashMap<RawFd, usize>>,
    last_handle: AtomicU64,
    engine: Engine,
    pub page_tables: Vec<PageTable>,
    pub events: Events,
}

/// Never freed. After a fork it is the parent's, whose threads and locks are of no use.
static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(ptr::null_mut());

pub fn open(node: Node) -> Result<RawFd> {
    node.exists()?;
    if let Node::Kfd = node {
        failures::check("open")?;
    }
    let before = DRIVER.load(Acquire);
    if Driver::current().is_err() {
        let driver = Box::into_raw(Box::new(Driver::new()?));
        if DRIVER.compare_exchange(before, driver, AcqRel, Acquire).is_err() {
            // SAFETY: another thread was first, so nothing has seen this one.
            drop(unsafe { Box::from_raw(driver) });
        }
    }
    let driver = Driver::current()?;
    let fd = fcntl_dupfd_cloexec(&driver.buffers.keeper.socket, 0)?.into_raw_fd();
    if let Node::Render(gpu) = node {
        lock(&driver.render_nodes).insert(fd, gpu);
    }
    Ok(fd)
}

impl Driver {
    fn new() -> Result<Self> {
        let settings = Settings::read();
        let buffers = Buffers::new(&settings)?;
        Ok(Self {
            process: process::id(),
            inode: fstat(&buffers.keeper.socket)?.st_ino,
            buffers,
            allocations: Mutex::default(),
            gem: Mutex::default(),
            render_nodes: Mutex::default(),
            last_handle: AtomicU64::new(0),
            engine: Engine::start()?,
            page_tables: (0..settings.gpus).map(|_| PageTable::default()).collect(),
            events: Events::default(),
            settings,
        })
    }

    fn latest() -> Option<&'static Self> {
        // SAFETY: it is null, or a driver that is never freed.
        unsafe { DRIVER.load(Acquire).as_ref() }
    }

    /// This process's. Like amdkfd, it refuses a child that has only inherited it.
    pub fn current() -> Result<&'static Self> {
        Self::latest().filter(|driver| driver.process == process::id()).ok_or(Errno::BADF)
    }

    /// Nothing unless `fd` is one of our devices.
    pub fn behind(fd: RawFd) -> Option<Result<&'static Self>> {
        let inode = Self::latest()?.inode;
        let status = fstat(borrow(fd).ok()?).ok()?;
        (status.st_mode & libc::S_IFMT == libc::S_IFSOCK && status.st_ino == inode).then(Self::current)
    }

    pub fn descriptor(&self) -> RawFd {
        self.buffers.keeper.socket.as_raw_fd()
    }

    pub fn gpu_of_render_node(&self, fd: RawFd) -> Result<usize> {
        lock(&self.render_nodes).get(&fd).copied().ok_or(Errno::BADF)
    }

    fn gpu(&self, id: u32) -> Result<usize> {
        (0..self.settings.gpus).find(|&gpu| topology::gpu_id(gpu) == id).ok_or(Errno::INVAL)
    }

    fn new_handle(&self) -> u64 {
        self.last_handle.fetch_add(1, Relaxed) + 1
    }

    /// # Safety
    /// As for `mmap`.
    pub unsafe fn mmap(&self, at: usize, size: usize, access: i32, flags: i32, offset: u64) -> Result<usize> {
        let (access, flags) =
            (ProtFlags::from_bits_retain(access as u32), MapFlags::from_bits_retain(flags as u32));
        // SAFETY: the caller's promise.
        unsafe {
            if offset < REGISTERS {
                return self.buffers.mmap(at, size, access, flags, offset);
            }
            let flags = flags.difference(MapFlags::SHARED) | MapFlags::PRIVATE;
            let registers = mm::mmap_anonymous(at as _, size, access, flags)?;
            mm::madvise(registers, size, Advice::LinuxDontFork)?;
            Ok(registers as usize)
        }
    }
}

/// A descriptor that the program names in a call.
fn borrow<'a>(fd: RawFd) -> Result<BorrowedFd<'a>> {
    // SAFETY: it is only given to the kernel, which refuses one that is closed.
    if fd < 0 { Err(Errno::BADF) } else { Ok(unsafe { BorrowedFd::borrow_raw(fd) }) }
}
