//! The two ends of a channel. `hipshare.Sender` and `hipshare.Receiver` add what asyncio needs.

use std::os::fd::AsRawFd;

use hipshare::{MessageFrame, WhenFull};
use pyo3::exceptions::{PyEOFError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::error::raise;
use crate::message::{Arrived, Outgoing};
use crate::pool::count;
use crate::wait::{Attempted, attempt, call, wait};

#[pyclass(frozen, subclass, module = "hipshare._native")]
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

    /// Sends a tensor or any message to every subscriber, and returns the frame's number. Do not write to its
    /// tensors again.
    #[pyo3(signature = (tensor, *, timeout = None))]
    fn send(&self, tensor: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<u64> {
        let message = Outgoing::new(tensor)?;
        call(tensor.py(), timeout, |timeout| self.0.send_outgoing(&message.0, timeout))
    }

    fn _try_send(&self, py: Python<'_>, message: &Outgoing) -> PyResult<Attempted<u64>> {
        attempt(py, || self.0.try_send(&message.0), |number| number)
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

#[pyclass(frozen, subclass, module = "hipshare._native")]
pub struct Receiver(hipshare::Receiver);

#[pymethods]
impl Receiver {
    #[new]
    #[pyo3(signature = (name, *, timeout = Some(0.0), reconnect = false))]
    fn new(py: Python<'_>, name: &str, timeout: Option<f64>, reconnect: bool) -> PyResult<Self> {
        let receiver = wait(py, timeout, |timeout| hipshare::Receiver::subscribe(name, timeout))?;
        Ok(Self(if reconnect { receiver.reconnecting() } else { receiver }))
    }

    /// The next frame. After the last one of a closed channel, raises EOFError.
    #[pyo3(signature = (*, timeout = None))]
    fn receive(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Frame> {
        call(py, timeout, |timeout| self.0.receive_message(timeout)).map(Frame::new)
    }

    fn _try_receive(&self, py: Python<'_>) -> PyResult<Attempted<Frame>> {
        attempt(py, || self.0.try_receive(), Frame::new)
    }

    /// A descriptor for an event loop. When it is readable, call `receive(timeout=0)`, which may still time out.
    fn fileno(&self, py: Python<'_>) -> PyResult<i32> {
        py.detach(|| self.0.descriptor().map(|descriptor| descriptor.as_raw_fd())).map_err(raise)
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
#[pyclass(frozen, module = "hipshare")]
pub struct Frame {
    arrived: Arrived,
    /// Its place in the sender's sequence.
    #[pyo3(get)]
    number: u64,
    /// How many frames were dropped just before it.
    #[pyo3(get)]
    missed: u64,
    /// Whether it is the first from a new sender.
    #[pyo3(get)]
    restarted: bool,
}

impl Frame {
    fn new(MessageFrame { message, number, missed, restarted, .. }: MessageFrame) -> Self {
        Self { arrived: Arrived::new(message), number, missed, restarted }
    }
}

#[pymethods]
impl Frame {
    /// What was sent, with each array as a `Tensor` that is read-only, complete, and valid for as long as it is kept.
    #[getter]
    fn message(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.arrived.value(py)
    }

    /// The message, if that is one tensor.
    #[getter]
    fn tensor(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.arrived.message.as_tensor() {
            Some(_) => self.arrived.value(py),
            None => Err(PyTypeError::new_err("this frame is not one tensor; use frame.message")),
        }
    }

    fn __repr__(&self) -> String {
        let restarted = if self.restarted { ", after a restart" } else { "" };
        format!("<hipshare.Frame {}, {} missed{restarted}>", self.number, self.missed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.arrived.traverse(visit)
    }
}
