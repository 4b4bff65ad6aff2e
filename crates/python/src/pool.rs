//! Pools: the user's own, and the numbers that name their devices.

use hipshare::binding::ALIGNMENT;
use hipshare::{DType, Device, Layout, PoolOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::data_type;
use crate::error::raise;
use crate::tensor::Tensor;

/// Memory on one device, from which tensors that other processes can open are made.
///
/// `limit` is the most bytes that it may hold. Tensors may outlive their pool.
#[pyclass(frozen, module = "hipshare")]
pub struct Pool(hipshare::Pool);

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (device = 0, *, limit = None))]
    fn new(py: Python<'_>, device: i64, limit: Option<i64>) -> PyResult<Self> {
        let device = find_device(py, device)?;
        let mut options = PoolOptions::default();
        if let Some(limit) = limit {
            options = options.limit(count("limit", limit)?);
        }
        py.detach(|| hipshare::Pool::with_options(device, options)).map(Self).map_err(raise)
    }

    /// A new tensor, whose bytes are whatever the pool last held there.
    fn empty(&self, shape: &Bound<'_, PyAny>, dtype: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        self.make(shape, dtype, hipshare::Pool::empty)
    }

    /// A new tensor of zeros.
    fn zeros(&self, shape: &Bound<'_, PyAny>, dtype: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        self.make(shape, dtype, hipshare::Pool::zeros)
    }

    /// The bytes that cannot be reused yet: those that any process, unopened pickle or queued work holds.
    #[getter]
    fn occupied(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(py.detach(|| self.0.usage()).map_err(raise)?.occupied)
    }

    /// Gives idle memory back to the device.
    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.trim()).map_err(raise)
    }
}

impl Pool {
    fn make(
        &self,
        shape: &Bound<'_, PyAny>,
        dtype: &Bound<'_, PyAny>,
        make: fn(&hipshare::Pool, DType, &[usize]) -> hipshare::Result<hipshare::Tensor>,
    ) -> PyResult<Tensor> {
        let one = || shape.extract().map(|one| vec![one]);
        let lengths: Vec<i64> = match shape.is_instance_of::<PyInt>() {
            true => one()?,
            false => shape.extract().or_else(|error| one().or(Err(error)))?,
        };
        let lengths =
            lengths.into_iter().map(|length| count("a length", length)).collect::<PyResult<Vec<_>>>()?;
        let dtype = data_type::parse(dtype)?;
        shape.py().detach(|| make(&self.0, dtype, &lengths)).map(Tensor).map_err(raise)
    }
}

/// A new tensor for each shape and type, all in one buffer of the pool for copies.
#[pyfunction]
pub fn carve(
    py: Python<'_>,
    device: i64,
    wanted: Vec<(Vec<usize>, Bound<'_, PyAny>)>,
) -> PyResult<Vec<Tensor>> {
    let (device, mut layouts, mut size) = (find_device(py, device)?, Vec::new(), 0usize);
    for (shape, dtype) in wanted {
        let layout = Layout::contiguous(data_type::parse(&dtype)?, &shape).map_err(raise)?.at(size);
        size = size.saturating_add(layout.size().next_multiple_of(ALIGNMENT));
        layouts.push(layout);
    }
    let buffer = py.detach(|| hipshare::Pool::common(device)?.allocate(size)).map_err(raise)?;
    layouts.into_iter().map(|layout| buffer.view(layout).map(Tensor).map_err(raise)).collect()
}

/// A number that must not be negative.
pub fn count(what: &str, number: i64) -> PyResult<usize> {
    usize::try_from(number)
        .map_err(|_| PyValueError::new_err(format!("{what} is {number}; it cannot be negative")))
}

/// The device that PyTorch, CuPy and JAX know by this number.
pub fn find_device(py: Python<'_>, number: i64) -> PyResult<Device> {
    let number = count("device", number)?;
    py.detach(|| Device::from_native_index(number)).map_err(raise)
}

/// What identifies that device in every process.
#[pyfunction]
pub fn device_uuid(py: Python<'_>, number: i64) -> PyResult<[u8; 16]> {
    find_device(py, number).map(Device::uuid)
}
