//! Following a set, and copying its versions over another library's arrays.

use std::collections::HashSet;
use std::time::Duration;

use hipshare::binding::Elements;
use hipshare::{Buffer, Device, Layout};
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyCapsule;

use crate::error::raise;
use crate::set::Set;
use crate::share::source_of;
use crate::snapshot::finish_devices;
use crate::wait::wait;

#[pyclass(frozen, module = "hipshare._native")]
pub struct Follower(hipshare::Follower);

#[pymethods]
impl Follower {
    #[new]
    fn new(py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<Self> {
        wait(py, timeout, |timeout| hipshare::Follower::new(name, timeout)).map(Self)
    }

    fn next(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Set> {
        wait(py, timeout, |timeout| self.0.next(timeout)).map(Set)
    }

    fn acknowledge(&self, taken: &Set) -> PyResult<()> {
        self.0.acknowledge(&taken.0).map_err(raise)
    }

    fn close(&self) {
        self.0.close();
    }
}

/// The copies from a version to arrays, checked and ready to be made.
#[pyclass(frozen, module = "hipshare._native")]
pub struct Transfer {
    pairs: Vec<(hipshare::Tensor, Elements)>,
    /// The names of the arrays that have other strides, and are left to their own library.
    #[pyo3(get)]
    rest: Vec<String>,
    /// Where that library will copy those.
    others_devices: HashSet<Device>,
    _arrays: Vec<Py<PyCapsule>>,
}

#[pymethods]
impl Transfer {
    /// Makes the copies, calls each of `meanwhile` while they are under way, and each of `last` when all is done.
    ///
    /// If those are native functions, no signal's handler can run between the first byte and the last call.
    fn run(
        &self,
        py: Python<'_>,
        meanwhile: Vec<Bound<'_, PyAny>>,
        last: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        // SAFETY: the capsules keep the arrays, which have no gaps, and their devices have finished.
        let mut copies = py.detach(|| unsafe { hipshare::binding::restore(&self.pairs) }).map_err(raise)?;
        for step in meanwhile {
            step.call0()?;
        }
        let finish = || {
            copies.finish()?;
            self.others_devices.iter().try_for_each(|device| device.synchronize(Duration::MAX))
        };
        py.detach(finish).map_err(raise)?;
        last.iter().try_for_each(|step| step.call0().map(drop))
    }
}

/// Checks all the arrays against the version's tensors of their names, and waits for the work on their devices.
/// The bytes of those that are `lazy` are not their values, so they are left to their own library too.
#[pyfunction]
pub fn prepare_transfer(
    py: Python<'_>,
    version: &Set,
    names: Vec<PyBackedStr>,
    arrays: Vec<Bound<'_, PyCapsule>>,
    lazy: Vec<String>,
) -> PyResult<Transfer> {
    let (backend, set) = (hipshare::backend().map_err(raise)?, &version.0);
    let (mut pairs, mut rest, mut devices) = (Vec::new(), Vec::new(), HashSet::new());
    let mut others_devices = HashSet::new();
    for (name, capsule) in names.iter().map(|name| &**name).zip(&arrays) {
        let tensor = set.get(name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))?;
        let target = source_of(capsule, backend)?;
        let [given, wanted] =
            [tensor.layout(), &target.layout].map(|layout| (layout.dtype(), layout.shape()));
        if given != wanted {
            let remedy = if given.1 == wanted.1 {
                "publish with the model's dtype"
            } else {
                "follow with the same model"
            };
            return Err(PyValueError::new_err(format!(
                "{name:?} is {} {:?} in version {} of {:?}, and {} {:?} in the model; {remedy}",
                given.0,
                given.1,
                set.version(),
                set.name(),
                wanted.0,
                wanted.1
            )));
        }
        let home = Buffer::containing(target.address as *const u8);
        if target.layout.size() > 0 && home.as_ref().is_some_and(Buffer::is_read_only) {
            return Err(PyValueError::new_err(format!(
                "the model's {name:?} is shared and read-only; follow with a model of this process's own, such as a \
                 copy.deepcopy of it"
            )));
        }
        devices.extend(target.device);
        if lie_alike(tensor.layout(), &target.layout) && !lazy.iter().any(|other| other == name) {
            pairs.push((tensor, target));
        } else {
            rest.push(name.to_owned());
            others_devices.extend(target.device.into_iter().chain([tensor.device()]));
        }
    }
    finish_devices(py, devices, None)?;
    Ok(Transfer { others_devices, pairs, rest, _arrays: arrays.into_iter().map(Bound::unbind).collect() })
}

/// Whether two layouts of one shape put each element at the same place, and leave no gap.
fn lie_alike(one: &Layout, other: &Layout) -> bool {
    let mut axes: Vec<_> = (0..one.shape().len()).filter(|&axis| one.shape()[axis] > 1).collect();
    axes.sort_by_key(|&axis| one.strides()[axis]);
    let mut covered = 1;
    for axis in axes {
        match one.strides()[axis] {
            stride if stride != other.strides()[axis] => return false,
            0 => {}
            stride if stride == covered => covered *= one.shape()[axis],
            _ => return false,
        }
    }
    true
}
