//! NVIDIA GPUs, through the driver's library, which is loaded at run time.

mod arena;
mod block;
mod bounce;
mod callback;
mod context;
mod deferred;
mod fence;
mod foreign;
mod graph;
mod host;
mod loader;
mod module;
mod properties;
mod queue;
mod stalls;
mod status;
mod streams;
mod sys;
mod team;
mod transfer;
mod word;

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hipshare_os::Fd;
use hipshare_os::sync::Mutex;
use rustix::mm::{Advice, madvise};

use self::arena::Arena;
use self::block::CudaBlock;
use self::context::Contexts;
use self::fence::CudaFence;
use self::graph::CudaProgram;
use self::host::HostMemory;
use self::module::CudaModule;
use self::queue::CudaQueue;
use self::status::Status;
use self::sys::AccessDescription;
use crate::{
    Access, Address, Backend, Block, CaptureRule, DeviceInfo, Error, ErrorKind, Fence, Foreign, ForeignWork,
    GRANULARITY, HostKind, Kind, Limit, Link, Location, MemoryInfo, Module, Node, Program, Queue, Result,
    machine, visible,
};

/// A killed process's kernel writes on for some 13 ms, and the driver has cleaned up after about 110.
const AFTERLIFE: Duration = Duration::from_millis(250);

pub(crate) struct Cuda {
    infos: Vec<DeviceInfo>,
    contexts: &'static Contexts,
    host: HostMemory,
}

impl Cuda {
    pub(crate) fn open() -> Result<Self> {
        let driver = loader::start()?;
        // SAFETY: the driver writes one integer.
        let count = Status::fetch("count the GPUs", |out| unsafe { (driver.cuDeviceGetCount)(out) })?;
        if count == 0 {
            return Err(loader::no_device());
        }
        // A GPU that cannot answer may be one that is about to be hidden.
        let uuids: Vec<_> = (0..count).map(|gpu| properties::uuid(driver, gpu).unwrap_or_default()).collect();
        let ordinals = visible::devices(Kind::Cuda, &uuids, |name| std::env::var_os(name))?;
        let contexts = Contexts::shared(driver, &ordinals);
        let describe = |&ordinal| properties::describe(driver, ordinal);
        let infos = contexts.ordinals.iter().map(describe).collect::<Result<_>>()?;
        Ok(Self { contexts, infos, host: HostMemory::default() })
    }

    /// The process's arena, which is empty if the addresses could not be had.
    fn arena(&self) -> &Mutex<Arena> {
        static ARENA: OnceLock<Mutex<Arena>> = OnceLock::new();
        ARENA.get_or_init(|| {
            self.reserve_directly(arena::SIZE, GRANULARITY, 0).map(Arena::new).unwrap_or_default().into()
        })
    }

    fn reserve_directly(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        Status::fetch("reserve addresses", |out| {
            // SAFETY: the driver writes one address.
            self.contexts
                .with_any(|driver| unsafe { (driver.cuMemAddressReserve)(out, size, alignment, hint, 0) })
        })
    }
}

fn limit_code(limit: Limit) -> c_int {
    match limit {
        Limit::Stack => 0,
        Limit::PrintfBuffer => 1,
        Limit::MallocHeap => 2,
    }
}

fn access_flags(access: Access) -> c_int {
    match access {
        Access::None => 0,
        Access::Read => 1,
        Access::ReadWrite => 3,
    }
}

impl Backend for Cuda {
    fn kind(&self) -> Kind {
        Kind::Cuda
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.infos
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        let mut total = 0;
        // SAFETY: the driver writes two sizes.
        let free = self.contexts.get(device)?.fetch("ask for the free memory", |driver, out| unsafe {
            (driver.cuMemGetInfo_v2)(out, &mut total)
        })?;
        Ok(MemoryInfo { free, total })
    }

    fn can_access(&self, device: usize, peer: usize) -> Result<bool> {
        let Contexts { driver, ordinals, .. } = self.contexts;
        // SAFETY: the driver writes one integer.
        let answer = Status::fetch("ask whether two GPUs are peers", |out| unsafe {
            (driver.cuDeviceCanAccessPeer)(out, ordinals[device], ordinals[peer])
        });
        Ok(answer? != 0)
    }

    fn link(&self, device: usize, peer: usize) -> Result<Link> {
        properties::link(self.contexts.driver, self.contexts.ordinals[device], self.contexts.ordinals[peer])
    }

    fn limit(&self, device: usize, limit: Limit) -> Result<usize> {
        let context = self.contexts.get(device)?;
        // SAFETY: the driver writes one size.
        context.fetch("read a limit", |driver, out| unsafe { (driver.cuCtxGetLimit)(out, limit_code(limit)) })
    }

    fn set_limit(&self, device: usize, limit: Limit, value: usize) -> Result<()> {
        let context = self.contexts.get(device)?;
        // SAFETY: it takes no pointer.
        let status = context.with(|driver| unsafe { (driver.cuCtxSetLimit)(limit_code(limit), value) });
        status.check("set a limit")
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        let status = self.contexts.get(device)?.synchronize();
        stalls::release_postponed();
        callback::sweep();
        status.settle("finish the device's work")
    }

    fn afterlife(&self) -> Duration {
        AFTERLIFE
    }

    fn exchange_capture_rule(&self, CaptureRule(mut rule): CaptureRule) -> CaptureRule {
        // SAFETY: the driver reads and writes one integer, and needs no context for it.
        let _ = unsafe { (self.contexts.driver.cuThreadExchangeStreamCaptureMode)(&mut rule) };
        CaptureRule(rule)
    }

    fn foreign_work(&self, device: usize) -> Result<Option<&'static dyn ForeignWork>> {
        let context = self.contexts.get(device)?;
        Ok(Some(*context.waiter.get_or_try_init(|| foreign::Waiter::start(context))?))
    }

    fn create_block(&self, location: Location, size: usize, exportable: bool) -> Result<Box<dyn Block>> {
        let rdma = location.device().is_some_and(|device| self.infos[device].rdma);
        Ok(Box::new(CudaBlock::create(self.contexts, location, size, exportable, rdma)?))
    }

    fn import_block(&self, descriptor: BorrowedFd<'_>, exportable: bool) -> Result<Box<dyn Block>> {
        Ok(Box::new(CudaBlock::import(self.contexts, descriptor, exportable)?))
    }

    fn reserve(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        let taken = self.arena().lock().take(size, alignment, hint);
        taken.map_or_else(|| self.reserve_directly(size, alignment, hint), Ok)
    }

    unsafe fn unreserve(&self, address: Address, size: usize) -> Result<()> {
        if self.arena().lock().give_back(address, size) {
            return Ok(());
        }
        // SAFETY: the caller gives the range up.
        let status = self.contexts.with_any(|driver| unsafe { (driver.cuMemAddressFree)(address, size) });
        status.settle("release addresses")
    }

    unsafe fn unmap(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the caller gives the mapping up.
        self.contexts.with_any(|driver| unsafe { (driver.cuMemUnmap)(address, size) }).settle("unmap a block")
    }

    unsafe fn set_access(
        &self,
        address: Address,
        size: usize,
        changes: &[(usize, Access)],
        host: Option<Access>,
        _widest: Access,
    ) -> Result<()> {
        let on_device = |&(device, access): &(usize, Access)| {
            (sys::Location::device(self.contexts.ordinals[device]), access)
        };
        // Any node stands for the whole host.
        let on_host = host.map(|access| (sys::Location::node(machine::current_node()), access));
        let describe = |(location, access)| AccessDescription { location, flags: access_flags(access) };
        // The host comes first, so that a refusal of it changes nothing.
        let list: Vec<_> = on_host.into_iter().chain(changes.iter().map(on_device)).map(describe).collect();
        if list.is_empty() {
            return Ok(());
        }
        // A GPU that is only given access needs no context, which would take some hundreds of MiB there.
        let context = self.contexts.any_or(changes.first().map_or(0, |&(device, _)| device))?;
        // SAFETY: the caller vouches for the range.
        let status = context
            .with(|driver| unsafe { (driver.cuMemSetAccess)(address, size, list.as_ptr(), list.len()) });
        if host.is_some() {
            if status == Status::NOT_SUPPORTED {
                let message =
                    "NVIDIA's driver gives the host no access to a GPU's memory; create it on the host";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            // SAFETY: the advice leaves the contents alone. It keeps a forked child from keeping the memory.
            let _ = unsafe { madvise(address as _, size, Advice::LinuxDontFork) };
        }
        status.check("change the access to a mapping")
    }

    fn export_range(&self, address: Address, size: usize, over_pcie: bool) -> Result<Fd> {
        block::export_range(self.contexts, address, size, over_pcie)
    }

    fn allocate_host(&self, device: usize, size: usize, kind: HostKind) -> Result<Address> {
        self.host.allocate(self.contexts.get(device)?, size, kind)
    }

    unsafe fn free_host(&self, device: usize, address: Address, _size: usize, kind: HostKind) -> Result<()> {
        // SAFETY: the caller gives the allocation up.
        unsafe { self.host.free(self.contexts.get(device)?, address, kind) }
    }

    unsafe fn register_host(&self, device: usize, address: Address, size: usize) -> Result<Address> {
        // SAFETY: the caller vouches for the range.
        unsafe { host::register(self.contexts.get(device)?, address, size) }
    }

    unsafe fn unregister_host(&self, device: usize, address: Address) -> Result<()> {
        let context = self.contexts.get(device)?;
        // SAFETY: the caller gives the registration up.
        context.with(|driver| unsafe { (driver.cuMemHostUnregister)(address) }).settle("unpin host memory")
    }

    fn advise(&self, device: usize, address: Address, size: usize, advice: crate::Advice) -> Result<()> {
        host::advise(self.contexts.get(device)?, address, size, advice)
    }

    fn locate(&self, address: Address) -> Option<Foreign> {
        host::locate(self.contexts, address)
    }

    fn default_queue(&self, device: usize) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CudaQueue::legacy(self.contexts, device)?))
    }

    fn create_queue(&self, device: usize, priority: i32) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CudaQueue::new(self.contexts, device, priority)?))
    }

    fn create_fence(&self, device: usize, timed: bool) -> Result<Box<dyn Fence>> {
        Ok(Box::new(CudaFence::new(self.contexts.get(device)?, timed)?))
    }

    unsafe fn compile(&self, device: usize, nodes: &[Node]) -> Result<Arc<dyn Program>> {
        // SAFETY: the caller vouches for the work.
        Ok(Arc::new(unsafe { CudaProgram::compile(self.contexts.get(device)?, nodes)? }))
    }

    unsafe fn load(&self, image: *const c_void) -> Result<Arc<dyn Module>> {
        // SAFETY: the caller vouches for the image.
        Ok(Arc::new(unsafe { CudaModule::load(self.contexts, image)? }))
    }

    unsafe fn load_object(&self, code: Vec<u8>) -> Result<Arc<dyn Module>> {
        // SAFETY: the caller vouches for the code.
        Ok(Arc::new(unsafe { CudaModule::load_object(self.contexts, code)? }))
    }
}
