//! Buffers: this process's hold on one allocation.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::Lift;
use crate::process::{runtime, started};
use crate::range::Reservation;
use crate::stream::{self, Queue};
use crate::users::{User, Users};
use crate::wait::Deadline;
use crate::{Device, Layout, Pool, Result, Tensor, janitor, passing};

/// How often a release is tried again while the device cannot be asked about its work.
const RELEASE_ATTEMPTS: u32 = 300;

/// The size and state of each live allocation, by its address. No `Memory` is dropped under this lock.
static LIVE: Mutex<BTreeMap<usize, (usize, Weak<Memory>)>> = Mutex::new(BTreeMap::new());

/// Bytes of device memory. Clones and tensors share them.
///
/// The memory is reused only when every process has dropped it or died, and the streams that used it
/// have finished. Dropping never waits.
#[derive(Clone)]
pub struct Buffer {
    memory: Arc<Memory>,
    pub(crate) size: usize,
    pub(crate) read_only: bool,
    /// The published set that it came from, which stays on offer while any of its tensors lives.
    pub(crate) set: Option<Arc<dyn Any + Send + Sync>>,
}

struct Memory {
    address: usize,
    device: Device,
    origin: Origin,
    users: Users,
    /// Whether this process was ever allowed to write it.
    writable: AtomicBool,
}

/// What a buffer's memory belongs to.
#[derive(Clone)]
pub(crate) enum Origin {
    Pool(Pool),
    Range(Arc<Reservation>),
}

impl Buffer {
    fn new(address: usize, size: usize, origin: Origin, writable: bool) -> Result<Self> {
        let device = match &origin {
            Origin::Pool(pool) => pool.device(),
            Origin::Range(reservation) => reservation.device,
        };
        let users = Users::new(device.default_queue()?, writable);
        let memory = Arc::new(Memory { address, device, origin, users, writable: writable.into() });
        Ok(Self { memory, size, read_only: !writable, set: None })
    }

    /// Takes over a claim on an allocation. Two claims on one allocation become one.
    pub(crate) fn of_pool(pool: &Pool, address: usize, size: usize, writable: bool) -> Result<Self> {
        let mut live = LIVE.lock();
        let Some(memory) = live.get(&address).and_then(|(_, memory)| memory.upgrade()) else {
            let buffer = Self::new(address, size, Origin::Pool(pool.clone()), writable)?;
            live.insert(address, (size, Arc::downgrade(&buffer.memory)));
            return Ok(buffer);
        };
        drop(live);
        runtime()?.free_after(address, &[]).lift()?;
        if writable && !memory.writable.swap(true, Relaxed) {
            memory.users.add(User::Ours(memory.device.default_queue()?), true);
        }
        Ok(Self { memory, size, read_only: !writable, set: None })
    }

    /// The part of a range that is mapped so far: none.
    pub(crate) fn of_range(reservation: Arc<Reservation>) -> Result<Self> {
        Self::new(reservation.address, 0, Origin::Range(reservation), true)
    }

    /// The live buffer that `pointer` points into, if it was allocated from a pool or received. It is
    /// read-only if it only ever came that way. This starts nothing.
    pub fn containing(pointer: *const u8) -> Option<Self> {
        started()?;
        let live = LIVE.lock();
        let (start, (size, memory)) = live.range(..=pointer.addr()).next_back()?;
        let (size, memory) = (pointer.addr() - start < *size).then(|| (*size, memory.clone()))?;
        drop(live);
        let memory = memory.upgrade()?;
        Some(Self { size, read_only: !memory.writable.load(Relaxed), memory, set: None })
    }

    /// The device that it is on.
    pub fn device(&self) -> Device {
        self.memory.device
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The device address of its first byte, a multiple of 256. Other processes may write there, so do
    /// not make a slice of it, not even on the cpu back end.
    pub fn as_ptr(&self) -> *mut u8 {
        self.memory.address as *mut u8
    }

    /// Whether this crate refuses to write it. That guards against accidents: a kernel is not stopped.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Whether both are the same allocation.
    pub fn same_memory(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
    }

    /// Whether nothing else holds the memory: no clone, tensor, unopened bytes or other process. Memory
    /// that was received, and that of a range, is never unique.
    pub fn is_unique(&self) -> Result<bool> {
        let runtime = runtime()?;
        passing::end_opened_pins();
        let alone = Arc::strong_count(&self.memory) == 1 && matches!(self.memory.origin, Origin::Pool(_));
        Ok(alone && !runtime.is_shared(self.memory.address).lift()?)
    }

    /// A tensor over these bytes.
    pub fn view(&self, layout: Layout) -> Result<Tensor> {
        self.check_holds(&layout)?;
        Ok(Tensor { buffer: self.clone(), layout })
    }

    /// All of it, as a tensor of `uint8` with one dimension.
    pub fn bytes(&self) -> Tensor {
        Tensor { buffer: self.clone(), layout: Layout::bytes(self.size) }
    }

    pub(crate) fn check_holds(&self, layout: &Layout) -> Result<()> {
        let (offset, span, dtype) = (layout.offset(), layout.span(), layout.dtype());
        ensure!(
            offset.checked_add(span).is_some_and(|end| end <= self.size),
            Invalid,
            "a view of {span} bytes at offset {offset} runs past the end of a buffer of {}",
            self.size
        );
        ensure!(
            offset.is_multiple_of(dtype.size()),
            Invalid,
            "a view of {dtype} must start at a multiple of {} bytes, not at {offset}",
            dtype.size()
        );
        Ok(())
    }

    /// The pool through which other processes import it.
    pub(crate) fn pool(&self) -> Result<&Pool> {
        match &self.memory.origin {
            Origin::Pool(pool) => Ok(pool),
            Origin::Range(_) => Err(error!(
                Invalid,
                "this tensor is in a VirtualRange; share the range's segments, or copy it into a pool"
            )),
        }
    }

    /// The busy streams that `user` must come after.
    pub(crate) fn ahead_of(&self, user: User, writes: bool) -> Result<Vec<Queue>> {
        self.memory.users.ahead_of(user, writes, self.memory.device)
    }

    pub(crate) fn add_user(&self, user: User, writes: bool) {
        self.memory.users.add(user, writes);
    }

    /// Orders a stream after the work so far, and counts it as a user.
    pub(crate) fn use_on(&self, queue: Queue, writes: bool) -> Result<()> {
        let runtime = runtime()?;
        for other in self.ahead_of(User::Ours(queue), writes)? {
            runtime.follow_stream(queue, other).lift()?;
        }
        self.add_user(User::Ours(queue), writes);
        Ok(())
    }

    /// Waits until the host can read it, or write it too.
    pub(crate) fn finish(&self, writes: bool, deadline: Deadline) -> Result<()> {
        self.ahead_of(User::Anyone, writes)?.into_iter().try_for_each(|queue| stream::finish(queue, deadline))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, device, size) = (self.as_ptr(), self.device(), self.size);
        write!(out, "Buffer {{ {size} bytes at {address:p}, {device:?}, read_only: {} }}", self.read_only)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Some(runtime) = started() else { return };
        let (address, device, origin, users) =
            (self.address, self.device, self.origin.clone(), self.users.take());
        let mut live = LIVE.lock();
        // A later import of the same allocation may have taken the entry over.
        if live.get(&address).is_some_and(|(_, memory)| memory.strong_count() == 0) {
            live.remove(&address);
        }
        drop(live);
        let _ = traced!("Buffer::drop", [address: address as *mut u8], {
            let mut attempts = 0;
            janitor::persist(move || {
                attempts += 1;
                let busy = users.ahead_of(User::Anyone, true, device);
                if busy.is_err() && attempts < RELEASE_ATTEMPTS {
                    return false;
                }
                match (&origin, busy.unwrap_or_default()) {
                    (Origin::Pool(_), busy) => drop(runtime.free_after(address, &busy)),
                    (Origin::Range(reservation), busy) => reservation.release_after(busy),
                }
                janitor::rouse(janitor::LATER);
                true
            });
            Ok(())
        });
    }
}
