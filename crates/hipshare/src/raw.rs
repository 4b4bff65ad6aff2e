//! Memory that another library's allocator holds by a bare pointer.

use std::time::Duration;

use crate::process::{runtime, started};
use crate::{Backend, Buffer, Device, Pool, Result, Tensor, fork};

impl Pool {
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
        if self.device().backend() == Backend::Cpu {
            tensor.synchronize(Duration::MAX)?;
        }
        tensor.use_anywhere();
        Ok(tensor.buffer.into_raw())
    }
}

/// Undoes [`Pool::allocate_raw`] without waiting. The memory is reused after all the work queued on the
/// device so far, and once no buffer or other process holds it.
///
/// # Safety
/// Whoever was given the pointer has finished with it, but for work that is queued already.
pub unsafe fn free_raw(pointer: *mut u8) -> Result<()> {
    runtime()?;
    ensure!(
        Buffer::from_raw(pointer).is_some(),
        Invalid,
        "{pointer:p} is not from Pool::allocate_raw, or has been freed"
    );
    Ok(())
}

/// [`Pool::allocate_raw`] in place of a library's ordinary host memory: the host can use it at once, and while
/// nothing else has it, a forked child gets a copy.
pub fn allocate_private(device: Device, size: usize) -> Result<*mut u8> {
    // A pool that has only whole pages gives only whole pages.
    let buffer =
        device.private_pool()?.allocate(size.checked_next_multiple_of(fork::PAGE).unwrap_or(size))?;
    buffer.mark_private();
    // The default stream may still be using these bytes for their last owner.
    buffer.bytes().synchronize(Duration::MAX)?;
    Ok(buffer.into_raw())
}

/// [`free_raw`] for a pointer that may be anyone's. False if it is not ours. This starts nothing.
///
/// # Safety
/// As there.
pub unsafe fn free_if_raw(pointer: *mut u8) -> bool {
    Buffer::from_raw(pointer).is_some()
}

/// [`Tensor::to_bytes`] in place of a library's own way to send: the bytes do not expire while this process lives,
/// and unless the tensor is used anywhere, making them spoils no other thread's graph capture.
pub fn to_lasting_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    let _beside = runtime()?.devices.beside_captures();
    tensor.to_pinned_bytes(true)
}

/// What names an allocation in every process, at whatever address.
pub fn identity(buffer: &Buffer) -> Result<[u8; 64]> {
    Ok(buffer.export()?.token)
}

/// Drops what holds buffers after all the work that is queued on their device so far. Unlike
/// [`Tensor::use_anywhere`], this leaves their clones ordered as they were.
pub fn drop_after_all_work(device: Device, holder: impl Send + 'static) {
    if started().is_some()
        && let Ok(Some(work)) = device.foreign_work()
    {
        work.after(Box::new(move || drop(holder)));
    }
}
