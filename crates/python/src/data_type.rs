//! Element types, as Python, DLPack and the CUDA array interface name them.

use hipshare::DType;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use crate::dlpack::DataType;
use crate::error::raise;

/// A type given by name, or as PyTorch's, NumPy's, CuPy's or JAX's object for it.
pub fn parse(object: &Bound<'_, PyAny>) -> PyResult<DType> {
    let name = match object.cast::<PyString>() {
        Ok(name) => name.clone(),
        Err(_) if object.is_instance_of::<PyType>() => object.getattr("__name__")?.str()?,
        Err(_) => object.str()?,
    };
    let name = name.to_str()?;
    name.strip_prefix("torch.").unwrap_or(name).parse().map_err(raise)
}

/// The name of a type that is given in any of those ways.
#[pyfunction]
pub fn dtype_name(dtype: &Bound<'_, PyAny>) -> PyResult<&'static str> {
    parse(dtype).map(DType::name)
}

/// DLPack's code, and the array interface's letter if it has one.
fn codes(dtype: DType) -> Option<(u8, Option<char>)> {
    Some(match dtype {
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => (0, Some('i')),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => (1, Some('u')),
        DType::F16 | DType::F32 | DType::F64 => (2, Some('f')),
        DType::BF16 => (4, None),
        DType::Complex64 | DType::Complex128 => (5, Some('c')),
        DType::Bool => (6, Some('b')),
        DType::F8E4M3Fn => (10, None),
        DType::F8E4M3Fnuz => (11, None),
        DType::F8E5M2 => (12, None),
        DType::F8E5M2Fnuz => (13, None),
        DType::F8E8M0Fnu => (14, None),
        DType::F4E2M1FnX2 => (17, None),
        _ => return None,
    })
}

pub fn to_dlpack(dtype: DType) -> PyResult<DataType> {
    let (code, _) = codes(dtype).ok_or_else(|| PyBufferError::new_err(format!("DLPack has no {dtype}")))?;
    let lanes = if dtype == DType::F4E2M1FnX2 { 2 } else { 1 };
    Ok(DataType { code, bits: (dtype.size() * 8 / lanes) as u8, lanes: lanes as u16 })
}

pub fn from_dlpack(wanted: DataType) -> PyResult<DType> {
    let found = DType::ALL.iter().find(|&&dtype| to_dlpack(dtype).is_ok_and(|known| known == wanted));
    found.copied().ok_or_else(|| {
        PyTypeError::new_err(format!("hipshare has no type for DLPack's {wanted:?}; view the array as uint8"))
    })
}

pub fn to_array_interface(dtype: DType) -> Option<String> {
    let order = if dtype.size() == 1 { '|' } else { '<' };
    Some(format!("{order}{}{}", codes(dtype)?.1?, dtype.size()))
}
