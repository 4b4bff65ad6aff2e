//! The two ends of a channel.

use hipshare::WhenFull;
use pyo3::exceptions::{PyEOFError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::pool::count;
use crate::tensor::Tensor;
use crate::wait::{call, wait};

/// The sending end of a named, bounded stream of tensors.
///
/// When a subscriber is `capacity` frames behind, `when_full` says whether to "wait" or "drop_oldest".
#[pyclass(frozen, module = "hipshare")]
pub struct Sender(hipshare::Sender);

#[pymethods]
impl Sender {
    #[new]
    #[pyo3(signature = (name, capacity = 4, *, when_full = "wait"))]
    fn new(py: Python<'_>, name: &str, capacity: i64, when_full: &str) -> PyResult<Self> {
        let capacity = count("capacity", capacity)?;
        let when_full = match when_full {
            "wait" => WhenFull::Wait,
            "drop_oldest" => WhenFull::DropOldest,
            other => {
                let message = format!("when_full is {other:?}; give \"wait\" or \"drop_oldest\"");
                return Err(PyValueError::new_err(message));
            }
        };
        wait(py, None, |_| hipshare::Sender::create(name, capacity, when_full)).map(Self)
    }

    /// Sends a tensor to every subscriber, and returns the frame's number. Do not write to it again.
    #[pyo3(signature = (tensor, *, timeout = None))]
    fn send(&self, py: Python<'_>, tensor: &Tensor, timeout: Option<f64>) -> PyResult<u64> {
        call(py, timeout, |timeout| self.0.send(&tensor.0, timeout))
    }

    /// Waits until there are at least `count` subscribers.
    #[pyo3(signature = (count = 1, *, timeout = None))]
    fn wait_for_subscribers(&self, py: Python<'_>, count: i64, timeout: Option<f64>) -> PyResult<()> {
        let wanted = self::count("count", count)?;
        wait(py, timeout, |timeout| self.0.wait_for_subscribers(wanted, timeout))
    }

    /// Waits until every living subscriber has received what was sent.
    #[pyo3(signature = (*, timeout = None))]
    fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        wait(py, timeout, |timeout| self.0.flush(timeout))
    }

    /// Ends the stream and frees its name.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*details))]
    fn __exit__(&self, details: &Bound<'_, PyTuple>) {
        self.close(details.py());
    }
}

/// A subscriber to a channel. It gets the frames that are sent from now on.
///
/// It waits `timeout` seconds for the name to appear. Iterating over it ends when the sender closes.
#[pyclass(frozen, module = "hipshare")]
pub struct Receiver(hipshare::Receiver);

#[pymethods]
impl Receiver {
    #[new]
    #[pyo3(signature = (name, *, timeout = Some(0.0)))]
    fn new(py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<Self> {
        wait(py, timeout, |timeout| hipshare::Receiver::subscribe(name, timeout)).map(Self)
    }

    /// The next frame. After the last one of a closed channel, raises EOFError.
    #[pyo3(signature = (*, timeout = None))]
    fn receive(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Frame> {
        let frame = call(py, timeout, |timeout| self.0.receive(timeout))?;
        Ok(Frame { number: frame.number, missed: frame.missed, tensor: Py::new(py, Tensor(frame.tensor))? })
    }

    /// Unsubscribes. Frames that were received stay valid.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Frame>> {
        match self.receive(py, None) {
            Err(error) if error.is_instance_of::<PyEOFError>(py) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*details))]
    fn __exit__(&self, details: &Bound<'_, PyTuple>) {
        self.close(details.py());
    }
}

/// What a subscriber receives.
#[pyclass(frozen, get_all, module = "hipshare")]
pub struct Frame {
    /// Read-only, complete, and valid for as long as it is kept.
    tensor: Py<Tensor>,
    /// Its place in the sender's sequence.
    number: u64,
    /// How many frames were dropped just before it.
    missed: u64,
}
