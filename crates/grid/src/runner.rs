//! Runs blocks on the calling thread, and moves it between a block's fibers.
//!
//! All kernel code runs on fibers. The first takes the blocks as plain loops. If one of its threads
//! makes a request, that block is *promoted*: the threads before it have ended, it keeps the fiber,
//! and those after it each get a fiber of their own. A kernel whose warps are vectors needs only the first.

use std::cell::RefCell;
use std::ffi::c_void;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering;

use crate::abi::{self, AssertionRequest, GridRequest, Link, Request, Variables, kind};
use crate::block::{Block, Thread};
use crate::division::Division;
use crate::fiber::{self, Fiber};
use crate::image::{MAX_STATIC_SHARED, Run, State};
use crate::scratch::Scratch;
use crate::stacks::Stacks;
use crate::team::Attendance;
use crate::{DEFAULT_STACK, Fault, FaultKind, Job, dynamic_shared, hooks, misuse};

/// The stack that vectors need beyond a thread's, for the registers that they spill.
const SPILLS: usize = 4 << 20;
/// How often its warps go round their waiting loops before other host threads get a turn.
const VECTOR_PATIENCE: usize = 256;
/// How many schedulers of each kind a host thread keeps: those for its share of a cooperative launch.
const MOST_KEPT: usize = 32;

/// What [`fiber::suspend`] is given. A host thread keeps it between launches, and it never moves,
/// since fibers remember its address.
pub struct Scheduler {
    stacks: Stacks,
    /// Made for the first kernel whose warps are vectors.
    scratch: Option<Scratch>,
    block: Block,
    /// The free fiber that runs the next plain loop.
    spare: Fiber,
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
    /// The next two are for [`crate::resident`]. Where a parked block goes on, and as which thread.
    parked: Option<(Fiber, [u32; 3])>,
    pub attendance: Attendance,
}

thread_local! {
    /// Those with many stacks for threads, and those with a large stack for vectors.
    static SCHEDULERS: RefCell<[Vec<Box<Scheduler>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// A scheduler with room for the job, which is `kept` if that will do.
fn scheduler_for(job: &Job, kept: Option<Box<Scheduler>>) -> Result<Box<Scheduler>, Fault> {
    let no_room = |what: String, error| {
        Fault::resources(job.kernel, &format!("no room for {what} ({error}); see `ulimit -v`"))
    };
    let (threads, stack) = (job.launch.block.iter().product::<u32>(), job.launch.stack.max(DEFAULT_STACK));
    let (count, stack, frames) = match job.variant {
        Some(variant) => (1, stack + SPILLS, variant.frame * threads.div_ceil(job.launch.warp_size) as usize),
        None => (threads.next_power_of_two() as usize + 1, stack, 0),
    };
    let mut scheduler = match kept.filter(|kept| kept.stacks.suffice(count, stack)) {
        Some(kept) => kept,
        None => Scheduler::new(
            Stacks::reserve(count, stack)
                .map_err(|error| no_room(format!("{count} stacks of {stack} bytes"), error))?,
        ),
    };
    if job.variant.is_none() {
        dynamic_shared().map_err(|error| no_room("shared memory".into(), error))?;
    } else if !scheduler.scratch.as_ref().is_some_and(|kept| kept.suffices(frames)) {
        let scratch =
            Scratch::reserve(frames).map_err(|error| no_room(format!("{frames} bytes of variables"), error));
        scheduler.scratch = Some(scratch?);
    }
    Ok(scheduler)
}

/// Runs some of a job's blocks, numbered with x varying fastest.
pub fn run(job: &Job, blocks: Range<u64>) -> Result<(), Fault> {
    let _division = job.kernel.compiled.is_none().then(Division::allow_zero);
    finish(run_on(prepare(job)?, job, blocks), job)
}

fn shared_sizes(job: &Job) -> [usize; 2] {
    [job.kernel.static_shared(), job.launch.dynamic_shared]
}

/// A scheduler for some of a job's blocks.
pub fn prepare(job: &Job) -> Result<Box<Scheduler>, Fault> {
    let kept = SCHEDULERS.try_with(|kept| kept.borrow_mut()[usize::from(job.variant.is_some())].pop());
    let mut scheduler = scheduler_for(job, kept.ok().flatten())?;
    if let (Some(scratch), Some(_)) = (&scheduler.scratch, hooks::overran_shared()) {
        scratch.lay_canaries(shared_sizes(job));
    }
    scheduler.attendance = Attendance::default();
    Ok(scheduler)
}

/// Runs the blocks on a scheduler that was prepared for this job, or goes on with the one that is parked there.
pub fn run_on(scheduler: Box<Scheduler>, job: &Job, blocks: Range<u64>) -> Box<Scheduler> {
    let scheduler = Box::into_raw(scheduler);
    // SAFETY: the scheduler is ours alone.
    unsafe {
        run_blocks(scheduler, job, blocks);
        Box::from_raw(scheduler)
    }
}

/// Says how a scheduler's blocks have ended, and keeps it for others.
pub fn finish(mut scheduler: Box<Scheduler>, job: &Job) -> Result<(), Fault> {
    if let (Some(scratch), Some(overran)) = (&scheduler.scratch, hooks::overran_shared())
        && !scratch.has_canaries(shared_sizes(job))
    {
        overran();
    }
    let fault = scheduler.fault.take();
    let _ = SCHEDULERS.try_with(|kept| {
        let kept = &mut kept.borrow_mut()[usize::from(job.variant.is_some())];
        if !scheduler.abandoned && !scheduler.is_parked() && kept.len() < MOST_KEPT {
            kept.push(scheduler);
        }
    });
    fault.map_or(Ok(()), Err)
}

/// # Safety
/// No reference to the scheduler may exist, and none of its fibers may be in another job.
unsafe fn run_blocks(scheduler: *mut Scheduler, job: &Job, mut blocks: Range<u64>) {
    let launch = &job.launch;
    let [width, height, _] = launch.grid.map(u64::from);
    // SAFETY: `locate` fills in pointers to this thread's variables, which live as long as the
    // kernel's code. The scheduler is touched only while its fibers are suspended.
    unsafe {
        (job.kernel.descriptor.locate)((*scheduler).variables.as_mut_ptr());
        let variables = (*scheduler).variables();
        *variables.block_size = launch.block;
        *variables.grid_size = launch.grid;
        *variables.warp_size = launch.warp_size;
        if job.kernel.compiled.is_some() {
            // A thread by itself finds only the dynamic memory from there.
            let alone = || dynamic_shared().unwrap_or_default().wrapping_sub(MAX_STATIC_SHARED);
            (*variables.thread_index.cast::<State>()).shared =
                (*scheduler).scratch.as_ref().map_or_else(alone, Scratch::shared);
        }
        (*scheduler).job = job;
        (*scheduler).vectorised = !job.plain && launch.grid[0] <= abi::ROW_LIMIT && fiber::has_wide_vectors();
        while !blocks.is_empty() && !(*scheduler).abandoned && job.fault.get().is_none() {
            let (x, rest) = (blocks.start % width, blocks.start / width);
            *variables.block_index = [x, rest % height, rest / height].map(|index| index as u32);
            (*scheduler).promoted &= (*scheduler).is_parked();
            let promoted = (*scheduler).promoted.into();
            *variables.link = Link { suspend: Some(fiber::suspend), scheduler: scheduler.cast(), promoted };
            (*scheduler).row = (width - x).min(blocks.end - blocks.start) as u32;
            fiber::suspend(scheduler.cast(), &mut Request { kind: kind::ENTER, line: 0, file: ptr::null() });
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
            match (job.variant, job.kernel.descriptor.row) {
                (Some(variant), _) => (variant.run)(job.arguments, &(*scheduler).vector_run()),
                _ if (*scheduler).promoted => (job.kernel.descriptor.thread)(job.arguments),
                (_, Some(row)) if (*scheduler).vectorised => row(job.arguments, (*scheduler).row),
                _ => plain_loop(job, (*scheduler).variables(), (*scheduler).row),
            }
            fiber::suspend(scheduler.cast(), &mut Request { kind: kind::EXIT, line: 0, file: ptr::null() });
        }
    }
}

/// Does what [`abi::Descriptor::row`] does, for any kernel, grid and processor.
///
/// # Safety
/// The job and the variables must be those of the running fiber.
unsafe fn plain_loop(job: &Job, variables: Variables, blocks: u32) {
    let (thread, arguments, [width, height, depth]) =
        (job.kernel.descriptor.thread, job.arguments, job.launch.block);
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
        let thread_index = scheduler.variables().thread_index;
        match scheduler.block.sweep_on((*request).kind, request, fiber) {
            Some(next) => resume(next, thread_index),
            None => serve(address, request, fiber),
        }
    }
}

/// # Safety
/// `thread_index` must be this host thread's variable.
#[inline(always)]
unsafe fn resume(thread: Thread, thread_index: *mut [u32; 3]) -> Fiber {
    // SAFETY: the caller's promise.
    unsafe { *thread_index = thread.index };
    thread.fiber
}

/// The rest of [`schedule`], apart and with its signature so that a sweep needs no stack frame.
#[inline(never)]
unsafe extern "C" fn serve(address: *mut Scheduler, request: *mut Request, fiber: Fiber) -> Fiber {
    // SAFETY: as in `schedule`. A request's kind says which type it has.
    unsafe {
        let scheduler = &mut *address;
        match (*request).kind {
            kind::ENTER => {
                scheduler.host = fiber;
                if let Some((parked, index)) = scheduler.parked.take() {
                    *scheduler.variables().thread_index = index;
                    return parked;
                }
                if scheduler.spare == Fiber::NONE {
                    scheduler.spare = Fiber::new(scheduler.stacks.take(), address.cast());
                }
                scheduler.spare
            }
            kind::EXIT if !scheduler.promoted => {
                scheduler.spare = fiber;
                scheduler.host
            }
            kind::ASSERTION | kind::TRAP | kind::REFUSAL => scheduler.stop(request),
            kind::ROUND => match misuse::of_round(&*request.cast(), scheduler.job()) {
                Some(why) => scheduler.diverge(&why),
                None => fiber,
            },
            kind::UNMET => scheduler.diverge(&misuse::of_unmet(&*request.cast())),
            kind::GRID => scheduler.answer(&mut *request.cast(), fiber),
            // What it waits for may never come, now that another block has failed.
            kind::SPIN | kind::POLL if scheduler.job().fault.get().is_some() => scheduler.abandon(None),
            kind::SPIN if scheduler.job().variant.is_some() => {
                let (job, state) = (&*scheduler.job, scheduler.variables().thread_index.cast::<State>());
                scheduler.block.spin.turn(job, 1, VECTOR_PATIENCE);
                (*state).is_stuck = job.is_stuck.load(Ordering::Relaxed).into();
                scheduler.after_spin(fiber)
            }
            // A vector's lanes call through pointers one at a time, perhaps to a function of another file.
            kind::STEP..=kind::POLLED if scheduler.job().variant.is_some() => fiber,
            _ if scheduler.job().variant.is_some() => scheduler.diverge(&misuse::of_foreign(&*request)),
            kind => {
                if !scheduler.promoted {
                    scheduler.promote(address.cast());
                }
                match scheduler.block.advance(&*scheduler.job, kind, request, fiber) {
                    Some(next) => scheduler.after_spin(resume(next, scheduler.variables().thread_index)),
                    None => scheduler.end_block(),
                }
            }
        }
    }
}

impl Scheduler {
    fn new(stacks: Stacks) -> Box<Self> {
        Box::new(Self {
            stacks,
            scratch: None,
            block: Block::new(),
            spare: Fiber::NONE,
            job: ptr::null(),
            variables: MaybeUninit::uninit(),
            row: 0,
            vectorised: false,
            promoted: false,
            host: Fiber::NONE,
            abandoned: false,
            fault: None,
            parked: None,
            attendance: Attendance::default(),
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

    fn vector_run(&mut self) -> Run {
        let (block, strict) = (self.job().launch.block, self.job().strict_barriers.into());
        self.block.spin.restart();
        let scratch = self.scratch.as_mut().expect("a job with a variant has its scratch");
        let (indices, frames) = (scratch.indices(block), scratch.frames());
        Run { blocks: self.row, threads: block.iter().product(), strict, indices, frames }
    }

    fn promote(&mut self, address: *mut c_void) {
        // SAFETY: the variables are this thread's.
        let thread = unsafe {
            (*self.variables().link).promoted = 1;
            *self.variables().thread_index
        };
        self.promoted = true;
        // SAFETY: the job is borrowed as in `Self::job`. Each stack is new, and its top is a multiple of 64.
        unsafe { self.block.begin(&*self.job, thread, || Fiber::new(self.stacks.take(), address)) };
        // The thread stays on the plain loop's fiber, which takes the thread's in exchange.
        self.spare = self.block.current().fiber;
    }

    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    /// Leaves the block, which is to go on with `next`.
    fn park(&mut self, next: Fiber) -> Fiber {
        // SAFETY: the variables are this thread's.
        self.parked = Some((next, unsafe { *self.variables().thread_index }));
        self.host
    }

    fn after_spin(&mut self, next: Fiber) -> Fiber {
        if std::mem::take(&mut self.block.spin.gives_way) { self.park(next) } else { next }
    }

    fn answer(&mut self, request: &mut GridRequest, asker: Fiber) -> Fiber {
        // SAFETY: the job is borrowed as in `Self::job`.
        let cooperation = unsafe { &*self.job }.cooperation.as_ref();
        request.answer = cooperation.map_or(0, |cooperation| self.attendance.answer(cooperation, request));
        if self.attendance.wait.is_none() {
            return asker;
        }
        self.block.spin.restart();
        self.park(asker)
    }

    fn end_block(&mut self) -> Fiber {
        self.block.divergence().map_or(self.host, |why| self.diverge(&why))
    }

    fn diverge(&mut self, why: &str) -> Fiber {
        let message = format!("divergent barrier in {}: {why}", self.whereabouts());
        self.abandon(Some(Fault { kind: FaultKind::Divergence, message }))
    }

    /// # Safety
    /// The request must be a live assertion, trap or refusal.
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
        let (kind, message) = match head.kind {
            kind::REFUSAL => (FaultKind::Trap, format!("{who}: {expression}")),
            _ => (FaultKind::Assertion, format!("{who}: Assertion `{expression}' failed.")),
        };
        // A GPU prints an assertion too, whatever the program does with the error.
        let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
        self.abandon(Some(Fault { kind, message }))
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
