//! Launches whose blocks all run at once, on one device or on several.

use std::ffi::c_void;
use std::sync::Arc;

use hipshare_backend::{Command, Kernel, Member, Shape, Team};

use super::Kernels;
use crate::lock::{GRAPH_LAUNCH, Mutex};
use crate::streams::Stream;
use crate::{Result, ensure};

/// Held while a team is queued. Two that came in different orders on two streams would wait for each other.
static QUEUING: Mutex<GRAPH_LAUNCH, ()> = Mutex::new(());

/// One device's part in a cooperative launch on several.
pub struct TeamGrid {
    pub stream: &'static Stream,
    pub kernel: Arc<dyn Kernel>,
    /// It is cooperative.
    pub shape: Shape,
    pub arguments: *const *const c_void,
}

impl Kernels {
    /// Fails unless the device can run all the blocks at once.
    pub(crate) fn check_resident(&self, device: usize, kernel: &dyn Kernel, shape: Shape) -> Result<()> {
        let (threads, blocks) = (shape.block.iter().product(), shape.blocks());
        let each = self.occupancy(kernel, threads, shape.dynamic_shared)?;
        let most = each * self.devices.info(device).multiprocessors;
        ensure!(
            blocks <= most.into(),
            CooperativeLaunchTooLarge,
            "device {device} runs {most} such blocks at once, and a cooperative launch cannot have {blocks}; size it \
             by hipOccupancyMaxActiveBlocksPerMultiprocessor"
        );
        Ok(())
    }

    /// Queues grids that can wait for each other, or none if one is wrong. `joins` says whether their streams wait
    /// for each other before, and after.
    ///
    /// # Safety
    /// As for [`Self::launch`], for each.
    pub unsafe fn launch_team(&self, grids: &[TeamGrid], joins: [bool; 2]) -> Result<()> {
        let streams: Vec<_> = grids.iter().map(|grid| grid.stream).collect();
        for (rank, grid) in grids.iter().enumerate() {
            let device = grid.stream.device();
            ensure!(
                streams[..rank].iter().all(|other| other.device() != device),
                InvalidDevice,
                "two of the launches are on device {device}; give each a stream of another device"
            );
            // SAFETY: the caller's promise.
            unsafe { self.check_launch(device, &*grid.kernel, grid.shape, grid.arguments)? };
            self.streams.refuse_capture(grid.stream, "a launch on several devices")?;
        }
        let join_if = |wanted| if wanted { self.streams.join(&streams) } else { Ok(()) };
        let _queuing = QUEUING.lock();
        join_if(joins[0])?;
        let team = &Team::new(grids.iter().map(|grid| (grid.stream.device(), grid.shape)));
        for (rank, &TeamGrid { stream, ref kernel, shape, arguments }) in grids.iter().enumerate() {
            let command = Command::Launch { kernel, shape, arguments, member: Some(Member { team, rank }) };
            // SAFETY: the caller's promise, and the check has found any null pointer.
            unsafe { self.streams.submit(stream, command) }.inspect_err(|_| team.give_up())?;
        }
        join_if(joins[1])
    }
}
