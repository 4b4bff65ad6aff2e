//! Kernels: finding them, checking a launch against its device, and queuing it.

mod cooperative;
mod modules;
mod occupancy;
mod registry;
mod unloading;

use std::ffi::c_void;
use std::sync::Arc;

pub use cooperative::TeamGrid;
use hipshare_backend::{Command, Kernel, Shape};
pub use modules::refused_object;
pub use occupancy::Fullest;
pub use registry::{Image, Registry, unpack_arguments};
pub(crate) use unloading::Unloading;

use crate::devices::Devices;
use crate::events::Events;
use crate::handle::EventHandle;
use crate::memory::Memory;
use crate::report::Reporter;
use crate::streams::{Stream, Streams};
use crate::{Result, ensure};

/// Launches. The code itself is in a [`Registry`], which a program fills before there is a runtime.
pub struct Kernels {
    pub(crate) devices: &'static Devices,
    pub(crate) streams: &'static Streams,
    pub(crate) memory: &'static Memory,
    pub(crate) events: &'static Events,
    pub(crate) reporter: &'static Reporter,
    pub(crate) unloading: &'static Unloading,
}

impl Kernels {
    /// Queues a kernel of the stream's device.
    ///
    /// # Safety
    /// `arguments` is null, or holds a pointer to a value for each of the kernel's parameters. What
    /// the kernel does with them must be sound.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the check finds any null pointer.
        unsafe {
            self.check_launch(stream.device(), &**kernel, shape, arguments)?;
            self.streams.submit(stream, Command::Launch { kernel, shape, arguments, member: None }).map(drop)
        }
    }

    /// [`Self::launch`], between records of two events. A bad argument leaves both as they were.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_between(
        &self,
        events: [Option<EventHandle>; 2],
        stream: &'static Stream,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let record = |event: Option<_>| event.map_or(Ok(()), |event| self.events.record(event, stream));
        if events != [None; 2] {
            events
                .into_iter()
                .flatten()
                .try_for_each(|event| self.events.recordable(event, stream).map(drop))?;
            // SAFETY: the caller's promise.
            unsafe { self.check_launch(stream.device(), &**kernel, shape, arguments)? };
        }
        record(events[0])?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(stream, kernel, shape, arguments)? };
        record(events[1])
    }

    /// Fails if no kernel of the device can have such blocks.
    #[inline]
    pub fn check_block(&self, device: usize, block: [u32; 3]) -> Result<()> {
        let limits = self.devices.info(device);
        let most = limits.max_threads_per_block;
        ensure!(
            within(block, limits.max_block) && block.iter().product::<u32>() <= most,
            InvalidConfiguration,
            "a block of {block:?} threads is not allowed; each size must be from 1 to {:?}, and {most} in all",
            limits.max_block
        );
        Ok(())
    }

    /// # Safety
    /// `arguments` is null, or has an element for each of the kernel's parameters.
    pub(crate) unsafe fn check_launch(
        &self,
        device: usize,
        kernel: &dyn Kernel,
        shape @ Shape { grid, block, dynamic_shared, cooperative }: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let (limits, needs) = (self.devices.info(device), kernel.info());
        ensure!(
            within(grid, limits.max_grid),
            InvalidConfiguration,
            "a grid of {grid:?} blocks is not allowed; each size must be from 1 to {:?}",
            limits.max_grid
        );
        self.check_block(device, block)?;
        ensure!(
            block.iter().product::<u32>() <= needs.max_threads_per_block,
            LaunchFailure,
            "this kernel runs at most {} threads in a block, because of its __launch_bounds__ or its \
             registers, and {block:?} is more; use smaller blocks",
            needs.max_threads_per_block
        );
        ensure!(
            dynamic_shared <= needs.max_dynamic_shared,
            InvalidValue,
            "this kernel may have {} bytes of dynamic shared memory, not {dynamic_shared}; ask for less, or \
             raise hipFuncAttributeMaxDynamicSharedMemorySize",
            needs.max_dynamic_shared
        );
        let count = kernel.parameters().len();
        // SAFETY: the caller's promise, and the array is not null.
        let present = |index| !arguments.is_null() && !unsafe { *arguments.add(index) }.is_null();
        ensure!(
            (0..count).all(present),
            InvalidValue,
            "the kernel takes {count} arguments; pass a pointer to each"
        );
        if cooperative { self.check_resident(device, kernel, shape) } else { Ok(()) }
    }
}

#[inline]
fn within(sizes: [u32; 3], most: [u32; 3]) -> bool {
    (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]))
}
