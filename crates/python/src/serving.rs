//! Loading checkpoints. `hipshare.serve` adds the Hub.

use std::ffi::OsString;
use std::path::PathBuf;

use hipshare_weights::{Checkpoint, Error};
use pyo3::exceptions::{PyFileNotFoundError, PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::error::raise;
use crate::pool::find_device;
use crate::set::Set;
use crate::wait::{call, wait};

/// `timeout` is for the name's other holders.
#[pyfunction]
pub fn serve(py: Python<'_>, paths: Vec<PathBuf>, name: &str, device: i64, timeout: f64) -> PyResult<Set> {
    let checkpoint = slowly(py, || Checkpoint::read(&paths))?;
    let device = find_device(py, device)?;
    let loaded = slowly(py, || checkpoint.load(device, drop))?;
    call(py, Some(timeout), |timeout| loaded.publish(name, timeout)).map(Set)
}

#[pyfunction]
pub fn files_to_fetch(py: Python<'_>, folder: PathBuf, names: Vec<OsString>) -> PyResult<Vec<OsString>> {
    slowly(py, || hipshare_weights::files_to_fetch(&folder, names))
}

fn slowly<T: Send>(py: Python<'_>, step: impl FnOnce() -> hipshare_weights::Result<T> + Send) -> PyResult<T> {
    wait(py, None, |_| Ok(step()))?.map_err(exception)
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Invalid { .. } => PyValueError::new_err(message),
        Error::NoWeights(_) => PyFileNotFoundError::new_err(message),
        // Given the number, Python chooses the subclass.
        Error::System(error) => match error.source.raw_os_error() {
            Some(number) => PyOSError::new_err((number, message)),
            None => PyOSError::new_err(message),
        },
        Error::Runtime(error) => raise(error),
    }
}
