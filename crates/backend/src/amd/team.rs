//! Cooperative launches on several devices. The runtime takes all their grids in one call, so each queue waits for the
//! others to get there, and the last makes the call.

use std::ffi::c_uint;
use std::sync::Arc;

use hipshare_os::sync::{Condvar, Mutex};

use super::kernel;
use super::status::call;
use super::stream::Stream;
use super::sys::Launch;
use crate::{Arguments, Error, ErrorKind, Kernel, Member, Result, Shape};

/// The layer above has joined the streams as the program asked.
const NO_WAITS: c_uint = 3;

struct Grid {
    rank: usize,
    stream: Stream,
    kernel: Arc<dyn Kernel>,
    shape: Shape,
    arguments: Arc<Arguments>,
}

#[derive(Default)]
struct State {
    arrived: Vec<Grid>,
    outcome: Option<Result<()>>,
}

/// Where a team's grids meet.
#[derive(Default)]
pub(crate) struct Gathering {
    state: Mutex<State>,
    settled: Condvar,
}

impl Gathering {
    pub fn fail(&self) {
        let failure =
            Error::new(ErrorKind::WorkFailed, "another grid of the cooperative launch could not be queued");
        self.state.lock().outcome.get_or_insert(Err(failure));
        self.settled.notify_all();
    }

    fn join(&self, grid: Grid, count: usize) -> Result<()> {
        let mut state = self.state.lock();
        state.arrived.push(grid);
        if state.arrived.len() == count {
            state.arrived.sort_by_key(|grid| grid.rank);
            let launches: Vec<_> = state.arrived.iter().map(Grid::describe).collect();
            // SAFETY: those who made the jobs vouched for the grids. The runtime copies the arguments.
            let status = call(|driver| unsafe {
                (driver.hipModuleLaunchCooperativeKernelMultiDevice)(
                    launches.as_ptr(),
                    count as c_uint,
                    NO_WAITS,
                )
            });
            state.outcome = Some(status.check("launch cooperative kernels"));
            self.settled.notify_all();
        }
        loop {
            match &state.outcome {
                Some(outcome) => return outcome.clone(),
                None => self.settled.wait(&mut state),
            }
        }
    }
}

impl Grid {
    fn describe(&self) -> Launch {
        Launch {
            function: kernel::function(&*self.kernel),
            grid: self.shape.grid,
            block: self.shape.block,
            dynamic_shared: self.shape.dynamic_shared as c_uint,
            stream: self.stream.handle,
            arguments: self.arguments.as_ptr(),
        }
    }
}

/// What a member's queue does in its turn.
///
/// # Safety
/// As for [`crate::Queue::submit`] of the launch.
pub(super) unsafe fn job(
    Member { team, rank }: Member<'_>,
    kernel: Arc<dyn Kernel>,
    shape: Shape,
    arguments: Arc<Arguments>,
) -> impl FnOnce(Stream) -> Result<()> + use<> {
    let (gathering, count) = (team.gathering.clone(), team.devices.len());
    move |stream| gathering.join(Grid { rank, stream, kernel, shape, arguments }, count)
}
