//! Devices made of host memory and threads.

mod block;
mod capacity;
mod device;
mod huge;
mod kernel;
mod library;
mod queue;
mod settings;
mod window;
mod word;

use std::ffi::{OsString, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::{Context as _, Fd, exit};
use rustix::mm::{MprotectFlags, mprotect};

use self::block::{CpuBlock, Mappings};
use self::capacity::{Capacity, Others};
use self::device::Device;
use self::kernel::CpuModule;
pub use self::kernel::code;
use self::library::LibraryModule;
use self::queue::{CpuFence, CpuProgram, CpuQueue};
use self::settings::Settings;
pub(crate) use self::word::load as load_word;
use crate::{
    Access, Address, Backend, Block, DeviceInfo, Fence, Foreign, HostKind, Kind, Limit, Link, Location,
    MemoryInfo, Module, Node, Program, Queue, Result, machine, pages, visible,
};

pub(crate) struct Cpu {
    infos: Vec<DeviceInfo>,
    devices: Vec<Arc<Device>>,
    host: Arc<Capacity>,
    others: Others,
    mappings: Arc<Mappings>,
    warp_size: u32,
}

/// The warp size that the environment gives the cpu back end.
pub fn warp_size() -> Result<u32> {
    Ok(Settings::read(|name| std::env::var_os(name).filter(|_| name == "HIPSHARE_CPU_WARP_SIZE"))?.warp_size)
}

impl Cpu {
    pub(crate) fn open(variable: fn(&str) -> Option<OsString>) -> Result<Self> {
        let settings = Settings::read(variable)?;
        let uuids: Vec<_> = (0..settings.devices).map(device::uuid).collect();
        let ordinals = visible::devices(Kind::Cpu, &uuids, variable)?;
        let device = |(index, ordinal)| Arc::new(Device::new(index, ordinal, settings));
        let devices: Vec<_> = ordinals.into_iter().enumerate().map(device).collect();
        let infos = devices.iter().map(|device| device.describe()).collect();
        let (host, others) = (Capacity::new(Location::Host, machine::total_memory()), Others::default());
        Ok(Self { infos, devices, host, others, mappings: Arc::default(), warp_size: settings.warp_size })
    }
}

impl Backend for Cpu {
    fn kind(&self) -> Kind {
        Kind::Cpu
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.infos
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        let Device { settings, capacity, .. } = &*self.devices[device];
        let mut used = capacity.used();
        if settings.shares_machine {
            let own = self.devices.iter().map(|device| device.capacity.used()).sum();
            used += self.others.measure(own) / settings.devices;
        }
        Ok(MemoryInfo { free: capacity.total.saturating_sub(used), total: capacity.total })
    }

    fn can_access(&self, _device: usize, _peer: usize) -> Result<bool> {
        Ok(true)
    }

    fn link(&self, _device: usize, _peer: usize) -> Result<Link> {
        Ok(Link { rank: 0, atomics: true })
    }

    fn limit(&self, device: usize, limit: Limit) -> Result<usize> {
        Ok(self.devices[device].limit(limit))
    }

    fn set_limit(&self, device: usize, limit: Limit, value: usize) -> Result<()> {
        self.devices[device].set_limit(limit, value)
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        self.devices[device].executors.synchronize()
    }

    fn afterlife(&self) -> Duration {
        Duration::ZERO
    }

    fn create_block(&self, location: Location, size: usize, exportable: bool) -> Result<Box<dyn Block>> {
        Ok(Box::new(CpuBlock::create(
            location,
            size,
            exportable,
            (&self.devices, &self.host),
            &self.mappings,
        )?))
    }

    fn import_block(&self, descriptor: BorrowedFd<'_>, exportable: bool) -> Result<Box<dyn Block>> {
        Ok(Box::new(CpuBlock::import(descriptor, exportable, (&self.devices, None), &self.mappings)?))
    }

    fn import_hidden_block(&self, descriptor: BorrowedFd<'_>, device: usize) -> Result<Box<dyn Block>> {
        Ok(Box::new(CpuBlock::import(descriptor, false, (&self.devices, Some(device)), &self.mappings)?))
    }

    fn reserve(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        pages::reserve(size, alignment, hint)
    }

    unsafe fn unreserve(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller gives the range up.
        unsafe { pages::release(address, size) }
    }

    unsafe fn unmap(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller gives the mapping up.
        unsafe { pages::clear(address, size)? };
        self.mappings.forget(address);
        Ok(())
    }

    unsafe fn set_access(
        &self,
        address: Address,
        size: usize,
        _changes: &[(usize, Access)],
        _host: Option<Access>,
        widest: Access,
    ) -> Result<()> {
        let protection = match widest {
            Access::None => MprotectFlags::empty(),
            Access::Read => MprotectFlags::READ,
            Access::ReadWrite => MprotectFlags::READ | MprotectFlags::WRITE,
        };
        // SAFETY: the range is mappings of blocks, into which no Rust reference points.
        unsafe { mprotect(address as _, size, protection) }.to("change the access to a mapping")?;
        if widest != Access::None {
            self.mappings.commit_fresh(address, size);
        }
        Ok(())
    }

    fn export_range(&self, address: Address, size: usize, _over_pcie: bool) -> Result<Fd> {
        self.mappings.export_range(address, size)
    }

    fn allocate_host(&self, _device: usize, size: usize, _kind: HostKind) -> Result<Address> {
        pages::allocate(size)
    }

    unsafe fn free_host(&self, _device: usize, address: Address, size: usize, _kind: HostKind) -> Result<()> {
        // SAFETY: the caller gives the allocation up.
        unsafe { pages::release(address, size) }
    }

    unsafe fn register_host(&self, _device: usize, address: Address, _size: usize) -> Result<Address> {
        // These devices reach all host memory as it is.
        Ok(address)
    }

    unsafe fn unregister_host(&self, _device: usize, _address: Address) -> Result<()> {
        Ok(())
    }

    fn advise(&self, _device: usize, _address: Address, _size: usize, _advice: crate::Advice) -> Result<()> {
        // Managed memory has one place here, which is as near to every device as to the host.
        Ok(())
    }

    fn locate(&self, _address: Address) -> Option<Foreign> {
        None
    }

    fn finish_before_exit(&self) {
        let jobs: Vec<_> = self.devices.iter().flat_map(|device| device.executors.jobs_at_exit()).collect();
        exit::wait_until(|| jobs.iter().all(|(ticket, executor)| executor.has_reached(*ticket)));
    }

    fn default_queue(&self, device: usize) -> Result<Box<dyn Queue>> {
        self.create_queue(device, 0)
    }

    fn create_queue(&self, device: usize, _priority: i32) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CpuQueue::new(&self.devices[device])))
    }

    fn create_fence(&self, _device: usize, timed: bool) -> Result<Box<dyn Fence>> {
        Ok(Box::new(CpuFence::new(timed)))
    }

    unsafe fn compile(&self, _device: usize, nodes: &[Node]) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(CpuProgram::new(nodes)))
    }

    unsafe fn load(&self, image: *const c_void) -> Result<Arc<dyn Module>> {
        // SAFETY: the caller vouches for the descriptor.
        Ok(Arc::new(unsafe { CpuModule::load(image, self.warp_size)? }))
    }

    unsafe fn load_object(&self, code: Vec<u8>) -> Result<Arc<dyn Module>> {
        // SAFETY: the caller vouches for the code.
        Ok(Arc::new(unsafe { LibraryModule::load(&code, self.warp_size)? }))
    }
}
