//! Pools: where buffers are allocated, and through which other processes' are held.

use std::collections::BTreeSet;
use std::fmt;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hipshare_ipc::{Cause, HeapId, Ledger, Token, TokenKind};
use hipshare_os::Fd;
use hipshare_os::fork::{Generation, PerProcess};
use hipshare_os::sync::OnceCell;
use hipshare_runtime::backend::Location;
use hipshare_runtime::{Direction, ImportOptions, PoolAttribute, PoolHandle};

use crate::imports::{self, Rights};
use crate::process::{runtime, started};
use crate::wait::Deadline;
use crate::wire::Exported;
use crate::{
    Buffer, DType, Device, ErrorKind, Layout, Result, Stream, Tensor, chores, message, passing, release,
    tensor,
};

/// How long a look at the counters, and an allocation that would fail, wait for drops that are under way.
const SHORT_PATIENCE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(1);
const PEERS_PATIENCE: Duration = Duration::from_millis(100);

/// The settings of a new [`Pool`].
#[derive(Clone, Debug)]
pub struct PoolOptions {
    limit: Option<usize>,
    keep: usize,
    small_step: Option<usize>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self { limit: None, keep: 256 << 20, small_step: None }
    }
}

impl PoolOptions {
    /// Those of the pool for copies. A version that comes a tensor at a time must not take twice its size.
    pub(crate) fn for_copies() -> Self {
        Self { small_step: Some(32 << 20), ..Self::default() }
    }

    /// Has it grow by no more than an allocation needs, or a sixteenth.
    #[doc(hidden)]
    #[must_use]
    pub fn tight(self) -> Self {
        Self { small_step: Some(0), ..self }
    }

    /// The most bytes that can be [occupied](PoolUsage::occupied) at once. By default there is no limit.
    #[must_use]
    pub fn limit(self, bytes: usize) -> Self {
        Self { limit: Some(bytes), ..self }
    }

    /// How many reserved bytes the pool keeps even when they are idle; 256 MiB by default.
    #[must_use]
    pub fn keep(self, bytes: usize) -> Self {
        Self { keep: bytes, ..self }
    }
}

/// A pool's counters, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUsage {
    /// What it has taken from the device.
    pub reserved: usize,
    /// What this process's buffers, unopened bytes and channels hold.
    pub used: usize,
    /// That, and what only other processes still hold.
    pub occupied: usize,
}

/// A source of memory that can be shared. Clones are the same pool, and its buffers may outlive it.
///
/// A process that is given one buffer can reach all of the pool's shared memory, so use a pool for each
/// group of processes that trust each other.
///
/// In a child that is forked on the cpu back end, it is a new pool with the same options.
#[derive(Clone)]
pub struct Pool(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    handle: PoolHandle,
    device: Device,
    made: Made,
    /// Known from its first export or its import.
    heap: OnceLock<HeapId>,
    generation: Generation,
    /// What stands for it in a forked child.
    in_child: PerProcess<OnceCell<Pool>>,
}

enum Made {
    Here(PoolOptions),
    Elsewhere { is_protected: bool },
}

impl Pool {
    /// A pool with no memory yet.
    pub fn new(device: Device) -> Result<Self> {
        Self::with_options(device, PoolOptions::default())
    }

    /// A pool with other settings than the default ones.
    pub fn with_options(device: Device, options: PoolOptions) -> Result<Self> {
        traced!("Pool::new", [device: device.0], {
            let runtime = runtime()?;
            let PoolOptions { limit, small_step, .. } = options;
            let kind = Location::Device(device.0).into();
            let fixed = hipshare_runtime::PoolOptions { kind, shareable: true, limit, is_for_tensors: true, small_step };
            let handle = runtime.memory.create_pool(fixed)?;
            let pool = Self::own(handle, device, Made::Here(options.clone()))?;
            runtime.memory.set_pool_attribute(handle, PoolAttribute::ReleaseThreshold, options.keep as u64)?;
            Ok(pool)
        })
    }

    /// The pool for a device's copies, which this crate makes at its first use.
    pub fn common(device: Device) -> Result<Self> {
        device.common_pool()
    }

    /// The device that its memory is on.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// A buffer with whatever bytes were there before.
    pub fn allocate(&self, size: usize) -> Result<Buffer> {
        traced!("Pool::allocate", [size], {
            let (runtime, pool, queue) = (runtime()?, self.here()?, self.device().default_queue()?);
            // An empty buffer has an address too, so that it is passed like any other.
            let attempt = || Ok(runtime.memory.malloc_async(Some(pool.0.handle), size.max(1), queue)?);
            passing::end_opened_pins();
            message::release_before_allocating();
            let address = insist(attempt, || pool.patience_for_peers())?;
            Buffer::of_pool(pool, address, size, true)
        })
    }

    /// A contiguous tensor with whatever bytes were there before.
    pub fn empty(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::contiguous(dtype, shape)?;
        Ok(Tensor { buffer: self.allocate(layout.size())?, layout })
    }

    /// A contiguous tensor whose bytes are zeroed on the default stream.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.empty(dtype, shape)?;
        tensor.fill(0, &self.device().default_stream()?).map(|()| tensor)
    }

    /// Queues a copy of another library's tensor, whose first element is at `source`. The copy has the
    /// layout's strides, and so takes [`Layout::span`] bytes. The layout's offset is ignored.
    ///
    /// # Safety
    /// Those bytes are host memory or any device's. Device and pinned memory stay valid until the stream
    /// has made the copy; the call has finished with ordinary host memory when it returns.
    pub unsafe fn copy_from_raw(
        &self,
        source: *const u8,
        layout: &Layout,
        stream: &Stream,
    ) -> Result<Tensor> {
        traced!("Pool::copy_from_raw", [source: source.cast_mut(), layout, stream], {
            let tensor = Tensor { buffer: self.allocate(layout.span())?, layout: layout.clone().at(0) };
            tensor.use_on(stream)?;
            let sides = (tensor.as_ptr(), source);
            // SAFETY: the caller's promise.
            unsafe { tensor::copy(stream.queue()?, sides, layout.span(), Direction::Inferred)? };
            Ok(tensor)
        })
    }

    /// Its counters.
    pub fn usage(&self) -> Result<PoolUsage> {
        let (runtime, handle) = (runtime()?, self.here()?.0.handle);
        let _beside = runtime.devices.beside_captures();
        take_back(SHORT_PATIENCE);
        runtime.memory.catch_up();
        let occupied = runtime.memory.pool_occupied(handle)?;
        let counter =
            |attribute| runtime.memory.pool_attribute(handle, attribute).map(|bytes| bytes as usize);
        let (reserved, used) = (PoolAttribute::ReservedMemCurrent, PoolAttribute::UsedMemCurrent);
        Ok(PoolUsage { reserved: counter(reserved)?, used: counter(used)?, occupied })
    }

    /// Gives its idle memory back to the device.
    pub fn trim(&self) -> Result<()> {
        self.trim_within(SHORT_PATIENCE)
    }

    /// [`Self::trim`], after at most this long a wait for the work on what has been dropped.
    #[doc(hidden)]
    pub fn trim_within(&self, patience: Duration) -> Result<()> {
        traced!("Pool::trim", [], {
            let runtime = runtime()?;
            take_back(patience);
            Ok(runtime.memory.trim_pool(self.here()?.0.handle, 0)?)
        })
    }
}

/// Frees all that is on its way back.
fn take_back(patience: Duration) {
    chores::let_go();
    // What a device's wait releases may leave a chore.
    if release::await_earlier(patience) {
        chores::let_go();
    }
}

/// Makes an attempt, and for lack of memory another, once what is on its way back has come. It then goes on
/// trying for as long as `patience` says.
#[inline]
pub(crate) fn insist<T>(attempt: impl Fn() -> Result<T>, patience: impl FnOnce() -> Duration) -> Result<T> {
    match attempt() {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => take_back(PATIENCE),
        outcome => return outcome,
    }
    let deadline = Deadline::after(patience());
    loop {
        match attempt() {
            Err(_) if !deadline.has_passed() => std::thread::sleep(deadline.began.elapsed() / 4),
            outcome => return outcome,
        }
    }
}

impl Pool {
    fn own(handle: PoolHandle, device: Device, made: Made) -> Result<Self> {
        let (heap, generation, in_child) = (OnceLock::new(), Generation::current(), PerProcess::new());
        let pool = Self(Arc::new(Inner { handle, device, made, heap, generation, in_child }));
        // Both may wait for the device, which a drop must not.
        device.default_queue()?;
        device.foreign_work().map(|_| pool)
    }

    /// On a GPU a peer's drop takes effect a moment later, and nothing here shows that it is under way.
    fn patience_for_peers(&self) -> Duration {
        let is_delayed = self.has_had_export() && matches!(self.device().foreign_work(), Ok(Some(_)));
        if is_delayed { PEERS_PATIENCE } else { Duration::ZERO }
    }

    /// Imports a pool that a peer sent.
    pub(crate) fn import(heap: HeapId, descriptor: &Fd, is_protected: bool) -> Result<Self> {
        let (runtime, options) =
            (runtime()?, ImportOptions { read_only: is_protected, is_cache: true, is_for_tensors: true });
        let handle = runtime.memory.import_pool_with(descriptor.as_fd(), options)?;
        let Location::Device(device) = runtime.memory.pool_location(handle)? else {
            runtime.memory.destroy_pool(handle)?;
            return Err(error!(Invalid, "the peer sent a pool of host memory, which holds no tensors"));
        };
        let pool = Self::own(handle, Device(device), Made::Elsewhere { is_protected })?;
        pool.0.heap.get_or_init(|| heap);
        Ok(pool)
    }

    /// The pool that this process's runtime knows: itself, unless it was inherited through a fork.
    #[inline]
    fn here(&self) -> Result<&Self> {
        match &self.0.made {
            Made::Here(options) if self.0.generation.is_inherited() => {
                self.0.in_child.get_or_try_init(|| Self::with_options(self.device(), options.clone()))
            }
            _ => Ok(self),
        }
    }

    /// Has it keep the blocks for as much as it has in use now, or else only what its options say.
    pub(crate) fn keep_room(&self, keeps: bool) -> Result<()> {
        let (memory, Made::Here(options)) = (runtime()?.memory, &self.0.made) else { return Ok(()) };
        let used =
            if keeps { memory.pool_attribute(self.0.handle, PoolAttribute::UsedMemCurrent)? } else { 0 };
        // Blocks are larger than what they were made for.
        let threshold = options.keep as u64 + used + used / 4;
        Ok(memory.set_pool_attribute(self.0.handle, PoolAttribute::ReleaseThreshold, threshold)?)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_imported(&self) -> bool {
        matches!(self.0.made, Made::Elsewhere { .. })
    }

    pub(crate) fn is_protected(&self) -> bool {
        matches!(self.0.made, Made::Elsewhere { is_protected: true })
    }

    pub(crate) fn has_had_export(&self) -> bool {
        self.0.heap.get().is_some()
    }

    pub(crate) fn is_abandoned(&self) -> Result<bool> {
        Ok(runtime()?.memory.is_abandoned(self.0.handle)?)
    }

    pub(crate) fn is_seat_wanted(&self) -> bool {
        self.ledger().is_ok_and(|ledger| ledger.is_seat_wanted())
    }

    pub(crate) fn ledger(&self) -> Result<Arc<Ledger>> {
        Ok(runtime()?.memory.pool_ledger(self.0.handle)?)
    }

    /// What another process imports it through, also after its owner's death.
    pub(crate) fn descriptor(&self) -> Result<Arc<Fd>> {
        Ok(runtime()?.memory.pool_descriptor(self.0.handle)?)
    }

    /// A descriptor that keeps only these blocks.
    pub(crate) fn descriptor_of_blocks(&self, blocks: &BTreeSet<u32>) -> Result<Arc<Fd>> {
        Ok(runtime()?.memory.descriptor_of_blocks(self.0.handle, |index| blocks.contains(&index))?)
    }

    /// The token of one of its buffers.
    pub(crate) fn export(&self, address: usize) -> Result<[u8; 64]> {
        let token = runtime()?.memory.export_pointer(address)?;
        if !self.has_had_export() {
            // Offered now, so that a lack of descriptors is reported to the sender.
            self.descriptor()?;
            let heap = Token::decode(&token, TokenKind::Pool)?.heap;
            self.0.heap.get_or_init(|| {
                imports::add_own(heap, self);
                heap
            });
        }
        Ok(token)
    }

    /// Holds a buffer. `None` if it has been freed, or if its pool has been abandoned and neither this process
    /// nor the `other` descriptor has its block.
    pub(crate) fn hold(
        &self,
        buffer: &Exported,
        rights: Rights,
        other: Option<&Fd>,
    ) -> Result<Option<Buffer>> {
        buffer.read_token()?;
        match runtime()?.memory.import_pointer(self.0.handle, &buffer.token, other) {
            Err(error) if error.cause() == Some(Cause::Stale) => Ok(None),
            held => Buffer::of_pool(self, held?, buffer.size, rights == Rights::Write).map(Some),
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Pool {{ {:?} }}", self.device())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(runtime) = started().filter(|_| !self.generation.is_inherited()) {
            let _ = runtime.memory.destroy_pool(self.handle);
            // Its entry among the known pools goes in a round.
            if self.heap.get().is_some() {
                chores::rouse(chores::LATER);
            }
        }
    }
}
