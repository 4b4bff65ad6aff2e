//! Queues, as the driver's streams.

use std::ffi::c_uint;
use std::sync::{Arc, OnceLock};

use super::context::{Context, Contexts};
use super::fence::{self, CudaFence};
use super::graph::CudaProgram;
use super::status::Status;
use super::sys::{Driver, Handle};
use super::word::Step;
use super::{bounce, callback, module, stalls, streams, team, transfer};
use crate::{Command, Fence, HostFunction, Program, Queue, Result, Space, Transfer, Urgency, bytes};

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
    fn run_stalling(&self, action: &str, work: impl FnOnce(&Driver) -> Status) -> Result<()> {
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
    fn run(&self, wait: bool, work: impl FnOnce(&Driver) -> Status) -> Status {
        self.context.with(|driver| match work(driver) {
            // SAFETY: the stream is live.
            Status::SUCCESS if wait => unsafe { (driver.cuStreamSynchronize)(self.stream) },
            status => status,
        })
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn copy(&self, &transfer: &Transfer, urgency: Urgency) -> Result<()> {
        let Transfer { to, from, .. } = transfer;
        let size = transfer.bytes();
        if (from.space, to.space) == (Space::Device, Space::Pageable)
            && transfer.is_linear()
            && let Some(slot) = bounce::take(self.context, size)
        {
            // SAFETY: the caller vouches for both sides, and the slot has room.
            unsafe {
                self.run(true, |driver| {
                    (driver.cuMemcpyDtoHAsync_v2)(slot.address, from.address, size, self.stream)
                })
                .check("copy")?;
                (to.address as *mut u8).copy_from_nonoverlapping(slot.address as *const u8, size);
            }
            return Ok(());
        }
        // The driver would make the caller wait for the stream, and then copy.
        if (from.space, to.space) == (Space::Pinned, Space::Pinned)
            && urgency != Urgency::Finished
            && !self.is_idle()?
        {
            // SAFETY: the caller vouches for both sides until the copy is done.
            return self.call(Arc::new(move || unsafe { bytes::copy(&transfer) }));
        }
        // The driver stages a pageable source before it returns, but promises nothing for a destination.
        let wait = urgency == Urgency::Finished || to.space == Space::Pageable;
        let peers = transfer::peers(self.contexts, &transfer)?;
        // SAFETY: the caller vouches for both sides.
        let status = self.run(wait, |driver| unsafe {
            match peers {
                None => transfer::copy(driver, &transfer, self.stream),
                Some(peers) => transfer::copy_between(driver, &transfer, peers, self.stream),
            }
        });
        status.check("copy")
    }

    fn call(&self, function: HostFunction) -> Result<()> {
        callback::sweep();
        let data = Box::into_raw(Box::new(function));
        // SAFETY: the callback takes the box over, unless the driver refuses it.
        unsafe {
            let launch =
                |driver: &Driver| (driver.cuLaunchHostFunc)(self.stream, callback::run_once, data.cast());
            self.run_stalling("queue a host function", launch).inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    fn replay(&self, program: &Arc<dyn Program>) -> Result<()> {
        const ACTION: &str = "launch a graph";
        let program = CudaProgram::of(&**program);
        // SAFETY: the graph is live, and whoever compiled it vouched for its work.
        let launch = |driver: &Driver| unsafe { (driver.cuGraphLaunch)(program.executable, self.stream) };
        if program.stalls {
            self.run_stalling(ACTION, launch)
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
    unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        let (context, stream) = (self.context, self.stream);
        // SAFETY: the stream and any fence are live, the caller vouches for the arguments and every address, and
        // the driver copies the arguments.
        unsafe {
            match command {
                Command::Launch { kernel, shape, arguments, member } if shape.cooperative => {
                    team::launch(context, stream, &**kernel, shape, arguments, member)
                }
                Command::Launch { kernel, shape, arguments, .. } => {
                    let function = module::function(&**kernel);
                    let ([gx, gy, gz], [bx, by, bz], shared) =
                        (shape.grid, shape.block, shape.dynamic_shared as c_uint);
                    let status = context.with(|driver| {
                        (driver.cuLaunchKernel)(
                            function, gx, gy, gz, bx, by, bz, shared, stream, arguments, 0,
                        )
                    });
                    status.check("launch a kernel")
                }
                Command::Copy(transfer, urgency) => self.copy(transfer, urgency),
                Command::Fill(fill, _) => self
                    .run(command.is_awaited(), |driver| transfer::fill(driver, fill, stream))
                    .check("fill memory"),
                Command::Prefetch { address, size, to } => context
                    .with(|driver| {
                        (driver.cuMemPrefetchAsync_v2)(address, size, context.location(to), 0, stream)
                    })
                    .check("prefetch managed memory"),
                Command::Call(function) => self.call(function.clone()),
                Command::Replay(program) => self.replay(program),
                Command::Signal(fence) => self.signal(fence),
                Command::Wait(fence) => self
                    .with_handle(|driver| (driver.cuStreamWaitEvent)(stream, fence::event(fence), 0))
                    .settle("make a stream wait for an event"),
                // With no flag, a memory barrier precedes the store.
                Command::WriteCounter(counter, value) => context
                    .with(|driver| (driver.cuStreamWriteValue64_v2)(stream, counter, value, 0))
                    .check("queue a write to a shared counter"),
                Command::WaitCounter(counter, value) => self
                    .run_stalling("queue a wait for a shared counter", |driver| {
                        (driver.cuStreamWaitValue64_v2)(stream, counter, value, AT_LEAST)
                    }),
                Command::WriteWord(word, value) => {
                    let step = Step::store(context, word, value)?;
                    context.with(|driver| step.submit(driver, stream)).check("queue a write of a value")
                }
                Command::WaitWord(word, condition) => {
                    let step = Step::wait(context, word, condition)?;
                    self.run_stalling("queue a wait for a value", |driver| step.submit(driver, stream))
                }
                Command::Nothing => Ok(()),
            }
        }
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
