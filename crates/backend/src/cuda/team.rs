//! Cooperative launches. The driver has none for several devices, so each grid of a team is launched by itself, and
//! is told of the others in a variable of its module. `include/hip/detail/cuda/grid.h` is the kernels' side.

use std::ffi::{CStr, c_uint, c_void};

use hipshare_os::sync::OnceCell;

use super::context::Context;
use super::fence::{self, CudaFence};
use super::module;
use super::sys::Handle;
use crate::{Address, Kernel, Member, Result, Shape};

const ACTION: &str = "launch a cooperative kernel";
/// `__hipshare::team()::own`.
pub(super) const VARIABLE: &CStr = c"_ZZN10__hipshare4teamEvE3own";
const PORTABLE_AND_MAPPED: c_uint = 3;

/// For each device, a word that all can read and that only grows: the latest turn that it has arrived for.
fn turns(context: &Context) -> Result<Address> {
    type Turns = [u64; u64::BITS as usize];
    static TURNS: OnceCell<Address> = OnceCell::new();
    // SAFETY: the driver writes the address of memory that is ours.
    let allocate = || unsafe {
        let address = context.fetch(ACTION, |driver, out| {
            (driver.cuMemHostAlloc)(out, size_of::<Turns>(), PORTABLE_AND_MAPPED)
        })?;
        (address as *mut Turns).write([0; _]);
        Ok(address)
    };
    TURNS.get_or_try_init(allocate).copied()
}

/// The words of the variable.
fn describe(Member { team, rank }: Member<'_>, turns: Address) -> [u64; 8] {
    let (grids, devices) = (team.devices.len(), team.devices.iter().map(|device| 1 << device).sum());
    let [before, all] = [rank, grids].map(|rank| team.grids.threads_before(rank));
    [
        grids as u64,
        rank as u64,
        before,
        all,
        team.devices[rank] as u64,
        devices,
        turns as u64,
        team.serial << 32,
    ]
}

/// # Safety
/// The stream is live and of this context, and the rest is as for [`crate::Queue::submit`].
pub(super) unsafe fn launch(
    context: &'static Context,
    stream: Handle,
    kernel: &dyn Kernel,
    Shape { grid: [gx, gy, gz], block: [bx, by, bz], dynamic_shared, .. }: Shape,
    arguments: *const *const c_void,
    member: Option<Member<'_>>,
) -> Result<()> {
    let (function, shared) = (module::function(kernel), dynamic_shared as c_uint);
    // SAFETY: the caller's promise. The variable has these words, and the event is live.
    unsafe {
        let launch = || {
            let launch = context.driver.cuLaunchCooperativeKernel;
            context
                .with(|_| launch(function, gx, gy, gz, bx, by, bz, shared, stream, arguments))
                .check(ACTION)
        };
        // Only code that asks about its team has the variable.
        let Some(variable) = module::team_variable(kernel)? else { return launch() };
        let write = |(index, word): (usize, u64)| {
            let address = variable + size_of::<u64>() * index;
            context.with(|driver| (driver.cuStreamWriteValue64_v2)(stream, address, word, 0)).check(ACTION)
        };
        // Two launches would share the variable, and two teams might each fill a device that the other waits for.
        let last = fence::event(context.last_team.get_or_try_init(|| CudaFence::new(context, false))?);
        context.with(|driver| (driver.cuStreamWaitEvent)(stream, last, 0)).check(ACTION)?;
        if let Some(member) = member {
            describe(member, turns(context)?).into_iter().enumerate().try_for_each(write)?;
        }
        let launched = launch();
        member.map(|_| write((0, 0))).transpose()?;
        context.with(|driver| (driver.cuEventRecord)(last, stream)).check(ACTION)?;
        launched
    }
}
