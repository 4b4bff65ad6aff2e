//! A PyTorch storage as the bytes of one tensor, and of its receipt if it is a block of PyTorch's CUDA cache.

use hipshare::binding::{identity, open_from_running_sender, to_lasting_bytes};
use hipshare::{Buffer, DType, Layout, Tensor};
use pyo3::prelude::*;

use super::c10::{DataPtr, bytes_of};
use super::holds::{Hold, receipt_around};
use super::{cuda, loans};
use crate::error::raise;
use crate::tensor::{UNPICKLING_PATIENCE, opener};
use crate::wait::call;

/// What names a storage's bytes in every process: their buffer, their offset there and their size.
pub type Key = ([u8; 64], usize, usize);
type Sent = (Key, Vec<u8>, Option<Vec<u8>>);

pub fn key_of(bytes: &Tensor) -> PyResult<Key> {
    Ok((identity(bytes.buffer()).map_err(raise)?, bytes.layout().offset(), bytes.layout().size()))
}

/// `None` if they are not hipshare's. This starts nothing.
fn find_bytes(storage: &Bound<'_, PyAny>) -> PyResult<Option<Tensor>> {
    let (address, size) = bytes_of(storage)?;
    let Some(buffer) = Buffer::containing(address as *const u8).filter(|_| size > 0) else { return Ok(None) };
    let layout = Layout::contiguous(DType::U8, &[size]).map_err(raise)?;
    Ok(buffer.view(layout.at(address - buffer.as_ptr().addr())).ok())
}

/// A `torch.UntypedStorage`'s key, if its bytes are hipshare's.
#[pyfunction]
pub fn storage_key(storage: &Bound<'_, PyAny>) -> PyResult<Option<Key>> {
    find_bytes(storage)?.as_ref().map(key_of).transpose()
}

/// Its key and what [`open_storage`] takes, if its bytes are hipshare's. That comes after the default stream's work.
#[pyfunction]
pub fn send_storage(storage: &Bound<'_, PyAny>) -> PyResult<Option<Sent>> {
    let Some(bytes) = find_bytes(storage)? else { return Ok(None) };
    opener(storage.py())?;
    let (key, address) = (key_of(&bytes)?, bytes.as_ptr().addr());
    let mut receipt = receipt_around(bytes.buffer(), address);
    if receipt.is_none() && cuda::purpose_of(bytes.buffer()).is_some() {
        let pointer = DataPtr::of_storage(storage, address)?;
        // SAFETY: the storage is alive, and only a program that races its own sending changes it meanwhile.
        receipt = Some(unsafe { loans::lend(pointer, bytes.device()) }.map_err(raise)?);
    }
    let receipt = receipt.map(|receipt| to_lasting_bytes(&receipt.bytes())).transpose().map_err(raise)?;
    Ok(Some((key, to_lasting_bytes(&bytes).map_err(raise)?, receipt)))
}

#[pyfunction]
pub fn open_storage(py: Python<'_>, bytes: &[u8], receipt: Option<&[u8]>) -> PyResult<Hold> {
    let open = |bytes| call(py, None, |_| open_from_running_sender(bytes, UNPICKLING_PATIENCE));
    let (bytes, receipt) = (open(bytes)?, receipt.map(open).transpose()?);
    Ok(Hold { bytes, receipt: receipt.map(|receipt| receipt.buffer().clone()) })
}

/// Says that nobody will open this process's pickles after its exit.
#[pyfunction]
pub fn keep_nothing_after_exit() {
    hipshare::binding::keep_nothing_after_exit();
}
