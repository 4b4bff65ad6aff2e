//! The copies that become a version's tensors.

use std::collections::HashSet;

use hipshare::binding::{Copies, Destination, snapshot};
use hipshare::{Backend, Device};
use pyo3::prelude::*;

use crate::allocator;
use crate::error::raise;
use crate::pool::find_device;
use crate::share::{needs_packing, source_of};
use crate::tensor::Tensor;
use crate::wait::wait;

/// Read-only copies of arrays, which may still be under way.
#[pyclass(module = "hipshare._native")]
pub struct Snapshot {
    taken: hipshare::binding::Snapshot,
    /// The places of the arrays that were left out, since their own library has to pack them first.
    #[pyo3(get)]
    to_pack: Vec<usize>,
    _arrays: Vec<Py<PyAny>>,
}

#[pymethods]
impl Snapshot {
    /// `arrays` are as for `share_all`. If they are `packed`, none is left out.
    #[new]
    fn new(
        py: Python<'_>,
        arrays: Vec<Bound<'_, PyAny>>,
        packed: bool,
        device: Option<i64>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let backend = py.detach(hipshare::backend).map_err(raise)?;
        let device = device.map(|number| find_device(py, number)).transpose()?;
        allocator::cuda::release_unshared(py)?;
        let (mut sources, mut to_pack) = (Vec::new(), Vec::new());
        for (place, array) in arrays.iter().enumerate() {
            match source_of(array, backend) {
                Ok(source) if source.layout.span() <= source.layout.size() => sources.push(source),
                _ if !packed && needs_packing(array)? => to_pack.push(place),
                source => sources.push(source?),
            }
        }
        let to = Destination { device, protected: true };
        finish_devices(py, sources.iter().filter_map(|source| source.device).collect(), timeout)?;
        // SAFETY: the arrays are dropped after the copies.
        let taken = wait(py, timeout, |timeout| unsafe { snapshot(&sources, to, timeout) })?;
        Ok(Self { taken, to_pack, _arrays: arrays.into_iter().map(Bound::unbind).collect() })
    }

    fn tensors(&self) -> Vec<Tensor> {
        self.taken.tensors.iter().cloned().map(Tensor).collect()
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.copies().finish()).map_err(raise)
    }
}

impl Snapshot {
    pub fn copies(&mut self) -> &mut Copies {
        &mut self.taken.copies
    }
}

/// Waits for the work that any library has queued on a device.
#[pyfunction]
pub fn finish_device(py: Python<'_>, device: i64, timeout: Option<f64>) -> PyResult<()> {
    finish_devices(py, [find_device(py, device)?].into(), timeout)
}

/// DLPack orders only an array's current stream, but a trainer may have written it on any.
pub fn finish_devices(py: Python<'_>, devices: HashSet<Device>, timeout: Option<f64>) -> PyResult<()> {
    let mut gpus = devices.into_iter().filter(|device| device.backend() != Backend::Cpu);
    wait(py, timeout, |timeout| gpus.try_for_each(|device| device.synchronize(timeout)))
}
