//! The tensor, and the protocols by which other libraries and processes take it.

use std::sync::OnceLock;
use std::time::Duration;

use hipshare::binding::Tied;
use hipshare::{Backend, Layout};
use pyo3::exceptions::{PyAttributeError, PyBufferError, PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyDict, PyTuple};

use crate::dlpack::{self, Description};
use crate::error::raise;
use crate::wait::{call, wait};
use crate::{data_type, share};

const HOST: dlpack::Device = dlpack::Device { kind: dlpack::Device::CPU, index: 0 };
/// DLPack's numbers for the legacy default stream, which ROCm's libraries call 0, and for a consumer that wants no ordering.
const DEFAULT_STREAM: isize = 1;
const NO_STREAM: isize = -1;
/// How long unpickling, which can be given no timeout, waits for a sender that is stopped.
pub const UNPICKLING_PATIENCE: Duration = Duration::from_secs(10);

/// Device memory with a type, a shape and strides, which can be pickled to another process.
///
/// Compute on it through `from_dlpack` of PyTorch, CuPy, JAX or NumPy.
#[pyclass(frozen, module = "hipshare")]
pub struct Tensor(pub hipshare::Tensor);

#[pymethods]
impl Tensor {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// In elements, as in PyTorch.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.layout().strides())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    #[getter]
    fn device(&self) -> usize {
        self.0.device().native_index()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.layout().size()
    }

    #[getter]
    fn readonly(&self) -> bool {
        self.0.is_read_only()
    }

    /// The address of the first element in this process.
    fn data_ptr(&self) -> usize {
        self.0.as_ptr() as usize
    }

    /// If it overlaps others of its set: a key for them all, their bytes, and its offset there in elements.
    fn _tie(&self) -> Option<((usize, usize), Self, usize)> {
        let Tied { bytes, offset, set } = hipshare::binding::tied(&self.0)?;
        Some(((set, bytes.as_ptr().addr()), Self(bytes), offset))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!(
            "hipshare.Tensor(shape={}, dtype='{}', device={}:{}{})",
            self.shape(py)?,
            self.dtype(),
            self.0.device().backend(),
            self.device(),
            if self.readonly() { ", readonly" } else { "" }
        ))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        let device = place(&self.0);
        (device.kind, device.index)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let versioned = max_version.is_some_and(|(major, _)| major >= dlpack::VERSION.0);
        let home = place(&self.0);
        let target = dl_device.map_or(home, |(kind, index)| dlpack::Device { kind, index });
        if target != home && (target != HOST || copy == Some(false)) {
            return Err(PyBufferError::new_err(format!(
                "{} is not on the device that was asked for; only a copy to the host is offered",
                self.__repr__(py)?
            )));
        }
        let copied = copy == Some(true) || target != home;
        if copied && target == HOST {
            let bytes = wait(py, None, |timeout| self.0.to_vec(timeout))?;
            let packed = Layout::contiguous(self.0.dtype(), self.0.shape()).map_err(raise)?;
            let description = describe(bytes.as_ptr(), HOST, &packed, false)?;
            return dlpack::export(py, description, bytes, versioned, true);
        }
        let tensor = if copied { share::duplicate(py, &self.0)? } else { self.0.clone() };
        hand_over(py, &tensor, stream.unwrap_or(DEFAULT_STREAM))?;
        let description = describe(tensor.as_ptr(), home, tensor.layout(), tensor.is_read_only())?;
        dlpack::export(py, description, tensor, versioned, copied)
    }

    /// `__dlpack__` in one step, for the stream that `current_stream(device)` gives. `None` if it has a `_tie`.
    fn _capsule<'py>(&self, current_stream: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyCapsule>>> {
        if hipshare::binding::tied(&self.0).is_some() {
            return Ok(None);
        }
        let home = place(&self.0);
        let stream = if home == HOST { None } else { Some(current_stream.call1((home.index,))?.extract()?) };
        self.__dlpack__(current_stream.py(), stream, None, None, None).map(Some)
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (layout, dtype) = (self.0.layout(), self.0.dtype());
        let Some(code) = data_type::to_array_interface(dtype).filter(|_| place(&self.0) != HOST) else {
            let message = "the CUDA array interface cannot describe this tensor; use from_dlpack";
            return Err(PyAttributeError::new_err(message));
        };
        // PyTorch ignores the interface's stream, so the work must have ended.
        wait(py, None, |timeout| self.0.synchronize(timeout))?;
        self.0.use_anywhere();
        let strides =
            PyTuple::new(py, layout.strides().iter().map(|stride| stride.saturating_mul(dtype.size())))?;
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", self.shape(py)?)?;
        interface.set_item("strides", (!layout.is_contiguous()).then_some(strides))?;
        interface.set_item("typestr", code)?;
        // PyTorch refuses what is said to be read-only. The mapping is what protects a set or a frame.
        interface.set_item("data", (if self.nbytes() == 0 { 0 } else { self.data_ptr() }, false))?;
        interface.set_item("stream", py.None())?;
        Ok(interface)
    }

    /// For `numpy.asarray`: the same memory on the cpu back end, and otherwise a copy.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, is_on_host) = (this.py(), place(&this.get().0) == HOST);
        if !is_on_host && copy == Some(false) {
            let message = "this tensor is on a GPU, so NumPy can only have a copy of it";
            return Err(PyValueError::new_err(message));
        }
        let (numpy, options) = (py.import("numpy")?, PyDict::new(py));
        if !is_on_host {
            options.set_item("device", "cpu")?;
        }
        let array = numpy.call_method("from_dlpack", (this,), Some(&options))?;
        let options = PyDict::new(py);
        options.set_item("dtype", dtype)?;
        options.set_item("copy", copy.filter(|_| is_on_host))?;
        numpy.call_method("asarray", (array,), Some(&options))
    }

    fn __reduce_ex__<'py>(
        &self,
        py: Python<'py>,
        _protocol: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyBytes>,))> {
        let open = opener(py)?;
        let bytes = py.detach(|| self.0.to_bytes()).map_err(raise)?;
        Ok((open, (PyBytes::new(py, &bytes),)))
    }

    /// Without this, `copy.deepcopy` would go through a pickle and give the same memory.
    fn __deepcopy__(&self, memo: &Bound<'_, PyAny>) -> PyResult<Self> {
        share::duplicate(memo.py(), &self.0).map(Self)
    }
}

/// The function that pickles name. The first call prepares for the exit.
///
/// That call is often a queue's thread's, just before a fork, so no other call waits for it: all of it can be
/// done twice.
pub fn opener(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    extern "C" fn at_finalisation() {
        hipshare::before_exit();
    }
    static OPEN: OnceLock<Py<PyAny>> = OnceLock::new();
    if let Some(open) = OPEN.get() {
        return Ok(open.bind(py).clone());
    }
    py.import("hipshare._pickles")?.call_method0("watch_exit")?;
    // After an uncaught Ctrl-C, Python finalises and then kills itself, so no handler of the C library runs.
    // SAFETY: the function uses nothing of Python's, which never unloads an extension.
    unsafe { pyo3::ffi::Py_AtExit(Some(at_finalisation)) };
    let open = py.import("hipshare._native")?.getattr("_open")?;
    OPEN.get_or_init(|| open.clone().unbind());
    Ok(open)
}

/// Opens a pickled tensor. Pickles name this function.
#[pyfunction(name = "_open")]
pub fn open<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match call(py, None, |_| hipshare::binding::open_from_running_sender(bytes, UNPICKLING_PATIENCE)) {
        Ok(tensor) => Ok(Bound::new(py, Tensor(tensor))?.into_any()),
        Err(error) if error.is_instance_of::<PyException>(py) => {
            py.import("hipshare._pickles")?.call_method1("fail", (error,))
        }
        Err(interruption) => Err(interruption),
    }
}

/// Hands the unopened pickles to a process that outlives this one.
#[pyfunction]
pub fn before_exit() {
    hipshare::before_exit();
}

fn place(tensor: &hipshare::Tensor) -> dlpack::Device {
    let kind = match tensor.device().backend() {
        Backend::Cuda => dlpack::Device::CUDA,
        Backend::Amd => dlpack::Device::ROCM,
        _ => return HOST,
    };
    dlpack::Device { kind, index: tensor.device().native_index() as i32 }
}

/// Orders a DLPack consumer's work after the work that the tensor has had so far. The consumer may move
/// on to other streams without a word, so from now on all of the device's work counts as the tensor's.
fn hand_over(py: Python<'_>, tensor: &hipshare::Tensor, stream: isize) -> PyResult<()> {
    // SAFETY: DLPack's consumer promises a living stream of the tensor's device.
    let order = |native| unsafe { tensor.use_on_native(native) };
    match usize::try_from(stream) {
        _ if place(tensor) == HOST => return wait(py, None, |timeout| tensor.synchronize(timeout)),
        // HIP has no event for a whole device, so this thread may wait for that work itself.
        Ok(native) if tensor.device().backend() == Backend::Amd => {
            py.detach(|| order(native)).map_err(raise)?
        }
        Ok(native) => order(native).map_err(raise)?,
        Err(_) if stream == NO_STREAM => _ = hipshare::backend().map_err(raise)?,
        Err(_) => return Err(PyValueError::new_err(format!("{stream} is not a stream"))),
    }
    tensor.use_anywhere();
    Ok(())
}

fn describe(
    first: *const u8,
    device: dlpack::Device,
    layout: &Layout,
    read_only: bool,
) -> PyResult<Description> {
    let signed = |numbers: &[usize]| numbers.iter().map(|&number| number as i64).collect();
    Ok(Description {
        address: first as usize,
        device,
        data_type: data_type::to_dlpack(layout.dtype())?,
        shape: signed(layout.shape()),
        strides: Some(signed(layout.strides())),
        read_only,
    })
}
