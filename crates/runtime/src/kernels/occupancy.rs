//! How many of a kernel's blocks run at once.

use hipshare_backend::Kernel;

use super::Kernels;
use crate::{Result, ensure};

/// The launch that keeps a device busiest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fullest {
    /// The fewest blocks that fill the device; 0 if no block fits.
    pub blocks: u32,
    pub threads: u32,
}

impl Kernels {
    /// How many blocks of `threads` threads one multiprocessor runs at once.
    pub fn occupancy(&self, kernel: &dyn Kernel, threads: u32, dynamic_shared: usize) -> Result<u32> {
        ensure!(threads > 0, InvalidValue, "a block needs at least one thread");
        let needs = kernel.info();
        if threads > needs.max_threads_per_block || dynamic_shared > needs.max_dynamic_shared {
            return Ok(0);
        }
        Ok(kernel.occupancy(threads, dynamic_shared)?)
    }

    /// The largest block, of at most `limit` threads, with which the most threads run at once.
    pub fn fullest_launch(
        &self,
        device: usize,
        kernel: &dyn Kernel,
        dynamic_shared: usize,
        limit: Option<u32>,
    ) -> Result<Fullest> {
        let info = self.devices.info(device);
        let most = kernel.info().max_threads_per_block.min(limit.unwrap_or(u32::MAX));
        let mut best = Fullest::default();
        for warps in (1..=most.div_ceil(info.warp_size)).rev() {
            let threads = most.min(warps * info.warp_size);
            let blocks = self.occupancy(kernel, threads, dynamic_shared)? * info.multiprocessors;
            if blocks * threads > best.blocks * best.threads {
                best = Fullest { blocks, threads };
            }
        }
        Ok(best)
    }
}
