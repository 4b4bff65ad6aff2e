//! Queues, as the driver's streams.

use std::ffi::{c_uint, c_void};
use std::sync::{Arc, OnceLock};

use super::context::{Context, Contexts};
use super::fence::{self, CudaFence};
use super::graph::CudaProgram;
use super::status::Status;
use super::sys::{Driver, Handle};
use super::word::Step;
use super::{bounce, callback, module, stalls, streams, transfer};
use crate::{
    Address, Condition, Fence, Fill, HostFunction, Kernel, Pace, Program, Queue, Result, Shape, Space,
    Transfer, Word, bytes,
};

const AT_LEAST: c_uint = 0;

pub(super) struct CudaQueue {
    contexts: &'static Contexts,
    context: &'static Context,
    stream: Handle,
    /// Follows the latest work that can stall.
    stall: OnceLock<Arc<CudaFence>>,
}

impl CudaQueue {
    /// The null stream, which other libraries use by default.
    pub fn legacy(contexts: &'static Contexts, device: usize) -> Result<Self> {
        Ok(Self { contexts, context: contexts.get(device)?, stream: Handle::NULL, stall: OnceLock::new() })
    }

    pub fn new(contexts: &'static Contexts, device: usize, priority: i32) -> Result<Self> {
        let context = contexts.get(device)?;
        streams::stock_up(context);
        Ok(Self { contexts, context, stream: streams::create(context, priority)?, stall: OnceLock::new() })
    }

    /// [`Context::with_handle`], if the stream has a handle.
    #[inline(always)]
    fn with_handle(&self, call: impl Fn(&Driver) -> Status) -> Status {
        if self.stream == Handle::NULL { self.context.with(call) } else { self.context.with_handle(call) }
    }

    /// Queues work that can hold the stream up for as long as the program likes.
    fn submit_stalling(&self, action: &str, work: impl FnOnce(&Driver) -> Status) -> Result<()> {
        stalls::prepare(self.context);
        let mark = match self.stall.get() {
            Some(mark) => mark,
            None => {
                let mark = Arc::new(CudaFence::new(self.context, false)?);
                stalls::watch(&mark);
                self.stall.get_or_init(|| mark)
            }
        };
        self.context.with(work).check(action)?;
        // The work is queued, so this call must not fail any more.
        let _ = self.signal(&**mark);
        Ok(())
    }

    /// Queues work, and waits for it if asked to.
    #[inline(always)]
    fn submit(&self, wait: bool, work: impl FnOnce(&Driver) -> Status) -> Status {
        self.context.with(|driver| match work(driver) {
            // SAFETY: the stream is live.
            Status::SUCCESS if wait => unsafe { (driver.cuStreamSynchronize)(self.stream) },
            status => status,
        })
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        if self.stream != Handle::NULL {
            // SAFETY: the stream is ours.
            unsafe { streams::destroy(self.context, self.stream) };
        }
    }
}

impl Queue for CudaQueue {
    unsafe fn launch(
        &self,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let function = module::function(&**kernel);
        let ([gx, gy, gz], [bx, by, bz], shared) = (shape.grid, shape.block, shape.dynamic_shared as c_uint);
        // SAFETY: the caller vouches for the arguments, which the driver copies.
        let status = self.context.with(|driver| unsafe {
            (driver.cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, self.stream, arguments, 0)
        });
        status.check("launch a kernel")
    }

    unsafe fn copy(&self, &transfer: &Transfer, pace: Pace) -> Result<()> {
        let Transfer { to, from, .. } = transfer;
        let size = transfer.bytes();
        if (from.space, to.space) == (Space::Device, Space::Pageable)
            && transfer.is_linear()
            && let Some(slot) = bounce::take(self.context, size)
        {
            // SAFETY: the caller vouches for both sides, and the slot has room.
            unsafe {
                self.submit(true, |driver| {
                    (driver.cuMemcpyDtoHAsync_v2)(slot.address, from.address, size, self.stream)
                })
                .check("copy")?;
                (to.address as *mut u8).copy_from_nonoverlapping(slot.address as *const u8, size);
            }
            return Ok(());
        }
        // The driver would make the caller wait for the stream, and then copy.
        if (from.space, to.space) == (Space::Pinned, Space::Pinned)
            && pace != Pace::Finished
            && !self.is_idle()?
        {
            // SAFETY: the caller vouches for both sides until the copy is done.
            return self.call(Arc::new(move || unsafe { bytes::copy(&transfer) }));
        }
        // The driver stages a pageable source before it returns, but promises nothing for a destination.
        let wait = pace == Pace::Finished || to.space == Space::Pageable;
        let peers = transfer::peers(self.contexts, &transfer)?;
        // SAFETY: the caller vouches for both sides.
        let status = self.submit(wait, |driver| unsafe {
            match peers {
                None => transfer::copy(driver, &transfer, self.stream),
                Some(peers) => transfer::copy_between(driver, &transfer, peers, self.stream),
            }
        });
        status.check("copy")
    }

    unsafe fn fill(&self, fill: &Fill, pace: Pace) -> Result<()> {
        // SAFETY: the caller vouches for the rows.
        self.submit(pace == Pace::Finished, |driver| unsafe { transfer::fill(driver, fill, self.stream) })
            .check("fill memory")
    }

    fn prefetch(&self, address: Address, size: usize, to: crate::Processor) -> Result<()> {
        // SAFETY: the driver checks the range, and changes none of its bytes.
        self.submit(false, |driver| unsafe {
            (driver.cuMemPrefetchAsync_v2)(address, size, self.context.location(to), 0, self.stream)
        })
        .check("prefetch managed memory")
    }

    fn call(&self, function: HostFunction) -> Result<()> {
        callback::sweep();
        let data = Box::into_raw(Box::new(function));
        // SAFETY: the callback takes the box over, unless the driver refuses it.
        unsafe {
            let launch =
                |driver: &Driver| (driver.cuLaunchHostFunc)(self.stream, callback::run_once, data.cast());
            self.submit_stalling("queue a host function", launch).inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    fn replay(&self, program: &Arc<dyn Program>) -> Result<()> {
        const ACTION: &str = "launch a graph";
        let program = CudaProgram::of(&**program);
        // SAFETY: the graph is live, and whoever compiled it vouched for its work.
        let launch = |driver: &Driver| unsafe { (driver.cuGraphLaunch)(program.executable, self.stream) };
        if program.stalls {
            self.submit_stalling(ACTION, launch)
        } else {
            self.context.with(launch).check(ACTION)
        }
    }

    fn signal(&self, fence: &dyn Fence) -> Result<()> {
        // SAFETY: both are live.
        let status =
            self.with_handle(|driver| unsafe { (driver.cuEventRecord)(fence::event(fence), self.stream) });
        status.settle("record an event")
    }

    fn wait(&self, fence: &dyn Fence) -> Result<()> {
        // SAFETY: both are live.
        let status = self
            .with_handle(|driver| unsafe { (driver.cuStreamWaitEvent)(self.stream, fence::event(fence), 0) });
        status.settle("make a stream wait for an event")
    }

    unsafe fn write_counter(&self, counter: Address, value: u64) -> Result<()> {
        // SAFETY: the caller vouches for the counter. With no flag, a memory barrier precedes the store.
        let status = self
            .context
            .with(|driver| unsafe { (driver.cuStreamWriteValue64_v2)(self.stream, counter, value, 0) });
        status.check("queue a write to a shared counter")
    }

    unsafe fn wait_counter(&self, counter: Address, value: u64) -> Result<()> {
        // SAFETY: the caller vouches for the counter.
        self.submit_stalling("queue a wait for a shared counter", |driver| unsafe {
            (driver.cuStreamWaitValue64_v2)(self.stream, counter, value, AT_LEAST)
        })
    }

    unsafe fn write_word(&self, word: Word, value: u64) -> Result<()> {
        let step = Step::store(self.context, word, value)?;
        // SAFETY: the caller vouches for the word.
        self.context
            .with(|driver| unsafe { step.submit(driver, self.stream) })
            .check("queue a write of a value")
    }

    unsafe fn wait_word(&self, word: Word, condition: Condition) -> Result<()> {
        let step = Step::wait(self.context, word, condition)?;
        // SAFETY: the caller vouches for the word.
        self.submit_stalling("queue a wait for a value", |driver| unsafe { step.submit(driver, self.stream) })
    }

    fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        self.with_handle(|driver| unsafe { (driver.cuStreamQuery)(self.stream) }).is_ready("query a stream")
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        let status = self.with_handle(|driver| unsafe { (driver.cuStreamSynchronize)(self.stream) });
        stalls::release_postponed();
        callback::sweep();
        status.settle("finish a stream's work")
    }

    fn may_be_asked(&self) -> bool {
        let mut capturing = 0;
        // SAFETY: the driver writes one integer. It refuses while a stream that the null stream waits for is
        // being captured, and that alone does the capture no harm.
        let ask = |driver: &Driver| unsafe { (driver.cuStreamIsCapturing)(self.stream, &mut capturing) };
        self.context.with(ask) != Status::CAPTURE_IMPLICIT && capturing == 0
    }

    fn native(&self) -> usize {
        self.stream.0
    }
}
