//! The allocator that PyTorch's cache draws its segments from, under `hipshare.torch.allocator`.
//!
//! PyTorch reuses a dead tensor's part of a segment at once, and knows nothing of other processes. So a
//! tensor that has been shared is kept alive here until nobody else holds its segment.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use hipshare::{Buffer, Device, ErrorKind};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::pool;

struct Segment {
    buffer: Buffer,
    /// The end and the capsule of each shared tensor, by its start.
    shared: BTreeMap<usize, (usize, Py<PyCapsule>)>,
}

/// By address. PyTorch calls in with its own lock held, so no capsule is dropped under this one.
static SEGMENTS: Mutex<BTreeMap<usize, Segment>> = Mutex::new(BTreeMap::new());

/// Null tells PyTorch that memory has run out.
#[unsafe(no_mangle)]
extern "C" fn hipshare_torch_allocate(size: usize, device: c_int, stream: *mut c_void) -> *mut u8 {
    let allocate = || {
        let buffer = pool::common(Device::from_native_index(device as usize)?)?.allocate(size)?;
        // SAFETY: PyTorch passes the stream that it is allocating for.
        unsafe { buffer.bytes().use_on_native(stream as usize) }?;
        buffer.bytes().use_anywhere();
        hipshare::Result::Ok(buffer)
    };
    match allocate() {
        Ok(buffer) => {
            let address = buffer.as_ptr();
            SEGMENTS.lock().insert(address as usize, Segment { buffer, shared: BTreeMap::new() });
            address
        }
        Err(error) => {
            if error.kind() != ErrorKind::OutOfMemory {
                eprintln!("hipshare: cannot allocate for PyTorch: {error}");
            }
            ptr::null_mut()
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipshare_torch_free(address: *mut u8, _size: usize, _device: c_int, _stream: *mut c_void) {
    let segment = SEGMENTS.lock().remove(&(address as usize));
    drop(segment);
}

/// Keeps the array behind `capsule` alive, if `tensor`, its view, lies in one of PyTorch's segments.
pub fn keep_while_shared(tensor: &hipshare::Tensor, capsule: &Bound<'_, PyCapsule>) {
    let mut segments = SEGMENTS.lock();
    let Some(segment) = segments.get_mut(&tensor.buffer().as_ptr().addr()) else { return };
    let start = tensor.as_ptr().addr();
    let end = start + tensor.layout().span().max(1);
    // An array inside one that is kept may be our own export, and keeping that would hold the segment for ever.
    match segment.shared.range_mut(..=start).rev().find(|(_, (kept_end, _))| *kept_end > start) {
        Some((_, (kept_end, _))) => *kept_end = end.max(*kept_end),
        None => drop(segment.shared.insert(start, (end, capsule.clone().unbind()))),
    }
}

/// Gives PyTorch back the tensors whose segments nobody else holds any more.
pub fn release_unshared(_attached: Python<'_>) {
    let mut segments = SEGMENTS.lock();
    let idle =
        |segment: &&mut Segment| !segment.shared.is_empty() && segment.buffer.is_unique().unwrap_or(false);
    let released: Vec<_> =
        segments.values_mut().filter(idle).map(|segment| mem::take(&mut segment.shared)).collect();
    drop(segments);
    drop(released);
}
