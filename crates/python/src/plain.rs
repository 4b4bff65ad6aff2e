//! Plain values, as Python and MessagePack have them. Reading one runs no code of its writer's choosing.
//!
//! In a message there are also tensors, which are extensions, and tuples. Those are arrays, so that any language
//! reads them. Which arrays they are is listed apart, by their places in the order in which the arrays begin.

use hipshare::binding::TENSOR_EXTENSION;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple,
};
use pyo3::{IntoPyObjectExt, intern};
use rmpv::Value;

use crate::tensor::Tensor;

/// How deep lists and dicts can nest, which also stops one that holds itself.
const DEEPEST: usize = 100;

/// The extension whose bytes are a complex number's two parts, each a float of 64 bits with the highest first.
const COMPLEX_EXTENSION: i8 = 2;

/// What a message has beside its plain values.
#[derive(Default)]
pub struct Extras<'py> {
    /// Tensors, or any library's arrays.
    pub tensors: Vec<Bound<'py, PyAny>>,
    /// They rise.
    pub tuples: Vec<u64>,
    /// How many arrays of MessagePack have begun.
    begun: u64,
}

impl<'py> Extras<'py> {
    pub fn new(tensors: Vec<Bound<'py, PyAny>>, tuples: Vec<u64>) -> Self {
        Self { tensors, tuples, begun: 0 }
    }

    fn begin_array(&mut self) -> u64 {
        self.begun += 1;
        self.begun - 1
    }
}

/// With no `extras`, a tuple becomes a list and an array with no dimensions a number.
pub fn from_python<'py>(object: &Bound<'py, PyAny>, extras: Option<&mut Extras<'py>>) -> PyResult<Value> {
    let takes_tensors = extras.is_some();
    read(object, 0, takes_tensors, extras.unwrap_or(&mut Extras::default()))
}

fn read<'py>(
    object: &Bound<'py, PyAny>,
    depth: usize,
    takes_tensors: bool,
    extras: &mut Extras<'py>,
) -> PyResult<Value> {
    if depth > DEEPEST {
        return Err(PyValueError::new_err(format!(
            "values can nest {DEEPEST} deep, and not hold themselves"
        )));
    }
    if let Some(value) = scalar(object)? {
        return Ok(value);
    }
    let (py, is_tuple) = (object.py(), object.is_instance_of::<PyTuple>());
    if is_tuple || object.is_instance_of::<PyList>() {
        let place = extras.begin_array();
        extras.tuples.extend(is_tuple.then_some(place));
        let items = object.try_iter()?.map(|item| read(&item?, depth + 1, takes_tensors, extras));
        return items.collect::<PyResult<_>>().map(Value::Array);
    }
    let has_dlpack = || object.get_type().hasattr(intern!(py, "__dlpack__")).unwrap_or(false);
    let is_array = || object.is_instance_of::<Tensor>() || !object.is_instance_of::<PyDict>() && has_dlpack();
    if takes_tensors && is_array() {
        extras.tensors.push(object.clone());
        return Ok(Value::Ext(TENSOR_EXTENSION, (extras.tensors.len() as u32 - 1).to_be_bytes().into()));
    }
    if let Ok(mapping) = object.cast::<PyMapping>() {
        let entry = |item: Bound<'py, PyAny>| {
            let (key, value): (Bound<'py, PyAny>, Bound<'py, PyAny>) = item.extract()?;
            Ok((read(&key, depth + 1, false, extras)?, read(&value, depth + 1, takes_tensors, extras)?))
        };
        return mapping.items()?.iter().map(entry).collect::<PyResult<_>>().map(Value::Map);
    }
    let has_no_dimensions = object.getattr(intern!(py, "ndim")).is_ok_and(|rank| rank.eq(0).unwrap_or(false));
    // NumPy gives some times as bare numbers, with no unit.
    let kind = || object.getattr(intern!(py, "dtype"))?.getattr(intern!(py, "kind"))?.extract::<char>();
    if has_no_dimensions
        && !matches!(kind(), Ok('m' | 'M'))
        && let Some(value) = scalar(&object.call_method0(intern!(py, "item"))?)?
    {
        return Ok(value);
    }
    let tensors = if takes_tensors { "arrays that have __dlpack__, " } else { "" };
    Err(PyTypeError::new_err(format!(
        "a {} is not a plain value; use {tensors}numbers, strings, bytes and None, in lists, tuples and dicts",
        object.get_type().name()?
    )))
}

fn scalar(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    Ok(Some(if object.is_none() {
        Value::Nil
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        let number =
            object.extract::<i64>().map(Value::from).or_else(|_| object.extract::<u64>().map(Value::from));
        number.map_err(|_| PyValueError::new_err("an integer has more than 64 bits; give it as a string"))?
    } else if let Ok(number) = object.cast::<PyFloat>() {
        number.value().into()
    } else if let Ok(number) = object.cast::<PyComplex>() {
        Value::Ext(COMPLEX_EXTENSION, [number.real(), number.imag()].map(f64::to_be_bytes).concat())
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        bytes.as_bytes().into()
    } else if let Ok(bytes) = object.cast::<PyByteArray>() {
        bytes.to_vec().into()
    } else {
        return Ok(None);
    }))
}

pub fn to_python<'py>(
    py: Python<'py>,
    value: &Value,
    extras: &mut Extras<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    write(py, value, false, extras)
}

/// An array in a key is a tuple, whoever wrote it.
fn write<'py>(
    py: Python<'py>,
    value: &Value,
    is_key: bool,
    extras: &mut Extras<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Nil => Ok(py.None().into_bound(py)),
        Value::Boolean(flag) => flag.into_bound_py_any(py),
        Value::Integer(number) => match number.as_i64() {
            Some(signed) => signed.into_bound_py_any(py),
            None => number.as_u64().into_bound_py_any(py),
        },
        Value::F32(number) => number.into_bound_py_any(py),
        Value::F64(number) => number.into_bound_py_any(py),
        Value::String(text) => text.as_str().into_bound_py_any(py),
        Value::Ext(TENSOR_EXTENSION, place) if !extras.tensors.is_empty() => {
            let place = place.as_slice().try_into().map(u32::from_be_bytes).ok();
            let tensor = place.and_then(|place| extras.tensors.get(place as usize)).cloned();
            tensor.ok_or_else(|| PyValueError::new_err("the message names a tensor that it does not have"))
        }
        Value::Ext(COMPLEX_EXTENSION, bytes) if bytes.len() == 16 => {
            let [real, imaginary] = [0, 1].map(|part| bytes.as_chunks().0[part]);
            Ok(PyComplex::from_doubles(py, f64::from_be_bytes(real), f64::from_be_bytes(imaginary))
                .into_any())
        }
        Value::Binary(bytes) | Value::Ext(_, bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::Array(items) => {
            let place = extras.begin_array();
            let items =
                items.iter().map(|item| write(py, item, is_key, extras)).collect::<PyResult<Vec<_>>>()?;
            match is_key || extras.tuples.binary_search(&place).is_ok() {
                true => Ok(PyTuple::new(py, items)?.into_any()),
                false => items.into_bound_py_any(py),
            }
        }
        Value::Map(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(write(py, key, true, extras)?, write(py, value, false, extras)?)?;
            }
            Ok(dict.into_any())
        }
    }
}
