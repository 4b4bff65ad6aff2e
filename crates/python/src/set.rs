//! Published sets. `hipshare.TensorSet` makes a mapping of one.

use pyo3::prelude::*;

use crate::error::raise;
use crate::tensor::Tensor;
use crate::wait::{call, wait};

#[pyclass(frozen, module = "hipshare._native")]
pub struct Set(hipshare::TensorSet);

#[pymethods]
impl Set {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn version(&self) -> u64 {
        self.0.version()
    }

    fn names(&self) -> Vec<&str> {
        self.0.names().collect()
    }

    fn get(&self, name: &str) -> Option<Tensor> {
        self.0.get(name).map(Tensor)
    }

    fn is_latest(&self) -> PyResult<bool> {
        self.0.is_latest().map_err(raise)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}

/// Waits for the writes that are queued on these tensors.
#[pyfunction]
pub fn finish(py: Python<'_>, tensors: Vec<Bound<'_, Tensor>>, timeout: Option<f64>) -> PyResult<()> {
    let tensors: Vec<_> = tensors.iter().map(|tensor| tensor.get().0.clone()).collect();
    wait(py, timeout, |timeout| hipshare::binding::await_writes(&tensors, timeout))
}

/// `are_copies` if nothing else has the tensors.
#[pyfunction]
pub fn publish(
    py: Python<'_>,
    name: &str,
    tensors: Vec<(String, Bound<'_, Tensor>)>,
    are_copies: bool,
    timeout: Option<f64>,
) -> PyResult<Set> {
    let tensors: Vec<_> = tensors.into_iter().map(|(name, tensor)| (name, tensor.get().0.clone())).collect();
    let publish = |timeout| match are_copies {
        true => hipshare::binding::publish_copies(name, tensors, timeout),
        false => hipshare::publish_in_place(name, &tensors, timeout),
    };
    call(py, timeout, publish).map(Set)
}

#[pyfunction]
pub fn attach(py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<Set> {
    wait(py, timeout, |timeout| hipshare::attach(name, timeout)).map(Set)
}
