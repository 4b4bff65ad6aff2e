//! Memory that the host reaches too, and addresses that other libraries got from the runtime.

use std::ffi::{c_int, c_uint};

use super::device::{self, Gpu};
use super::status::{Status, call};
use super::stream::Stream;
use super::sys::{PointerAttributes, PointerInfo};
use crate::{Address, Advice, Foreign, HostKind, Processor, Result};

/// For every device, and mapped for them.
const PORTABLE_AND_MAPPED: c_uint = 3;
const ATTACH_GLOBAL: c_uint = 1;

/// Whole pages, which the GPUs do not cache.
pub(super) fn allocate(gpu: &Gpu, size: usize, kind: HostKind) -> Result<Address> {
    // SAFETY: the runtime writes one address.
    gpu.fetch(&format!("allocate {size} bytes for the host"), |driver, out| unsafe {
        match kind {
            HostKind::Pinned => (driver.hipHostMalloc)(out, size, PORTABLE_AND_MAPPED),
            HostKind::Managed => (driver.hipMallocManaged)(out, size, ATTACH_GLOBAL),
        }
    })
}

/// # Safety
/// As for [`crate::Backend::free_host`].
pub(super) unsafe fn free(gpu: &Gpu, address: Address, kind: HostKind) -> Result<()> {
    // SAFETY: as the caller promises.
    let status = gpu.call(|driver| unsafe {
        match kind {
            HostKind::Pinned => (driver.hipHostFree)(address),
            HostKind::Managed => (driver.hipFree)(address),
        }
    });
    status.settle("free host memory")
}

/// # Safety
/// As for [`crate::Backend::register_host`].
pub(super) unsafe fn register(gpu: &Gpu, address: Address, size: usize) -> Result<Address> {
    // SAFETY: the caller vouches for the range, and the runtime writes one address.
    gpu.fetch("pin host memory", |driver, out| unsafe {
        match (driver.hipHostRegister)(address, size, PORTABLE_AND_MAPPED) {
            Status::SUCCESS => (driver.hipHostGetDevicePointer)(out, address, 0),
            status => status,
        }
    })
}

/// # Safety
/// As for [`crate::Backend::unregister_host`].
pub(super) unsafe fn unregister(address: Address) -> Result<()> {
    // SAFETY: as the caller promises.
    call(|driver| unsafe { (driver.hipHostUnregister)(address) }).settle("unpin host memory")
}

/// What HIP calls a processor.
fn number_of(processor: Processor) -> c_int {
    match processor {
        Processor::Host => -1,
        Processor::Device(index) => index as c_int,
    }
}

pub(super) fn prefetch(stream: Stream, address: Address, size: usize, to: Processor) -> Result<()> {
    // SAFETY: the runtime checks the range, and changes none of its bytes.
    let status = stream
        .call(|driver, stream| unsafe { (driver.hipMemPrefetchAsync)(address, size, number_of(to), stream) });
    status.check("prefetch managed memory")
}

pub(super) fn advise(gpu: &Gpu, address: Address, size: usize, advice: Advice) -> Result<()> {
    let own = Processor::Device(gpu.index());
    // The values of `hipMemoryAdvise`.
    let (code, processor) = match advice {
        Advice::ReadMostly(on) => (if on { 1 } else { 2 }, own),
        Advice::Prefer(Some(processor)) => (3, processor),
        Advice::Prefer(None) => (4, own),
        Advice::AccessedBy(processor, on) => (if on { 5 } else { 6 }, processor),
        Advice::Coarse(on) => (if on { 100 } else { 101 }, own),
    };
    // SAFETY: the runtime checks the range, and changes none of its bytes.
    let status =
        gpu.call(|driver| unsafe { (driver.hipMemAdvise)(address, size, code, number_of(processor)) });
    status.check("advise on managed memory")
}

/// What the runtime knows of an address, if anything.
pub(super) fn attributes(address: Address) -> Option<PointerAttributes> {
    const UNREGISTERED: c_int = 0;
    let mut found = PointerAttributes::default();
    // SAFETY: the call takes any address, and writes one structure.
    let status = call(|driver| unsafe { (driver.hipPointerGetAttributes)(&mut found, address) });
    (status == Status::SUCCESS && found.memory != UNREGISTERED).then_some(found)
}

/// The GPU that the runtime counts an address as belonging to. HIP says 0, or nothing, of a module's variable (7.2).
pub(super) fn owner(address: Address) -> Option<&'static Gpu> {
    let found = attributes(address);
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    if found.as_ref().is_none_or(|found| found.on_host == 0) {
        // SAFETY: ROCr takes any address, and writes as much as `size` says.
        let _ = call(|driver| unsafe { (driver.hsa_amd_pointer_info)(address, &mut info, 0, 0, 0) });
    }
    let gpu = device::all().iter().find(|gpu| gpu.agent == info.owner);
    gpu.or_else(|| device::all().get(found?.device as usize)).map(|gpu| &**gpu)
}

/// Where the host reaches what the GPUs reach at `address`, if that is the host's memory.
pub(super) fn on_host(address: Address) -> Option<Address> {
    attributes(address).map(|found| found.on_host).filter(|&on_host| on_host != 0)
}

pub(super) fn locate(address: Address) -> Option<Foreign> {
    const RANGE_START: c_int = 11;
    let (found, mut base, mut size) = (attributes(address)?, 0, 0);
    // SAFETY: each call writes an address, and the first a size too. Its address is null for registered memory.
    let status = call(|driver| unsafe {
        match (driver.hipMemGetAddressRange)(&mut base, &mut size, address) {
            Status::SUCCESS => (driver.hipPointerGetAttribute)(&mut base, RANGE_START, address),
            status => status,
        }
    });
    let kind = if found.is_managed == 0 { HostKind::Pinned } else { HostKind::Managed };
    let host = (found.on_host != 0).then_some(kind);
    // With XNACK the runtime takes all of the host's memory for one allocation, which starts at 0.
    let is_in_one = status == Status::SUCCESS && base != 0 && (base..base + size).contains(&address);
    is_in_one.then_some(Foreign { base, size, device: found.device as usize, host, rdma: false })
}
