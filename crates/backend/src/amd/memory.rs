//! A GPU's physical memory, through HIP's virtual memory calls, and ROCr's where those fall short.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hipshare_os::sync::Mutex;
use hipshare_os::{Context as _, Fd, SystemError, fork};
use rustix::fs::{SeekFrom, seek};
use rustix::mm::{Advice, MprotectFlags, madvise, mprotect};

use super::device::{self, Gpu};
use super::loader::{self, Version};
use super::status::{Status, call, dispose, fetch};
use super::stream::{poll, poll_for};
use super::sys::{AllocationProperties, Driver, Handle, POSIX_DESCRIPTOR};
use super::{cleaner, helpers};
use crate::gpu::lack_of_descriptors;
use crate::{Address, Error, ErrorKind, GRANULARITY, Result, pages};

/// Before this, HIP may never free an import. Some release of 7.0 or 7.1 has the cure.
const IMPORTS_FREED: Version = Version(7, 2, 0);
/// ROCm 6.4.0 and 6.4.1, which free no memory that has been mapped (ROCm/hip 3781).
const NEVER_FREEING: std::ops::Range<Version> = Version(6, 4, 0)..Version(6, 4, 43484);
/// How long a shortage waits for memory that is being given back.
const SHORTAGE_PATIENCE: Duration = Duration::from_secs(2);

/// Held for every call that reads or changes ROCr's tables of handles and mappings, since some take no lock (6.3 to 7.2).
/// So too, no new handle takes the number of one that is about to be released twice. It comes before [`fork::exclude`].
pub(super) static TABLES: Mutex<()> = Mutex::new(());

/// Its mappings hold it, so it is released last.
pub(super) struct Memory {
    pub gpu: &'static Gpu,
    pub size: usize,
    handle: Handle,
    /// ROCr's handle, if HIP will not release that. It is learnt from a mapping.
    leaked: Option<OnceLock<Handle>>,
}

impl Memory {
    pub fn create(gpu: &'static Gpu, size: usize) -> Result<Arc<Self>> {
        const PINNED_ON_DEVICE: c_int = 1;
        let properties = AllocationProperties {
            kind: PINNED_ON_DEVICE,
            handle_types: POSIX_DESCRIPTOR,
            location_kind: PINNED_ON_DEVICE,
            device: gpu.index() as c_int,
            ..AllocationProperties::default()
        };
        let mut handle = Handle::NULL;
        let mut create = || {
            let _tables = TABLES.lock();
            // SAFETY: the runtime reads the properties and writes one handle.
            gpu.call(|driver| unsafe { (driver.hipMemCreate)(&mut handle, size, &properties, 0) })
        };
        let status = match create() {
            Status::OUT_OF_MEMORY if cleaner::catch_up(SHORTAGE_PATIENCE) => create(),
            status => status,
        };
        if status != Status::SUCCESS {
            return Err(status.error(&format!("allocate {size} bytes on device {}", gpu.index())));
        }
        let leaked = NEVER_FREEING.contains(&loader::loaded().version).then(OnceLock::new);
        Ok(Arc::new(Self { gpu, size, handle, leaked }))
    }

    pub fn import(file: BorrowedFd<'_>) -> Result<Arc<Self>> {
        let _tables = TABLES.lock();
        let gpu = owner_of(file)?;
        // A dma-buf has no position. It gives its size this way only.
        let size = seek(file, SeekFrom::End(0)).to("find the size of a block")? as usize;
        if !size.is_multiple_of(GRANULARITY) {
            return Err(refusal(format_args!("its size, {size} bytes, is not a multiple of 2 MiB")));
        }
        let handle = with_descriptor(file, |descriptor| {
            // SAFETY: the runtime checks the descriptor, and writes one handle.
            gpu.fetch("import a block", |driver, out| unsafe {
                (driver.hipMemImportFromShareableHandle)(out, descriptor, POSIX_DESCRIPTOR)
            })
        })?;
        let leaked = (loader::loaded().version < IMPORTS_FREED).then(OnceLock::new);
        Ok(Arc::new(Self { gpu, size, handle, leaked }))
    }

    /// A dma-buf of memory that this process created.
    pub fn export(&self) -> Result<Fd> {
        const ACTION: &str = "export a block";
        let (_tables, exclusion) = (TABLES.lock(), fork::exclude());
        // SAFETY: the handle is live, and the runtime writes a new descriptor, which is closed on exec.
        let file = unsafe {
            OwnedFd::from_raw_fd(fetch(ACTION, |driver, out| {
                (driver.hipMemExportToShareableHandle)(out, self.handle, POSIX_DESCRIPTOR, 0)
            })?)
        };
        Ok(Fd::adopt(file, &exclusion).to(ACTION)?)
    }

    /// Maps all of it, with no access.
    ///
    /// `hipMemMap` maps at once, and then waits for the null stream, so a helper calls it. The next call still
    /// waits, for that stream's lock. It reports success even if it has failed, so the mapping is looked for. All this
    /// holds from 6.3 to 7.2.
    ///
    /// # Safety
    /// The range lies in one of HIP's reservations, and has nothing mapped in it.
    pub unsafe fn map(self: &Arc<Self>, address: Address) -> Result<()> {
        // For a moment the runtime has a descriptor of the memory, and 7.2 a mapping that a child would inherit.
        const FORKS_WAIT: Duration = Duration::from_millis(100);
        const ACTION: &str = "map a block";
        check_descriptors(ACTION)?;
        self.gpu.prepare();
        let _tables = TABLES.lock();
        let (exclusion, returned) = (fork::exclude(), Arc::new(OnceLock::new()));
        let (memory, status) = (self.clone(), returned.clone());
        helpers::run(self.gpu, move || {
            // SAFETY: as the caller promises.
            let map =
                |driver: &Driver| unsafe { (driver.hipMemMap)(address, memory.size, 0, memory.handle, 0) };
            let _ = status.set(memory.gpu.call(map));
            Ok(())
        })?;
        let is_settled = || returned.get().is_some() || is_mapped(address);
        let _exclusion = poll_for(FORKS_WAIT, is_settled).then_some(exclusion);
        poll(|| Ok(is_settled()))?;
        if !is_mapped(address) {
            returned.wait().check(ACTION)?;
            // SAFETY: the call has taken a reference all the same.
            dispose(|driver| unsafe { (driver.hipMemRelease)(self.handle) });
            return Err(Status::OUT_OF_MEMORY.error(ACTION));
        }
        // SAFETY: the advice leaves the contents alone.
        let _ = unsafe { madvise(address as _, self.size, Advice::LinuxDontFork) };
        if let Some(leaked) = self.leaked.as_ref().filter(|leaked| leaked.get().is_none())
            && let Some(handle) = handle_at(address)
        {
            let _ = leaked.set(handle);
        }
        Ok(())
    }

    /// For the cleaner to call.
    ///
    /// # Safety
    /// It is mapped at `address`, where no unfinished work uses it.
    pub unsafe fn unmap(&self, address: Address) {
        let _tables = TABLES.lock();
        // SAFETY: as the caller promises. 7.1 and 7.2 leave a host mapping there, which keeps the memory.
        unsafe {
            if self.gpu.call(|driver| (driver.hipMemUnmap)(address, self.size)) == Status::SUCCESS {
                let _ = pages::clear(address, self.size);
            }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Self { gpu, size, handle, .. } = *self;
        let release = move |leaked: Option<Handle>| {
            let _tables = TABLES.lock();
            // SAFETY: the first handle is ours. ROCr refuses the second if HIP has released it after all.
            unsafe {
                dispose(|driver| (driver.hipMemRelease)(handle));
                if let Some(leaked) = leaked {
                    dispose(|driver| (driver.hsa_amd_vmem_handle_release)(leaked));
                }
            }
        };
        match self.leaked.take().map(OnceLock::into_inner) {
            _ if fork::in_child() => {}
            Some(None) => drop(cleaner::start(gpu, move || release(learn_by_mapping(gpu, handle, size)))),
            known => release(known.flatten()),
        }
    }
}

/// HIP 6 takes a descriptor's address, and 7.1 its value, of which it reads the low half. Releases of 7.0 differ, and
/// have one version number. So `call` gets an address that is both.
fn with_descriptor(file: BorrowedFd<'_>, call: impl FnOnce(Address) -> Result<Handle>) -> Result<Handle> {
    let number = file.as_raw_fd();
    let size = (number as usize + size_of::<c_int>()).next_multiple_of(GRANULARITY);
    let base = pages::reserve(size, 1 << 32, 0)?;
    // SAFETY: the range is ours, and has the number's place.
    unsafe {
        let result =
            mprotect(base as _, size, MprotectFlags::READ | MprotectFlags::WRITE).to("import a block");
        let result = result.map_err(Error::from).and_then(|()| {
            ((base + number as usize) as *mut c_int).write_unaligned(number);
            call(base + number as usize)
        });
        let _ = pages::release(base, size);
        result
    }
}

fn is_mapped(address: Address) -> bool {
    let mut base = 0;
    // SAFETY: the call takes any address, and writes an address and a size.
    let status = call(|driver| unsafe { (driver.hipMemGetAddressRange)(&mut base, &mut 0, address) });
    status == Status::SUCCESS && base == address
}

/// ROCr's handle for the memory that is mapped at `address`.
pub(super) fn handle_at(address: Address) -> Option<Handle> {
    // SAFETY: ROCr checks the address, and writes one handle with a reference that is ours.
    unsafe {
        let handle = fetch("", |driver, out| (driver.hsa_amd_vmem_retain_alloc_handle)(out, address)).ok()?;
        dispose(|driver| (driver.hsa_amd_vmem_handle_release)(handle));
        Some(handle)
    }
}

/// ROCr's handle for memory that has never been mapped.
fn learn_by_mapping(gpu: &Gpu, handle: Handle, size: usize) -> Option<Handle> {
    let _tables = TABLES.lock();
    // SAFETY: the handle is live, and nothing else learns of the addresses.
    unsafe {
        let address = fetch("", |driver, out| (driver.hipMemAddressReserve)(out, size, 0, 0, 0)).ok()?;
        let _ = gpu.call(|driver| (driver.hipMemMap)(address, size, 0, handle, 0));
        let found = handle_at(address);
        if found.is_some() {
            let _ = gpu.call(|driver| (driver.hipMemUnmap)(address, size));
        }
        dispose(|driver| (driver.hipMemAddressFree)(address, size));
        found
    }
}

/// ROCr maps through a descriptor, and 6.3 crashes if it cannot have one.
pub(super) fn check_descriptors(action: &str) -> Result<()> {
    lack_of_descriptors().map_or(Ok(()), |error| Err(SystemError::new(action, error).into()))
}

/// The GPU that has the memory behind a descriptor. HIP takes it for the current one, whichever it is.
fn owner_of(file: BorrowedFd<'_>) -> Result<&'static Gpu> {
    let (mut handle, mut pool) = (Handle::NULL, Handle::NULL);
    // SAFETY: ROCr checks the descriptor. It writes a handle that is ours, and then a pool and a kind.
    let status = call(|driver| unsafe {
        let status = (driver.hsa_amd_vmem_import_shareable_handle)(file.as_raw_fd(), &mut handle);
        if status == Status::SUCCESS {
            let _ = (driver.hsa_amd_vmem_get_alloc_properties_from_handle)(handle, &mut pool, &mut 0);
            let _ = (driver.hsa_amd_vmem_handle_release)(handle);
        }
        status
    });
    match status {
        Status::SUCCESS => {}
        Status::SHUT_DOWN => return Err(status.error("import a block")),
        _ => return Err(refusal(format_args!("AMD's runtime says {}", status.describe()))),
    }
    // The pool may be one that ROCr does not list. Only its owner reaches a GPU's pool unasked.
    const ACCESS: c_int = 0;
    const BY_DEFAULT: c_int = 1;
    let owner = device::all().iter().find(|gpu| {
        // SAFETY: ROCr checks both handles, and writes one integer.
        let ask = |driver: &Driver, out| unsafe {
            (driver.hsa_amd_agent_memory_pool_get_info)(gpu.agent, pool, ACCESS, out)
        };
        fetch("", ask).is_ok_and(|access| access == BY_DEFAULT)
    });
    owner.map(|gpu| &**gpu).ok_or_else(|| {
        Error::new(
            ErrorKind::Invalid,
            "the memory is on a device that HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES hides; list it there",
        )
    })
}

fn refusal(reason: std::fmt::Arguments<'_>) -> Error {
    let remedy =
        "pass one that a process on an AMD GPU exported, from a GPU that ROCR_VISIBLE_DEVICES does not hide";
    Error::new(ErrorKind::Invalid, format!("could not import the descriptor: {reason}; {remedy}"))
}
