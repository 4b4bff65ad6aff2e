//! What `hipshare.torch.shared_model` needs: a turn to build, and a hold that another process can end.

use std::ffi::OsString;

use hipshare::binding::Claim;
use hipshare_os::sync::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::set::Set;
use crate::wait::wait;

/// Others wait until its `with` block ends.
#[pyclass(frozen, module = "hipshare._native")]
pub struct Turn(Mutex<Option<hipshare::binding::Turn>>);

#[pymethods]
impl Turn {
    fn __enter__(&self) {}

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, PyTuple>) {
        *self.0.lock() = None;
    }
}

/// The set `name`, or else the turn to build it.
#[pyfunction]
pub fn claim(py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
    match wait(py, timeout, |timeout| hipshare::binding::claim(name, timeout))? {
        Claim::Set(set) => Set(set).into_py_any(py),
        Claim::Turn(turn) => Turn(Mutex::new(Some(turn))).into_py_any(py),
    }
}

#[pyclass(frozen, module = "hipshare._native")]
pub struct Keeper(hipshare::binding::Keeper);

#[pymethods]
impl Keeper {
    #[new]
    fn new(py: Python<'_>, labels: Vec<String>, timeout: Option<f64>) -> PyResult<Self> {
        let labels: Vec<_> = labels.iter().map(String::as_str).collect();
        wait(py, timeout, |timeout| hipshare::binding::Keeper::new(&labels, timeout)).map(Self)
    }

    fn is_released(&self) -> bool {
        self.0.is_released()
    }
}

#[pyfunction]
pub fn is_kept(py: Python<'_>, label: &str, timeout: Option<f64>) -> PyResult<bool> {
    wait(py, timeout, |timeout| hipshare::binding::is_kept(label, timeout))
}

#[pyfunction]
pub fn release(py: Python<'_>, label: &str, timeout: Option<f64>) -> PyResult<usize> {
    wait(py, timeout, |timeout| hipshare::binding::release(label, timeout))
}

/// The `HIPSHARE_DIR` with which another process finds this one's names.
#[pyfunction]
pub fn socket_folder() -> OsString {
    hipshare::binding::socket_folder().cloned().unwrap_or_default().into()
}
