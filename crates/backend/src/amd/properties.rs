//! What the runtime says about a GPU. None of it starts one.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use super::device::Gpu;
use super::status::{Status, call, fetch};
use super::sys::{DeviceProperties, Driver, Handle, Visitor};
use crate::{DeviceInfo, Error, ErrorKind, Link, Result, Uuid};

const ACTION: &str = "read a GPU's properties";

/// The values of `hipDeviceAttribute_t`.
#[derive(Clone, Copy)]
enum Attribute {
    Clock = 5,
    HostAtomics = 15,
    L2Cache = 19,
    Major = 23,
    BlocksPerMultiprocessor = 25,
    BlockX = 26,
    BlockY = 27,
    BlockZ = 28,
    GridX = 29,
    GridY = 30,
    GridZ = 31,
    ThreadsPerBlock = 56,
    ThreadsPerMultiprocessor = 57,
    MemoryBus = 59,
    MemoryClock = 60,
    Minor = 61,
    Multiprocessors = 63,
    PciBus = 67,
    PciDevice = 68,
    PciDomain = 69,
    RegistersPerBlock = 71,
    SharedPerBlock = 74,
    ConstantMemory = 83,
    WarpSize = 87,
    VirtualMemory = 89,
    SharedPerMultiprocessor = 10002,
    WallClock = 10017,
}

/// The values of `hsa_agent_info_t`.
#[derive(Clone, Copy)]
enum AgentAttribute {
    Kind = 17,
    PciLocation = 0xa006,
    PciDomain = 0xa00f,
    Uuid = 0xa011,
    NearestHost = 0xa113,
}

/// A GPU as ROCr knows it.
pub(super) struct Agent {
    handle: Handle,
    pci: (u32, u32, u32),
    /// Which of the GPUs at that address it is, if one has been partitioned.
    function: u32,
    uuid: String,
}

/// What one of ROCr's iterations visits.
fn list(iterate: impl FnOnce(&Driver, Visitor, *mut c_void) -> Status) -> Result<Vec<Handle>> {
    unsafe extern "C" fn note(handle: Handle, list: *mut c_void) -> Status {
        // SAFETY: it is the list below.
        unsafe { (*list.cast::<Vec<Handle>>()).push(handle) };
        Status::SUCCESS
    }
    fetch(ACTION, |driver, out: *mut Vec<Handle>| iterate(driver, note, out.cast()))
}

/// One of ROCr's pools of the host's memory near a GPU.
pub(super) fn host_pool(gpu: &Gpu) -> Result<Handle> {
    // SAFETY: each call gets a live agent, and room for its answer.
    let pools = unsafe {
        let host = fetch(ACTION, |driver, out: *mut Handle| {
            (driver.hsa_agent_get_info)(gpu.agent, AgentAttribute::NearestHost as c_int, out.cast())
        })?;
        list(|driver, visit, out| (driver.hsa_amd_agent_iterate_memory_pools)(host, visit, out))?
    };
    pools.first().copied().ok_or_else(|| Status::OUT_OF_MEMORY.error("find the host's memory"))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)).into()
}

pub(super) fn agents() -> Result<Vec<Agent>> {
    const GPU: u32 = 1;
    let mut agents = Vec::new();
    // SAFETY: each call gets a live agent, and room for its answer.
    unsafe {
        for handle in list(|driver, visit, out| (driver.hsa_iterate_agents)(visit, out))? {
            let get = |which: AgentAttribute| {
                fetch(ACTION, |driver, out: *mut [u8; 32]| {
                    (driver.hsa_agent_get_info)(handle, which as c_int, out.cast())
                })
            };
            let number = |which| get(which).map(|[a, b, c, d, ..]| u32::from_ne_bytes([a, b, c, d]));
            if number(AgentAttribute::Kind)? == GPU {
                let location = number(AgentAttribute::PciLocation)?;
                agents.push(Agent {
                    handle,
                    pci: (number(AgentAttribute::PciDomain)?, location >> 8 & 0xff, location >> 3 & 0x1f),
                    function: location & 7,
                    uuid: text(&get(AgentAttribute::Uuid)?).trim_start_matches("GPU-").into(),
                });
            }
        }
    }
    Ok(agents)
}

impl Agent {
    /// A GPU with no serial number has "XX" for a UUID, so its place on the bus names it.
    fn name(&self) -> Uuid {
        let ((domain, bus, device), function) = (self.pci, self.function);
        let place = format!("p{domain:08x}{bus:02x}{device:02x}.{function:02x}");
        let name = if self.uuid.len() == size_of::<Uuid>() { &self.uuid } else { &place };
        Uuid(name.as_bytes().try_into().expect("both have 16 letters"))
    }
}

/// A GPU's description, and its agent.
pub(super) fn describe(device: c_int, agents: &[Agent]) -> Result<(DeviceInfo, Handle)> {
    use Attribute::*;
    let get = |attribute: Attribute| {
        // SAFETY: the runtime writes one integer.
        fetch(ACTION, |driver, out| unsafe {
            (driver.hipDeviceGetAttribute)(out, attribute as c_int, device)
        })
        .map(|value| value as u32)
    };
    let size = |attribute| get(attribute).map(|value| value as usize);
    let mut properties = MaybeUninit::<DeviceProperties>::zeroed();
    // SAFETY: each call writes one value of its type, and any bytes are valid properties.
    let (properties, total_memory) = unsafe {
        call(|driver| (driver.hipGetDevicePropertiesR0600)(properties.as_mut_ptr(), device)).check(ACTION)?;
        (properties.assume_init(), fetch(ACTION, |driver, out| (driver.hipDeviceTotalMem)(out, device))?)
    };
    let (name, pci) = (text(&properties.name), (get(PciDomain)?, get(PciBus)?, get(PciDevice)?));
    let unusable = |why| {
        let message = format!(
            "GPU {device} ({name}) {why}; hide it with ROCR_VISIBLE_DEVICES, or use the cpu back end"
        );
        Error::new(ErrorKind::Unavailable, message)
    };
    let mut matching = agents.iter().filter(|agent| agent.pci == pci && agent.uuid == text(&properties.uuid));
    let (Some(agent), None) = (matching.next(), matching.next()) else {
        return Err(unusable("cannot be told from another, as it has the same UUID and PCI address"));
    };
    if get(VirtualMemory)? == 0 {
        return Err(unusable("has no virtual memory calls, which need amdgpu of Linux 6.9 or later"));
    }
    let info = DeviceInfo {
        architecture: text(&properties.architecture),
        uuid: agent.name(),
        ordinal: device as usize,
        capability: (get(Major)?, get(Minor)?),
        pci,
        total_memory,
        constant_memory: size(ConstantMemory)?,
        open_to_host: false,
        l2_cache: size(L2Cache)?,
        multiprocessors: get(Multiprocessors)?,
        warp_size: get(WarpSize)?,
        max_threads_per_block: get(ThreadsPerBlock)?,
        max_threads_per_multiprocessor: get(ThreadsPerMultiprocessor)?,
        max_blocks_per_multiprocessor: get(BlocksPerMultiprocessor)?,
        max_block: [get(BlockX)?, get(BlockY)?, get(BlockZ)?],
        max_grid: [get(GridX)?, get(GridY)?, get(GridZ)?],
        shared_memory_per_block: size(SharedPerBlock)?,
        shared_memory_opt_in: size(SharedPerBlock)?,
        shared_memory_per_multiprocessor: size(SharedPerMultiprocessor)?,
        registers_per_block: get(RegistersPerBlock)?,
        clock_khz: get(Clock)?,
        wall_clock_khz: get(WallClock)?,
        memory_clock_khz: get(MemoryClock)?,
        memory_bus_bits: get(MemoryBus)?,
        host_atomics: get(HostAtomics)? != 0,
        // Some systems allow it, but this back end does not promise it.
        reaches_pageable: false,
        host_node: None,
        exports_ranges: false,
        rdma: false,
        rdma_ordering: 0,
        priorities: -1..=1,
        name,
    };
    Ok((info, agent.handle))
}

pub(super) fn link(device: usize, peer: usize) -> Result<Link> {
    /// What the runtime calls the rank is the kind of link.
    const KIND: c_int = 0;
    const XGMI: c_int = 4;
    // SAFETY: the runtime writes one integer.
    let kind = fetch(ACTION, |driver, out| unsafe {
        (driver.hipDeviceGetP2PAttribute)(out, KIND, device as c_int, peer as c_int)
    })?;
    Ok(Link { rank: (kind != XGMI).into(), atomics: kind == XGMI })
}
