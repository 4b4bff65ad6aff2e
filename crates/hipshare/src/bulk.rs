//! Many copies that the host waits for.
//!
//! A GPU rests between two copies on one stream, which adds a quarter to the time for a model's tensors. So each
//! device's copies take turns on two streams.

use std::ops::Range;

use hipshare_runtime::Direction;

use crate::process::runtime;
use crate::stream::{self, Queue};
use crate::{Device, Result, tensor};

/// The bytes that are not worth a second stream.
const FEW: usize = 1 << 20;

/// Copies that are under way. Dropping it waits for them too, since their memory may be freed after that.
#[derive(Default)]
pub struct Copies(Vec<Load>);

/// The bytes that a stream has been given.
struct Load {
    queue: Queue,
    bytes: usize,
}

impl Copies {
    /// Queues a copy to the address `to`, behind the work on the device's default stream.
    ///
    /// # Safety
    /// Both sides are host memory or any device's, and are valid while this lives.
    pub(crate) unsafe fn queue(&mut self, device: Device, to: usize, from: Range<usize>) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let load = self.lightest(device)?;
        load.bytes += from.len();
        let sides = (to as *mut u8, from.start as *const u8);
        // SAFETY: the caller's promise.
        unsafe { tensor::copy(load.queue, sides, from.len(), Direction::Inferred) }
    }

    fn lightest(&mut self, device: Device) -> Result<&mut Load> {
        let is_its = |load: &Load| load.queue.device() == device.0;
        let mut loads = self.0.iter().filter(|load| is_its(load));
        match (loads.next(), loads.next()) {
            (None, _) => self.0.push(Load { queue: device.default_queue()?, bytes: 0 }),
            (Some(&Load { queue: default, bytes }), None) if bytes > FEW => {
                let queue = device.side_stream()?;
                runtime()?.streams.follow(queue, default)?;
                self.0.push(Load { queue, bytes });
            }
            _ => {}
        }
        Ok(self.0.iter_mut().filter(|load| is_its(load)).min_by_key(|load| load.bytes).expect("it has one"))
    }

    /// Puts each device's default stream behind all of them.
    pub(crate) fn join_default_streams(&self) -> Result<()> {
        let runtime = runtime()?;
        let _beside = runtime.devices.beside_captures();
        for Load { queue, .. } in &self.0 {
            runtime.streams.follow(Device(queue.device()).default_queue()?, queue)?;
        }
        Ok(())
    }

    /// Leaves it to the caller to keep their memory until they are done.
    pub(crate) fn leave_running(mut self) {
        self.0.clear();
    }

    /// Waits for all of them, whatever signals come.
    pub fn finish(&mut self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let _beside = runtime()?.devices.beside_captures();
        let outcomes: Vec<_> = self.0.drain(..).map(|load| stream::drain(load.queue)).collect();
        outcomes.into_iter().collect()
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
