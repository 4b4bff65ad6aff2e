//! Blocks of PyTorch's CUDA cache that have been sent through torch.multiprocessing.
//!
//! A hold is on a whole segment, which may be gigabytes that serve a stream of other tensors. So each block that
//! is sent has a receipt: a buffer that nobody reads, which its receivers hold beside the segment. Once its storage
//! has let go, the block goes back to PyTorch when nobody holds the receipt.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::time::{Duration, Instant};

use hipshare::{Buffer, Device, Pool};
use hipshare_os::fork::Generation;
use hipshare_os::sync::Mutex;
use pyo3::prelude::*;

use super::c10::DataPtr;

/// Each send looks at loans until it has found this many still out.
const MISSES: usize = 2;
/// How long a receiver may take to let go of a receipt and its segment, once its work on them is done.
const RECEIVERS_LAG: Duration = Duration::from_millis(250);

/// By device.
static RECEIPTS: Mutex<BTreeMap<usize, Pool>> = Mutex::new(BTreeMap::new());
/// Those whose storages have let go. PyTorch calls in with its own lock held, so none ends under this one.
static OUT: Mutex<VecDeque<Box<Loan>>> = Mutex::new(VecDeque::new());
static LAST_END: Mutex<Option<Instant>> = Mutex::new(None);

struct Loan {
    original: DataPtr,
    receipt: Buffer,
    generation: Generation,
}

// SAFETY: PyTorch lets go of a `DataPtr` on any thread.
unsafe impl Send for Loan {}

/// The receipt of a storage that lies in one of this process's segments.
///
/// # Safety
/// The storage is alive, and no other thread changes it meanwhile.
pub unsafe fn lend(pointer: *mut DataPtr, device: Device) -> hipshare::Result<Buffer> {
    collect(MISSES, |_| true);
    // SAFETY: the caller's promise. The new context takes over the old value.
    unsafe {
        if let Some(loan) = loan_of(pointer) {
            return Ok((*loan).receipt.clone());
        }
        let receipt = receipts(device)?.allocate(1)?;
        let loan =
            Loan { original: pointer.read(), receipt: receipt.clone(), generation: Generation::current() };
        pointer.write((*pointer).owned_by(Box::new(loan), note_freed));
        Ok(receipt)
    }
}

/// Where a storage has the `DataPtr` that PyTorch gave it.
///
/// # Safety
/// The storage is alive.
pub unsafe fn original(pointer: *mut DataPtr) -> *mut DataPtr {
    // SAFETY: a loan lives as long as its storage has it.
    unsafe { loan_of(pointer).map_or(pointer, |loan| &raw mut (*loan).original) }
}

unsafe fn loan_of(pointer: *mut DataPtr) -> Option<*mut Loan> {
    // SAFETY: the callers' storages are alive.
    let pointer = unsafe { &*pointer };
    pointer.is_freed_by(note_freed).then_some(pointer.context.cast())
}

/// The device's pool for them, which has room for thousands from the start.
pub fn receipts(device: Device) -> hipshare::Result<Pool> {
    let mut pools = RECEIPTS.lock();
    if let Some(pool) = pools.get(&device.index()) {
        return Ok(pool.clone());
    }
    let pool = Pool::new(device)?;
    pool.allocate(1)?;
    pools.insert(device.index(), pool.clone());
    Ok(pool)
}

#[inline(never)]
unsafe extern "C-unwind" fn note_freed(context: *mut c_void) {
    // SAFETY: it is the box that `lend` made, and PyTorch lets go once.
    let loan = unsafe { Box::from_raw(context.cast::<Loan>()) };
    // A forked child must not wait for a lock that nobody will release.
    if !loan.generation.is_inherited()
        && let Some(loan) = loan.end_if_back()
    {
        OUT.lock().push_back(loan);
    }
}

/// For a call that has PyTorch's lock on the device. Another library's deleter might need the GIL.
pub fn make_room(device: Device) {
    collect(usize::MAX, |loan| {
        loan.receipt.device() == device && loan.original.context == loan.original.data
    });
}

/// Whether an allocation that has found no room since `began` should go on trying.
pub fn may_free_memory_soon(began: Instant) -> bool {
    let has_just_ended = LAST_END.lock().is_some_and(|end| end.elapsed() < 2 * RECEIVERS_LAG);
    began.elapsed() < RECEIVERS_LAG && (has_just_ended || !OUT.lock().is_empty())
}

/// Gives PyTorch back every block that nobody holds any more.
#[pyfunction]
pub fn collect_cuda_loans() {
    collect(usize::MAX, |_| true);
}

/// Those that stay go to the back, so each has its turn however many a receiver keeps.
fn collect(mut misses: usize, may_end: impl Fn(&Loan) -> bool) {
    let count = OUT.lock().len();
    for _ in 0..count {
        let Some(loan) = OUT.lock().pop_front() else { return };
        if let Some(loan) = if may_end(&loan) { loan.end_if_back() } else { Some(loan) } {
            OUT.lock().push_back(loan);
            misses -= 1;
            if misses == 0 {
                return;
            }
        }
    }
}

impl Loan {
    /// Returns it if it is still out.
    fn end_if_back(self: Box<Self>) -> Option<Box<Self>> {
        if !self.receipt.is_unique().unwrap_or(false) {
            return Some(self);
        }
        drop(self.receipt);
        self.original.free();
        *LAST_END.lock() = Some(Instant::now());
        None
    }
}
