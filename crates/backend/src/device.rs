//! Facts about back ends and their devices.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// The back ends that exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Host memory and threads.
    Cpu,
    /// NVIDIA's driver.
    Cuda,
    /// AMD's HIP runtime.
    Amd,
}

impl Kind {
    /// Every back end.
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Cuda, Self::Amd];

    /// The name that users write.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Amd => "amd",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let unknown =
            || Error::new(ErrorKind::Invalid, format!("{name:?} is not a back end: use cpu, cuda or amd"));
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
}

/// Names one device in every process of a machine, whatever its index there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Uuid(pub [u8; 16]);

impl fmt::Display for Uuid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, byte) in self.0.iter().enumerate() {
            write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" })?;
        }
        Ok(())
    }
}

/// What does not change about a device. Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    /// Such as `sm_90` or `x86_64`.
    pub architecture: String,
    pub uuid: Uuid,
    /// Its number in the driver, by which other libraries know it.
    pub ordinal: usize,
    /// Major and minor compute capability.
    pub capability: (u32, u32),
    /// PCI domain, bus and device; distinct for each device.
    pub pci: (u32, u32, u32),
    pub total_memory: usize,
    pub constant_memory: usize,
    /// Whether host code can read and write its memory in place.
    pub open_to_host: bool,
    pub l2_cache: usize,
    pub multiprocessors: u32,
    pub warp_size: u32,
    pub max_threads_per_block: u32,
    pub max_threads_per_multiprocessor: u32,
    pub max_blocks_per_multiprocessor: u32,
    pub max_block: [u32; 3],
    pub max_grid: [u32; 3],
    pub shared_memory_per_block: usize,
    /// The most that a kernel can ask for with [`crate::Kernel::allow_dynamic_shared`].
    pub shared_memory_opt_in: usize,
    pub shared_memory_per_multiprocessor: usize,
    pub registers_per_block: u32,
    /// The rate of a kernel's `clock64()`.
    pub clock_khz: u32,
    /// The rate of a kernel's `wall_clock64()`.
    pub wall_clock_khz: u32,
    pub memory_clock_khz: u32,
    pub memory_bus_bits: u32,
    /// Whether its atomics on host memory are atomic for the host too.
    pub host_atomics: bool,
    /// Whether kernels may use ordinary host memory as they use managed memory.
    pub reaches_pageable: bool,
    /// The NUMA node that is nearest to it, if that is known.
    pub host_node: Option<u32>,
    /// Whether [`crate::Backend::export_range`] works on its memory.
    pub exports_ranges: bool,
    /// Whether network cards can read and write its blocks.
    pub rdma: bool,
    /// Who sees such writes in order with no flush: nobody (0), this device (100) or all (200).
    pub rdma_ordering: u32,
    /// Queue priorities; a lower number runs first.
    pub priorities: RangeInclusive<i32>,
}

/// How two devices are joined.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Lower is faster.
    pub rank: u32,
    /// Whether one's atomics work on the other's memory, which they do over more than PCI Express.
    pub atomics: bool,
}

/// A device's adjustable limits, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The stack of each thread of a kernel.
    Stack,
    /// The buffer behind a kernel's `printf`.
    PrintfBuffer,
    /// The heap behind a kernel's `malloc`.
    MallocHeap,
}
