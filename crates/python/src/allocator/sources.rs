//! The pools that PyTorch's CUDA segments come from.
//!
//! A pool's blocks grow with it, and one that is partly in use cannot go back to the device. So each range of
//! sizes has a pool of its own, and a small segment that lives on never keeps a block made for large ones.

use std::collections::BTreeMap;
use std::time::Duration;

use hipshare::{Device, Pool, PoolOptions};
use hipshare_os::sync::Mutex;
use pyo3::prelude::*;

use crate::error::raise;

/// How long giving back waits for the device's work. After that the memory goes back in the background.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// By device, and by the power of eight that the size reaches.
static POOLS: Mutex<BTreeMap<(usize, u32), Pool>> = Mutex::new(BTreeMap::new());

pub fn pool_for(device: Device, size: usize) -> hipshare::Result<Pool> {
    let (mut pools, key) = (POOLS.lock(), (device.native_index(), size.max(1).ilog(8)));
    if let Some(pool) = pools.get(&key) {
        return Ok(pool.clone());
    }
    // PyTorch has its own cache.
    let pool = Pool::with_options(device, PoolOptions::default().keep(0).tight())?;
    pools.insert(key, pool.clone());
    Ok(pool)
}

/// Gives back the segments that PyTorch freed earlier, and that their other holders have let go of since.
#[pyfunction]
pub fn trim_cuda_memory(py: Python<'_>) -> PyResult<()> {
    py.detach(trim_all).map_err(raise)
}

pub fn trim_all() -> hipshare::Result<()> {
    let pools: Vec<_> = POOLS.lock().values().cloned().collect();
    pools.iter().try_for_each(Pool::trim)
}
