//! Copies and fills that take several steps. Each is checked whole before any of it is queued.

use hipshare_backend::{Fill, Space};

use super::{Copies, CopyPlan, Volume, Wait};
use crate::streams::Stream;
use crate::{Error, Result};

/// One copy of a batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchCopy {
    pub plan: CopyPlan,
    /// Whether its source may change as soon as the call returns.
    pub read_at_once: bool,
}

impl Copies {
    /// Sets each byte of a box.
    pub fn fill_box(
        &self,
        stream: &Stream,
        to: Volume,
        extent @ [width, rows, slices]: [usize; 3],
        value: u8,
        wait: Wait,
    ) -> Result<()> {
        if extent.contains(&0) {
            return Ok(());
        }
        let to = to.rows(extent)?;
        stream.capturable.check(|| self.check_fillable(stream.device(), to.address, to.span(extent)?))?;
        // Slices that follow each other with no gap are one run of rows.
        let (rows, slices) =
            if to.slice_pitch == rows * to.row_pitch { (rows * slices, 1) } else { (rows, slices) };
        (0..slices).try_for_each(|slice| {
            let (address, row_pitch) = (to.address + slice * to.slice_pitch, to.row_pitch);
            self.fill(
                stream,
                Fill { address, value: value.into(), element: 1, count: width, rows, row_pitch },
                wait,
            )
        })
    }

    /// Copies on `stream`, and in the order of the null streams of `peers` too.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    pub unsafe fn copy_between(
        &self,
        stream: &Stream,
        peers: [usize; 2],
        CopyPlan { sides, extent, direction }: CopyPlan,
    ) -> Result<()> {
        self.check_copy(stream.device(), sides, extent, direction)?;
        let others = peers.into_iter().filter(|&peer| peer != stream.device());
        let others = others.map(|peer| self.streams.null(peer)).collect::<Result<Vec<_>>>()?;
        for other in &others {
            self.streams.order(other)?;
            stream.follow(other)?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, sides, extent, direction, Wait::ForHost)? };
        others.iter().try_for_each(|other| other.follow(stream))
    }

    /// Queues copies. An error comes with the index of the copy that caused it.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    pub unsafe fn copy_batch(
        &self,
        stream: &Stream,
        batch: &[BatchCopy],
    ) -> std::result::Result<(), (usize, Error)> {
        let mut awaited = None;
        for (index, &BatchCopy { plan, read_at_once }) in batch.iter().enumerate() {
            let checked = stream
                .capturable
                .check(|| self.check_copy(stream.device(), plan.sides, plan.extent, plan.direction));
            let checked = checked.map_err(|error| (index, error))?;
            // Pageable memory has been read when its copy returns, unless that is only captured.
            let late = |space| space != Space::Pageable || stream.is_capturing();
            if read_at_once && checked.is_some_and(|(transfer, _)| late(transfer.from.space)) {
                awaited = Some(index);
            }
        }
        for (index, BatchCopy { plan, .. }) in batch.iter().enumerate() {
            // SAFETY: the caller's promise.
            let queued = unsafe { self.copy(stream, plan.sides, plan.extent, plan.direction, Wait::No) };
            let waited =
                || if awaited == Some(index) { self.waits.synchronize_stream(stream) } else { Ok(()) };
            queued.and_then(|()| waited()).map_err(|error| (index, error))?;
        }
        Ok(())
    }
}
