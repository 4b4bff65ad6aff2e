//! From the format's types and shapes, to layouts.

use hipshare::{DType, Layout};
use safetensors::tensor::Dtype as Stored;

use crate::error::{AGAIN, Checked};

/// Each type, and the one that holds a whole number of its elements.
const DTYPES: [(Stored, DType); 22] = [
    (Stored::BOOL, DType::Bool),
    (Stored::U8, DType::U8),
    (Stored::U16, DType::U16),
    (Stored::U32, DType::U32),
    (Stored::U64, DType::U64),
    (Stored::I8, DType::I8),
    (Stored::I16, DType::I16),
    (Stored::I32, DType::I32),
    (Stored::I64, DType::I64),
    (Stored::F16, DType::F16),
    (Stored::BF16, DType::BF16),
    (Stored::F32, DType::F32),
    (Stored::F64, DType::F64),
    (Stored::C64, DType::Complex64),
    (Stored::F8_E4M3, DType::F8E4M3Fn),
    (Stored::F8_E4M3FNUZ, DType::F8E4M3Fnuz),
    (Stored::F8_E5M2, DType::F8E5M2),
    (Stored::F8_E5M2FNUZ, DType::F8E5M2Fnuz),
    (Stored::F8_E8M0, DType::F8E8M0Fnu),
    (Stored::F6_E2M3, DType::U8),
    (Stored::F6_E3M2, DType::U8),
    (Stored::F4, DType::F4E2M1FnX2),
];

/// How a tensor of the type `name` is served. A fault finishes a sentence about the tensor.
pub fn layout(name: &str, shape: &[usize]) -> Checked<Layout> {
    let Some(&(stored, dtype)) = DTYPES.iter().find(|(known, _)| known.to_string() == name) else {
        let known = DTYPES.map(|(known, _)| known.to_string()).join(", ");
        return Err(format!("has the dtype {name:?}, which is none of {known}"));
    };
    let contiguous = |dtype, shape: &[usize]| {
        Layout::contiguous(dtype, shape).map_err(|error| format!("is impossible: {error}"))
    };
    let (unpacked, bits) = (contiguous(dtype, shape)?, stored.bitsize());
    if bits >= 8 {
        return Ok(unpacked);
    }
    let whole_bytes =
        |count: usize| (count % 8 * bits).is_multiple_of(8).then(|| count / 8 * bits + count % 8 * bits / 8);
    if let Some((&last, outer)) = shape.split_last()
        && let Some(row) = whole_bytes(last)
    {
        return contiguous(dtype, &[outer, &[row]].concat());
    }
    // Its rows start within bytes, which no strides can say.
    let size = whole_bytes(unpacked.elements());
    let size =
        size.ok_or_else(|| format!("is {name} with shape {shape:?}, which ends within a byte; {AGAIN}"))?;
    contiguous(DType::U8, &[size])
}
