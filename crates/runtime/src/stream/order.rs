//! Queuing work, under the null stream's rules.
//!
//! Back ends' queues are independent, so the runtime adds the waits that the rules call for, and
//! only where the other stream has unfinished work.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use hipshare_backend::{Arguments, HostFunction, Kernel, Queue, Shape, Work};

use super::{Stream, StreamKind, Submitted, Touches};
use crate::{EventHandle, Result, Runtime, ensure};

impl Runtime {
    /// Makes the stream's next work follow what the null stream's rules say that it follows.
    #[inline]
    pub(crate) fn order(&'static self, stream: &'static Stream) -> Result<()> {
        let device = &self.devices[stream.device()];
        match stream.kind() {
            StreamKind::NonBlocking => Ok(()),
            StreamKind::Blocking => {
                match device.null_stream.get().and_then(|null| Some((*null, null.unfinished()?))) {
                    Some((null, ticket)) if ticket > stream.null_joined.load(Acquire) => {
                        follow_if_busy(stream, null)?;
                        stream.null_joined.fetch_max(ticket, Release);
                        Ok(())
                    }
                    _ => Ok(()),
                }
            }
            StreamKind::Null => {
                self.forbid_implicit_capture(stream.device())?;
                let count = device.blocking_work.load(Acquire);
                if count != device.blocking_work_joined.load(Acquire) {
                    let has_joined_all = self.join_blocking_streams(stream)?;
                    if has_joined_all {
                        device.blocking_work_joined.fetch_max(count, Release);
                    }
                }
                Ok(())
            }
        }
    }

    /// Returns false if some work that has been counted may not have been queued yet.
    fn join_blocking_streams(&self, null: &Stream) -> Result<bool> {
        let mut has_joined_all = true;
        for other in self.streams.on(null.device()).filter(|other| other.kind() == StreamKind::Blocking) {
            has_joined_all &= !other.is_submitting();
            if other.unfinished().is_some_and(|ticket| ticket > null.awaited(other.index)) {
                follow_if_busy(null, other)?;
            }
        }
        Ok(has_joined_all)
    }

    /// [`Stream::submit`] under the null stream's rules, for a stream that is not capturing.
    #[inline(always)]
    fn submit_in_order(
        &'static self,
        stream: &'static Stream,
        touches: Touches,
        work: impl FnOnce(&dyn Queue) -> hipshare_backend::Result<()>,
    ) -> Result<Submitted> {
        self.order(stream)?;
        stream.submit(touches, |queue| {
            // Counted first, since another thread may see the work run before this one goes on.
            if stream.kind() == StreamKind::Blocking {
                self.devices[stream.device()].blocking_work.fetch_add(1, Release);
            }
            work(queue)
        })
    }

    /// Queues work that touches none of the program's memory, on a stream that is not capturing.
    #[inline]
    pub(crate) fn enqueue(
        &'static self,
        stream: &'static Stream,
        work: impl FnOnce(&dyn Queue) -> hipshare_backend::Result<()>,
    ) -> Result<Submitted> {
        self.submit_in_order(stream, Touches::Nothing, work)
    }

    /// [`Self::enqueue`] for work that may touch any memory.
    #[inline]
    pub(crate) fn enqueue_memory_work(
        &'static self,
        stream: &'static Stream,
        work: impl FnOnce(&dyn Queue) -> hipshare_backend::Result<()>,
    ) -> Result<()> {
        self.submit_in_order(stream, Touches::Memory, work).map(drop)
    }

    /// Queues host code.
    pub fn call_on_host(&'static self, stream: &'static Stream, function: HostFunction) -> Result<()> {
        if stream.capturing.load(Acquire) {
            return self.capture_work(stream, Work::Host(function));
        }
        self.enqueue(stream, |queue| queue.call(function)).map(drop)
    }

    /// Queues a kernel of the stream's device.
    ///
    /// # Safety
    /// `arguments` is null, or holds a pointer to a value for each of the kernel's parameters. What
    /// the kernel does with them must be sound.
    pub unsafe fn launch(
        &'static self,
        stream: &'static Stream,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.check_launch(stream.device(), &**kernel, shape, arguments)? };
        if stream.capturing.load(Acquire) {
            // SAFETY: as above, and no pointer is null.
            let arguments = Arc::new(unsafe { Arguments::copy(kernel.parameters(), arguments) });
            return self.capture_work(stream, Work::Kernel { kernel: kernel.clone(), shape, arguments });
        }
        // SAFETY: as above.
        self.enqueue_memory_work(stream, |queue| unsafe { queue.launch(kernel, shape, arguments) })
    }

    /// [`Self::launch`], between records of two events. A bad argument leaves both as they were.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_between(
        &'static self,
        events: [Option<EventHandle>; 2],
        stream: &'static Stream,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let record = |event: Option<_>| event.map_or(Ok(()), |event| self.record_event(event, stream));
        if events != [None; 2] {
            events.into_iter().flatten().try_for_each(|event| self.recordable(event, stream).map(drop))?;
            // SAFETY: the caller's promise.
            unsafe { self.check_launch(stream.device(), &**kernel, shape, arguments)? };
        }
        record(events[0])?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(stream, kernel, shape, arguments)? };
        record(events[1])
    }

    /// Holds each stream's later work back until all of them have done what they have now.
    pub fn join_streams(&'static self, streams: &[&'static Stream]) -> Result<()> {
        for stream in streams {
            self.refuse_capture(stream, "a launch on several devices")?;
            self.order(stream)?;
        }
        let Some((first, others)) = streams.split_first() else { return Ok(()) };
        others.iter().try_for_each(|other| follow_if_busy(first, other))?;
        others.iter().try_for_each(|other| follow_if_busy(other, first))
    }

    /// # Safety
    /// `arguments` is null, or has an element for each of the kernel's parameters.
    pub(crate) unsafe fn check_launch(
        &self,
        device: usize,
        kernel: &dyn Kernel,
        Shape { grid, block, dynamic_shared }: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let (limits, needs) = (self.info(device), kernel.info());
        let within =
            |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]));
        ensure!(
            within(grid, limits.max_grid),
            InvalidConfiguration,
            "a grid of {grid:?} blocks is not allowed; each size must be from 1 to {:?}",
            limits.max_grid
        );
        let most = limits.max_threads_per_block;
        ensure!(
            within(block, limits.max_block) && block.iter().product::<u32>() <= most,
            InvalidConfiguration,
            "a block of {block:?} threads is not allowed; each size must be from 1 to {:?}, and {most} in all",
            limits.max_block
        );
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
        Ok(())
    }
}

fn follow_if_busy(waiter: &Stream, other: &Stream) -> Result<()> {
    if other.is_idle()? { Ok(()) } else { waiter.follow(other) }
}
