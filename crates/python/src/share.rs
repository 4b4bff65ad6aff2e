//! Tensors from other libraries' arrays: in place where the memory is ours, and otherwise copied once.

use std::ops::Range;

use hipshare::{Backend, Buffer, DType, Device, Layout};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::dlpack::{self, Description};
use crate::error::raise;
use crate::pool::{self, count, find_device};
use crate::tensor::Tensor;
use crate::wait::wait;
use crate::{allocator, data_type};

/// Elements that are valid until the call returns.
struct Source {
    address: usize,
    /// With no offset.
    layout: Layout,
    /// `None` for the host.
    device: Option<Device>,
    /// The same elements, if they are in our memory.
    in_place: Option<hipshare::Tensor>,
}

impl Source {
    fn own(tensor: &hipshare::Tensor) -> Self {
        Self {
            address: tensor.as_ptr() as usize,
            layout: tensor.layout().clone().at(0),
            device: Some(tensor.device()),
            in_place: Some(tensor.clone()),
        }
    }

    fn foreign(capsule: &Bound<'_, PyCapsule>, backend: Backend) -> PyResult<Self> {
        let described = dlpack::describe(capsule)?;
        let layout = layout_of(&described)?;
        if let Some(tensor) = find_in_place(&described, &layout) {
            return Ok(Self::own(&tensor));
        }
        let device = match (described.device.kind, backend) {
            (dlpack::Device::CPU | dlpack::Device::CUDA_HOST, _) => None,
            (dlpack::Device::CUDA | dlpack::Device::CUDA_MANAGED, Backend::Cuda) => {
                Some(find_device(capsule.py(), described.device.index.into())?)
            }
            (kind, _) => {
                return Err(PyValueError::new_err(format!(
                    "the {backend} back end cannot read this array's device (DLPack type {kind}); move the \
                     array to the host, or check HIPSHARE_BACKEND"
                )));
            }
        };
        Ok(Self { address: described.address, layout, device, in_place: None })
    }

    fn bytes(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.layout.span())
    }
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
    let tensor = buffer.view(layout.clone().at(described.address - buffer.as_ptr() as usize)).ok()?;
    Some(if described.read_only { tensor.read_only() } else { tensor })
}

/// Whether the array's own library should pack it first: it runs backwards, or a copy would take its gaps.
#[pyfunction]
pub fn needs_packing(capsule: &Bound<'_, PyCapsule>) -> PyResult<bool> {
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
) -> PyResult<Vec<Tensor>> {
    let backend = py.detach(hipshare::backend).map_err(raise)?;
    let device = device.map(|number| find_device(py, number)).transpose()?;
    allocator::cuda::release_unshared(py)?;
    let (mut tensors, mut to_copy) = (Vec::new(), Vec::new());
    for (index, array) in arrays.iter().enumerate() {
        let source = match array.cast::<Tensor>() {
            Ok(tensor) => Source::own(&tensor.get().0),
            Err(_) => Source::foreign(array.cast()?, backend)?,
        };
        match source.in_place {
            Some(tensor) if copy != Some(true) && device.is_none_or(|device| device == tensor.device()) => {
                if let Ok(capsule) = array.cast() {
                    allocator::cuda::keep_while_shared(&tensor, capsule);
                }
                tensors.push((index, tensor));
            }
            _ if copy == Some(false) && source.layout.size() > 0 => {
                return Err(PyValueError::new_err(
                    "this array is not in hipshare's memory on that device, so sharing it takes a copy; make \
                     it with a hipshare.Pool or under hipshare.torch.allocator(), or leave out copy=False",
                ));
            }
            _ => to_copy.push((index, source)),
        }
    }
    tensors.extend(copy_all(py, to_copy, device)?);
    tensors.sort_by_key(|&(index, _)| index);
    Ok(tensors.into_iter().map(|(_, tensor)| Tensor(tensor)).collect())
}

/// A writable copy on the same device.
pub fn duplicate(py: Python<'_>, tensor: &hipshare::Tensor) -> PyResult<hipshare::Tensor> {
    Ok(copy_all(py, vec![(0, Source::own(tensor))], None)?.remove(0).1)
}

/// Copies each run of overlapping sources once, so that tied weights stay tied.
fn copy_all(
    py: Python<'_>,
    mut sources: Vec<(usize, Source)>,
    device: Option<Device>,
) -> PyResult<Vec<(usize, hipshare::Tensor)>> {
    sources.sort_by_key(|(_, source)| source.address);
    // Their producers ordered them on the default stream of their own device, which may not be the copy's.
    let mut homes: Vec<_> = sources.iter().filter_map(|(_, source)| source.device).collect();
    homes.dedup();
    for home in homes {
        wait(py, None, |slice| home.default_stream()?.synchronize(slice))?;
    }
    for tensor in sources.iter().filter_map(|(_, source)| source.in_place.as_ref()) {
        wait(py, None, |slice| tensor.synchronize(slice))?;
    }

    let mut copies = Vec::with_capacity(sources.len());
    let mut rest = &sources[..];
    while let Some((_, first)) = rest.first() {
        let (mut bytes, mut length, mut alignment) = (first.bytes(), 0, 1);
        while let Some((_, next)) =
            rest.get(length).filter(|(_, next)| length == 0 || next.address < bytes.end)
        {
            bytes.end = bytes.end.max(next.bytes().end);
            alignment = alignment.max(next.layout.dtype().size());
            length += 1;
        }
        let run;
        (run, rest) = rest.split_at(length);
        if run.iter().any(|(_, source)| (source.address - first.address) % source.layout.dtype().size() != 0)
        {
            bytes.start -= bytes.start % alignment;
        }
        let target = device.or(first.device).map_or_else(|| find_device(py, 0), Ok)?;
        let copy = py.detach(|| copy_bytes(bytes.clone(), target)).map_err(raise)?;
        for (index, source) in run {
            let layout = source.layout.clone().at(copy.layout().offset() + source.address - bytes.start);
            copies.push((*index, copy.view(layout).map_err(raise)?));
        }
        py.check_signals()?;
    }
    for (_, copy) in &copies {
        wait(py, None, |slice| copy.synchronize(slice))?;
    }
    Ok(copies)
}

fn copy_bytes(bytes: Range<usize>, device: Device) -> hipshare::Result<hipshare::Tensor> {
    let pool = pool::common(device)?;
    if bytes.is_empty() {
        return pool.empty(DType::U8, &[0]);
    }
    let layout = Layout::contiguous(DType::U8, &[bytes.len()])?;
    // SAFETY: the range is that of sources, from the start of an aligned element, and `copy_all` waits
    // for the copy before they are released.
    unsafe { pool.copy_from_raw(bytes.start as *const u8, &layout, &device.default_stream()?) }
}
