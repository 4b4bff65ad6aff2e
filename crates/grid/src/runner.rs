//! Runs blocks on the calling thread, and moves it between a block's fibers.
//!
//! All kernel code runs on fibers. The first takes the blocks as plain loops. If one of its threads
//! makes a request, that block is *promoted*: the threads before it have ended, it keeps the fiber,
//! and those after it start on fibers of their own as [`Block`] calls for them.

use std::cell::Cell;
use std::ffi::c_void;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use crate::abi::{self, AssertionRequest, Link, Request, Variables, kind};
use crate::block::{Block, Turn};
use crate::fiber::{self, Fiber};
use crate::stacks::Stacks;
use crate::{DEFAULT_STACK, Fault, FaultKind, Job, MAX_THREADS};

/// Requests that only this module makes: the host thread enters the fibers, and a fiber is free.
const ENTER: u32 = u32::MAX;
const EXIT: u32 = u32::MAX - 1;

/// What a host thread keeps between launches.
struct Fibers {
    stacks: Stacks,
    /// Fibers with no thread to run. The last is the warmest.
    free: Vec<Fiber>,
    suspended: Box<[Fiber; MAX_THREADS as usize]>,
    block: Block,
}

/// What [`fiber::suspend`] is given. Fibers remember its address, so it never moves.
pub struct Scheduler {
    fibers: Fibers,
    /// The next two are valid only during [`run`].
    job: *const Job,
    variables: MaybeUninit<Variables>,
    /// The blocks that the plain loop is to run, along x from the current one.
    row: u32,
    vectorised: bool,
    promoted: bool,
    host: Fiber,
    /// Set when the block's fibers were given up in mid-flight.
    abandoned: bool,
    fault: Option<Fault>,
}

thread_local! {
    static SCHEDULER: Cell<Option<Box<Scheduler>>> = const { Cell::new(None) };
}

/// Runs some of a job's blocks, numbered with x varying fastest.
pub fn run(job: &Job, blocks: Range<u64>) -> Result<(), Fault> {
    let threads = job.launch.block.iter().product::<u32>().next_power_of_two() as usize;
    let stack = job.launch.stack.max(DEFAULT_STACK);
    let kept = SCHEDULER.try_with(Cell::take).ok().flatten();
    let scheduler = match kept.filter(|kept| kept.fibers.stacks.suffice(threads, stack)) {
        Some(kept) => kept,
        None => Scheduler::new(Stacks::reserve(threads, stack).map_err(|error| {
            let why = format!("no room for {threads} stacks of {stack} bytes ({error}); see `ulimit -v`");
            Fault::resources(job.kernel, &why)
        })?),
    };
    let scheduler = Box::into_raw(scheduler);
    // SAFETY: the scheduler is ours alone, and its fibers are all free.
    let mut scheduler = unsafe {
        run_blocks(scheduler, job, blocks);
        Box::from_raw(scheduler)
    };
    let fault = scheduler.fault.take();
    if !scheduler.abandoned {
        let _ = SCHEDULER.try_with(|slot| slot.set(Some(scheduler)));
    }
    fault.map_or(Ok(()), Err)
}

/// # Safety
/// No reference to the scheduler may exist, and none of its fibers may be in a kernel.
unsafe fn run_blocks(scheduler: *mut Scheduler, job: &Job, mut blocks: Range<u64>) {
    let launch = &job.launch;
    let [width, height, _] = launch.grid.map(u64::from);
    // SAFETY: `locate` fills in pointers to this thread's variables, which live as long as the
    // kernel's code. The scheduler is touched only while its fibers are suspended.
    unsafe {
        (job.kernel.0.locate)((*scheduler).variables.as_mut_ptr());
        let variables = (*scheduler).variables();
        *variables.block_size = launch.block;
        *variables.grid_size = launch.grid;
        *variables.warp_size = launch.warp_size;
        (*scheduler).job = job;
        (*scheduler).vectorised = launch.grid[0] <= abi::ROW_LIMIT && fiber::has_wide_vectors();
        while !blocks.is_empty() && !(*scheduler).abandoned && job.fault.get().is_none() {
            let (x, rest) = (blocks.start % width, blocks.start / width);
            *variables.block_index = [x, rest % height, rest / height].map(|index| index as u32);
            *variables.link =
                Link { suspend: Some(fiber::suspend), scheduler: scheduler.cast(), promoted: 0 };
            (*scheduler).row = (width - x).min(blocks.end - blocks.start) as u32;
            (*scheduler).promoted = false;
            fiber::suspend(scheduler.cast(), &mut Request { kind: ENTER, line: 0, file: ptr::null() });
            blocks.start += u64::from((*variables.block_index)[0]) + 1 - x;
        }
        *variables.link = Link { suspend: None, scheduler: ptr::null_mut(), promoted: 0 };
    }
}

/// What every fiber does: the plain loop or one thread, and again each time that it is reused.
pub unsafe extern "C" fn fiber_main(scheduler: *mut Scheduler) -> ! {
    loop {
        // SAFETY: a fiber is resumed only during `run_blocks`, which keeps the job and the variables
        // valid. The caller of `crate::run` vouches for the arguments.
        unsafe {
            let job = &*(*scheduler).job;
            match job.kernel.0.row {
                _ if (*scheduler).promoted => (job.kernel.0.thread)(job.arguments),
                Some(row) if (*scheduler).vectorised => row(job.arguments, (*scheduler).row),
                _ => plain_loop(job, (*scheduler).variables(), (*scheduler).row),
            }
            fiber::suspend(scheduler.cast(), &mut Request { kind: EXIT, line: 0, file: ptr::null() });
        }
    }
}

/// Does what [`abi::Descriptor::row`] does, for any kernel, grid and processor.
///
/// # Safety
/// The job and the variables must be those of the running fiber.
unsafe fn plain_loop(job: &Job, variables: Variables, blocks: u32) {
    let (thread, arguments, [width, height, depth]) = (job.kernel.0.thread, job.arguments, job.launch.block);
    // SAFETY: the caller's promise.
    unsafe {
        let first = (*variables.block_index)[0];
        for block in first..first + blocks {
            (*variables.block_index)[0] = block;
            for z in 0..depth {
                for y in 0..height {
                    *variables.thread_index = [0, y, z];
                    for x in 0..width {
                        (*variables.thread_index)[0] = x;
                        thread(arguments);
                        if (*variables.link).promoted != 0 {
                            return;
                        }
                    }
                }
            }
        }
    }
}

/// Takes the request of the fiber that just suspended, and picks the one to resume.
pub unsafe extern "C" fn schedule(address: *mut Scheduler, request: *mut Request, fiber: Fiber) -> Fiber {
    // SAFETY: only `fiber::suspend` calls this, with the scheduler that `run_blocks` linked and a
    // request that stays on its fiber's stack until that is resumed.
    unsafe {
        let scheduler = &mut *address;
        match (*request).kind {
            kind::BARRIER if scheduler.promoted => {
                scheduler.keep(fiber);
                scheduler.fibers.block.arrive(request.cast());
            }
            kind::YIELD if scheduler.promoted => {
                scheduler.keep(fiber);
                scheduler.fibers.block.step_aside();
            }
            _ => return scheduler.serve(address.cast(), request, fiber),
        }
        scheduler.resume(address.cast())
    }
}

impl Scheduler {
    fn new(stacks: Stacks) -> Box<Self> {
        let suspended = Box::new([Fiber::NONE; MAX_THREADS as usize]);
        Box::new(Self {
            fibers: Fibers { stacks, free: Vec::new(), suspended, block: Block::new() },
            job: ptr::null(),
            variables: MaybeUninit::uninit(),
            row: 0,
            vectorised: false,
            promoted: false,
            host: Fiber::NONE,
            abandoned: false,
            fault: None,
        })
    }

    fn variables(&self) -> Variables {
        // SAFETY: `run_blocks` fills them in before anything else.
        unsafe { self.variables.assume_init() }
    }

    fn job(&self) -> &Job {
        // SAFETY: `run_blocks` borrows the job for as long as a fiber can run.
        unsafe { &*self.job }
    }

    #[inline]
    fn keep(&mut self, fiber: Fiber) {
        self.fibers.suspended[self.fibers.block.current()] = fiber;
    }

    /// The rest of [`schedule`], apart so that a barrier does not pay for its frame.
    ///
    /// # Safety
    /// As for [`schedule`].
    #[inline(never)]
    unsafe fn serve(&mut self, address: *mut c_void, request: *mut Request, fiber: Fiber) -> Fiber {
        // SAFETY: the caller's promise. A request's kind says which type it has.
        unsafe {
            match (*request).kind {
                ENTER => {
                    self.host = fiber;
                    return self.free_fiber(address);
                }
                EXIT => {
                    self.fibers.free.push(fiber);
                    if !self.promoted {
                        return self.host;
                    }
                    self.fibers.block.exit();
                }
                kind::ASSERTION | kind::TRAP => return self.stop(request),
                // What it waits for may never come, now that another block has failed.
                kind::SPIN if self.job().fault.get().is_some() => return self.abandon(None),
                other => {
                    if !self.promoted {
                        self.promote();
                    }
                    self.keep(fiber);
                    match other {
                        kind::BARRIER => self.fibers.block.arrive(request.cast()),
                        kind::YIELD => self.fibers.block.step_aside(),
                        kind::SPIN => self.fibers.block.spin(),
                        _ => self.fibers.block.meet(request.cast()),
                    }
                }
            }
        }
        self.resume(address)
    }

    fn promote(&mut self) {
        let (launch, strict) = (self.job().launch, self.job().strict_barriers);
        // SAFETY: the variables are this thread's.
        let thread = unsafe {
            (*self.variables().link).promoted = 1;
            *self.variables().thread_index
        };
        self.promoted = true;
        self.fibers.block.begin(&launch, thread, strict);
    }

    #[inline(always)]
    fn resume(&mut self, address: *mut c_void) -> Fiber {
        let fiber = match self.fibers.block.next() {
            Turn::Resume => self.fibers.suspended[self.fibers.block.current()],
            Turn::Start => self.free_fiber(address),
            Turn::None => return self.end_block(),
        };
        // SAFETY: the variables are this thread's.
        unsafe { *self.variables().thread_index = self.fibers.block.current_index() };
        fiber
    }

    #[inline]
    fn free_fiber(&mut self, address: *mut c_void) -> Fiber {
        // SAFETY: the stack is new, and its top is a multiple of 64.
        self.fibers.free.pop().unwrap_or_else(|| unsafe { Fiber::new(self.fibers.stacks.take(), address) })
    }

    #[cold]
    fn end_block(&mut self) -> Fiber {
        let Some(why) = self.fibers.block.divergence() else { return self.host };
        let message = format!("divergent barrier in {}: {why}", self.whereabouts());
        self.abandon(Some(Fault { kind: FaultKind::Divergence, message }))
    }

    /// # Safety
    /// The request must be a live assertion or trap.
    #[cold]
    unsafe fn stop(&mut self, request: *mut Request) -> Fiber {
        // SAFETY: the caller's promise; the variables are this thread's.
        let (head, thread) = unsafe { (&*request, *self.variables().thread_index) };
        let who = format!("{}: {}, thread {thread:?}", head.place(), self.whereabouts());
        if head.kind == kind::TRAP {
            return self.abandon(Some(Fault { kind: FaultKind::Trap, message: format!("{who}: trapped") }));
        }
        // SAFETY: the caller's promise; the expression is a string literal.
        let expression = unsafe { abi::text((*request.cast::<AssertionRequest>()).expression) };
        let message = format!("{who}: Assertion `{expression}' failed.");
        // A GPU prints this too, whatever the program does with the error.
        let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
        self.abandon(Some(Fault { kind: FaultKind::Assertion, message }))
    }

    fn whereabouts(&self) -> String {
        // SAFETY: the variables are this thread's.
        format!("kernel {}, block {:?}", self.job().kernel.name(), unsafe { *self.variables().block_index })
    }

    fn abandon(&mut self, fault: Option<Fault>) -> Fiber {
        (self.abandoned, self.fault) = (true, fault);
        self.host
    }
}
