//! Buffers: this process's hold on one allocation.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use hipshare_os::fork::{Generation, PerProcess};
use hipshare_os::sync::{Mutex, MutexGuard};

use crate::imports::{self, Rights};
use crate::process::{has_ever_started, runtime};
use crate::range::Reservation;
use crate::release::Release;
use crate::stream::{self, Queue};
use crate::users::{User, Users};
use crate::wait::Deadline;
use crate::wire::Exported;
use crate::{Device, Layout, Pool, Result, Tensor, fork, passing};

/// Each live allocation, by its address.
type Live = BTreeMap<usize, Entry>;

struct Entry {
    /// 0 for a range.
    size: usize,
    memory: Weak<Memory>,
    /// The hold of whoever has it as a bare pointer.
    raw: Option<Buffer>,
}

/// No `Memory` is dropped under this lock.
static LIVE: PerProcess<Mutex<Live>> = PerProcess::new();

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
    /// The mapping that can be written, if this is a protected one of memory that this process made.
    original: OnceLock<Buffer>,
    /// See [`crate::raw::allocate_private`].
    is_private: AtomicBool,
    generation: Generation,
}

/// What a buffer's memory belongs to.
#[derive(Clone)]
pub(crate) enum Origin {
    Pool(Pool),
    Range(Arc<Reservation>),
}

impl Buffer {
    fn new(live: &mut Live, address: usize, size: usize, origin: Origin, writable: bool) -> Result<Self> {
        let device = match &origin {
            Origin::Pool(pool) => pool.device(),
            Origin::Range(reservation) => reservation.device,
        };
        let memory = Arc::new(Memory {
            address,
            device,
            origin,
            users: Users::new(device.default_queue()?, writable),
            writable: writable.into(),
            original: OnceLock::new(),
            is_private: false.into(),
            generation: Generation::current(),
        });
        live.insert(address, Entry { size, memory: Arc::downgrade(&memory), raw: None });
        Ok(Self { memory, size, read_only: !writable, set: None })
    }

    /// Takes over a claim on an allocation. Two claims on one allocation become one.
    pub(crate) fn of_pool(pool: &Pool, address: usize, size: usize, writable: bool) -> Result<Self> {
        let mut live = LIVE.lock();
        let Some(memory) = live.get(&address).and_then(|entry| entry.memory.upgrade()) else {
            return Self::new(&mut live, address, size, Origin::Pool(pool.clone()), writable);
        };
        drop(live);
        runtime()?.memory.free_after(address, &[])?;
        if writable && !memory.writable.swap(true, Relaxed) {
            memory.users.add(User::Ours(memory.device.default_queue()?), true);
        }
        Ok(Self { memory, size, read_only: !writable, set: None })
    }

    /// The part of a range that is mapped so far: none.
    pub(crate) fn of_range(reservation: Arc<Reservation>) -> Result<Self> {
        Self::new(&mut LIVE.lock(), reservation.address, 0, Origin::Range(reservation), true)
    }

    fn whole(size: usize, memory: Arc<Memory>) -> Self {
        Self { size, read_only: !memory.writable.load(Relaxed), memory, set: None }
    }

    /// The live buffer that `pointer` points into, if it was allocated from a pool or received. It is
    /// read-only if it only ever came that way. This starts nothing.
    pub fn containing(pointer: *const u8) -> Option<Self> {
        has_ever_started().then_some(())?;
        let live = LIVE.lock();
        let (start, Entry { size, memory, .. }) = live.range(..=pointer.addr()).next_back()?;
        let (size, memory) = (pointer.addr() - start < *size).then(|| (*size, memory.clone()))?;
        drop(live);
        let buffer = Self::whole(size, memory.upgrade()?);
        (!(buffer.is_inherited() && fork::is_copy(buffer.memory.address))).then_some(buffer)
    }

    /// Keeps a buffer that has just been allocated until [`Self::from_raw`].
    pub(crate) fn into_raw(self) -> *mut u8 {
        let pointer = self.as_ptr();
        LIVE.lock().get_mut(&pointer.addr()).expect("a live buffer has an entry").raw = Some(self);
        pointer
    }

    pub(crate) fn from_raw(pointer: *mut u8) -> Option<Self> {
        LIVE.lock().get_mut(&pointer.addr())?.raw.take()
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

    /// Whether this crate refuses to write it. A set's tensors and a channel's frames are also mapped so that
    /// a write by any other means faults.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Whether both are the same allocation, which a process may have at two addresses.
    pub fn same_memory(&self, other: &Self) -> bool {
        let may_be_mapped_twice = |buffer: &Self| buffer.pool().is_ok_and(|pool| pool.has_had_export());
        let token = |buffer: &Self| may_be_mapped_twice(buffer).then(|| buffer.export().ok()).flatten();
        Arc::ptr_eq(&self.memory, &other.memory)
            || token(self).zip(token(other)).is_some_and(|(one, other)| one.token == other.token)
    }

    /// Whether nothing else holds the memory: no clone, tensor, unopened bytes or other process. Memory
    /// that was received, and that of a range, is never unique.
    pub fn is_unique(&self) -> Result<bool> {
        let runtime = runtime()?;
        passing::end_opened_pins();
        let is_ours = matches!(self.memory.origin, Origin::Pool(_)) && !self.is_inherited();
        let alone = is_ours && Arc::strong_count(&self.memory) == 1;
        Ok(alone && !runtime.memory.is_shared(self.memory.address)?)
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

    /// The buffer that this process's runtime knows: itself, unless it was inherited through a fork.
    #[inline]
    pub(crate) fn here(&self) -> Result<Cow<'_, Self>> {
        if !self.is_inherited() {
            return Ok(Cow::Borrowed(self));
        }
        Ok(Cow::Owned(Self { memory: fork::twin(self.memory.address)?.memory, ..self.clone() }))
    }

    pub(crate) fn mark_private(&self) {
        self.memory.is_private.store(true, Relaxed);
    }

    /// For one of a census: whether it is marked, and only its allocator has it.
    pub(crate) fn is_private(&self) -> bool {
        let is_alone = || {
            runtime().is_ok_and(|runtime| matches!(runtime.memory.is_shared(self.memory.address), Ok(false)))
        };
        let is_marked = self.memory.is_private.load(Relaxed) && !self.is_inherited();
        is_marked && Arc::strong_count(&self.memory) == 2 && is_alone()
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.memory.generation.is_inherited()
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.memory.origin
    }

    /// The pool through which other processes import it.
    pub(crate) fn pool(&self) -> Result<Pool> {
        match self.here()?.origin() {
            Origin::Pool(pool) => Ok(pool.clone()),
            Origin::Range(_) => Err(error!(
                Invalid,
                "this tensor is in a VirtualRange; share the range's segments, or copy it into a pool"
            )),
        }
    }

    /// What another process holds it by.
    pub(crate) fn export(&self) -> Result<Exported> {
        Ok(Exported { token: self.pool()?.export(self.here()?.memory.address)?, size: self.size })
    }

    /// What those whom it is passed to may do with it.
    pub(crate) fn rights(&self) -> Rights {
        match self.origin() {
            _ if !self.read_only => Rights::Write,
            Origin::Pool(pool) if self.set.is_some() || pool.is_protected() => Rights::Protected,
            _ => Rights::Read,
        }
    }

    /// The same memory, mapped so that a write faults. The work on it must be done.
    pub(crate) fn protected(&self) -> Result<Self> {
        let exported = self.export()?;
        let held = match imports::hold_known(&exported, Rights::Protected)? {
            None => imports::hold(&exported, Rights::Protected, [&*self.pool()?.descriptor()?])?,
            held => held,
        };
        let protected = held.ok_or(hipshare_ipc::Error::Stale)?;
        if !Arc::ptr_eq(&protected.memory, &self.memory) {
            protected.memory.original.get_or_init(|| self.clone());
        }
        Ok(protected)
    }

    /// Its device, if it is a snapshot that this process took.
    pub(crate) fn copied_on(&self) -> Option<Device> {
        self.memory.original.get().map(Self::device)
    }

    /// The busy streams that `user` must come after.
    pub(crate) fn ahead_of(&self, user: User, writes: bool) -> Result<Vec<Queue>> {
        if self.is_inherited() {
            let twin = fork::twin_if_made(self.memory.address)?;
            return twin.map_or(Ok(Vec::new()), |twin| twin.ahead_of(user, writes));
        }
        self.memory.users.ahead_of(user, writes, self.memory.device)
    }

    pub(crate) fn add_user(&self, user: User, writes: bool) -> Result<()> {
        self.here()?.memory.users.add(user, writes);
        Ok(())
    }

    /// Orders a stream after the work so far, and counts it as a user.
    pub(crate) fn use_on(&self, queue: Queue, writes: bool) -> Result<()> {
        let runtime = runtime()?;
        for other in self.ahead_of(User::Ours(queue), writes)? {
            runtime.streams.follow(queue, other)?;
        }
        self.add_user(User::Ours(queue), writes)
    }

    /// Waits until the host can read it, or write it too.
    pub(crate) fn finish(&self, writes: bool, deadline: Deadline) -> Result<()> {
        self.ahead_of(User::Anyone, writes)?.into_iter().try_for_each(|queue| stream::finish(queue, deadline))
    }

    /// Reports a kernel that failed on a stream that writes it, and has ended already.
    pub(crate) fn take_fault(&self) -> Result<()> {
        self.here()?.memory.users.take_fault()
    }
}

/// [`Buffer::ahead_of`] anyone, for each device that has busy streams. Each stream is asked once, however many of the
/// buffers it has used.
pub(crate) fn busy_streams<'a>(
    buffers: impl Iterator<Item = &'a Buffer>,
    writes: bool,
) -> Result<Vec<(Device, Vec<Queue>)>> {
    let mut users = Vec::<(Device, Users)>::new();
    for buffer in buffers {
        let twin = buffer.is_inherited().then(|| fork::twin_if_made(buffer.memory.address)).transpose()?;
        let Some(buffer) = twin.as_ref().map_or(Some(buffer), Option::as_ref) else { continue };
        let device = buffer.device();
        let place = users.iter().position(|(known, _)| *known == device).unwrap_or(users.len());
        if place == users.len() {
            users.push((device, Users::new(device.default_queue()?, false)));
        }
        users[place].1.add_all(&buffer.memory.users);
    }
    let mut all = Vec::new();
    for (device, users) in users {
        let busy = users.ahead_of(User::Anyone, writes, device)?;
        all.extend((!busy.is_empty()).then_some((device, busy)));
    }
    Ok(all)
}

/// Waits until the host can read each of the tensors.
pub(crate) fn finish_writes<'a>(
    tensors: impl IntoIterator<Item = &'a Tensor>,
    deadline: Deadline,
) -> Result<()> {
    let busy = busy_streams(tensors.into_iter().map(Tensor::buffer), false)?;
    busy.into_iter().flat_map(|(_, queues)| queues).try_for_each(|queue| stream::finish(queue, deadline))
}

impl fmt::Debug for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, device, size) = (self.as_ptr(), self.device(), self.size);
        write!(out, "Buffer {{ {size} bytes at {address:p}, {device:?}, read_only: {} }}", self.read_only)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (address, device) = (self.address, self.device);
        let mut live = LIVE.lock();
        // A later import of the same allocation may have taken the entry over.
        if live.get(&address).is_some_and(|entry| entry.memory.strong_count() == 0) {
            live.remove(&address);
        }
        drop(live);
        if self.generation.is_inherited() {
            return fork::release(address);
        }
        let release = Release { address, device, origin: self.origin.clone(), users: self.users.take() };
        let _ = traced!("Buffer::drop", [address: address as *mut u8], {
            release.begin();
            Ok(())
        });
    }
}

/// Every live buffer. While this lives no other can be made.
pub(crate) struct Census {
    live: MutexGuard<'static, Live>,
    /// Declared last, so that they are dropped after the lock.
    buffers: Vec<Buffer>,
}

pub(crate) fn census() -> Census {
    let live = LIVE.lock();
    let buffers = live
        .values()
        .filter_map(|Entry { size, memory, .. }| Some(Buffer::whole(*size, memory.upgrade()?)))
        .collect();
    Census { live, buffers }
}

impl Census {
    pub(crate) fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    pub(crate) fn into_buffers(self) -> Vec<Buffer> {
        self.buffers
    }

    /// Starts a forked child's table with the buffers that it has inherited.
    pub(crate) fn continue_in_child(mut self) {
        self.live.retain(|_, entry| entry.memory.strong_count() > 0);
        LIVE.lock().append(&mut self.live);
    }
}
