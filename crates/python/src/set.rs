//! Published sets. `hipshare.TensorSet` makes a mapping of one.

use hipshare::PublishOptions;
use hipshare::binding::{Copies, publish_snapshot};
use pyo3::prelude::*;

use crate::error::raise;
use crate::plain;
use crate::pool::count;
use crate::snapshot::Snapshot;
use crate::tensor::Tensor;
use crate::wait::{call, wait};

#[pyclass(frozen, module = "hipshare._native")]
pub struct Set(pub hipshare::TensorSet);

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

    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain::to_python(py, &self.0.metadata().map_err(raise)?, &mut plain::Extras::default())
    }

    fn wait_for_newer(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Self> {
        wait(py, timeout, |timeout| self.0.wait_for_newer(timeout)).map(Self)
    }

    fn wait_for_followers(&self, py: Python<'_>, least: i64, timeout: Option<f64>) -> PyResult<usize> {
        let least = count("count", least)?;
        wait(py, timeout, |timeout| self.0.wait_for_followers(least, timeout))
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

/// Waits for the work on copies that nothing else has, and maps them so that a write faults.
#[pyfunction]
pub fn protect(
    py: Python<'_>,
    copies: Vec<Bound<'_, Tensor>>,
    timeout: Option<f64>,
) -> PyResult<Vec<Tensor>> {
    let copies: Vec<_> = copies.iter().map(|copy| copy.get().0.clone()).collect();
    let protected = wait(py, timeout, |timeout| hipshare::binding::protect(&copies, timeout))?;
    Ok(protected.into_iter().map(Tensor).collect())
}

/// Metadata that has been checked, before anything is copied.
#[pyclass(frozen, module = "hipshare._native")]
pub struct Metadata(PublishOptions);

#[pymethods]
impl Metadata {
    #[new]
    fn new(values: &Bound<'_, PyAny>) -> PyResult<Self> {
        PublishOptions::default().metadata(&plain::from_python(values, None)?).map(Self).map_err(raise)
    }
}

/// Publishes the tensors in place, once those that are of a snapshot have been copied to.
#[pyfunction]
pub fn publish(
    py: Python<'_>,
    name: &str,
    tensors: Vec<(String, Bound<'_, Tensor>)>,
    mut unfinished: Option<PyRefMut<'_, Snapshot>>,
    metadata: &Metadata,
    timeout: Option<f64>,
) -> PyResult<Set> {
    let tensors: Vec<_> = tensors.into_iter().map(|(name, tensor)| (name, tensor.get().0.clone())).collect();
    let none = &mut Copies::default();
    let copies = unfinished.as_deref_mut().map_or(none, Snapshot::copies);
    call(py, timeout, |timeout| publish_snapshot(name, &tensors, copies, &metadata.0, timeout)).map(Set)
}

#[pyfunction]
pub fn attach(py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<Set> {
    wait(py, timeout, |timeout| hipshare::attach(name, timeout)).map(Set)
}
