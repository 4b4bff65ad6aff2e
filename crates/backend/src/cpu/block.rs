//! Blocks: shared memory behind a sealed memfd, or behind a mapping alone.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use hipshare_os::sync::Mutex;
use hipshare_os::{Context as _, Fd, SystemError, fork, memfd};
use rustix::fs::{OFlags, SealFlags, fcntl_get_seals, fcntl_getfl};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use super::device::{self, Charge, Device};
use super::settings::MAX_DEVICES;
use super::{huge, pages};
use crate::memory::{check_whole, not_exportable};
use crate::{Address, Block, Error, ErrorKind, GRANULARITY, Result};

/// A block's memfd is named this, followed by its device's UUID.
const NAME: &str = "hipshare-block-";

/// Whether one mapping can be made from another. Valgrind and some emulators refuse, and there every
/// block keeps a descriptor.
static CAN_ALIAS: LazyLock<bool> = LazyLock::new(|| {
    let _exclusion = fork::exclude();
    let Ok(home) = Home::new(None, GRANULARITY) else { return true };
    // SAFETY: the kernel picks a free range for the alias, of which nobody else learns.
    unsafe {
        let alias = mm::mremap(home.address as _, 0, GRANULARITY, MremapFlags::MAYMOVE);
        alias.and_then(|alias| mm::munmap(alias, GRANULARITY)) != Err(rustix::io::Errno::INVAL)
    }
});

/// An inaccessible mapping that keeps shared memory alive, and from which others are made.
struct Home {
    address: Address,
    size: usize,
}

impl Home {
    /// Maps `file`, or else new memory.
    fn new(file: Option<BorrowedFd<'_>>, size: usize) -> Result<Self> {
        let failed =
            |error| Error::from(SystemError::new(format_args!("map a block of {size} bytes"), error));
        let (anywhere, flags) = (ptr::null_mut(), MapFlags::SHARED | MapFlags::NORESERVE);
        let _exclusion = fork::exclude();
        // SAFETY: the kernel picks a free range.
        let start = unsafe {
            match file {
                Some(file) => mm::mmap(anywhere, size, ProtFlags::empty(), flags, file, 0),
                None => mm::mmap_anonymous(anywhere, size, ProtFlags::empty(), flags),
            }
        };
        let home = Self { address: start.map_err(failed)? as Address, size };
        // SAFETY: the advice leaves the contents alone. Aliases inherit it.
        unsafe { mm::madvise(home.address as _, size, Advice::LinuxDontFork) }.map_err(failed)?;
        Ok(home)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and has no access. A forked child drops no block of its parent's.
        let _ = unsafe { pages::release(self.address, self.size) };
    }
}

enum Backing {
    File(Arc<Fd>),
    Home(Home),
}

/// What a block's creator keeps until the block is both dropped and unmapped.
struct Created {
    _charge: Charge,
    size: usize,
    /// Whether it has never been accessible.
    fresh: AtomicBool,
}

/// The mappings of blocks that were created here, by address.
#[derive(Default)]
pub(super) struct Mappings(Mutex<BTreeMap<Address, Arc<Created>>>);

impl Mappings {
    pub fn forget(&self, address: Address) {
        self.0.lock().remove(&address);
    }

    /// Gives huge pages to the blocks in a range that have just become accessible for the first time.
    pub fn commit_fresh(&self, address: Address, size: usize) {
        let fresh: Vec<_> = (self.0.lock().range(address..address + size))
            .filter(|(_, block)| block.fresh.swap(false, Ordering::Relaxed))
            .map(|(&address, block)| (address, block.size))
            .collect();
        for (address, size) in fresh {
            huge::commit(address, size);
        }
    }
}

pub(super) struct CpuBlock {
    device: usize,
    size: usize,
    exportable: bool,
    backing: Backing,
    created: Option<(Arc<Created>, Arc<Mappings>)>,
}

impl CpuBlock {
    pub fn create(
        device: &Arc<Device>,
        size: usize,
        exportable: bool,
        mappings: &Arc<Mappings>,
    ) -> Result<Self> {
        let created = Arc::new(Created { _charge: device.charge(size)?, size, fresh: AtomicBool::new(true) });
        let backing = if exportable || !*CAN_ALIAS {
            let file = memfd::create(&format!("{NAME}{}", device::uuid(device.ordinal)), size);
            Backing::File(Arc::new(file.to("create a shareable block")?))
        } else {
            Backing::Home(Home::new(None, size)?)
        };
        let created = Some((created, mappings.clone()));
        Ok(Self { device: device.index, size, exportable, backing, created })
    }

    /// The block behind `file`, in a process that sees `devices`.
    pub fn import(file: BorrowedFd<'_>, exportable: bool, devices: &[Arc<Device>]) -> Result<Self> {
        let size = checked_size(file)?;
        let device = device_of(file, devices)?;
        let backing = if exportable || !*CAN_ALIAS {
            let copy = Fd::duplicate(file).to("keep an imported block")?;
            Backing::File(Arc::new(copy))
        } else {
            Backing::Home(Home::new(Some(file), size)?)
        };
        Ok(Self { device, size, exportable, backing, created: None })
    }
}

impl Block for CpuBlock {
    fn device(&self) -> usize {
        self.device
    }

    fn size(&self) -> Option<usize> {
        Some(self.size)
    }

    fn export(&self) -> Result<Arc<Fd>> {
        match &self.backing {
            Backing::File(file) if self.exportable => Ok(file.clone()),
            _ => Err(not_exportable()),
        }
    }

    unsafe fn map(&self, address: Address, size: usize) -> Result<()> {
        check_whole(size, self.size)?;
        let exclusion = fork::exclude();
        // SAFETY: the caller vouches that the range is reserved and empty.
        let mapped = unsafe {
            match &self.backing {
                Backing::File(file) => {
                    let flags = MapFlags::SHARED | MapFlags::FIXED;
                    mm::mmap(address as _, size, ProtFlags::empty(), flags, file.as_fd(), 0)
                        .and_then(|start| mm::madvise(start, size, Advice::LinuxDontFork))
                }
                Backing::Home(home) => {
                    mm::mremap_fixed(home.address as _, 0, size, MremapFlags::MAYMOVE, address as _).map(drop)
                }
            }
        };
        if let Err(error) = mapped {
            // SAFETY: as above. The failure may have left a hole in the reservation, or the mapping.
            let _ = unsafe { pages::clear(address, size) };
            return Err(SystemError::new("map a block", error).into());
        }
        drop(exclusion);
        huge::advise(address, size);
        if let Some((created, mappings)) = &self.created {
            mappings.0.lock().insert(address, created.clone());
        }
        Ok(())
    }
}

fn refusal(reason: &str) -> Error {
    let remedy = "pass one that a process on the cpu back end exported";
    Error::new(ErrorKind::Invalid, format!("the descriptor is not a block of memory: {reason}; {remedy}"))
}

/// The size of `file`, if mapping it can neither fail for want of rights nor lead to a SIGBUS.
fn checked_size(file: BorrowedFd<'_>) -> Result<usize> {
    let size = memfd::sealed_size(file).ok_or_else(|| refusal("it is not an open, sealed memfd"))?;
    let writable = fcntl_getfl(file).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::RDWR)
        && fcntl_get_seals(file)
            .is_ok_and(|seals| !seals.intersects(SealFlags::WRITE | SealFlags::FUTURE_WRITE));
    if !writable {
        return Err(refusal("it is read-only"));
    }
    if size == 0 || !size.is_multiple_of(GRANULARITY) {
        return Err(refusal(&format!("its size, {size} bytes, is not a positive multiple of 2 MiB")));
    }
    Ok(size)
}

/// The index of the device that the name of `file` carries.
fn device_of(file: BorrowedFd<'_>, devices: &[Arc<Device>]) -> Result<usize> {
    let link = match std::fs::read_link(format!("/proc/thread-self/fd/{}", file.as_raw_fd())) {
        Ok(link) => link,
        Err(_) if devices.len() == 1 => return Ok(0),
        Err(error) => {
            let action = "read a block's device from /proc, which must be mounted";
            return Err(SystemError::new(action, error).into());
        }
    };
    let link = link.to_string_lossy();
    let named = link.split_once(NAME).map_or("", |(_, rest)| rest);
    let ordinal = (0..MAX_DEVICES).find(|&ordinal| named.starts_with(&device::uuid(ordinal).to_string()));
    let ordinal = ordinal.ok_or_else(|| refusal("its name carries no device"))?;
    devices.iter().position(|device| device.ordinal == ordinal).ok_or_else(|| {
        let message = format!(
            "the memory is on cpu device {ordinal} (UUID {}), which this process does not see: set \
             HIPSHARE_CPU_DEVICES to at least {}, and do not hide it with HIP_VISIBLE_DEVICES",
            device::uuid(ordinal),
            ordinal + 1
        );
        Error::new(ErrorKind::Invalid, message)
    })
}
