//! DLPack's structures, and the capsules in which Python passes them.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub const VERSION: (u32, u32) = (1, 1);
const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Device {
    pub kind: i32,
    pub index: i32,
}

impl Device {
    pub const CPU: i32 = 1;
    pub const CUDA: i32 = 2;
    pub const CUDA_HOST: i32 = 3;
    pub const ROCM: i32 = 10;
    pub const ROCM_HOST: i32 = 11;
    pub const CUDA_MANAGED: i32 = 13;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

/// What a capsule says of a tensor. Strides count elements.
pub struct Description {
    pub address: usize,
    pub device: Device,
    pub data_type: DataType,
    pub shape: Vec<i64>,
    /// `None` means row-major.
    pub strides: Option<Vec<i64>>,
    pub read_only: bool,
}

#[repr(C)]
struct Header {
    data: *mut c_void,
    device: Device,
    rank: i32,
    data_type: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<M> = Option<unsafe extern "C" fn(*mut M)>;

#[repr(C)]
struct Legacy {
    header: Header,
    context: *mut c_void,
    deleter: Deleter<Self>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    header: Header,
}

trait Managed: Sized {
    /// The name of a capsule that nobody has consumed.
    const NAME: &CStr;
    fn new(header: Header, flags: u64, deleter: Deleter<Self>) -> Self;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    fn new(header: Header, _flags: u64, deleter: Deleter<Self>) -> Self {
        Self { header, context: ptr::null_mut(), deleter }
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    fn new(header: Header, flags: u64, deleter: Deleter<Self>) -> Self {
        Self { version: VERSION.into(), context: ptr::null_mut(), deleter, flags, header }
    }
}

/// The consumer's structure, followed by all that it points to.
#[repr(C)]
struct Export<M, O> {
    managed: M,
    description: Description,
    owner: O,
}

/// A capsule that keeps `owner` until its consumer lets go, which may be on any thread.
pub fn export<O: Send>(
    py: Python<'_>,
    description: Description,
    owner: O,
    versioned: bool,
    copied: bool,
) -> PyResult<Bound<'_, PyCapsule>> {
    let flags = if description.read_only { READ_ONLY } else { 0 } | if copied { COPIED } else { 0 };
    let wrap = if versioned { wrap::<Versioned, O> } else { wrap::<Legacy, O> };
    wrap(py, description, owner, flags)
}

fn wrap<M: Managed, O>(
    py: Python<'_>,
    description: Description,
    owner: O,
    flags: u64,
) -> PyResult<Bound<'_, PyCapsule>> {
    // CuPy and JAX ignore `byte_offset`, so the address includes it.
    let header = Header {
        data: description.address as *mut c_void,
        device: description.device,
        rank: description.shape.len() as i32,
        data_type: description.data_type,
        shape: description.shape.as_ptr(),
        strides: description.strides.as_ref().map_or(ptr::null(), Vec::as_ptr),
        byte_offset: 0,
    };
    let managed = M::new(header, flags, Some(delete::<M, O>));
    let export = NonNull::from(Box::leak(Box::new(Export { managed, description, owner })));
    // SAFETY: the pointer is valid until `delete`, which either the consumer or `discard` calls.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, export.cast(), M::NAME, Some(discard::<M, O>)) }
}

unsafe extern "C" fn delete<M, O>(managed: *mut M) {
    // SAFETY: `managed` is the first field of the box that `wrap` leaked, and DLPack deletes it once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M, O>>()) });
}

unsafe extern "C" fn discard<M: Managed, O>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the dying capsule. A consumer renames it, so under this name it owns the export.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M, O>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

/// Reads another library's capsule without consuming it: the memory is valid while the capsule lives.
pub fn describe(capsule: &Bound<'_, PyCapsule>) -> PyResult<Description> {
    let (header, flags) = if capsule.is_valid_checked(Some(Versioned::NAME)) {
        let managed = capsule.pointer_checked(Some(Versioned::NAME))?;
        // SAFETY: every version of the structure starts with its version.
        let major = unsafe { managed.cast::<u32>().read() };
        if major != VERSION.0 {
            return Err(PyBufferError::new_err(format!("this is DLPack {major}; hipshare reads version 1")));
        }
        // SAFETY: the name and the version promise this layout.
        let managed = unsafe { managed.cast::<Versioned>().as_ref() };
        (&managed.header, managed.flags)
    } else {
        // SAFETY: the name promises this layout.
        (unsafe { &capsule.pointer_checked(Some(Legacy::NAME))?.cast::<Legacy>().as_ref().header }, 0)
    };
    let list = |start: *const i64| {
        // SAFETY: DLPack gives one number for each dimension.
        (header.rank > 0 && !start.is_null())
            .then(|| unsafe { slice::from_raw_parts(start, header.rank as usize) }.to_vec())
    };
    Ok(Description {
        address: (header.data as usize).wrapping_add(header.byte_offset as usize),
        device: header.device,
        data_type: header.data_type,
        shape: list(header.shape).unwrap_or_default(),
        strides: list(header.strides),
        read_only: flags & READ_ONLY != 0,
    })
}
