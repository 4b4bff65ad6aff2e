//! AMD GPUs, through AMD's HIP runtime, which is loaded at run time. docs/amd.md lists what is assumed of that.

mod addresses;
mod block;
mod bundle;
mod child;
mod cleaner;
mod device;
mod exit;
mod fence;
mod foreign;
mod gate;
mod helpers;
mod host;
mod kernel;
mod loader;
mod mapping;
mod memory;
mod module;
mod private;
mod properties;
mod protection;
mod queue;
mod relink;
mod rocm;
mod status;
mod stream;
mod sys;
mod team;
mod topology;
mod transfer;

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::{Fd, memfd};

use self::block::{DeviceBlock, HostBlock};
use self::device::gpu;
use self::fence::AmdFence;
use self::foreign::Waiter;
pub(crate) use self::loader::is_preferred;
pub use self::loader::prefer;
use self::memory::Memory;
use self::module::AmdModule;
use self::queue::{AmdProgram, AmdQueue};
pub use self::rocm::Rocm;
pub(crate) use self::team::Gathering;
pub use self::topology::AmdNode;
use crate::cpu::Cpu;
use crate::{
    Access, Address, Advice, Backend, Block, CaptureRule, DeviceInfo, Error, ErrorKind, Fence, Foreign,
    ForeignWork, HostKind, Kind, Limit, Link, Location, MemoryInfo, Module, Node, Program, Queue, Result,
};

/// amdkfd stops a dead process's queues in a work item, after its files have been closed. This is twice what is allowed
/// for NVIDIA's driver, and has not been measured.
const AFTERLIFE: Duration = Duration::from_millis(500);
/// How long a question about free memory waits for what is being given back.
const SETTLING: Duration = Duration::from_secs(1);

pub(crate) struct Amd {
    infos: Vec<DeviceInfo>,
    /// It has the blocks that are in the host's memory.
    host: &'static Cpu,
    /// One for each GPU, if other libraries use the runtime too.
    waiters: Option<&'static [Waiter]>,
}

impl Amd {
    pub(crate) fn open() -> Result<Self> {
        let infos = device::start()?.iter().map(|gpu| gpu.info.clone()).collect();
        Ok(Self { infos, host: Box::leak(Box::new(Cpu::open(|_| None)?)), waiters: None })
    }

    fn is_shared(&self) -> bool {
        self.waiters.is_some()
    }
}

fn limit_code(limit: Limit) -> c_int {
    match limit {
        Limit::Stack => 0,
        Limit::PrintfBuffer => 1,
        Limit::MallocHeap => 2,
    }
}

impl Backend for Amd {
    fn kind(&self) -> Kind {
        Kind::Amd
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.infos
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        if !gate::any_is_closed() {
            cleaner::catch_up(SETTLING);
        }
        let mut total = 0;
        // SAFETY: the runtime writes two sizes.
        let free = gpu(device).fetch("ask for the free memory", |driver, out| unsafe {
            (driver.hipMemGetInfo)(out, &mut total)
        })?;
        Ok(MemoryInfo { free, total })
    }

    fn can_access(&self, device: usize, peer: usize) -> Result<bool> {
        gpu(device).reaches(peer)
    }

    fn link(&self, device: usize, peer: usize) -> Result<Link> {
        properties::link(device, peer)
    }

    fn limit(&self, device: usize, limit: Limit) -> Result<usize> {
        // SAFETY: the runtime writes one size.
        gpu(device).fetch("read a limit", |driver, out| unsafe {
            (driver.hipDeviceGetLimit)(out, limit_code(limit))
        })
    }

    fn set_limit(&self, device: usize, limit: Limit, value: usize) -> Result<()> {
        // SAFETY: it takes no pointer.
        gpu(device)
            .call(|driver| unsafe { (driver.hipDeviceSetLimit)(limit_code(limit), value) })
            .check("set a limit")
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        let faults = gpu(device).executors.synchronize();
        // SAFETY: it takes no argument.
        let status = gpu(device).call(|driver| unsafe { (driver.hipDeviceSynchronize)() });
        faults.and(status.settle("finish the device's work"))
    }

    fn afterlife(&self) -> Duration {
        AFTERLIFE
    }

    fn expect_other_libraries(&mut self) {
        self.waiters = Some(device::all().iter().map(Waiter::new).collect::<Vec<_>>().leak());
    }

    fn prepare(&self, device: usize) {
        gpu(device).prepare();
    }

    fn exchange_capture_rule(&self, rule: CaptureRule) -> CaptureRule {
        device::exchange_capture_rule(rule)
    }

    fn foreign_work(&self, device: usize) -> Result<Option<&'static dyn ForeignWork>> {
        Ok(self.waiters.map(|waiters| &waiters[device] as _).inspect(|_| self.prepare(device)))
    }

    fn create_block(&self, location: Location, size: usize, exportable: bool) -> Result<Box<dyn Block>> {
        Ok(match location.device() {
            Some(device) => Box::new(DeviceBlock::new(Memory::create(gpu(device), size)?, exportable)),
            None => Box::new(HostBlock {
                host: self.host,
                block: self.host.create_block(location, size, exportable)?,
            }),
        })
    }

    fn import_block(&self, descriptor: BorrowedFd<'_>, exportable: bool) -> Result<Box<dyn Block>> {
        let on_host = memfd::sealed_size(descriptor).map(|_| self.host.import_block(descriptor, exportable));
        Ok(match on_host {
            Some(Ok(block)) if block.location().device().is_none() => {
                Box::new(HostBlock { host: self.host, block })
            }
            Some(Err(error)) if error.kind != ErrorKind::Invalid => return Err(error),
            _ => Box::new(DeviceBlock::import(descriptor, exportable)?),
        })
    }

    fn reserve(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        addresses::reserve(size, alignment, hint)
    }

    unsafe fn unreserve(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller gives the range up.
        unsafe { addresses::unreserve(address, size) }
    }

    unsafe fn unmap(&self, address: Address, _size: usize) -> Result<()> {
        // SAFETY: the caller gives the mapping up.
        unsafe { addresses::unmap(address) }
    }

    unsafe fn set_access(
        &self,
        address: Address,
        size: usize,
        changes: &[(usize, Access)],
        host: Option<Access>,
        widest: Access,
    ) -> Result<()> {
        if host.is_some_and(|access| access != Access::None) && addresses::piece_at(address).mapping.is_some()
        {
            let message = "AMD's runtime gives the host no access to a GPU's memory; create it on the host";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // SAFETY: the caller vouches for the range.
        unsafe { addresses::set_access(address, size, changes, widest) }
    }

    fn export_range(&self, _address: Address, _size: usize, _over_pcie: bool) -> Result<Fd> {
        let message = "AMD's driver makes a dma-buf of a whole block only; export its handle as a descriptor";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    fn allocate_host(&self, device: usize, size: usize, kind: HostKind) -> Result<Address> {
        host::allocate(gpu(device), size, kind)
    }

    unsafe fn free_host(&self, device: usize, address: Address, _size: usize, kind: HostKind) -> Result<()> {
        // SAFETY: the caller gives the allocation up.
        unsafe { host::free(gpu(device), address, kind) }
    }

    unsafe fn register_host(&self, device: usize, address: Address, size: usize) -> Result<Address> {
        // SAFETY: the caller vouches for the range.
        unsafe { host::register(gpu(device), address, size) }
    }

    unsafe fn unregister_host(&self, _device: usize, address: Address) -> Result<()> {
        // SAFETY: the caller gives the registration up.
        unsafe { host::unregister(address) }
    }

    fn advise(&self, device: usize, address: Address, size: usize, advice: Advice) -> Result<()> {
        host::advise(gpu(device), address, size, advice)
    }

    fn locate(&self, address: Address) -> Option<Foreign> {
        (self.is_shared() && !addresses::is_reserved(address)).then(|| host::locate(address))?
    }

    fn default_queue(&self, device: usize) -> Result<Box<dyn Queue>> {
        Ok(Box::new(AmdQueue::default(device, self.is_shared())?))
    }

    fn create_queue(&self, device: usize, priority: i32) -> Result<Box<dyn Queue>> {
        Ok(Box::new(AmdQueue::new(device, priority, self.is_shared())?))
    }

    fn create_fence(&self, device: usize, timed: bool) -> Result<Box<dyn Fence>> {
        Ok(Box::new(AmdFence::new(gpu(device), timed, self.is_shared())))
    }

    unsafe fn compile(&self, _device: usize, nodes: &[Node]) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(AmdProgram::new(nodes)))
    }

    unsafe fn load(&self, image: *const c_void) -> Result<Arc<dyn Module>> {
        // SAFETY: the caller vouches for the image.
        Ok(Arc::new(unsafe { AmdModule::load(image)? }))
    }

    unsafe fn load_object(&self, code: Vec<u8>) -> Result<Arc<dyn Module>> {
        Ok(Arc::new(AmdModule::load_object(code)))
    }
}
