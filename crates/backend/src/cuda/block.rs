//! Blocks, through the driver's virtual memory calls.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use hipshare_os::sync::Mutex;
use hipshare_os::{Context as _, Fd, fork};
use rustix::io::{FdFlags, fcntl_setfd};

use super::context::Contexts;
use super::status::Status;
use super::sys::{AllocationProperties, Handle, Location, POSIX_DESCRIPTOR};
use crate::memory::{check_whole, not_exportable};
use crate::{Address, Block, Error, ErrorKind, GRANULARITY, Result};

const PINNED: i32 = 1;

pub(super) struct CudaBlock {
    contexts: &'static Contexts,
    handle: Handle,
    device: usize,
    size: Option<usize>,
    /// `None` unless it is exportable. A created block gets its descriptor at the first export.
    descriptor: Option<Mutex<Option<Arc<Fd>>>>,
}

impl CudaBlock {
    pub fn create(contexts: &'static Contexts, device: usize, size: usize, exportable: bool) -> Result<Self> {
        let properties = AllocationProperties {
            kind: PINNED,
            handle_types: if exportable { POSIX_DESCRIPTOR } else { 0 },
            location: Location::device(contexts.ordinals[device]),
            ..AllocationProperties::default()
        };
        let mut handle = Handle::NULL;
        // SAFETY: the driver reads the properties and writes one handle.
        let status = contexts
            .get(device)?
            .with(|driver| unsafe { (driver.cuMemCreate)(&mut handle, size, &properties, 0) });
        if status != Status::SUCCESS {
            return Err(status.error(&format!("allocate {size} bytes on GPU {device}")));
        }
        let descriptor = exportable.then(Mutex::default);
        Ok(Self { contexts, handle, device, size: Some(size), descriptor })
    }

    pub fn import(contexts: &'static Contexts, file: BorrowedFd<'_>, exportable: bool) -> Result<Self> {
        // The driver takes descriptor 0 for a null pointer.
        if file.as_raw_fd() == 0 {
            let copy = Fd::duplicate(file).to("import descriptor 0")?;
            return Self::import(contexts, copy.as_fd(), exportable);
        }
        let mut handle = Handle::NULL;
        // SAFETY: the driver checks the descriptor, and writes one handle.
        let status = contexts.with_any(|driver| unsafe {
            (driver.cuMemImportFromShareableHandle)(&mut handle, file.as_raw_fd() as usize, POSIX_DESCRIPTOR)
        });
        if status != Status::SUCCESS {
            return Err(import_error(status));
        }
        let mut block = Self { contexts, handle, device: 0, size: None, descriptor: None };
        let AllocationProperties { location, .. } = Status::fetch("find an imported block's GPU", |out| {
            // SAFETY: the handle is live, and the driver writes one structure.
            contexts
                .with_any(|driver| unsafe { (driver.cuMemGetAllocationPropertiesFromHandle)(out, handle) })
        })?;
        if location.kind != Location::DEVICE {
            return Err(Error::new(ErrorKind::Unsupported, "the descriptor is of host memory, not a GPU's"));
        }
        block.device = contexts.index(location.id).ok_or_else(hidden)?;
        if exportable {
            let copy = Fd::duplicate(file).to("keep an imported block")?;
            block.descriptor = Some(Mutex::new(Some(Arc::new(copy))));
        }
        Ok(block)
    }

    /// The machine's first exported descriptor takes the driver 600 µs to make and its last as long to
    /// close, against some 30 and 10 for the others. So a process that exports keeps one, of a small block.
    fn keep_exports_fast(&self) -> Result<()> {
        let standing = &self.contexts.get(self.device)?.standing_export;
        if standing.get().is_none() {
            let _ =
                standing.set(Self::create(self.contexts, self.device, GRANULARITY, true)?.new_descriptor()?);
        }
        Ok(())
    }

    fn new_descriptor(&self) -> Result<Fd> {
        const ACTION: &str = "export a block";
        let context = self.contexts.get(self.device)?;
        let exclusion = fork::exclude();
        // SAFETY: the handle is live, and the driver gives a new descriptor, which is ours to close.
        let file = unsafe {
            OwnedFd::from_raw_fd(context.fetch(ACTION, |driver, out| {
                (driver.cuMemExportToShareableHandle)(out, self.handle, POSIX_DESCRIPTOR, 0)
            })?)
        };
        let secured = fcntl_setfd(&file, FdFlags::CLOEXEC).and_then(|()| Fd::adopt(file, &exclusion));
        Ok(secured.to(ACTION)?)
    }
}

fn hidden() -> Error {
    let message =
        "the memory is on a device that HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES hides; list it there";
    Error::new(ErrorKind::Invalid, message)
}

fn import_error(status: Status) -> Error {
    let cause = match status {
        Status::OUT_OF_MEMORY | Status::SHUT_DOWN => return status.error("import a block"),
        Status::INVALID_DEVICE => "its GPU is hidden from this process; check CUDA_VISIBLE_DEVICES",
        _ => "pass one that a process on an NVIDIA GPU exported, from a GPU that this process sees",
    };
    let message =
        format!("could not import the descriptor: NVIDIA's driver says {}; {cause}", status.describe());
    Error::new(ErrorKind::Invalid, message)
}

impl Block for CudaBlock {
    fn device(&self) -> usize {
        self.device
    }

    fn size(&self) -> Option<usize> {
        self.size
    }

    fn export(&self) -> Result<Arc<Fd>> {
        let mut descriptor = self.descriptor.as_ref().ok_or_else(not_exportable)?.lock();
        if let Some(file) = &*descriptor {
            return Ok(file.clone());
        }
        let file = descriptor.insert(Arc::new(self.new_descriptor()?));
        let _ = self.keep_exports_fast();
        Ok(file.clone())
    }

    unsafe fn map(&self, address: Address, size: usize) -> Result<()> {
        check_whole(size, self.size.unwrap_or(size))?;
        // SAFETY: the caller vouches for the range.
        match self.contexts.with_any(|driver| unsafe { (driver.cuMemMap)(address, size, 0, self.handle, 0) })
        {
            Status::INVALID_VALUE | Status::NOT_SUPPORTED if self.size.is_none() => Err(Error::new(
                ErrorKind::Invalid,
                format!(
                    "the imported block does not have {size} bytes: map it with the size it was created with"
                ),
            )),
            status => status.check("map a block"),
        }
    }
}

impl Drop for CudaBlock {
    fn drop(&mut self) {
        if !fork::in_child() {
            // SAFETY: the handle is ours. Mappings keep the memory alive by themselves.
            let _ = self.contexts.with_any(|driver| unsafe { (driver.cuMemRelease)(self.handle) });
        }
    }
}
