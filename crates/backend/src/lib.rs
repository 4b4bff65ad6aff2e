//! Devices behind one object-safe interface. Internal to hipshare.
//!
//! A back end offers physical blocks, address ranges, access, queues, fences and kernels. It knows
//! nothing of HIP's rules, pools or peers, and it trusts its caller: the runtime has checked every
//! argument. Devices are named by their index in [`Backend::devices`]. Any thread may make any call.

mod amd;
mod bytes;
mod command;
mod cpu;
mod cuda;
mod device;
mod error;
mod executor;
mod gpu;
pub mod machine;
mod memory;
mod pages;
mod queue;
mod spin;
mod staging;
mod team;
mod visible;
mod word;
mod work;

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::Fd;

pub use amd::{AmdNode, Rocm, prefer as prefer_amd};
pub use command::{Command, Urgency};
pub use cpu::{code as cpu_code, warp_size as cpu_warp_size};
pub use device::{DeviceInfo, Kind, Limit, Link, Uuid};
pub use error::{Error, ErrorKind, Result};
pub use memory::{
    Access, Address, Advice, Block, Foreign, GRANULARITY, HostKind, Location, MemoryInfo, Processor,
};
pub use queue::{CaptureRule, Fence, ForeignWork, Program, Queue};
pub use team::{Member, Team};
pub use word::{Comparison, Condition, Word};
pub use work::{
    Arguments, Fill, HostFunction, Kernel, KernelInfo, Module, Node, Parameter, Shape, Side, Space, Transfer,
    Variable, Work,
};

/// Opens a back end. Each call gives one of its own, which shares only the machine with the others.
pub fn open(kind: Kind) -> Result<Box<dyn Backend>> {
    hipshare_os::fork::watch();
    match kind {
        Kind::Cpu => Ok(Box::new(cpu::Cpu::open(|name| std::env::var_os(name))?)),
        Kind::Cuda => Ok(Box::new(cuda::Cuda::open()?)),
        Kind::Amd => Ok(Box::new(amd::Amd::open()?)),
    }
}

/// Opens the cpu back end with one device that has all the host's memory, whatever the environment says.
pub fn open_host() -> Result<Box<dyn Backend>> {
    hipshare_os::fork::watch();
    Ok(Box::new(cpu::Cpu::open(|_| None)?))
}

/// Opens the back end that `HIPSHARE_BACKEND` names, or else the GPU's. Only a process that has no GPU
/// gets cpu unasked: on one whose GPU is broken it would hide the fault, and share with no peer.
pub fn open_default() -> Result<Box<dyn Backend>> {
    if let Some(name) = std::env::var_os("HIPSHARE_BACKEND").filter(|name| !name.is_empty()) {
        let kind = name.to_string_lossy().parse::<Kind>();
        return open(kind.map_err(|error| Error::new(error.kind, format!("HIPSHARE_BACKEND: {error}")))?);
    }
    for kind in if amd::is_preferred() { [Kind::Amd, Kind::Cuda] } else { [Kind::Cuda, Kind::Amd] } {
        match open(kind) {
            Err(error) if error.kind == ErrorKind::NoDevice => {}
            Err(error) => {
                let message = format!("{error}. To run without the GPU, set HIPSHARE_BACKEND=cpu");
                return Err(Error::new(error.kind, message));
            }
            opened => return opened,
        }
    }
    open(Kind::Cpu)
}

/// A set of devices of one kind.
pub trait Backend: Send + Sync {
    /// Which back end this is.
    fn kind(&self) -> Kind;
    /// The devices; never empty.
    fn devices(&self) -> &[DeviceInfo];
    /// How much of the device's memory is free.
    fn memory_info(&self, device: usize) -> Result<MemoryInfo>;
    /// Whether `device` can be given access to the memory of `peer`, another device.
    fn can_access(&self, device: usize, peer: usize) -> Result<bool>;
    /// How `device` is joined to `peer`, another device.
    fn link(&self, device: usize, peer: usize) -> Result<Link>;
    /// The current value of a limit.
    fn limit(&self, device: usize, limit: Limit) -> Result<usize>;
    /// Changes a limit.
    fn set_limit(&self, device: usize, limit: Limit, value: usize) -> Result<()>;
    /// Waits for all work on the device, other libraries' too, and reports a fault in any of it.
    fn synchronize(&self, device: usize) -> Result<()>;
    /// How long a device may go on writing after the kernel has reported a process's death.
    fn afterlife(&self) -> Duration;
    /// Says that other libraries in this process may use the vendor's runtime directly, and so the default queues.
    /// It comes before any queue or fence is made. The cuda back end always allows for them.
    fn expect_other_libraries(&mut self) {}
    /// Says that a thread which no exit waits for may be the first to use the device.
    fn prepare(&self, _device: usize) {}
    /// Sets what this thread may do while another library captures a graph, and returns what held before.
    fn exchange_capture_rule(&self, rule: CaptureRule) -> CaptureRule {
        rule
    }
    /// What waits for other libraries' work on the device, if this back end has queues besides its own. The
    /// first call may wait for the device.
    fn foreign_work(&self, _device: usize) -> Result<Option<&'static dyn ForeignWork>> {
        Ok(None)
    }

    /// New memory of `size` bytes, a multiple of [`GRANULARITY`]. Unless it is `exportable` it
    /// holds no descriptor.
    fn create_block(&self, location: Location, size: usize, exportable: bool) -> Result<Box<dyn Block>>;
    /// The block behind a descriptor from [`Block::export`]. The descriptor may be anything at all,
    /// and stays the caller's. Unless it is `exportable` the block holds no descriptor.
    fn import_block(&self, descriptor: BorrowedFd<'_>, exportable: bool) -> Result<Box<dyn Block>>;
    /// Imports a block of a device that the environment hides, if `device` reaches that all the same. The
    /// block then counts as `device`'s, and is not exportable.
    fn import_hidden_block(&self, _descriptor: BorrowedFd<'_>, _device: usize) -> Result<Box<dyn Block>> {
        Err(Error::new(ErrorKind::Unsupported, "this back end does not reach a hidden device's memory"))
    }
    /// Reserves `size` bytes of addresses, at `hint` if that is free. `alignment` is a power of two,
    /// at least [`GRANULARITY`]; `hint` is 0 or a multiple of it.
    fn reserve(&self, size: usize, alignment: usize, hint: Address) -> Result<Address>;
    /// Gives a reservation back.
    ///
    /// # Safety
    /// The range is one whole reservation with nothing mapped in it.
    unsafe fn unreserve(&self, address: Address, size: usize) -> Result<()>;
    /// Removes a mapping and leaves its addresses reserved. It waits for no queue.
    ///
    /// # Safety
    /// The range is one whole mapping, which no unfinished work uses.
    unsafe fn unmap(&self, address: Address, size: usize) -> Result<()>;
    /// Changes the access of the listed devices. `host` is the host's, if that has ever been set. `widest` is
    /// the most that anyone has afterwards, for back ends whose devices share the host's page table.
    ///
    /// # Safety
    /// The range is whole, adjacent mappings.
    unsafe fn set_access(
        &self,
        address: Address,
        size: usize,
        changes: &[(usize, Access)],
        host: Option<Access>,
        widest: Access,
    ) -> Result<()>;
    /// A descriptor of whole, mapped pages, for other drivers: a dma-buf, where the back end can make one.
    /// With `over_pcie`, they will reach it over PCI Express. Only an `exportable` block is sure to have one.
    fn export_range(&self, address: Address, size: usize, over_pcie: bool) -> Result<Fd>;

    /// Page-aligned memory that the host and every device reach at the returned address.
    fn allocate_host(&self, device: usize, size: usize, kind: HostKind) -> Result<Address>;
    /// Frees the result of [`Self::allocate_host`]. It may wait for blocked queues.
    ///
    /// # Safety
    /// The arguments are those of a live allocation, which no unfinished work uses.
    unsafe fn free_host(&self, device: usize, address: Address, size: usize, kind: HostKind) -> Result<()>;
    /// Pins host memory for every device, and returns the address at which they reach it.
    ///
    /// # Safety
    /// The range stays mapped until [`Self::unregister_host`].
    unsafe fn register_host(&self, device: usize, address: Address, size: usize) -> Result<Address>;
    /// Undoes [`Self::register_host`]. It may wait for blocked queues.
    ///
    /// # Safety
    /// `address` starts a registered range, which no unfinished work uses.
    unsafe fn unregister_host(&self, device: usize, address: Address) -> Result<()>;
    /// Passes on advice about managed memory that was allocated for `device`.
    fn advise(&self, device: usize, address: Address, size: usize, advice: Advice) -> Result<()>;
    /// Describes an address that another library in this process got from the same driver.
    fn locate(&self, address: Address) -> Option<Foreign>;

    /// Gives the work so far a moment, from an exit's handler. A GPU's back end has a handler of its own, or its driver has.
    fn finish_before_exit(&self) {}
    /// The queue that other libraries in this process use by default. Asked for once a device.
    fn default_queue(&self, device: usize) -> Result<Box<dyn Queue>>;
    /// A queue that is ordered with no other. `priority` is within [`DeviceInfo::priorities`].
    fn create_queue(&self, device: usize, priority: i32) -> Result<Box<dyn Queue>>;
    /// A fence for the queues of `device` to signal. Any device's queues may wait for it.
    fn create_fence(&self, device: usize, timed: bool) -> Result<Box<dyn Fence>>;
    /// Turns a graph into something that a queue replays whole. There is at least one node, and each
    /// depends on earlier ones only.
    ///
    /// # Safety
    /// As for [`Queue::submit`] of each piece of work, at every replay.
    unsafe fn compile(&self, device: usize, nodes: &[Node]) -> Result<Arc<dyn Program>>;

    /// Loads device code: on a GPU the wrapper that generated code registers as its fat binary, on cpu
    /// one kernel's descriptor. This is cheap, and best done early: on cuda, code that is loaded while a
    /// queue waits for a counter or a host function makes its first user wait too.
    ///
    /// # Safety
    /// `image` is such an object, and outlives the module and its kernels.
    unsafe fn load(&self, image: *const c_void) -> Result<Arc<dyn Module>>;
    /// Loads the code of a code object for this back end. Each call gives a module with variables of its own,
    /// which stays loaded until it, its kernels and their queued launches have all gone.
    ///
    /// # Safety
    /// The code is as our compiler made it.
    unsafe fn load_object(&self, code: Vec<u8>) -> Result<Arc<dyn Module>>;
}
