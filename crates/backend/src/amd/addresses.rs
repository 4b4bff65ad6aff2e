//! Reservations, and what is mapped in them.
//!
//! HIP ignores a reservation's alignment, and cannot pin the host's memory inside one of its own. So a reservation
//! starts as the kernel's, and is handed to HIP when a GPU's memory is first mapped in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hipshare_os::sync::RwLock;

use super::mapping::DeviceMapping;
use super::memory::Memory;
use super::status::{call, dispose, fetch};
use super::{cleaner, device, host};
use crate::cpu::Cpu;
use crate::executor::Ticket;
use crate::{Access, Address, Backend, Block, Error, ErrorKind, Result, pages};

/// For a moment a range that changes hands is nobody's. The kernel gives out none of these addresses by itself, so no
/// other thread takes it meanwhile.
const QUIET: std::ops::Range<Address> = 0x2000_0000_0000..0x2a00_0000_0000;

struct Reservation {
    size: usize,
    is_hips: bool,
    /// The cleaner's last job in it.
    cleaning: Ticket,
}

#[derive(Clone)]
enum Mapping {
    Device(Arc<DeviceMapping>),
    Host { host: &'static Cpu, size: usize },
}

struct Table {
    reservations: BTreeMap<Address, Reservation>,
    mappings: BTreeMap<Address, Mapping>,
}

static TABLE: RwLock<Table> = RwLock::new(Table { reservations: BTreeMap::new(), mappings: BTreeMap::new() });

impl Mapping {
    fn size(&self) -> usize {
        match self {
            Self::Device(mapping) => mapping.memory.size,
            Self::Host { size, .. } => *size,
        }
    }
}

impl Table {
    fn reservation(&mut self, address: Address) -> (Address, &mut Reservation) {
        let found = self.reservations.range_mut(..=address).next_back();
        found.map(|(&base, reservation)| (base, reservation)).expect("the address is in a reservation")
    }
}

pub(super) fn reserve(size: usize, alignment: usize, hint: Address) -> Result<Address> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let room = size.saturating_add(alignment);
    let quiet = || (QUIET.start + NEXT.fetch_add(room, Relaxed) % QUIET.len()).next_multiple_of(alignment);
    // The addresses come round again, and then some are in use.
    let choices = std::iter::repeat_with(quiet).take(if room < QUIET.len() { 64 } else { 0 });
    let chosen = [hint].into_iter().chain(choices).find(|&at| at != 0 && pages::reserve_at(at, size));
    let address = chosen.map_or_else(|| pages::reserve(size, alignment, 0), Ok)?;
    TABLE.write().reservations.insert(address, Reservation { size, is_hips: false, cleaning: 0 });
    Ok(address)
}

/// # Safety
/// As for [`crate::Backend::unreserve`].
pub(super) unsafe fn unreserve(address: Address, size: usize) -> Result<()> {
    let release = move || {
        let removed = TABLE.write().reservations.remove(&address);
        // SAFETY: as the caller promises.
        unsafe {
            match removed.is_some_and(|reservation| reservation.is_hips) {
                true => dispose(|driver| (driver.hipMemAddressFree)(address, size)),
                false => drop(pages::release(address, size)),
            }
        }
    };
    let cleaning = TABLE.write().reservation(address).1.cleaning;
    if cleaner::has_reached(cleaning) {
        release();
        return Ok(());
    }
    cleaner::start(device::gpu(0), release).map(drop)
}

/// Makes the reservation around `address` HIP's, or the kernel's, and waits until what was unmapped in it has gone.
fn prepare(address: Address, for_hip: bool) -> Result<()> {
    let cleaning = TABLE.write().reservation(address).1.cleaning;
    cleaner::wait_for(cleaning);
    let mut table = TABLE.write();
    let (base, &mut Reservation { size, is_hips, .. }) = table.reservation(address);
    if is_hips == for_hip {
        return Ok(());
    }
    if table.mappings.range(base..base + size).next().is_some() {
        let message = "on the amd back end one reservation cannot have both a GPU's memory and the host's; reserve \
                       addresses for each";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // SAFETY: the range is ours and empty, and ends as a reservation again.
    unsafe {
        if for_hip {
            pages::release(base, size)?;
            let given = fetch("reserve addresses", |driver, out| {
                (driver.hipMemAddressReserve)(out, size, 0, base, 0)
            });
            if given.as_ref().ok() != Some(&base) {
                take_back(base, size)?;
                let elsewhere = given?;
                dispose(|driver| (driver.hipMemAddressFree)(elsewhere, size));
                return Err(Error::new(
                    ErrorKind::OutOfMemory,
                    format!("AMD's runtime cannot map at {base:#x}"),
                ));
            }
        } else {
            call(|driver| (driver.hipMemAddressFree)(base, size)).check("release addresses")?;
            take_back(base, size)?;
        }
    }
    table.reservation(address).1.is_hips = for_hip;
    Ok(())
}

fn take_back(base: Address, size: usize) -> Result<()> {
    let lost = || Error::new(ErrorKind::System, format!("another thread took the addresses at {base:#x}"));
    pages::reserve_at(base, size).then_some(()).ok_or_else(lost)
}

/// # Safety
/// As for [`crate::Block::map`].
pub(super) unsafe fn map_device(memory: &Arc<Memory>, address: Address) -> Result<()> {
    prepare(address, true)?;
    // SAFETY: the caller's promise.
    let mapping = unsafe { memory.map(address).map(|()| DeviceMapping::new(memory.clone(), address))? };
    TABLE.write().mappings.insert(address, Mapping::Device(Arc::new(mapping)));
    Ok(())
}

/// Every processor can use it at once, since it is pinned now.
///
/// # Safety
/// As for [`crate::Block::map`].
pub(super) unsafe fn map_host(
    host: &'static Cpu,
    block: &dyn Block,
    address: Address,
    size: usize,
) -> Result<()> {
    prepare(address, false)?;
    device::gpu(0).prepare();
    // SAFETY: the caller's promise, and nothing uses the mapping until this returns.
    unsafe {
        block.map(address, size)?;
        let pinned = host
            .set_access(address, size, &[], None, Access::ReadWrite)
            .and_then(|()| host::register(device::gpu(0), address, size))
            .inspect_err(|_| drop(host.unmap(address, size)))?;
        TABLE.write().mappings.insert(address, Mapping::Host { host, size });
        if pinned != address {
            unmap(address)?;
            let message = "shareable host memory needs amdgpu's shared virtual memory, which this kernel lacks or \
                           HSA_USE_SVM=0 turns off; use a GPU's memory";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}

/// # Safety
/// As for [`crate::Backend::unmap`].
pub(super) unsafe fn unmap(address: Address) -> Result<()> {
    let mut table = TABLE.write();
    let mapping = table.mappings[&address].clone();
    let gpu = if let Mapping::Device(mapping) = &mapping { mapping.owner() } else { device::gpu(0) };
    // SAFETY: the caller's promise, and the reservation stays as it is until the job has run.
    let job = cleaner::start(gpu, move || unsafe {
        match mapping {
            Mapping::Device(mapping) => mapping.memory.unmap(address),
            Mapping::Host { host, size } => {
                drop(host::unregister(address).and_then(|()| host.unmap(address, size)))
            }
        }
    })?;
    let removed = table.mappings.remove(&address);
    table.reservation(address).1.cleaning = job.ticket;
    drop((table, removed));
    job.wait_if_soon();
    Ok(())
}

/// # Safety
/// As for [`crate::Backend::set_access`].
pub(super) unsafe fn set_access(
    address: Address,
    size: usize,
    changes: &[(usize, Access)],
    widest: Access,
) -> Result<()> {
    let mappings: Vec<_> =
        TABLE.read().mappings.range(address..address + size).map(|(&at, it)| (at, it.clone())).collect();
    mappings.iter().try_for_each(|(at, mapping)| match mapping {
        Mapping::Device(mapping) => {
            changes.iter().try_for_each(|&(device, access)| mapping.set_access(device::gpu(device), access))
        }
        // The GPUs follow the host's page table. amdkfd stops all of a process's queues while it cannot read a
        // page that is pinned.
        // SAFETY: the caller's promise.
        Mapping::Host { host, size } => unsafe {
            host.set_access(*at, *size, &[], None, widest.max(Access::Read))
        },
    })
}

/// The rest of the allocation that an address is in, as far as we know it.
pub(super) struct Piece {
    /// `usize::MAX` outside our mappings.
    pub left: usize,
    pub mapping: Option<Arc<DeviceMapping>>,
}

pub(super) fn piece_at(address: Address) -> Piece {
    let table = TABLE.read();
    match table
        .mappings
        .range(..=address)
        .next_back()
        .filter(|(base, mapping)| address - *base < mapping.size())
    {
        Some((base, mapping)) => Piece {
            left: base + mapping.size() - address,
            mapping: if let Mapping::Device(mapping) = mapping { Some(mapping.clone()) } else { None },
        },
        None => Piece { left: usize::MAX, mapping: None },
    }
}

/// Whether an address is in one of our reservations, where HIP may still know of what has been unmapped.
pub(super) fn is_reserved(address: Address) -> bool {
    let table = TABLE.read();
    table.reservations.range(..=address).next_back().is_some_and(|(base, it)| address - base < it.size)
}
