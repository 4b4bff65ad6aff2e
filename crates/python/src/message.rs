//! Messages, from and to Python's values.

use std::sync::OnceLock;

use hipshare::Message;
use hipshare::binding::{Destination, Snapshot, begin_snapshot};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};
use rmpv::Value;

use crate::error::raise;
use crate::plain::{self, Extras};
use crate::share::Sorted;
use crate::tensor::Tensor;

/// A message that is ready to be sent. The copies of its arrays may still be under way.
#[pyclass(frozen, module = "hipshare._native")]
pub struct Outgoing(pub hipshare::binding::Outgoing);

#[pymethods]
impl Outgoing {
    #[new]
    pub fn new(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let in_place = |message| hipshare::binding::Outgoing::new(message).map(Self).map_err(raise);
        if let Ok(tensor) = value.cast::<Tensor>() {
            return in_place(tensor.get().0.clone().into());
        }
        let (py, mut extras) = (value.py(), Extras::default());
        let body = encode(&plain::from_python(value, Some(&mut extras))?, &extras.tuples);
        let ours = extras.tensors.iter().map(|array| Some(array.cast::<Tensor>().ok()?.get().0.clone()));
        if let Some(tensors) = ours.collect() {
            return in_place(Message::from_parts(tensors, body));
        }
        let export =
            py.import(intern!(py, "hipshare._arrays"))?.getattr(intern!(py, "export_for_message"))?;
        let arrays: Vec<Bound<'_, PyAny>> = export.call1((extras.tensors,))?.extract()?;
        let sorted = Sorted::new(py, &arrays, None, None)?;
        if sorted.to_copy.is_empty() {
            return in_place(Message::from_parts(sorted.complete(Vec::new()), body));
        }
        let kept: Vec<_> = arrays.into_iter().map(Bound::unbind).collect();
        let to = Destination { device: None, protected: false };
        // SAFETY: `kept` has each source's capsule, and is dropped after the copies.
        let Snapshot { copies, tensors } =
            py.detach(|| unsafe { begin_snapshot(&sorted.to_copy, to) }).map_err(raise)?;
        let message = Message::from_parts(sorted.complete(tensors), body);
        hipshare::binding::Outgoing::of_copies(message, copies, Box::new(kept)).map(Self).map_err(raise)
    }
}

/// The value, and then the places of its tuples if it has any.
fn encode(value: &Value, tuples: &[u64]) -> Vec<u8> {
    let places = (!tuples.is_empty()).then(|| tuples.iter().copied().collect());
    let mut body = Vec::with_capacity(256);
    for part in [value].into_iter().chain(&places) {
        rmpv::encode::write_value(&mut body, part).expect("a vector takes any bytes");
    }
    body
}

/// A message that has arrived. It becomes Python's values when it is first asked for, so that no failure there
/// comes between a call and its result.
pub struct Arrived {
    pub message: Message,
    value: OnceLock<Py<PyAny>>,
}

impl Arrived {
    pub fn new(message: Message) -> Self {
        Self { message, value: OnceLock::new() }
    }

    pub fn value(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        if let Some(value) = self.value.get() {
            return Ok(value.clone_ref(py));
        }
        let value = self.decode(py)?.unbind();
        Ok(self.value.get_or_init(|| value).clone_ref(py))
    }

    fn decode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let object = |tensor: &hipshare::Tensor| Bound::new(py, Tensor(tensor.clone())).map(Bound::into_any);
        if let Some(tensor) = self.message.as_tensor() {
            return object(tensor);
        }
        let mut body = self.message.body();
        let value = rmpv::decode::read_value(&mut body)
            .map_err(|error| PyValueError::new_err(format!("the message cannot be read: {error}")))?;
        let tuples = match (!body.is_empty()).then(|| rmpv::decode::read_value(&mut body)) {
            Some(Ok(Value::Array(places))) => places.iter().filter_map(Value::as_u64).collect(),
            _ => Vec::new(),
        };
        let tensors = self.message.tensors().iter().map(object).collect::<PyResult<_>>()?;
        plain::to_python(py, &value, &mut Extras::new(tensors, tuples))
    }

    /// For the garbage collector, since a program may put a frame into its own message.
    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.value.get())
    }
}
