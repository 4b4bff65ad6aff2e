//! Pinned, managed and registered memory.

use std::ops::Range;

use hipshare_backend::{Address, HostKind};

use super::sizes::LARGEST_ALLOCATION;
use super::{Located, Memory, MemoryKind, Region};
use crate::{Result, Runtime, ensure, error};

impl Memory {
    /// The host memory of one of these kinds that starts at `address`.
    fn single(&self, address: Address, kinds: &[MemoryKind]) -> Option<Located> {
        match self.regions.get(&address)? {
            (_, Region::Single(located)) if kinds.contains(&located.kind) => Some(*located),
            _ => None,
        }
    }

    /// Checks that a range overlaps no region, unless it is the one that starts at `allowed`.
    fn check_vacant(&self, range: Range<Address>, allowed: Option<Address>) -> Result<()> {
        let last = self.regions.range(..range.end).next_back();
        ensure!(
            last.is_none_or(|(&start, &(size, _))| start + size <= range.start || Some(start) == allowed),
            HostMemoryAlreadyRegistered,
            "{} bytes at {:#x} overlap memory that is registered or came from the runtime",
            range.len(),
            range.start
        );
        Ok(())
    }

    fn add_single(&mut self, located: Located) {
        self.regions.insert(located.base, (located.size, Region::Single(located)));
    }
}

const ALLOCATED: &[MemoryKind] = &[MemoryKind::Pinned, MemoryKind::Managed];

impl Runtime {
    /// Memory that the host and the devices all reach. Size 0 gives address 0. `flags` are only kept.
    pub fn allocate_host(
        &'static self,
        device: usize,
        size: usize,
        kind: HostKind,
        flags: u32,
    ) -> Result<Address> {
        self.forbid_during_capture("allocating host memory")?;
        if size == 0 {
            return Ok(0);
        }
        ensure!(size <= LARGEST_ALLOCATION, OutOfMemory, "cannot allocate {size} bytes: the limit is 1 TiB");
        let address = self.backend.allocate_host(device, size, kind)?;
        let kind = if kind == HostKind::Pinned { MemoryKind::Pinned } else { MemoryKind::Managed };
        let mut memory = self.memory();
        // Ordinary memory that was here may have been given advice, and nothing tells when that is freed.
        memory.hints.clear(address, size);
        memory.add_single(Located { flags, ..Located::new(kind, address, size, device) });
        Ok(address)
    }

    pub(crate) fn is_host_allocation(&'static self, address: Address) -> bool {
        self.memory().single(address, ALLOCATED).is_some()
    }

    /// Waits for the devices, and frees the result of [`Self::allocate_host`].
    pub fn free_host(&'static self, address: Address) -> Result<()> {
        self.forbid_during_capture("freeing host memory")?;
        if address == 0 {
            return Ok(());
        }
        let unknown =
            || error!(InvalidValue, "{address:#x} is not the start of live memory from hipHostMalloc");
        self.retire_single(address, ALLOCATED, unknown, |Located { kind, size, device, .. }| {
            let kind = if kind == MemoryKind::Pinned { HostKind::Pinned } else { HostKind::Managed };
            // SAFETY: these are the allocation's arguments, and the devices have been waited for.
            unsafe { self.backend.free_host(device, address, size, kind) }
        })
    }

    /// Pins the program's own memory. `flags` are only kept. As in HIP, an address may be registered again:
    /// the program may have freed what was there, so the earlier registration is undone.
    ///
    /// # Safety
    /// The range stays mapped until [`Self::unregister_host`].
    pub unsafe fn register_host(
        &'static self,
        device: usize,
        address: Address,
        size: usize,
        flags: u32,
    ) -> Result<()> {
        let end = address.checked_add(size).filter(|_| address != 0 && size != 0);
        let end =
            end.ok_or_else(|| error!(InvalidValue, "{size} bytes at {address:#x} are no range to register"))?;
        self.forbid_during_capture("registering host memory")?;
        crate::copy::check_mapped(address, size)?;
        if self.memory().single(address, &[MemoryKind::Registered]).is_some() {
            self.memory().check_vacant(address..end, Some(address))?;
            self.unregister_host(address)?;
        }
        let _growth = self.growth.lock();
        self.memory().check_vacant(address..end, None)?;
        // SAFETY: the caller's promise.
        let device_base = unsafe { self.backend.register_host(device, address, size)? };
        self.memory().add_single(Located {
            flags,
            device_base,
            ..Located::new(MemoryKind::Registered, address, size, device)
        });
        Ok(())
    }

    /// Waits for the devices, and undoes [`Self::register_host`].
    pub fn unregister_host(&'static self, address: Address) -> Result<()> {
        self.forbid_during_capture("unregistering host memory")?;
        ensure!(address != 0, InvalidValue, "the pointer to unregister is null");
        let unknown = || {
            error!(
                HostMemoryNotRegistered,
                "{address:#x} is not the start of a range given to hipHostRegister"
            )
        };
        self.retire_single(address, &[MemoryKind::Registered], unknown, |located| {
            // SAFETY: it starts a registered range, and the devices have been waited for.
            unsafe { self.backend.unregister_host(located.device, address) }
        })
    }

    fn retire_single(
        &'static self,
        address: Address,
        kinds: &[MemoryKind],
        unknown: impl Fn() -> crate::Error,
        undo: impl FnOnce(Located) -> hipshare_backend::Result<()>,
    ) -> Result<()> {
        self.memory().single(address, kinds).ok_or_else(&unknown)?;
        self.drain_devices()?;
        let mut memory = self.memory();
        let located = memory.single(address, kinds).ok_or_else(&unknown)?;
        memory.regions.remove(&address);
        if located.is_managed() {
            memory.hints.clear(address, located.size);
        }
        drop(memory);
        Ok(undo(located).inspect_err(|_| self.memory().add_single(located))?)
    }
}
