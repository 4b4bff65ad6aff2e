//! Devices.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::OnceCell;
use hipshare_runtime::backend::{DeviceInfo, ForeignWork};

use crate::process::{known, runtime};
use crate::stream::{self, Queue};
use crate::wait::Deadline;
use crate::{Backend, Pool, PoolOptions, Result, Stream};

/// A GPU, or one of the cpu back end's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) usize);

/// What this process has made for a device, on first use.
#[derive(Default)]
struct Own {
    tail: OnceCell<Queue>,
    /// The [`ForeignWork::count`] of drops that the tail has been put behind.
    drops_followed: AtomicU64,
    copier: OnceCell<Queue>,
    side_stream: OnceCell<Queue>,
    common_pool: OnceCell<Pool>,
    private_pool: OnceCell<Pool>,
}

impl Device {
    /// The device with this index, counting from 0.
    pub fn new(index: usize) -> Result<Self> {
        traced!("Device::new", [index], {
            let count = runtime()?.devices.count();
            ensure!(index < count, Invalid, "there is no device {index}; use 0 to {}", count - 1);
            Ok(Self(index))
        })
    }

    /// Every device that this process sees. There is at least one.
    pub fn all() -> Result<Vec<Self>> {
        Ok((0..runtime()?.devices.count()).map(Self).collect())
    }

    /// The device with this [`Self::native_index`].
    pub fn from_native_index(index: usize) -> Result<Self> {
        Self::all()?.into_iter().find(|device| device.native_index() == index).ok_or_else(|| {
            error!(Invalid, "the driver has no device {index}, or HIP_VISIBLE_DEVICES hides it from hipshare")
        })
    }

    fn info(self) -> &'static DeviceInfo {
        known().devices.info(self.0)
    }

    /// Its index in this process. Another process may have another for it.
    pub fn index(self) -> usize {
        self.0
    }

    /// Its number in the driver, as other libraries and DLPack count. This differs from [`Self::index`]
    /// only on cuda, under `HIP_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES`.
    pub fn native_index(self) -> usize {
        self.info().ordinal
    }

    /// The back end that it belongs to.
    pub fn backend(self) -> Backend {
        Backend::of(known())
    }

    /// The name of its model.
    pub fn name(self) -> &'static str {
        &self.info().name
    }

    /// What identifies it in every process of the machine.
    pub fn uuid(self) -> [u8; 16] {
        self.info().uuid.0
    }

    /// The bytes of memory that it has.
    pub fn total_memory(self) -> usize {
        self.info().total_memory
    }

    /// The bytes of its memory that are free.
    pub fn free_memory(self) -> Result<usize> {
        Ok(runtime()?.memory.memory_info(self.0)?.free)
    }

    /// The stream that other libraries use unless told otherwise: CUDA's legacy default stream, or HIP's null stream.
    pub fn default_stream(self) -> Result<Stream> {
        self.default_queue().map(Stream::unowned)
    }

    /// Waits for all the work that any library in this process has queued on it so far.
    pub fn synchronize(self, timeout: Duration) -> Result<()> {
        traced!("Device::synchronize", [device: self.0], {
            let deadline = Deadline::after(timeout);
            self.follow_all()?.map_or(Ok(()), |tail| stream::finish(tail, deadline))
        })
    }

    #[inline]
    pub(crate) fn default_queue(self) -> Result<Queue> {
        Ok(runtime()?.streams.null(self.0)?)
    }

    /// A stream that waits for others, so that one point stands for the work of all.
    pub(crate) fn tail(self) -> Result<Queue> {
        self.private(&self.own().tail)
    }

    /// A stream for copies that the host waits for, which is never behind other work.
    pub(crate) fn copier(self) -> Result<Queue> {
        self.private(&self.own().copier)
    }

    /// A stream that takes a part of many copies, beside the default one.
    pub(crate) fn side_stream(self) -> Result<Queue> {
        self.private(&self.own().side_stream)
    }

    /// A stream that is behind all the device's work so far, unless that is done.
    pub(crate) fn follow_all(self) -> Result<Option<Queue>> {
        let (runtime, tail) = (runtime()?, self.tail()?);
        let Some(waiter) = self.foreign_work()? else {
            return Ok(runtime.streams.follow_device(tail)?.then_some(tail));
        };
        // Dropped buffers wait for the same work, and this spares them a wait of their own.
        let followed = &self.own().drops_followed;
        let (earlier_drops, drops) = (followed.swap(0, SeqCst), waiter.count());
        if earlier_drops > 0 && !runtime.streams.is_busy(tail)? {
            waiter.reached(earlier_drops);
        }
        let is_busy = runtime.streams.follow_device(tail)?;
        if is_busy {
            followed.store(drops, SeqCst);
        } else {
            waiter.reached(drops);
        }
        Ok(is_busy.then_some(tail))
    }

    /// What waits for other libraries' work on it, if there can be any.
    #[inline]
    pub(crate) fn foreign_work(self) -> Result<Option<&'static dyn ForeignWork>> {
        Ok(runtime()?.backend().foreign_work(self.0)?)
    }

    pub(crate) fn common_pool(self) -> Result<Pool> {
        runtime()?;
        self.own()
            .common_pool
            .get_or_try_init(|| Pool::with_options(self, PoolOptions::for_copies()))
            .cloned()
    }

    pub(crate) fn private_pool(self) -> Result<Pool> {
        runtime()?;
        self.own().private_pool.get_or_try_init(|| Pool::new(self)).cloned()
    }

    fn own(self) -> &'static Own {
        static OWN: PerProcess<OnceLock<Box<[Own]>>> = PerProcess::new();
        &OWN.get_or_init(|| (0..hipshare_ipc::MAX_DEVICES).map(|_| Own::default()).collect())[self.0]
    }

    /// A stream that no other library knows.
    fn private(self, stream: &OnceCell<Queue>) -> Result<Queue> {
        let runtime = runtime()?;
        Ok(stream.get_or_try_init(|| runtime.streams.create(self.0, false, 0)).copied()?)
    }
}
