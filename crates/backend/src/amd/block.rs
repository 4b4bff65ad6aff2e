//! Blocks. HIP has none in the host's memory before 7.2, so those are the cpu back end's, and are pinned when mapped.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use hipshare_os::sync::OnceCell;
use hipshare_os::{Context as _, Fd};

use super::addresses;
use super::memory::Memory;
use crate::cpu::Cpu;
use crate::memory::{check_whole, not_exportable};
use crate::{Address, Block, Location, Result};

pub(super) struct DeviceBlock {
    memory: Arc<Memory>,
    /// `None` unless it is exportable. A created block gets its descriptor at the first export.
    descriptor: Option<OnceCell<Arc<Fd>>>,
}

impl DeviceBlock {
    pub fn new(memory: Arc<Memory>, exportable: bool) -> Self {
        Self { memory, descriptor: exportable.then(OnceCell::new) }
    }

    /// 6.3 cannot export an import, so an exportable one keeps a copy of its descriptor.
    pub fn import(file: BorrowedFd<'_>, exportable: bool) -> Result<Self> {
        let copy = exportable.then(|| Fd::duplicate(file)).transpose().to("keep an imported block")?;
        Ok(Self { memory: Memory::import(file)?, descriptor: copy.map(|copy| Arc::new(copy).into()) })
    }
}

impl Block for DeviceBlock {
    fn location(&self) -> Location {
        Location::Device(self.memory.gpu.index())
    }

    fn size(&self) -> Option<usize> {
        Some(self.memory.size)
    }

    fn export(&self) -> Result<Arc<Fd>> {
        let descriptor = self.descriptor.as_ref().ok_or_else(not_exportable)?;
        descriptor.get_or_try_init(|| self.memory.export().map(Arc::new)).cloned()
    }

    unsafe fn map(&self, address: Address, size: usize) -> Result<()> {
        check_whole(size, self.memory.size)?;
        // SAFETY: the caller's promise.
        unsafe { addresses::map_device(&self.memory, address) }
    }
}

pub(super) struct HostBlock {
    pub host: &'static Cpu,
    pub block: Box<dyn Block>,
}

impl Block for HostBlock {
    fn location(&self) -> Location {
        self.block.location()
    }

    fn size(&self) -> Option<usize> {
        self.block.size()
    }

    fn export(&self) -> Result<Arc<Fd>> {
        self.block.export()
    }

    unsafe fn map(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { addresses::map_host(self.host, &*self.block, address, size) }
    }
}
