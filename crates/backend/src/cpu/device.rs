//! One simulated device: its capacity, limits, queues and unreported faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hipshare_grid::{DEFAULT_STACK, MAX_DYNAMIC_SHARED, MAX_STACK};

use super::capacity::Capacity;
use super::settings::Settings;
use crate::executor::{self, Executors};
use crate::{DeviceInfo, Error, ErrorKind, Limit, Location, Result, Uuid, machine};

pub(super) const SHARED_PER_BLOCK: usize = 64 << 10;
pub(super) const SHARED_PER_MULTIPROCESSOR: usize = MAX_DYNAMIC_SHARED;
pub(super) const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub(super) const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
/// Kernels' clocks count nanoseconds.
const CLOCK_KHZ: u32 = 1_000_000;

/// The same in every process, so that a block names its device.
pub(super) fn uuid(ordinal: usize) -> Uuid {
    let mut bytes = *b"hipshare-cpu-000";
    bytes[14] += (ordinal / 10) as u8;
    bytes[15] += (ordinal % 10) as u8;
    Uuid(bytes)
}

pub(super) struct Device {
    /// Its index when no device is hidden.
    pub ordinal: usize,
    pub settings: Settings,
    pub capacity: Arc<Capacity>,
    /// Indexed by [`Limit`].
    limits: [AtomicUsize; 3],
    pub executors: Executors<Self>,
}

impl Device {
    pub fn new(index: usize, ordinal: usize, settings: Settings) -> Self {
        Self {
            ordinal,
            settings,
            capacity: Capacity::new(Location::Device(index), settings.capacity),
            limits: [DEFAULT_STACK, 1 << 20, 8 << 20].map(AtomicUsize::new),
            executors: Executors::new(),
        }
    }

    pub fn describe(&self) -> DeviceInfo {
        DeviceInfo {
            name: "hipshare CPU device".into(),
            architecture: std::env::consts::ARCH.into(),
            uuid: uuid(self.ordinal),
            ordinal: self.ordinal,
            capability: (9, 0),
            pci: (0, self.ordinal as u32 + 1, 0),
            total_memory: self.settings.capacity,
            constant_memory: 64 << 10,
            open_to_host: true,
            l2_cache: 4 << 20,
            multiprocessors: hipshare_grid::workers() as u32,
            warp_size: self.settings.warp_size,
            max_threads_per_block: 1024,
            max_threads_per_multiprocessor: THREADS_PER_MULTIPROCESSOR,
            max_blocks_per_multiprocessor: BLOCKS_PER_MULTIPROCESSOR,
            max_block: [1024; 3],
            max_grid: [i32::MAX as u32, 65535, 65535],
            shared_memory_per_block: SHARED_PER_BLOCK,
            shared_memory_opt_in: MAX_DYNAMIC_SHARED,
            shared_memory_per_multiprocessor: SHARED_PER_MULTIPROCESSOR,
            registers_per_block: 65536,
            clock_khz: CLOCK_KHZ,
            wall_clock_khz: CLOCK_KHZ,
            memory_clock_khz: 1_600_000,
            memory_bus_bits: 128,
            host_atomics: true,
            reaches_pageable: true,
            host_node: machine::nodes().first().copied(),
            exports_ranges: true,
            rdma: false,
            rdma_ordering: 0,
            priorities: -1..=1,
        }
    }

    pub fn limit(&self, limit: Limit) -> usize {
        self.limits[limit as usize].load(Ordering::Relaxed)
    }

    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        if limit == Limit::Stack && value > MAX_STACK {
            let message = format!("a kernel's thread can have a stack of {MAX_STACK} bytes, not {value}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.limits[limit as usize].store(value, Ordering::Relaxed);
        Ok(())
    }
}

impl executor::Device for Device {
    fn executors(&self) -> &Executors<Self> {
        &self.executors
    }
}
