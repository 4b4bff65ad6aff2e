//! Tensors: typed views of buffers, and the work that can be done on them.

use std::time::Duration;

use hipshare_runtime::backend::Fill;
use hipshare_runtime::{Direction, Rows, Wait};

use crate::process::runtime;
use crate::stream::Queue;
use crate::users::User;
use crate::wait::Deadline;
use crate::{Backend, Buffer, DType, Device, Layout, Result, Stream};

/// DLPack's and CUDA's numbers for the legacy default stream, and for the calling thread's.
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

/// A [`Layout`] over a [`Buffer`]. Clones and views share the memory.
///
/// A buffer remembers the streams that have used it. Each call here comes after their earlier work on it,
/// and so do [`Self::to_bytes`], sending, publishing and the memory's reuse. The device's default stream
/// always counts. Before you queue your own work on any other, say so with [`Self::use_on`].
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(crate) buffer: Buffer,
    pub(crate) layout: Layout,
}

impl Tensor {
    /// The memory that it is a view of.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Where its elements lie in the buffer.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The device that it is on.
    pub fn device(&self) -> Device {
        self.buffer.device()
    }

    /// The device address of its first element; see [`Buffer::as_ptr`].
    pub fn as_ptr(&self) -> *mut u8 {
        self.buffer.as_ptr().wrapping_add(self.layout.offset())
    }

    /// See [`Buffer::is_read_only`].
    pub fn is_read_only(&self) -> bool {
        self.buffer.read_only
    }

    /// A view that is read-only, here and in every process that it is passed to.
    #[must_use]
    pub fn read_only(&self) -> Self {
        let mut view = self.clone();
        view.buffer.read_only = true;
        view
    }

    /// Another view of the same buffer.
    pub fn view(&self, layout: Layout) -> Result<Self> {
        self.buffer.view(layout)
    }

    /// Waits for earlier work on it, and copies `bytes` into it. It must be contiguous.
    pub fn write(&self, bytes: &[u8], timeout: Duration) -> Result<()> {
        traced!("Tensor::write", [tensor: self], {
            self.check_writable()?;
            self.check_size(bytes.len())?;
            self.buffer.finish(true, Deadline::after(timeout))?;
            let copier = self.device().copier()?;
            // SAFETY: the source is a slice of this size, and the call waits.
            unsafe { copy(copier, (self.address()?, bytes.as_ptr()), bytes.len(), Direction::HostToDevice) }
        })
    }

    /// Waits for earlier work on it, and copies its elements out, packed with the last index fastest.
    pub fn read(&self, bytes: &mut [u8], timeout: Duration) -> Result<()> {
        traced!("Tensor::read", [tensor: self], {
            self.check_size(bytes.len())?;
            self.buffer.finish(false, Deadline::after(timeout))?;
            self.buffer.take_fault()?;
            let copier = self.device().copier()?;
            // SAFETY: the destination is a slice of this size, and the call waits.
            let fetch = |to: &mut [u8]| unsafe {
                copy(copier, (to.as_mut_ptr(), self.address()?), to.len(), Direction::DeviceToHost)
            };
            if self.layout.is_contiguous() {
                return fetch(bytes);
            }
            let mut span = host_bytes(self.layout.span())?;
            fetch(&mut span)?;
            self.layout.gather(&span, bytes);
            Ok(())
        })
    }

    /// [`Self::read`] into a new vector.
    pub fn to_vec(&self, timeout: Duration) -> Result<Vec<u8>> {
        let mut bytes = host_bytes(self.layout.size())?;
        self.read(&mut bytes, timeout).map(|()| bytes)
    }

    /// Queues setting each of its bytes. It must be contiguous.
    pub fn fill(&self, byte: u8, stream: &Stream) -> Result<()> {
        traced!("Tensor::fill", [tensor: self, stream], {
            self.check_writable()?;
            self.use_on(stream)?;
            let (address, count) = (self.address()?.addr(), self.layout.size());
            let fill = Fill { address, value: byte.into(), element: 1, count, rows: 1, row_pitch: 0 };
            Ok(runtime()?.copies.fill(stream.queue()?, fill, Wait::No)?)
        })
    }

    /// Queues a copy from a tensor of the same type and shape, on any device. Both must be contiguous.
    pub fn copy_from(&self, source: &Self, stream: &Stream) -> Result<()> {
        traced!("Tensor::copy_from", [tensor: self, source, stream], {
            self.check_writable()?;
            let [to, from] = [self, source].map(|tensor| (tensor.dtype().name(), tensor.shape()));
            ensure!(to == from, Invalid, "cannot copy a tensor of {from:?} to one of {to:?}");
            ensure!(source.layout.is_contiguous(), Invalid, "the source of a copy must be contiguous");
            let (size, apart) = (self.layout.size(), self.as_ptr().addr().abs_diff(source.as_ptr().addr()));
            ensure!(apart >= size, Invalid, "the source and the destination of a copy must not overlap");
            self.use_on(stream)?;
            source.buffer.use_on(stream.queue()?, false)?;
            // SAFETY: both sides are device memory, which is kept until the stream has finished with it.
            unsafe { copy(stream.queue()?, (self.address()?, source.address()?), size, Direction::DeviceToDevice) }
        })
    }

    /// Orders `stream` after the work on the buffer so far, and counts it as a user from now on.
    pub fn use_on(&self, stream: &Stream) -> Result<()> {
        let (here, there) = (self.device().0, stream.device().0);
        ensure!(here == there, Invalid, "the tensor is on device {here}, and the stream on device {there}");
        let _beside = runtime()?.devices.beside_captures();
        self.buffer.use_on(stream.queue()?, !self.is_read_only())
    }

    /// [`Self::use_on`] for another library's stream, as DLPack asks. That stream may be destroyed at any
    /// time afterwards. On the cpu back end this does nothing: call [`Self::synchronize`] instead.
    ///
    /// # Safety
    /// As for [`Stream::wait_native`].
    pub unsafe fn use_on_native(&self, native: usize) -> Result<()> {
        let (runtime, writes) = (runtime()?, !self.is_read_only());
        let _beside = runtime.devices.beside_captures();
        let user = match native {
            _ if self.device().backend() == Backend::Cpu => return Ok(()),
            0 | LEGACY_STREAM => return self.buffer.use_on(self.device().default_queue()?, writes),
            PER_THREAD_STREAM => User::Anyone,
            _ => User::Foreign(native),
        };
        for queue in self.buffer.ahead_of(user, writes)? {
            // SAFETY: the caller's promise.
            unsafe { runtime.streams.hold_back_native(queue, native) }?;
        }
        self.buffer.add_user(user, writes)
    }

    /// Counts every stream of the device as a user from now on, whichever library made it. What comes
    /// after the buffer's work then comes after all the work that this process has queued on the device.
    pub fn use_anywhere(&self) {
        // It fails only for a buffer that a forked child cannot use, and then so does every other call.
        let _ = self.buffer.add_user(User::Anyone, !self.is_read_only());
    }

    /// Waits for the work on its buffer so far: for the writes, if it is read-only.
    pub fn synchronize(&self, timeout: Duration) -> Result<()> {
        traced!("Tensor::synchronize", [tensor: self], {
            self.buffer.finish(!self.is_read_only(), Deadline::after(timeout))
        })
    }

    /// Where this process's runtime finds its first element.
    pub(crate) fn address(&self) -> Result<*mut u8> {
        Ok(self.buffer.here()?.as_ptr().wrapping_add(self.layout.offset()))
    }

    fn check_writable(&self) -> Result<()> {
        ensure!(
            !self.is_read_only(),
            Invalid,
            "this tensor is read-only; copy it into a new one to change it"
        );
        ensure!(self.layout.is_contiguous(), Invalid, "only a contiguous tensor can be written whole");
        Ok(())
    }

    fn check_size(&self, size: usize) -> Result<()> {
        let (dtype, shape, own) = (self.dtype(), self.shape(), self.layout.size());
        ensure!(size == own, Invalid, "a tensor of {dtype} with shape {shape:?} has {own} bytes, not {size}");
        Ok(())
    }
}

/// Queues a copy. One that is said to be to or from the host is done when this returns.
///
/// # Safety
/// Host memory is valid for the copy.
pub(crate) unsafe fn copy(
    queue: Queue,
    (to, from): (*mut u8, *const u8),
    size: usize,
    direction: Direction,
) -> Result<()> {
    let with_host = matches!(direction, Direction::HostToDevice | Direction::DeviceToHost);
    let wait = if with_host { Wait::ForHost } else { Wait::No };
    let sides = (Rows::linear(to as usize), Rows::linear(from as usize));
    // SAFETY: the caller's promise.
    unsafe { Ok(runtime()?.copies.copy(queue, sides, [size, 1, 1], direction, wait)?) }
}

pub(crate) fn host_bytes(size: usize) -> Result<Vec<u8>> {
    // Zeroed pages come without being touched, but only from a call that aborts on failure.
    let has_room = Vec::<u8>::new().try_reserve_exact(size).is_ok();
    ensure!(has_room, OutOfMemory, "the host has no room for {size} bytes");
    Ok(vec![0; size])
}
