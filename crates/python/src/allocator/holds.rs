//! Storages whose bytes hipshare holds for them: those that were received, and those moved into shared memory.

use std::collections::BTreeMap;
use std::ffi::c_void;

use hipshare::binding::drop_after_all_work;
use hipshare::{Buffer, DType, Device, Layout, Pool, Tensor};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::c10::{DataPtr, bytes_of};
use super::sending::{Key, key_of};
use crate::error::raise;
use hipshare_os::linkage::page_size;

/// The end and the receipt of each block that a storage has on loan, by its start and that storage's context.
type Borrowed = BTreeMap<(usize, usize), (usize, Buffer)>;

static BORROWED: PerProcess<Mutex<Borrowed>> = PerProcess::new();

/// Bytes for a storage, and their receipt if they are on loan.
#[pyclass(frozen, module = "hipshare")]
#[derive(Clone)]
pub struct Hold {
    pub bytes: Tensor,
    pub receipt: Option<Buffer>,
}

#[pymethods]
impl Hold {
    /// New memory, with whatever bytes were there before. As PyTorch's does, it has pages of its own, which
    /// programs pin.
    #[new]
    fn new(size: usize) -> PyResult<Self> {
        let pages = size.checked_next_multiple_of(page_size()).unwrap_or(size);
        let allocate =
            || Pool::common(Device::new(0)?)?.allocate(pages)?.view(Layout::contiguous(DType::U8, &[size])?);
        Ok(Self { bytes: allocate().map_err(raise)?, receipt: None })
    }

    #[getter]
    fn address(&self) -> usize {
        self.bytes.as_ptr().addr()
    }

    #[getter]
    fn size(&self) -> usize {
        self.bytes.layout().size()
    }

    #[getter]
    fn device(&self) -> usize {
        self.bytes.device().native_index()
    }

    #[getter]
    fn key(&self) -> PyResult<Key> {
        key_of(&self.bytes)
    }

    /// Has a `torch.UntypedStorage` that only points to the bytes keep them.
    fn give_to(&self, storage: &Bound<'_, PyAny>) -> PyResult<()> {
        let pointer = DataPtr::of_storage(storage, self.address())?;
        // SAFETY: the storage is alive, and with no context it has nothing to let go of.
        let context = unsafe {
            if !(*pointer).context.is_null() {
                return Err(PyValueError::new_err("this storage has an owner already"));
            }
            pointer.write((*pointer).owned_by(Box::new(self.clone()), let_go));
            (*pointer).context
        };
        if let Some(receipt) = &self.receipt {
            let end = self.address() + self.size();
            BORROWED.lock().insert((self.address(), context.addr()), (end, receipt.clone()));
        }
        Ok(())
    }
}

/// The deleter of such a storage. Any of its device's streams may still have work on the bytes.
#[inline(never)]
unsafe extern "C-unwind" fn let_go(context: *mut c_void) {
    // SAFETY: it is the box that the storage was given, and PyTorch lets go once.
    let hold = unsafe { Box::from_raw(context.cast::<Hold>()) };
    if hold.receipt.is_some() {
        BORROWED.lock().remove(&(hold.address(), context.addr()));
    }
    drop_after_all_work(hold.bytes.device(), hold);
}

/// The receipt for an address in `segment`, if this process has the block there on loan.
pub fn receipt_around(segment: &Buffer, address: usize) -> Option<Buffer> {
    let borrowed = BORROWED.lock();
    let mut before = borrowed.range((segment.as_ptr().addr(), 0)..=(address, usize::MAX)).rev();
    before.find(|(_, (end, _))| address < *end).map(|(_, (_, receipt))| receipt.clone())
}

/// Whether this copy of the library holds a `torch.UntypedStorage`'s bytes for it. This starts nothing.
#[pyfunction]
pub fn is_held(storage: &Bound<'_, PyAny>) -> PyResult<bool> {
    let pointer = DataPtr::place_in(storage)?;
    // SAFETY: the storage is alive, and longer than this in every version.
    Ok(unsafe { (*pointer).is_freed_by(let_go) })
}

/// Moves a CPU storage's bytes into shared memory, unless they are there.
///
/// It holds the GIL throughout, so no other thread moves the storage, begins to use it or forks meanwhile.
#[pyfunction]
pub fn move_storage(storage: &Bound<'_, PyAny>) -> PyResult<()> {
    let (address, size) = bytes_of(storage)?;
    let pointer = DataPtr::of_storage(storage, address)?;
    if is_held(storage)? {
        return Ok(());
    }
    let hold = Hold::new(size)?;
    let data = hold.bytes.as_ptr();
    // SAFETY: the storage is alive and has this many bytes, and nothing else knows of the new ones yet.
    let old = unsafe {
        data.copy_from_nonoverlapping(address as *const u8, size);
        pointer.replace(DataPtr::on_host(data.cast(), let_go).owned_by(Box::new(hold), let_go))
    };
    old.free();
    Ok(())
}
