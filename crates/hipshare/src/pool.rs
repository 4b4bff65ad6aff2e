//! Pools: this process's own, and other processes' that it has received from.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use hipshare_ipc::{HeapId, Token, TokenKind, link};
use hipshare_os::Fd;
use hipshare_runtime::{Code, Direction, PoolAttribute, PoolHandle};
use parking_lot::Mutex;

use crate::error::Lift;
use crate::process::{runtime, started};
use crate::{Buffer, DType, Device, ErrorKind, Layout, Result, Stream, Tensor, janitor, passing, tensor};

/// How long another process's pool stays mapped with nothing held in it, while its owner lives.
const LINGER: Duration = Duration::from_secs(10);

/// The pools that tokens name. No pool is dropped under this lock.
static KNOWN: Mutex<BTreeMap<HeapId, Known>> = Mutex::new(BTreeMap::new());
/// What [`Pool::allocate_raw`] has handed out.
static RAW: Mutex<BTreeMap<usize, Buffer>> = Mutex::new(BTreeMap::new());

enum Known {
    Own(Weak<Inner>),
    Imported { pool: Pool, idle_since: Option<Instant> },
}

/// The settings of a new [`Pool`].
#[derive(Clone, Debug)]
pub struct PoolOptions {
    limit: Option<usize>,
    keep: usize,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self { limit: None, keep: 256 << 20 }
    }
}

impl PoolOptions {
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
#[derive(Clone, Debug)]
pub struct Pool(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    handle: PoolHandle,
    device: Device,
    /// Known from its first export or its import.
    heap: OnceLock<HeapId>,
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
            let limit = options.limit;
            let fixed = hipshare_runtime::PoolOptions { device: device.0, shareable: true, limit };
            let handle = runtime.create_pool(fixed).lift()?;
            let pool = Self(Arc::new(Inner { handle, device, heap: OnceLock::new() }));
            runtime.set_pool_attribute(handle, PoolAttribute::ReleaseThreshold, options.keep as u64).lift()?;
            Ok(pool)
        })
    }

    /// The device that its memory is on.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// A buffer with whatever bytes were there before.
    pub fn allocate(&self, size: usize) -> Result<Buffer> {
        traced!("Pool::allocate", [size], {
            let (runtime, queue) = (runtime()?, self.device().default_queue()?);
            // An empty buffer has an address too, so that it is passed like any other.
            let attempt = || runtime.malloc_async(Some(self.0.handle), size.max(1), queue).lift();
            passing::end_opened_pins();
            let address = attempt().or_else(|error| match error.kind() {
                ErrorKind::OutOfMemory => {
                    janitor::let_go();
                    attempt()
                }
                _ => Err(error),
            })?;
            Buffer::of_pool(self, address, size, true)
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
            unsafe { tensor::copy(stream.queue, sides, layout.span(), Direction::Inferred)? };
            Ok(tensor)
        })
    }

    /// Memory for use on another library's stream, until [`free_raw`]: the `malloc` of a pluggable
    /// allocator such as PyTorch's. [`Buffer::containing`] finds its buffer. On the cpu back end it
    /// waits until the host can use the memory, which is at once unless the default stream is busy.
    ///
    /// # Safety
    /// As for [`Stream::wait_native`].
    pub unsafe fn allocate_raw(&self, size: usize, native: usize) -> Result<*mut u8> {
        let tensor = self.allocate(size)?.bytes();
        // SAFETY: the caller's promise.
        unsafe { tensor.use_on_native(native)? };
        if self.device().backend() == crate::Backend::Cpu {
            tensor.synchronize(Duration::MAX)?;
        }
        tensor.use_anywhere();
        let pointer = tensor.as_ptr();
        RAW.lock().insert(pointer.addr(), tensor.buffer);
        Ok(pointer)
    }

    /// Its counters.
    pub fn usage(&self) -> Result<PoolUsage> {
        let (runtime, handle) = (runtime()?, self.0.handle);
        janitor::let_go();
        runtime.catch_up();
        let occupied = runtime.pool_occupied(handle).lift()?;
        let counter =
            |attribute| runtime.pool_attribute(handle, attribute).lift().map(|bytes| bytes as usize);
        let (reserved, used) = (PoolAttribute::ReservedMemCurrent, PoolAttribute::UsedMemCurrent);
        Ok(PoolUsage { reserved: counter(reserved)?, used: counter(used)?, occupied })
    }

    /// Gives its idle memory back to the device.
    pub fn trim(&self) -> Result<()> {
        traced!("Pool::trim", [], {
            let runtime = runtime()?;
            janitor::let_go();
            runtime.trim_pool(self.0.handle, 0).lift()
        })
    }
}

/// Undoes [`Pool::allocate_raw`] without waiting. The memory is reused after all the work queued on the
/// device so far, and once no buffer or other process holds it.
///
/// # Safety
/// Whoever was given the pointer has finished with it, but for work that is queued already.
pub unsafe fn free_raw(pointer: *mut u8) -> Result<()> {
    runtime()?;
    let buffer = RAW.lock().remove(&pointer.addr());
    ensure!(buffer.is_some(), Invalid, "{pointer:p} is not from Pool::allocate_raw, or has been freed");
    Ok(())
}

impl Pool {
    /// The pool that tokens with this heap's name are imported from, if this process has it.
    pub(crate) fn find(heap: HeapId) -> Option<Self> {
        match KNOWN.lock().get_mut(&heap)? {
            Known::Own(pool) => pool.upgrade().map(Self),
            Known::Imported { pool, idle_since } => {
                *idle_since = None;
                Some(pool.clone())
            }
        }
    }

    /// Imports a pool that a peer sent, unless this process has it.
    pub(crate) fn import(heap: HeapId, descriptor: &Fd) -> Result<Self> {
        static IMPORTING: Mutex<()> = Mutex::new(());
        let _importing = IMPORTING.lock();
        if let Some(pool) = Self::find(heap) {
            return Ok(pool);
        }
        let runtime = runtime()?;
        let handle = runtime.import_pool(descriptor.as_fd()).lift()?;
        let device = Device(runtime.pool_device(handle).lift()?);
        let pool = Self(Arc::new(Inner { handle, device, heap: heap.into() }));
        KNOWN.lock().insert(heap, Known::Imported { pool: pool.clone(), idle_since: None });
        janitor::rouse(janitor::LATER);
        Ok(pool)
    }

    /// What another process imports it through, also after its owner's death.
    pub(crate) fn descriptor(&self) -> Result<Fd> {
        Fd::open(|| runtime()?.export_pool(self.0.handle).lift())
    }

    /// The name of the pool's heap, and the token of one of its buffers.
    pub(crate) fn export(&self, buffer: &Buffer) -> Result<(HeapId, [u8; 64])> {
        let token = runtime()?.export_pointer(buffer.as_ptr().addr()).lift()?;
        if let Some(&heap) = self.0.heap.get() {
            return Ok((heap, token));
        }
        // Offered now, so that a lack of descriptors is reported to the sender.
        self.descriptor()?;
        let heap = decode(&token)?.heap;
        KNOWN.lock().insert(heap, Known::Own(Arc::downgrade(&self.0)));
        Ok((*self.0.heap.get_or_init(|| heap), token))
    }

    /// Holds the first `size` bytes of what a token names. `None` if it has been freed.
    pub(crate) fn hold(&self, token: &[u8; 64], size: usize, writable: bool) -> Result<Option<Buffer>> {
        ensure!(size.max(1) == decode(token)?.size, Invalid, "another process sent a damaged buffer");
        match runtime()?.try_import_pointer(self.0.handle, token) {
            Err(error) if error.code() == Code::InvalidHandle => Ok(None),
            held => Buffer::of_pool(self, held.lift()?, size, writable).map(Some),
        }
    }
}

pub(crate) fn decode(token: &[u8; 64]) -> Result<Token> {
    Token::decode(token, TokenKind::Pool).lift()
}

/// Lets go of the idle imported pools whose owner has gone, or that have lingered for long enough.
pub(crate) fn tidy() {
    let mut unwanted = Vec::new();
    KNOWN.lock().retain(|_, known| match known {
        Known::Own(pool) => pool.strong_count() > 0,
        Known::Imported { pool, .. } if Arc::strong_count(&pool.0) > 1 => true,
        Known::Imported { pool, idle_since } => {
            let fresh = idle_since.get_or_insert_with(Instant::now).elapsed() < LINGER;
            let wanted = fresh && !pool.descriptor().is_ok_and(link::has_hung_up);
            if wanted {
                janitor::rouse(janitor::LATER)
            } else {
                unwanted.push(pool.clone())
            }
            wanted
        }
    });
}

impl Drop for Inner {
    fn drop(&mut self) {
        let _ = started().map(|runtime| runtime.destroy_pool(self.handle));
    }
}
