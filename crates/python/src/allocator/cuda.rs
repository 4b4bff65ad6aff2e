//! The segments that PyTorch's CUDA cache carves its blocks from.
//!
//! PyTorch reuses a block as soon as its storage lets go, and knows nothing of other processes. So a block
//! that has been shared comes here instead, and goes back to PyTorch when nobody else holds its segment.
//!
//! A segment whose pool has been retired needs none of that. PyTorch can only free it whole, and then the
//! buffer's other holders keep the bytes.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use hipshare::{Backend, Buffer, Device, ErrorKind, Event};
use hipshare_os::sync::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::c10::{DataPtr, Deleter};
use super::loans;
use super::sources::{PATIENCE, pool_for, trim_all};
use crate::error::raise;

type Segments = BTreeMap<usize, Segment>;

/// By address. PyTorch calls in with its own lock held, so nothing goes back to it under this one.
static SEGMENTS: Mutex<Segments> = Mutex::new(BTreeMap::new());

/// What a segment was allocated for. PyTorch reuses its blocks only on that stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    DefaultStream,
    OtherStream,
    /// It stands in for `cudaMalloc`'s memory, and is shared only through torch.multiprocessing.
    Malloc,
}

struct Segment {
    buffer: Buffer,
    purpose: Purpose,
    is_retired: bool,
    /// The blocks that have been shared, by their start.
    blocks: BTreeMap<usize, Block>,
    /// The starts of those that their storages have let go of.
    freed: Vec<usize>,
    /// The end and the capsule of each shared array whose block is unknown, such as CuPy's view of a
    /// tensor, by its start. All that we can do for it is to keep it alive.
    arrays: BTreeMap<usize, (usize, Py<PyCapsule>)>,
    /// What nobody holds any more, and the point at which the device is done with it.
    leaving: Vec<(Event, Unshared)>,
}

struct Block {
    start: usize,
    end: usize,
    /// What gives it back to PyTorch.
    deleter: Deleter,
}

struct Unshared {
    blocks: Vec<Block>,
    arrays: BTreeMap<usize, (usize, Py<PyCapsule>)>,
}

/// Null tells PyTorch that memory has run out.
#[unsafe(no_mangle)]
extern "C" fn hipshare_torch_allocate(size: usize, device: c_int, stream: *mut c_void) -> *mut u8 {
    let purpose = if stream.is_null() { Purpose::DefaultStream } else { Purpose::OtherStream };
    let allocate = || {
        let buffer = allocate(size, device as usize)?;
        // The default stream may still be using these bytes for their last owner. Another stream may be
        // capturing a graph, and then cannot wait for work outside it, so the host waits.
        if purpose == Purpose::OtherStream {
            buffer.bytes().synchronize(Duration::MAX)?;
        }
        buffer.bytes().use_anywhere();
        hipshare::Result::Ok(add_segment(buffer, purpose))
    };
    match allocate() {
        Ok(address) => address,
        Err(error) => {
            if error.kind() != ErrorKind::OutOfMemory {
                eprintln!("hipshare: cannot allocate for PyTorch: {error}");
            }
            ptr::null_mut()
        }
    }
}

/// PyTorch frees a segment to make room, and may ask the driver for that room as soon as this returns.
#[unsafe(no_mangle)]
extern "C" fn hipshare_torch_free(address: *mut u8, _size: usize, _device: c_int, _stream: *mut c_void) {
    free_segment(address, PATIENCE);
}

/// Memory for a segment. PyTorch's cache has run short, so it first gets back the blocks that it has lent.
pub fn allocate(size: usize, device: usize) -> hipshare::Result<Buffer> {
    let device = Device::from_native_index(device)?;
    let (pool, began) = (pool_for(device, size)?, Instant::now());
    loop {
        loans::make_room(device);
        match pool.allocate(size) {
            // A receiver's drop takes effect a moment later, though it may have told this process already.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && loans::may_free_memory_soon(began) => {
                std::thread::sleep(Duration::from_millis(2));
                trim_all()?;
            }
            outcome => return outcome,
        }
    }
}

pub fn add_segment(buffer: Buffer, purpose: Purpose) -> *mut u8 {
    let address = buffer.as_ptr();
    SEGMENTS.lock().insert(address.addr(), Segment::new(buffer, purpose));
    address
}

/// Gives it back to the device, after all the work there. False if no segment starts at this address.
pub fn free_segment(address: *mut u8, patience: Duration) -> bool {
    let Some(segment) = SEGMENTS.lock().remove(&address.addr()) else { return false };
    let pool = pool_for(segment.buffer.device(), segment.buffer.size());
    segment.buffer.bytes().use_anywhere();
    drop(segment);
    if let Err(error) = pool.and_then(|pool| pool.trim_within(patience)) {
        eprintln!("hipshare: cannot give PyTorch's memory back: {error}");
    }
    true
}

/// `None` unless it is a segment.
pub fn purpose_of(buffer: &Buffer) -> Option<Purpose> {
    SEGMENTS.lock().get(&buffer.as_ptr().addr()).map(|segment| segment.purpose)
}

/// Stops guarding the segments at these addresses, from which PyTorch will never allocate again.
#[pyfunction]
pub fn retire_cuda_segments(py: Python<'_>, addresses: Vec<usize>) {
    let (mut segments, mut kept) = (SEGMENTS.lock(), Vec::new());
    for address in addresses {
        if let Some(segment) = segments.get_mut(&address) {
            segment.is_retired = true;
            kept.push(segment.take_kept());
            kept.extend(segment.leaving.drain(..).map(|(_, unshared)| unshared));
        }
    }
    drop(segments);
    give_to_pytorch(py, kept);
}

/// Takes over the freeing of a `torch.UntypedStorage`'s block, if that lies in one of the segments.
///
/// Keeping the storage alive would not do, since `resize_` frees the block of a living storage.
#[pyfunction]
pub fn guard_cuda_storage(storage: &Bound<'_, PyAny>) -> PyResult<()> {
    let start: usize = storage.call_method0("data_ptr")?.extract()?;
    let needs_guard =
        |segment: &mut Segment| segment.purpose != Purpose::Malloc && !segment.blocks.contains_key(&start);
    if !containing(&mut SEGMENTS.lock(), start).is_some_and(needs_guard) {
        return Ok(());
    }
    let end = start + storage.call_method0("nbytes")?.extract::<usize>()?;
    // SAFETY: the storage is alive.
    let pointer = unsafe { loans::original(DataPtr::of_storage(storage, start)?) };
    let mut segments = SEGMENTS.lock();
    // SAFETY: the storage is alive, and only a program that races its own `share` changes it meanwhile.
    let (context, deleter) = unsafe { ((*pointer).context, (*pointer).deleter) };
    // A storage that only borrows the bytes, as one from DLPack does, has some other context.
    if context.addr() == start
        && let Some(deleter) = deleter
        && let Some(segment) = containing(&mut segments, start).filter(|segment| !segment.is_retired)
    {
        segment.blocks.entry(start).or_insert(Block { start, end, deleter });
        // SAFETY: as above. `note_freed` takes the same context.
        unsafe { (*pointer).deleter = Some(note_freed) };
    }
    Ok(())
}

/// The deleter of a guarded block. It may run during a graph capture, so it makes no driver call of its own.
extern "C-unwind" fn note_freed(start: *mut c_void) {
    // A forked child must not wait for a lock that nobody will release.
    if hipshare::backend().is_err() {
        return;
    }
    let mut segments = SEGMENTS.lock();
    let Some(segment) = containing(&mut segments, start.addr()) else { return };
    if !segment.is_retired {
        segment.freed.push(start.addr());
    } else if let Some(block) = segment.blocks.remove(&start.addr()) {
        drop(segments);
        block.free();
    }
}

/// Keeps the array behind `capsule` alive, if `tensor`, its view, lies in a block that is not guarded.
pub fn keep_while_shared(tensor: &hipshare::Tensor, capsule: &Bound<'_, PyCapsule>) {
    let mut segments = SEGMENTS.lock();
    let start = tensor.as_ptr().addr();
    let end = start + tensor.layout().span().max(1);
    let Some(segment) = containing(&mut segments, start).filter(|segment| !segment.is_retired) else {
        return;
    };
    if segment.blocks.range(..=start).next_back().is_some_and(|(_, block)| block.end > start) {
        return;
    }
    // An array inside one that is kept may be our own export, and keeping that would hold the segment for ever.
    match segment.arrays.range_mut(..=start).rev().find(|(_, (kept_end, _))| *kept_end > start) {
        Some((_, (kept_end, _))) => *kept_end = end.max(*kept_end),
        None => drop(segment.arrays.insert(start, (end, capsule.clone().unbind()))),
    }
}

/// Gives PyTorch back what it has freed in the segments that nobody else holds any more.
///
/// This takes a fence over the whole device, which no graph capture survives. So it is for the calls that
/// hand memory over, and not for those that allocate or free.
pub fn release_unshared(py: Python<'_>) -> PyResult<()> {
    let mut ready = Vec::new();
    let mut take = || SEGMENTS.lock().values_mut().try_for_each(|segment| segment.take_unshared(&mut ready));
    // On amd this thread waits for that fence. On cpu the GIL keeps a fork away from the lock.
    let outcome = if matches!(hipshare::backend(), Ok(Backend::Amd)) { py.detach(take) } else { take() };
    give_to_pytorch(py, ready);
    outcome.map_err(raise)
}

fn give_to_pytorch(_attached: Python<'_>, kept: Vec<Unshared>) {
    for Unshared { blocks, arrays } in kept {
        drop(arrays);
        blocks.into_iter().for_each(Block::free);
    }
}

impl Block {
    fn free(self) {
        // SAFETY: this is the call that the block's storage would have made, and it is made once.
        unsafe { (self.deleter)(self.start as *mut c_void) };
    }
}

fn containing(segments: &mut Segments, address: usize) -> Option<&mut Segment> {
    let (start, segment) = segments.range_mut(..=address).next_back()?;
    (address - start < segment.buffer.size()).then_some(segment)
}

impl Segment {
    fn new(buffer: Buffer, purpose: Purpose) -> Self {
        Self {
            buffer,
            purpose,
            is_retired: false,
            blocks: BTreeMap::new(),
            freed: Vec::new(),
            arrays: BTreeMap::new(),
            leaving: Vec::new(),
        }
    }

    /// Adds to `ready` what PyTorch can reuse.
    fn take_unshared(&mut self, ready: &mut Vec<Unshared>) -> hipshare::Result<()> {
        let keeps_any = !self.freed.is_empty() || !self.arrays.is_empty();
        if keeps_any && self.buffer.is_unique()? {
            // Any stream may still be reading: through a view from DLPack, or after `record_stream`, which
            // PyTorch ignores for a block with another's deleter.
            let device = self.buffer.device();
            let stream = device.default_stream()?;
            self.buffer.bytes().use_on(&stream)?;
            if self.purpose == Purpose::DefaultStream {
                ready.push(self.take_kept());
            } else {
                // The segment's own stream may have been destroyed, so it cannot be made to wait.
                let done = Event::new(device)?;
                done.record(&stream)?;
                let kept = self.take_kept();
                self.leaving.push((done, kept));
            }
        }
        while let Some((done, _)) = self.leaving.first()
            && done.is_done()?
        {
            ready.push(self.leaving.remove(0).1);
        }
        Ok(())
    }

    fn take_kept(&mut self) -> Unshared {
        let blocks = self.freed.drain(..).filter_map(|start| self.blocks.remove(&start)).collect();
        Unshared { blocks, arrays: mem::take(&mut self.arrays) }
    }
}
