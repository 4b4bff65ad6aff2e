//! Threads for jobs that may block, and belong to no queue.

use std::sync::Arc;

use hipshare_os::sync::Mutex;

use super::device::{self, Executor, Gpu};
use crate::Result;

/// They are used again, since the runtime keeps something of every thread that has called it.
static HELPERS: Mutex<Vec<Arc<Executor>>> = Mutex::new(Vec::new());

/// Starts `job` at once. A wait for all of the GPU's work does not wait for it.
pub(super) fn run(gpu: &Gpu, job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let mut helpers = HELPERS.lock();
    let idle = helpers.iter().find(|helper| helper.is_idle()).cloned();
    let helper = idle.unwrap_or_else(|| {
        helpers.push(Executor::apart(device::gpu(gpu.index())));
        helpers[helpers.len() - 1].clone()
    });
    helper.push(move |_| job()).map(drop)
}
