//! Work queues. `hipshare.Queue` adds what asyncio needs.

use std::sync::{Mutex, PoisonError};

use hipshare::QueueOptions;
use pyo3::exceptions::{PyEOFError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::error::raise;
use crate::message::{Arrived, Outgoing};
use crate::pool::count;
use crate::wait::{Attempted, attempt, call, wait};

#[pyclass(frozen, subclass, module = "hipshare._native")]
pub struct Queue(hipshare::Queue);

#[pymethods]
impl Queue {
    #[new]
    #[pyo3(signature = (name, capacity = None, *, max_attempts = None, timeout = Some(10.0)))]
    fn new(
        py: Python<'_>,
        name: &str,
        capacity: Option<i64>,
        max_attempts: Option<i64>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let mut options = QueueOptions::default();
        if let Some(capacity) = capacity {
            options = options.capacity(count("capacity", capacity)?);
        }
        if let Some(attempts) = max_attempts {
            options = options.max_attempts(count("max_attempts", attempts)?.try_into().unwrap_or(u32::MAX));
        }
        crate::tensor::opener(py)?;
        wait(py, timeout, |timeout| hipshare::Queue::open(name, options, timeout)).map(Self)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// How many items can be waiting or in progress.
    #[getter]
    fn capacity(&self) -> PyResult<usize> {
        self.0.capacity().map_err(raise)
    }

    /// After how many failed attempts an item is set aside.
    #[getter]
    fn max_attempts(&self) -> PyResult<u32> {
        self.0.max_attempts().map_err(raise)
    }

    fn _depth(&self) -> PyResult<(usize, usize, usize)> {
        self.0.depth().map(|depth| (depth.waiting, depth.in_progress, depth.set_aside)).map_err(raise)
    }

    /// Adds a message as an item, and returns its number. Do not write to its tensors again.
    #[pyo3(signature = (message, *, timeout = None))]
    fn put(&self, message: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<u64> {
        let (py, message) = (message.py(), Outgoing::new(message)?);
        call(py, timeout, |timeout| self.0.put_outgoing(&message.0, timeout))
    }

    fn _try_put(&self, py: Python<'_>, message: &Outgoing) -> PyResult<Attempted<u64>> {
        attempt(py, || self.0.try_put(&message.0), |number| number)
    }

    /// Takes the oldest item that no worker has. Call its `done()` when the work is done.
    #[pyo3(signature = (*, timeout = None))]
    fn get(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Item> {
        call(py, timeout, |timeout| self.0.get(timeout)).map(Item::new)
    }

    fn _try_get(&self, py: Python<'_>) -> PyResult<Attempted<Item>> {
        attempt(py, || self.0.try_get(), Item::new)
    }

    /// Takes the oldest item that has been set aside. `done()` takes it out, and otherwise it stays aside.
    #[pyo3(signature = (*, timeout = None))]
    fn get_set_aside(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Item> {
        call(py, timeout, |timeout| self.0.get_set_aside(timeout)).map(Item::new)
    }

    /// Waits until every item has been done or set aside.
    #[pyo3(signature = (*, timeout = None))]
    fn join(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        wait(py, timeout, |timeout| self.0.join(timeout))
    }

    /// Ends the calls on this object, in any thread, with EOFError. The queue and its items go on.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Item>> {
        match self.get(py, None) {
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

/// A message from a queue, which no other worker gets until it is given back, dropped, or its process dies.
///
/// `with item:` marks it done if the block ends well, and gives it back otherwise.
#[pyclass(frozen, module = "hipshare")]
pub struct Item {
    arrived: Arrived,
    /// What `put` returned for it.
    #[pyo3(get)]
    number: u64,
    /// How many times a worker has taken it, counting this one.
    #[pyo3(get)]
    attempts: u32,
    stage: Mutex<Stage>,
}

enum Stage {
    Taken(hipshare::Item),
    Done,
    GivenBack,
}

impl Item {
    fn new(item: hipshare::Item) -> Self {
        let (arrived, number, attempts) =
            (Arrived::new(item.message().clone()), item.number(), item.attempts());
        Self { arrived, number, attempts, stage: Mutex::new(Stage::Taken(item)) }
    }

    /// Moves on to the `last` stage, unless it has reached one. False if that is the other.
    fn end(&self, last: Stage) -> PyResult<bool> {
        let mut stage = self.stage.lock().unwrap_or_else(PoisonError::into_inner);
        let is_done = matches!(last, Stage::Done);
        if !matches!(*stage, Stage::Taken(_)) {
            return Ok(is_done == matches!(*stage, Stage::Done));
        }
        match std::mem::replace(&mut *stage, last) {
            Stage::Taken(item) if is_done => item.done().map(|()| true).map_err(raise),
            _ => Ok(true),
        }
    }
}

#[pymethods]
impl Item {
    /// What was put, with each array as a read-only `Tensor`, which is valid for as long as it is kept.
    #[getter]
    fn message(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.arrived.value(py)
    }

    /// Takes it out of the queue for good.
    fn done(&self) -> PyResult<()> {
        let message = "this item has been given back, and another worker may have it";
        self.end(Stage::Done)?.then_some(()).ok_or_else(|| PyValueError::new_err(message))
    }

    /// Ends this attempt as a failed one, so that a worker gets the item again.
    fn give_back(&self) -> PyResult<()> {
        self.end(Stage::GivenBack)?.then_some(()).ok_or_else(|| PyValueError::new_err("this item is done"))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __exit__(
        &self,
        failure: Option<&Bound<'_, PyAny>>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.end(if failure.is_some() { Stage::GivenBack } else { Stage::Done }).map(drop)
    }

    fn __repr__(&self) -> String {
        format!("<hipshare.Item {}, attempt {}>", self.number, self.attempts)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.arrived.traverse(visit)
    }
}
