//! Blocks: shared memory behind a sealed memfd, or behind a mapping alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use hipshare_os::sync::Mutex;
use hipshare_os::{Context as _, Fd, SystemError, fork, memfd};
use rustix::fs::{OFlags, SealFlags, fcntl_get_seals, fcntl_getfl};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use super::capacity::{Capacity, Charge};
use super::device::{self, Device};
use super::settings::MAX_DEVICES;
use super::{huge, window};
use crate::memory::{check_whole, not_exportable};
use crate::{Address, Block, Error, ErrorKind, GRANULARITY, Location, Result, pages};

/// A block's memfd is named this, followed by its device's UUID, by [`ON_HOST`], or by that and a node.
const NAME: &str = "hipshare-block-";
const ON_HOST: &str = "host";

/// Whether one mapping can be made from another. Valgrind and some emulators refuse, and there every
/// block keeps a descriptor.
static CAN_ALIAS: LazyLock<bool> = LazyLock::new(|| {
    let _exclusion = fork::exclude();
    let Ok(anchor) = Anchor::new(None, GRANULARITY) else { return true };
    // SAFETY: the kernel picks a free range for the alias, of which nobody else learns.
    unsafe {
        let alias = mm::mremap(anchor.address as _, 0, GRANULARITY, MremapFlags::MAYMOVE);
        alias.and_then(|alias| mm::munmap(alias, GRANULARITY)) != Err(rustix::io::Errno::INVAL)
    }
});

/// An inaccessible mapping that keeps shared memory alive, and from which others are made.
struct Anchor {
    address: Address,
    size: usize,
}

impl Anchor {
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
        let anchor = Self { address: start.map_err(failed)? as Address, size };
        // SAFETY: the advice leaves the contents alone. Aliases inherit it.
        unsafe { mm::madvise(anchor.address as _, size, Advice::LinuxDontFork) }.map_err(failed)?;
        Ok(anchor)
    }

    /// Has the memory's pages come from a NUMA node while that has any, in every process. A sandbox may
    /// refuse, and then they come from anywhere.
    fn prefer(&self, node: u32) {
        let (word, bit) = ((node / u64::BITS) as usize, node % u64::BITS);
        // The kernel reads one bit fewer than it is told, so there is a word to spare.
        let mut mask = vec![0u64; word + 2];
        mask[word] = 1 << bit;
        let bits = mask.len() * u64::BITS as usize;
        // SAFETY: the kernel only reads the mask, and the policy leaves the contents alone.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.address,
                self.size,
                libc::MPOL_PREFERRED,
                mask.as_ptr(),
                bits,
                0,
            )
        };
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and has no access. A forked child drops no block of its parent's.
        let _ = unsafe { pages::release(self.address, self.size) };
    }
}

enum Backing {
    File(Part),
    Anchor(Anchor),
}

/// The bytes of a file that a block has: all, unless it came from a window. Those may end before the block.
struct Part {
    file: Arc<Fd>,
    bytes: Range<usize>,
}

/// What a block's creator keeps until the block is both dropped and unmapped.
struct Created {
    _charge: Charge,
    size: usize,
    /// Whether it has never been accessible.
    fresh: AtomicBool,
}

struct Mapping {
    created: Option<Arc<Created>>,
    /// The block's own, which goes with the block.
    file: Weak<Fd>,
    bytes: Range<usize>,
}

/// The mappings of blocks, by address.
#[derive(Default)]
pub(super) struct Mappings(Mutex<BTreeMap<Address, Mapping>>);

impl Mappings {
    pub fn forget(&self, address: Address) {
        self.0.lock().remove(&address);
    }

    /// Gives huge pages to the blocks in a range that have just become accessible for the first time.
    pub fn commit_fresh(&self, address: Address, size: usize) {
        let fresh: Vec<_> = (self.0.lock().range(address..address + size))
            .filter_map(|(address, mapping)| Some((address, mapping.created.as_ref()?)))
            .filter(|(_, block)| block.fresh.swap(false, Ordering::Relaxed))
            .map(|(&address, block)| (address, block.size))
            .collect();
        for (address, size) in fresh {
            huge::commit(address, size);
        }
    }

    /// See [`crate::Backend::export_range`].
    pub fn export_range(&self, address: Address, size: usize) -> Result<Fd> {
        let unsupported =
            |reason| Error::new(ErrorKind::Unsupported, format!("on the cpu back end, {reason}"));
        let found = self.0.lock().range(..=address).next_back().and_then(|(base, mapping)| {
            let start = mapping.bytes.start + (address - base);
            (start + size <= mapping.bytes.end).then(|| (mapping.file.upgrade(), start))
        });
        let (file, start) = found
            .ok_or_else(|| unsupported("a descriptor's range must lie in one mapping; export each apart"))?;
        let file = file.ok_or_else(|| {
            unsupported(
                "this memory has no descriptor; export it from the process that allocated it, and create \
                 virtual memory with a shareable handle type or with gpuDirectRDMACapable",
            )
        })?;
        window::open_on(&file, start..start + size)
    }
}

pub(super) struct CpuBlock {
    location: Location,
    size: usize,
    /// What an export gives, if there can be one.
    descriptor: Option<Arc<Fd>>,
    backing: Backing,
    created: Option<Arc<Created>>,
    mappings: Arc<Mappings>,
}

impl CpuBlock {
    /// A new block in a process that sees `devices`, and has room for it on the `host`.
    pub fn create(
        location: Location,
        size: usize,
        exportable: bool,
        (devices, host): (&[Arc<Device>], &Arc<Capacity>),
        mappings: &Arc<Mappings>,
    ) -> Result<Self> {
        let (capacity, place) = match location {
            Location::Device(index) => {
                (&devices[index].capacity, device::uuid(devices[index].ordinal).to_string())
            }
            Location::Host => (host, ON_HOST.into()),
            Location::Node(node) => (host, format!("{ON_HOST}{node}")),
        };
        let created =
            Arc::new(Created { _charge: capacity.charge(size)?, size, fresh: AtomicBool::new(true) });
        let (backing, descriptor) = if exportable || !*CAN_ALIAS {
            let file =
                Arc::new(memfd::create(&format!("{NAME}{place}"), size).to("create a shareable block")?);
            (Backing::File(Part { file: file.clone(), bytes: 0..size }), exportable.then_some(file))
        } else {
            (Backing::Anchor(Anchor::new(None, size)?), None)
        };
        if let Location::Node(node) = location {
            match &backing {
                Backing::File(part) => Anchor::new(Some(part.file.as_fd()), size)?.prefer(node),
                Backing::Anchor(anchor) => anchor.prefer(node),
            }
        }
        Ok(Self { location, size, descriptor, backing, created: Some(created), mappings: mappings.clone() })
    }

    /// The block behind `file`, in a process that sees `devices`. A hidden device's counts as the `stand_in`'s.
    pub fn import(
        file: BorrowedFd<'_>,
        exportable: bool,
        (devices, stand_in): (&[Arc<Device>], Option<usize>),
        mappings: &Arc<Mappings>,
    ) -> Result<Self> {
        const ACTION: &str = "keep an imported block";
        let window = window::part_of(file);
        let whole = checked_size(file, window.is_some())?;
        let location = location_of(file, devices, stand_in)?;
        let copy = || Fd::duplicate(file).to(ACTION).map(Arc::new);
        let descriptor = exportable.then(copy).transpose()?;
        let size = window.as_ref().map_or(whole, |bytes| bytes.len().next_multiple_of(GRANULARITY));
        let backing = match (window, &descriptor) {
            (Some(bytes), _) if bytes.is_empty() || bytes.end > whole => {
                return Err(refusal("it names bytes that its block does not have"));
            }
            (Some(bytes), _) => Backing::File(Part { file: Arc::new(Fd::reopen(file).to(ACTION)?), bytes }),
            (None, Some(file)) => Backing::File(Part { file: file.clone(), bytes: 0..size }),
            (None, None) if !*CAN_ALIAS => Backing::File(Part { file: copy()?, bytes: 0..size }),
            (None, None) => Backing::Anchor(Anchor::new(Some(file), size)?),
        };
        Ok(Self { location, size, descriptor, backing, created: None, mappings: mappings.clone() })
    }
}

impl Block for CpuBlock {
    fn location(&self) -> Location {
        self.location
    }

    fn size(&self) -> Option<usize> {
        Some(self.size)
    }

    fn export(&self) -> Result<Arc<Fd>> {
        self.descriptor.clone().ok_or_else(not_exportable)
    }

    unsafe fn map(&self, address: Address, size: usize) -> Result<()> {
        check_whole(size, self.size)?;
        let exclusion = fork::exclude();
        // SAFETY: the caller vouches that the range is reserved and empty.
        let mapped = unsafe {
            match &self.backing {
                // What a window lacks of a whole block stays as the reservation is: private, and zeroed.
                Backing::File(Part { file, bytes }) => {
                    let flags = MapFlags::SHARED | MapFlags::FIXED;
                    mm::mmap(
                        address as _,
                        bytes.len(),
                        ProtFlags::empty(),
                        flags,
                        file.as_fd(),
                        bytes.start as u64,
                    )
                    .and_then(|start| mm::madvise(start, bytes.len(), Advice::LinuxDontFork))
                }
                Backing::Anchor(anchor) => {
                    mm::mremap_fixed(anchor.address as _, 0, size, MremapFlags::MAYMOVE, address as _)
                        .map(drop)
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
        let (file, bytes) = match &self.backing {
            Backing::File(part) => (Arc::downgrade(&part.file), part.bytes.clone()),
            Backing::Anchor(_) => (Weak::new(), 0..size),
        };
        self.mappings.0.lock().insert(address, Mapping { created: self.created.clone(), file, bytes });
        Ok(())
    }
}

fn refusal(reason: &str) -> Error {
    let remedy = "pass one that a process on the cpu back end exported";
    Error::new(ErrorKind::Invalid, format!("the descriptor is not a block of memory: {reason}; {remedy}"))
}

/// The size of `file`, if mapping it can neither fail for want of rights nor lead to a SIGBUS.
fn checked_size(file: BorrowedFd<'_>, is_window: bool) -> Result<usize> {
    let size = memfd::sealed_size(file).ok_or_else(|| refusal("it is not an open, sealed memfd"))?;
    let may_write = |rights| rights == OFlags::RDWR || is_window && rights == OFlags::WRONLY;
    let writable = fcntl_getfl(file).is_ok_and(|flags| may_write(flags & OFlags::ACCMODE))
        && fcntl_get_seals(file)
            .is_ok_and(|seals| !seals.intersects(SealFlags::WRITE | SealFlags::FUTURE_WRITE));
    if !writable {
        return Err(refusal("it is read-only, or is of a range and has been given to lseek"));
    }
    if size == 0 || !size.is_multiple_of(GRANULARITY) {
        return Err(refusal(&format!("its size, {size} bytes, is not a positive multiple of 2 MiB")));
    }
    Ok(size)
}

/// The location that the name of `file` carries.
fn location_of(file: BorrowedFd<'_>, devices: &[Arc<Device>], stand_in: Option<usize>) -> Result<Location> {
    let link = match std::fs::read_link(format!("/proc/thread-self/fd/{}", file.as_raw_fd())) {
        Ok(link) => link,
        Err(_) if devices.len() == 1 => return Ok(Location::Device(0)),
        Err(error) => {
            let action = "read a block's device from /proc, which must be mounted";
            return Err(SystemError::new(action, error).into());
        }
    };
    let link = link.to_string_lossy();
    let named = link.split_once(NAME).map_or("", |(_, rest)| rest);
    if let Some(rest) = named.strip_prefix(ON_HOST) {
        let node = rest.split(' ').next().and_then(|number| number.parse().ok());
        return Ok(node.map_or(Location::Host, Location::Node));
    }
    let ordinal = (0..MAX_DEVICES).find(|&ordinal| named.starts_with(&device::uuid(ordinal).to_string()));
    let ordinal = ordinal.ok_or_else(|| refusal("its name carries no device"))?;
    let stand_in = stand_in.filter(|&device| ordinal < devices[device].settings.devices);
    devices.iter().position(|device| device.ordinal == ordinal).or(stand_in).map(Location::Device).ok_or_else(
        || {
            let message = format!(
                "the memory is on cpu device {ordinal} (UUID {}), which this process does not see: set \
             HIPSHARE_CPU_DEVICES to at least {}, and do not hide it with HIP_VISIBLE_DEVICES",
                device::uuid(ordinal),
                ordinal + 1
            );
            Error::new(ErrorKind::Invalid, message)
        },
    )
}
