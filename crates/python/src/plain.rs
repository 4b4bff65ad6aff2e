//! Plain values, as Python and MessagePack have them. Reading one runs no code of its writer's choosing.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use rmpv::Value;

/// How deep lists and dicts can nest, which also stops one that holds itself.
const DEEPEST: usize = 100;

/// A tuple becomes a list, and an array library's scalar a number.
pub fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    read(object, 0)
}

fn read(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    if depth > DEEPEST {
        return Err(PyValueError::new_err(format!(
            "values can nest {DEEPEST} deep, and not hold themselves"
        )));
    }
    if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        return object
            .try_iter()?
            .map(|item| read(&item?, depth + 1))
            .collect::<PyResult<_>>()
            .map(Value::Array);
    }
    if let Ok(mapping) = object.cast::<PyMapping>() {
        let entry = |item: Bound<'_, PyAny>| {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
            Ok((scalar(&key)?, read(&value, depth + 1)?))
        };
        return mapping.items()?.iter().map(entry).collect::<PyResult<_>>().map(Value::Map);
    }
    let has_no_dimensions = object.getattr("ndim").is_ok_and(|rank| rank.eq(0).unwrap_or(false));
    if has_no_dimensions { scalar(&object.call_method0("item")?) } else { scalar(object) }
}

fn scalar(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    if object.is_none() {
        Ok(Value::Nil)
    } else if let Ok(flag) = object.extract::<bool>() {
        Ok(flag.into())
    } else if object.is_instance_of::<PyInt>() {
        let number =
            object.extract::<i64>().map(Value::from).or_else(|_| object.extract::<u64>().map(Value::from));
        number.map_err(|_| PyValueError::new_err("an integer has more than 64 bits; give it as a string"))
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Ok(number.value().into())
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Ok(bytes.as_bytes().into())
    } else {
        Err(PyTypeError::new_err(format!(
            "a {} is not a plain value; use numbers, strings, bytes and None, in lists and as a dict's keys and \
             values",
            object.get_type().name()?
        )))
    }
}

pub fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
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
        Value::Binary(bytes) | Value::Ext(_, bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::Array(items) => {
            items.iter().map(|item| to_python(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Map(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(to_python(py, key)?, to_python(py, value)?)?;
            }
            Ok(dict.into_any())
        }
    }
}
