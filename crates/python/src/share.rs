//! Tensors from other libraries' arrays: in place where the memory is ours, and otherwise copied once.

use hipshare::binding::{Destination, Elements, snapshot};
use hipshare::{Backend, Buffer, Device, Layout};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::dlpack::{self, Description};
use crate::error::raise;
use crate::pool::{count, find_device};
use crate::tensor::Tensor;
use crate::wait::wait;
use crate::{allocator, data_type};

/// The elements of a tensor, or of another library's capsule, which are valid while that lives.
pub fn source_of(array: &Bound<'_, PyAny>, backend: Backend) -> PyResult<Elements> {
    if let Ok(tensor) = array.cast::<Tensor>() {
        return Ok(Elements::of(&tensor.get().0));
    }
    let described = dlpack::describe(array.cast()?)?;
    let layout = layout_of(&described)?;
    if let Some(tensor) = find_in_place(&described, &layout) {
        return Ok(Elements::of(&tensor));
    }
    let device = match (described.device.kind, backend) {
        (dlpack::Device::CPU | dlpack::Device::CUDA_HOST | dlpack::Device::ROCM_HOST, _) => None,
        (dlpack::Device::CUDA | dlpack::Device::CUDA_MANAGED, Backend::Cuda)
        | (dlpack::Device::ROCM, Backend::Amd) => {
            Some(Device::from_native_index(count("device", described.device.index.into())?).map_err(raise)?)
        }
        (kind, _) => {
            return Err(PyValueError::new_err(format!(
                "the {backend} back end cannot read this array's device (DLPack type {kind}); move the array to \
                 the host, or check HIPSHARE_BACKEND"
            )));
        }
    };
    Ok(Elements { address: described.address, layout, device, tensor: None })
}

fn layout_of(described: &Description) -> PyResult<Layout> {
    let dtype = data_type::from_dlpack(described.data_type)?;
    let shape =
        described.shape.iter().map(|&length| count("a length", length)).collect::<PyResult<Vec<_>>>()?;
    let layout = match &described.strides {
        Some(strides) if !shape.contains(&0) => {
            let strides = strides.iter().zip(&shape).map(|(&stride, &length)| {
                count("a stride", if length == 1 { stride.max(0) } else { stride })
            });
            Layout::strided(dtype, &shape, &strides.collect::<PyResult<Vec<_>>>()?)
        }
        _ => Layout::contiguous(dtype, &shape),
    };
    layout.map_err(raise)
}

fn find_in_place(described: &Description, layout: &Layout) -> Option<hipshare::Tensor> {
    let buffer = Buffer::containing(described.address as *const u8)?;
    // `install` turns no copy into an alias. And a hold on a segment would not keep its lender from reusing a block.
    let is_pytorchs = allocator::cuda::purpose_of(&buffer) == Some(allocator::cuda::Purpose::Malloc);
    if is_pytorchs || allocator::holds::receipt_around(&buffer, described.address).is_some() {
        return None;
    }
    let tensor = buffer.view(layout.clone().at(described.address - buffer.as_ptr() as usize)).ok()?;
    Some(if described.read_only { tensor.read_only() } else { tensor })
}

/// Whether the array's own library should pack it first: it runs backwards, or a copy would take its gaps.
#[pyfunction]
pub fn needs_packing(array: &Bound<'_, PyAny>) -> PyResult<bool> {
    let Ok(capsule) = array.cast() else { return Ok(false) };
    let described = dlpack::describe(capsule)?;
    Ok(layout_of(&described)
        .map_or(true, |layout| layout.span() > layout.size() && find_in_place(&described, &layout).is_none()))
}

/// A tensor for each of `arrays`, which are tensors, or capsules that were ordered on the default stream.
#[pyfunction]
pub fn share_all(
    py: Python<'_>,
    arrays: Vec<Bound<'_, PyAny>>,
    copy: Option<bool>,
    device: Option<i64>,
    timeout: Option<f64>,
) -> PyResult<Vec<Tensor>> {
    let device = device.map(|number| find_device(py, number)).transpose()?;
    let sorted = Sorted::new(py, &arrays, copy, device)?;
    let copies =
        if sorted.to_copy.is_empty() { Vec::new() } else { copy_all(py, &sorted.to_copy, device, timeout)? };
    Ok(sorted.complete(copies).into_iter().map(Tensor).collect())
}

/// Arrays that are shared in place, and those that have to be copied.
pub struct Sorted {
    /// `None` for each of the others.
    in_place: Vec<Option<hipshare::Tensor>>,
    pub to_copy: Vec<Elements>,
}

impl Sorted {
    /// The arguments are as for [`share_all`].
    pub fn new(
        py: Python<'_>,
        arrays: &[Bound<'_, PyAny>],
        copy: Option<bool>,
        device: Option<Device>,
    ) -> PyResult<Self> {
        let backend = py.detach(hipshare::backend).map_err(raise)?;
        allocator::cuda::release_unshared(py)?;
        let (mut in_place, mut to_copy) = (Vec::new(), Vec::new());
        for array in arrays {
            let source = source_of(array, backend)?;
            in_place.push(match source.tensor {
                Some(tensor) if copy != Some(true) && device.is_none_or(|device| device == tensor.device()) => {
                    if let Ok(capsule) = array.cast() {
                        allocator::cuda::keep_while_shared(&tensor, capsule);
                    }
                    Some(tensor)
                }
                _ if copy == Some(false) && source.layout.size() > 0 => {
                    return Err(PyValueError::new_err(
                        "this array is not in hipshare's memory on that device, so sharing it takes a copy; make \
                         it with a hipshare.Pool or under hipshare.torch.allocator(), or leave out copy=False",
                    ));
                }
                _ => {
                    to_copy.push(source);
                    None
                }
            });
        }
        Ok(Self { in_place, to_copy })
    }

    /// A tensor for each array, given the copies.
    pub fn complete(self, copies: Vec<hipshare::Tensor>) -> Vec<hipshare::Tensor> {
        let mut copies = copies.into_iter();
        self.in_place.into_iter().filter_map(|tensor| tensor.or_else(|| copies.next())).collect()
    }
}

/// A writable copy on the same device.
pub fn duplicate(py: Python<'_>, tensor: &hipshare::Tensor) -> PyResult<hipshare::Tensor> {
    Ok(copy_all(py, &[Elements::of(tensor)], None, None)?.remove(0))
}

fn copy_all(
    py: Python<'_>,
    sources: &[Elements],
    device: Option<Device>,
    timeout: Option<f64>,
) -> PyResult<Vec<hipshare::Tensor>> {
    let to = Destination { device, protected: false };
    // SAFETY: the caller has each source's tensor or capsule.
    wait(py, timeout, |timeout| unsafe { snapshot(sources, to, timeout) }?.finish())
}
