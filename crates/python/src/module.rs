//! Modules and their kernels. `python/hipshare/_modules.py` has the classes that users see.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use hipshare::{Argument, Backend, Device, Launch, Source};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::raise;
use crate::pool::find_device;
use crate::tensor::Tensor;
use crate::wait::wait;

#[pyclass(frozen, module = "hipshare._native")]
pub struct Module(hipshare::Module);

#[pymethods]
impl Module {
    #[staticmethod]
    fn compile(
        py: Python<'_>,
        device: i64,
        source: (String, String),
        headers: BTreeMap<String, String>,
        options: Vec<OsString>,
        exports: Vec<String>,
    ) -> PyResult<Self> {
        let (device, (name, text)) = (find_device(py, device)?, source);
        let source =
            headers.into_iter().fold(Source::new(&name, text), |all, (name, text)| all.header(&name, text));
        let source = options.into_iter().fold(source, Source::option);
        let source = exports.iter().fold(source, |all, name| all.export(name));
        wait(py, None, |_| hipshare::Module::compile(device, &source)).map(Self)
    }

    #[staticmethod]
    fn load(py: Python<'_>, device: i64, path: PathBuf) -> PyResult<Self> {
        let device = find_device(py, device)?;
        // SAFETY: the program trusts the file, as it does one that it imports.
        py.detach(|| unsafe { hipshare::Module::load(device, path) }).map(Self).map_err(raise)
    }

    fn kernel_names(&self) -> PyResult<Vec<String>> {
        self.0.kernel_names().map_err(raise)
    }

    fn kernel(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        Ok(Kernel(py.detach(|| self.0.kernel(name)).map_err(raise)?, self.0.device()))
    }

    fn read_variable(&self, py: Python<'_>, name: &str) -> PyResult<Vec<u8>> {
        wait(py, None, |timeout| self.0.read_variable(name, timeout))
    }

    fn write_variable(&self, py: Python<'_>, name: &str, bytes: &[u8]) -> PyResult<()> {
        wait(py, None, |timeout| self.0.write_variable(name, bytes, timeout))
    }
}

#[derive(FromPyObject)]
enum Value<'py> {
    Tensor(Bound<'py, Tensor>),
    Bytes(PyBackedBytes),
}

#[pyclass(frozen, module = "hipshare._native")]
pub struct Kernel(hipshare::Kernel, Device);

#[pymethods]
impl Kernel {
    fn resident_blocks(&self, py: Python<'_>, threads: u32, shared_memory: usize) -> PyResult<u32> {
        py.detach(|| self.0.resident_blocks(threads, shared_memory)).map_err(raise)
    }

    fn launch(
        &self,
        py: Python<'_>,
        sizes: ([u32; 3], [u32; 3]),
        values: Vec<Value<'_>>,
        shared_memory: usize,
        cooperative: bool,
        strided: bool,
    ) -> PyResult<()> {
        let has_gaps =
            |value: &Value| matches!(value, Value::Tensor(it) if !it.get().0.layout().is_contiguous());
        if let Some(index) = values.iter().position(has_gaps).filter(|_| !strided) {
            return Err(PyValueError::new_err(format!(
                "argument {} is not contiguous; copy it, or pass strided=True if the kernel knows its strides",
                index + 1
            )));
        }
        let arguments = Vec::from_iter(values.iter().map(|value| match value {
            Value::Tensor(tensor) => Argument::from(&tensor.get().0),
            Value::Bytes(bytes) => Argument::bytes(bytes),
        }));
        let launch = Launch::new(sizes.0, sizes.1).shared_memory(shared_memory);
        let launch = if cooperative { launch.cooperative() } else { launch };
        let stream = self.1.default_stream().map_err(raise)?;
        // SAFETY: what a kernel does is its author's business, as with any extension.
        py.detach(|| unsafe { self.0.launch(&stream, launch, &arguments) }).map_err(raise)?;
        // Arrays on the host know no stream.
        if self.1.backend() == Backend::Cpu {
            wait(py, None, |timeout| stream.synchronize(timeout))?;
        }
        Ok(())
    }
}
