//! Virtual memory: reservations, physical memory, and the mappings between them.
//!
//! The kernel and the driver count references to physical memory across processes, so sharing it
//! needs no ledger: it lasts until the last handle, mapping and descriptor are gone.

mod report;

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use hipshare_backend::{Access, Address, Block, ErrorKind, GRANULARITY};

use super::{Located, MemoryKind, Region};
use crate::error::Context;
use crate::handle::{Handled, Table, handle};
use crate::{Result, Runtime, bail, ensure, error};

handle!(
    /// Names physical memory.
    PhysicalHandle for Physical, 0x53, "memory handle", InvalidValue
);

pub(crate) struct Physical {
    block: Box<dyn Block>,
    shareable: bool,
    imported: bool,
    exported: bool,
    /// How many more times it may be released.
    references: usize,
    mappings: usize,
}

struct Mapping {
    size: usize,
    physical: PhysicalHandle,
    device: usize,
    /// One element for each device.
    access: Vec<Access>,
    note: super::Note,
}

impl Mapping {
    fn widest(&self, changes: &[(usize, Access)]) -> Access {
        let changed =
            |device| changes.iter().rev().find(|(listed, _)| *listed == device).map(|(_, access)| *access);
        self.access
            .iter()
            .enumerate()
            .map(|(device, &now)| changed(device).unwrap_or(now))
            .max()
            .unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct VirtualMemory {
    physical: Table<PhysicalHandle, Physical>,
    /// Each reservation's size, by its start.
    reservations: BTreeMap<Address, usize>,
    mappings: BTreeMap<Address, Mapping>,
}

impl VirtualMemory {
    /// Physical memory that the program has not released.
    fn held(&mut self, handle: PhysicalHandle) -> Result<&mut Physical> {
        Some(self.physical.get_mut(handle)?)
            .filter(|physical| physical.references > 0)
            .ok_or_else(|| Physical::unknown(handle.0))
    }

    /// Removes physical memory that has no reference and no mapping.
    fn sweep(&mut self, handle: PhysicalHandle) -> Option<Physical> {
        let unused =
            self.physical.get(handle).is_ok_and(|physical| physical.references + physical.mappings == 0);
        unused.then(|| self.physical.remove(handle).ok())?
    }

    fn mapping_around(&self, address: Address) -> Result<(Address, &Mapping)> {
        match self.mappings.range(..=address).next_back() {
            Some((&start, mapping)) if address - start < mapping.size => Ok((start, mapping)),
            _ => bail!(
                InvalidValue,
                "nothing is mapped at {address:#x}; map memory there with hipMemMap first"
            ),
        }
    }

    /// The starts of the whole, adjacent mappings that make up a range.
    fn tiling(&self, address: Address, size: usize) -> Result<Vec<Address>> {
        ensure!(size != 0, InvalidValue, "the size is 0; give that of one or more mappings");
        let (mut starts, mut covered) = (Vec::new(), 0);
        while covered < size {
            let (start, mapping) = self.mapping_around(address + covered)?;
            ensure!(
                start == address + covered && mapping.size <= size - covered,
                InvalidValue,
                "{size} bytes at {address:#x} cover only part of the {} mapped at {start:#x}; name whole mappings",
                mapping.size
            );
            starts.push(start);
            covered += mapping.size;
        }
        Ok(starts)
    }

    pub(crate) fn locate(&self, address: Address) -> Result<Located> {
        let (start, mapping) = self.mapping_around(address)?;
        Ok(Located {
            note: mapping.note,
            ..Located::new(MemoryKind::Virtual, start, mapping.size, mapping.device)
        })
    }

    /// The note of the mapping that starts at `address`.
    pub(super) fn note(&mut self, address: Address) -> Option<&mut super::Note> {
        self.mappings.get_mut(&address).map(|mapping| &mut mapping.note)
    }

    /// Checks that `device` can copy `size` bytes at `address`: that it has the access, or that the
    /// memory's own device has it and can do the copy on its behalf.
    pub(crate) fn check_access(
        &self,
        address: Address,
        size: usize,
        device: usize,
        needed: Access,
    ) -> Result<()> {
        let mut at = address;
        while at - address < size {
            let (start, mapping) = self.mapping_around(at)?;
            let granted = mapping.access[device].max(mapping.access[mapping.device]);
            ensure!(
                granted >= needed,
                InvalidValue,
                "device {device} has access {granted:?} to the memory at {at:#x} and needs {needed:?}; grant it with hipMemSetAccess"
            );
            at = start + mapping.size;
        }
        Ok(())
    }
}

fn check_size(size: usize) -> Result<()> {
    let sound = size != 0 && size.is_multiple_of(GRANULARITY);
    ensure!(
        sound,
        InvalidValue,
        "the size {size} is not a positive multiple of the granularity, {GRANULARITY}"
    );
    Ok(())
}

impl Runtime {
    /// Reserves addresses. `alignment` is 0 or a power of two, and `hint` is only that.
    pub fn reserve(&'static self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        check_size(size)?;
        ensure!(
            alignment == 0 || alignment.is_power_of_two(),
            InvalidValue,
            "the alignment {alignment} is not a power of two"
        );
        let alignment = alignment.max(GRANULARITY);
        ensure!(
            size.max(alignment) < 1 << 47,
            OutOfMemory,
            "the address space has no room for {size} bytes aligned to {alignment}"
        );
        let mut tables = self.virtual_memory.lock();
        let address =
            self.backend.reserve(size, alignment, if hint.is_multiple_of(alignment) { hint } else { 0 })?;
        tables.reservations.insert(address, size);
        self.memory().regions.insert(address, (size, Region::Reservation));
        Ok(address)
    }

    /// Gives back a whole reservation that has nothing mapped in it.
    pub fn unreserve(&'static self, address: Address, size: usize) -> Result<()> {
        let mut tables = self.virtual_memory.lock();
        let Some(&reserved) = tables.reservations.get(&address) else {
            bail!(
                InvalidValue,
                "{address:#x} is not the start of a live reservation from hipMemAddressReserve"
            );
        };
        ensure!(
            size == reserved,
            InvalidValue,
            "the reservation at {address:#x} has {reserved} bytes, not {size}"
        );
        if let Some((start, _)) = tables.mappings.range(address..address + size).next() {
            bail!(InvalidValue, "memory is still mapped at {start:#x}; unmap it with hipMemUnmap first");
        }
        // The addresses may be anyone's as soon as the back end has them.
        self.memory().regions.remove(&address);
        // SAFETY: it is one whole, empty reservation.
        let freed = unsafe { self.backend.unreserve(address, size) };
        freed.inspect_err(|_| _ = self.memory().regions.insert(address, (size, Region::Reservation)))?;
        tables.reservations.remove(&address);
        Ok(())
    }

    /// New physical memory.
    pub fn create_physical(
        &'static self,
        device: usize,
        size: usize,
        shareable: bool,
    ) -> Result<PhysicalHandle> {
        check_size(size)?;
        let total = self.info(device).total_memory;
        ensure!(size <= total, OutOfMemory, "cannot create {size} bytes: device {device} has {total} in all");
        let block = match self.backend.create_block(device, size, shareable) {
            Err(error) if matches!(error.kind, ErrorKind::OutOfMemory | ErrorKind::OutOfDescriptors) => {
                self.yield_memory(device);
                self.backend.create_block(device, size, shareable)
            }
            made => made,
        };
        Ok(self.add_physical(block?, shareable, false))
    }

    fn add_physical(&self, block: Box<dyn Block>, shareable: bool, imported: bool) -> PhysicalHandle {
        self.devices[block.device()].in_use.store(true, Relaxed);
        let physical = Physical { block, shareable, imported, exported: false, references: 1, mappings: 0 };
        self.virtual_memory.lock().physical.insert(physical)
    }

    /// A descriptor for physical memory, in the driver's own form, which the caller owns.
    pub fn export_physical(&self, handle: PhysicalHandle) -> Result<OwnedFd> {
        let mut tables = self.virtual_memory.lock();
        let physical = tables.held(handle)?;
        ensure!(
            physical.shareable,
            InvalidValue,
            "this memory cannot be exported; create it with requestedHandleTypes = hipMemHandleTypePosixFileDescriptor"
        );
        let descriptor = physical.block.export()?.give_away().to("duplicate a descriptor")?;
        physical.exported = true;
        Ok(descriptor)
    }

    /// A new handle for the physical memory behind a descriptor, which stays the caller's.
    pub fn import_physical(&self, descriptor: BorrowedFd<'_>) -> Result<PhysicalHandle> {
        Ok(self.add_physical(self.backend.import_block(descriptor, true)?, true, true))
    }

    /// The device that physical memory is on, and whether it can be exported.
    pub fn physical_properties(&self, handle: PhysicalHandle) -> Result<(usize, bool)> {
        self.virtual_memory.lock().held(handle).map(|physical| (physical.block.device(), physical.shareable))
    }

    /// Gives up one reference. Mappings keep the memory.
    pub fn release_physical(&self, handle: PhysicalHandle) -> Result<()> {
        let mut tables = self.virtual_memory.lock();
        tables.held(handle)?.references -= 1;
        let unused = tables.sweep(handle);
        drop(tables);
        drop(unused);
        Ok(())
    }

    /// One more reference to the physical memory that is mapped around `address`.
    pub fn retain_physical(&self, address: Address) -> Result<PhysicalHandle> {
        let mut tables = self.virtual_memory.lock();
        let handle = tables.mapping_around(address)?.1.physical;
        tables.physical.get_mut(handle)?.references += 1;
        Ok(handle)
    }

    /// Maps the whole of physical memory into a reservation, with no access.
    pub fn map(&self, address: Address, size: usize, handle: PhysicalHandle) -> Result<()> {
        check_size(size)?;
        let mut tables = self.virtual_memory.lock();
        let reservation = tables.reservations.range(..=address).next_back();
        let room = reservation.and_then(|(start, reserved)| (start + reserved).checked_sub(address));
        ensure!(
            address.is_multiple_of(GRANULARITY) && room.is_some_and(|room| size <= room),
            InvalidValue,
            "{size} bytes at {address:#x} are not an aligned part of one reservation from hipMemAddressReserve"
        );
        if let Some((start, mapping)) = tables.mappings.range(..address + size).next_back() {
            ensure!(
                start + mapping.size <= address,
                InvalidValue,
                "memory is mapped at {start:#x} already; unmap it first"
            );
        }
        let physical = tables.held(handle)?;
        if let Some(whole) = physical.block.size() {
            ensure!(
                size == whole,
                InvalidValue,
                "the memory has {whole} bytes and is mapped whole, so {size} is wrong"
            );
        }
        // SAFETY: the range is in one reservation, and empty.
        unsafe { physical.block.map(address, size)? };
        physical.mappings += 1;
        let (device, access) = (physical.block.device(), vec![Access::None; self.device_count()]);
        tables
            .mappings
            .insert(address, Mapping { size, physical: handle, device, access, note: Default::default() });
        Ok(())
    }

    /// Removes whole, adjacent mappings, once the streams have finished their kernels and copies.
    pub fn unmap(&self, address: Address, size: usize) -> Result<()> {
        self.virtual_memory.lock().tiling(address, size)?;
        self.finish_memory_work()?;
        // SAFETY: the work has just been waited for.
        unsafe { self.unmap_unused(address, size) }
    }

    /// [`Self::unmap`] without the wait.
    ///
    /// # Safety
    /// No unfinished work uses the range.
    pub unsafe fn unmap_unused(&self, address: Address, size: usize) -> Result<()> {
        let mut tables = self.virtual_memory.lock();
        let starts = tables.tiling(address, size)?;
        for (count, start) in starts.iter().enumerate() {
            // SAFETY: it is one whole mapping, and the work that could use it is done.
            let unmapped = unsafe { self.backend.unmap(*start, tables.mappings[start].size) };
            unmapped.inspect_err(|_| {
                starts[..count].iter().for_each(|&start| drop(self.remap(&tables, start)))
            })?;
        }
        for start in starts {
            let physical = tables.mappings[&start].physical;
            tables.mappings.remove(&start);
            tables.physical.get_mut(physical)?.mappings -= 1;
            tables.sweep(physical);
        }
        Ok(())
    }

    /// Puts back a mapping that the tables still list, so that a failed unmap can be repeated.
    fn remap(&self, tables: &VirtualMemory, start: Address) -> Result<()> {
        let mapping = &tables.mappings[&start];
        let access = super::slab::granted(&mapping.access);
        // SAFETY: the range is reserved, and has just been unmapped whole.
        unsafe {
            tables.physical.get(mapping.physical)?.block.map(start, mapping.size)?;
            Ok(self.backend.set_access(start, mapping.size, &access, mapping.widest(&[]))?)
        }
    }

    /// Waits for the streams whose queued work could touch memory that is about to be taken away.
    fn finish_memory_work(&self) -> Result<()> {
        self.streams.iter().filter(|stream| stream.has_memory_work()).try_for_each(|stream| stream.drain())
    }

    /// Changes what some devices may do with whole, adjacent mappings.
    pub fn set_access(&self, address: Address, size: usize, changes: &[(usize, Access)]) -> Result<()> {
        let narrows =
            |mapping: &Mapping| changes.iter().any(|&(device, access)| access < mapping.access[device]);
        let mut tables = self.virtual_memory.lock();
        if tables.tiling(address, size)?.iter().any(|start| narrows(&tables.mappings[start])) {
            hipshare_os::sync::MutexGuard::unlocked(&mut tables, || self.finish_memory_work())?;
        }
        let starts = tables.tiling(address, size)?;
        for (start, &(device, _)) in
            starts.iter().flat_map(|start| changes.iter().map(move |change| (start, change)))
        {
            self.check_reachable(device, tables.mappings[start].device)?;
        }
        let apply = |start: &Address, changes: &[(usize, Access)]| {
            let mapping = &tables.mappings[start];
            // SAFETY: it is one whole mapping.
            unsafe { self.backend.set_access(*start, mapping.size, changes, mapping.widest(changes)) }
        };
        for (count, start) in starts.iter().enumerate() {
            apply(start, changes).inspect_err(|_| {
                for start in &starts[..count] {
                    let before =
                        |&(device, _): &(usize, Access)| (device, tables.mappings[start].access[device]);
                    let _ = apply(start, &changes.iter().map(before).collect::<Vec<_>>());
                }
            })?;
        }
        for (_, mapping) in tables.mappings.range_mut(address..address + size) {
            changes.iter().for_each(|&(device, access)| mapping.access[device] = access);
        }
        Ok(())
    }

    /// What `device` may do with the mapping around `address`.
    pub fn access(&self, address: Address, device: usize) -> Result<Access> {
        let tables = self.virtual_memory.lock();
        let access = tables.mapping_around(address)?.1.access.get(device).copied();
        access.ok_or_else(|| error!(InvalidValue, "there is no device {device}"))
    }
}
