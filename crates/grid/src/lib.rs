//! Runs a kernel's blocks on the host's cores. Internal to hipshare.
//!
//! [`run`] deals a grid's blocks out to the calling thread and to a pool of workers. Each runs a
//! block as a plain loop over its threads, and promotes it to fibers when a thread first has to
//! wait for another. A kernel from the vector compiler mostly has a form that runs whole blocks by itself.
//! [`run_cooperative`] keeps all blocks resident, so that they can wait for each other.
//! This crate knows nothing of streams, memory or HIP's error codes.

pub mod abi;
mod block;
mod deal;
mod division;
mod fault;
mod fiber;
mod hooks;
pub mod image;
mod kernel;
pub mod library;
mod lockstep;
mod misuse;
mod padded;
mod pool;
mod resident;
mod runner;
mod scratch;
mod shared;
mod spin;
mod stacks;
mod team;
mod warp;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub use abi::Parameter;
pub use fault::{Fault, FaultKind};
pub use hooks::Hooks;
pub use kernel::{Error, Kernel};
use pool::Sharing;
pub use pool::{parallel_for, workers};
pub use shared::{SharedVariable, dynamic_shared, place_shared};
use team::Cooperation;
pub use team::Team;

/// The bytes behind `extern __shared__`.
pub const MAX_DYNAMIC_SHARED: usize = 64 << 10;
/// The stack that each of a kernel's threads gets, even if a launch asks for less.
pub const DEFAULT_STACK: usize = 256 << 10;
/// The largest stack that a launch may ask for.
pub const MAX_STACK: usize = 8 << 20;
/// The most threads in one block.
pub const MAX_THREADS: u32 = 1024;

/// The shape of one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    /// 32 or 64.
    pub warp_size: u32,
    /// Bytes of stack for each thread.
    pub stack: usize,
}

impl Launch {
    /// The number of blocks, if the launch is within this crate's limits.
    fn blocks(&self) -> Result<u64, String> {
        let volume = |size: [u32; 3]| size.into_iter().map(u128::from).product::<u128>();
        if !(1..=MAX_THREADS.into()).contains(&volume(self.block)) {
            return Err(format!("a block of {:?} is not 1 to {MAX_THREADS} threads", self.block));
        }
        if ![32, 64].contains(&self.warp_size) {
            return Err(format!("the warp size is {}, not 32 or 64", self.warp_size));
        }
        for (what, asked, most) in [
            ("dynamic shared memory", self.dynamic_shared, MAX_DYNAMIC_SHARED),
            ("stack", self.stack, MAX_STACK),
        ] {
            if asked > most {
                return Err(format!("{asked} bytes of {what} is more than the limit of {most}"));
            }
        }
        u64::try_from(volume(self.grid)).map_err(|_| format!("a grid of {:?} has too many blocks", self.grid))
    }
}

static STRICT_BARRIERS: AtomicBool = AtomicBool::new(false);

/// Makes later launches fault where a block's threads reach barriers on different source lines, which hardware
/// lets pass, and tell the hooks of a barrier that some have returned without reaching.
pub fn set_strict_barriers(strict: bool) {
    STRICT_BARRIERS.store(strict, Ordering::Relaxed);
}

/// One launch, as its workers share it.
struct Job {
    kernel: Kernel,
    launch: Launch,
    arguments: *const *const c_void,
    strict_barriers: bool,
    /// Whether it runs on one core, and is not vectorised.
    plain: bool,
    /// The form of the kernel that runs whole blocks, if it has one for this launch.
    variant: Option<&'static image::Variant>,
    /// Set once lanes have spun for so long that others of their warp must overtake them.
    is_stuck: AtomicBool,
    /// Whether the hooks have heard of threads that returned before a barrier.
    has_absent: AtomicBool,
    /// The first fault, which ends the launch.
    fault: OnceLock<Fault>,
    cooperation: Option<Cooperation>,
}

// SAFETY: `arguments` and what it points at are only read, and outlive the job.
unsafe impl Sync for Job {}

impl Job {
    fn new(kernel: Kernel, &launch: &Launch, arguments: *const *const c_void, plain: bool) -> Self {
        if kernel.compiled.is_none() {
            division::claim(kernel.descriptor.traits & abi::NEVER_DIVIDES == 0);
        }
        let strict_barriers = STRICT_BARRIERS.load(Ordering::Relaxed);
        let variant = kernel.compiled.filter(|_| !plain).and_then(|compiled| compiled.variant(&launch));
        let (is_stuck, has_absent, fault, cooperation) = Default::default();
        Self {
            kernel,
            launch,
            arguments,
            strict_barriers,
            plain,
            variant,
            is_stuck,
            has_absent,
            fault,
            cooperation,
        }
    }

    fn outcome(self) -> Result<(), Fault> {
        self.fault.into_inner().inspect(hooks::tell).map_or(Ok(()), Err)
    }

    /// A barrier opens without so many of its block's threads, which have returned.
    fn tell_absent(&self, absent: usize, barrier: &abi::Request) {
        if absent > 0 && !self.has_absent.load(Ordering::Relaxed) {
            self.has_absent.store(true, Ordering::Relaxed);
            let (name, threads) = (self.kernel.name(), self.launch.block.iter().product::<u32>());
            let place = barrier.place();
            let why =
                format!("in kernel {name}, {absent} of {threads} threads never reach the barrier at {place}");
            hooks::doubt_barrier(why, place);
        }
    }
}

/// Runs the whole grid, and returns when it is done or after its first fault. The calling thread
/// takes part, so a launch advances whatever the workers are busy with.
///
/// # Safety
/// `arguments` must point at one pointer for each of the kernel's parameters, each to a value of
/// that size and alignment. The kernel's own code runs unchecked.
pub unsafe fn run(kernel: Kernel, launch: &Launch, arguments: *const *const c_void) -> Result<(), Fault> {
    let blocks = launch.blocks().map_err(|why| Fault::resources(kernel, &why))?;
    let plain = plain_blocks(launch);
    // SAFETY: the caller's promise.
    let run = |blocks, plain| unsafe { run_part(kernel, launch, arguments, blocks, plain) };
    if plain >= blocks || plain < 2 || kernel.compiled.is_none_or(|compiled| compiled.polls != 0) {
        return run(0..blocks, plain >= blocks);
    }
    // No block waits for another, and those at the ends are the likeliest to go out of bounds.
    let end = plain / 2;
    run(0..end, true)?;
    run(end..blocks - end, false)?;
    run(blocks - end..blocks, true)
}

/// Runs the grid with this rank in a team, so that its blocks can wait for each other and for the team's other
/// grids. Each block takes memory until it ends, so there should be no more than some dozens for each worker.
///
/// # Safety
/// As for [`run`].
pub unsafe fn run_cooperative(
    kernel: Kernel,
    launch: &Launch,
    arguments: *const *const c_void,
    (team, rank): (Arc<Team>, usize),
) -> Result<(), Fault> {
    let blocks =
        launch.blocks().map_err(|why| Fault::resources(kernel, &why)).inspect_err(|_| team.fail())?;
    let shares = if kernel.needs_own_threads() { blocks } else { blocks.min(workers() as u64) };
    let mut job = Job::new(kernel, launch, arguments, plain_blocks(launch) >= blocks);
    job.cooperation = Some(Cooperation::new(team, rank, blocks, shares));
    resident::run(&job, job.cooperation.as_ref().expect("it was just set"));
    job.outcome()
}

/// How many of a launch's blocks a checker wants to be plain.
fn plain_blocks(launch: &Launch) -> u64 {
    hooks::plain_threads(launch) / u64::from(launch.block.iter().product::<u32>())
}

/// # Safety
/// As for [`run`].
unsafe fn run_part(
    kernel: Kernel,
    launch: &Launch,
    arguments: *const *const c_void,
    part: Range<u64>,
    plain: bool,
) -> Result<(), Fault> {
    let job = Job::new(kernel, launch, arguments, plain);
    let in_order = kernel.compiled.is_some_and(|compiled| compiled.polls != 0);
    pool::share(part.end - part.start, Sharing { alone: plain, in_order }, &|blocks| {
        hooks::around_blocks(launch, &mut || {
            if let Err(fault) = runner::run(&job, part.start + blocks.start..part.start + blocks.end) {
                let _ = job.fault.set(fault);
            }
        });
        job.fault.get().is_none()
    });
    job.outcome()
}
