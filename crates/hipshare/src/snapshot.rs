//! Copies of many tensors at once, in which those that overlapped still do.

use std::ops::Range;
use std::time::Duration;

use crate::buffer::finish_writes;
use crate::wait::Deadline;
use crate::{DType, Device, Layout, Pool, Result, Tensor, stream};

/// Elements to copy.
#[doc(hidden)]
pub struct Source {
    pub address: usize,
    /// With no offset.
    pub layout: Layout,
    /// `None` for the host. Work on them has been ordered on this device's default stream.
    pub device: Option<Device>,
    /// The same elements, if they are in our memory.
    pub tensor: Option<Tensor>,
}

impl Source {
    /// Those of one of our tensors.
    pub fn of(tensor: &Tensor) -> Self {
        Self {
            address: tensor.as_ptr().addr(),
            layout: tensor.layout().clone().at(0),
            device: Some(tensor.device()),
            tensor: Some(tensor.clone()),
        }
    }

    fn bytes(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.layout.span())
    }
}

/// A complete, writable copy of each source: on `device`, else on the source's own, else on device 0. Each
/// run of overlapping sources is copied once, so that tied weights stay tied.
///
/// # Safety
/// The sources' bytes are valid until it returns.
#[doc(hidden)]
pub unsafe fn snapshot(sources: &[Source], device: Option<Device>, timeout: Duration) -> Result<Vec<Tensor>> {
    traced!("snapshot", [], {
        let deadline = Deadline::after(timeout);
        let mut order: Vec<_> = (0..sources.len()).collect();
        order.sort_by_key(|&index| sources[index].address);
        // A source's own device may not be the copy's.
        let mut homes: Vec<_> = order.iter().filter_map(|&index| sources[index].device).collect();
        homes.dedup();
        for home in homes {
            stream::finish(home.default_queue()?, deadline)?;
        }
        finish_writes(sources.iter().filter_map(|source| source.tensor.as_ref()), deadline)?;
        let (mut copies, mut targets) = (vec![None; sources.len()], Vec::new());
        let mut rest = &order[..];
        let mut queue_all = || {
            while let Some(&first) = rest.first() {
                let (bytes, run) = first_run(sources, &mut rest);
                let target =
                    device.or(sources[first].device).map_or_else(|| Device::from_native_index(0), Ok)?;
                if !targets.contains(&target) {
                    targets.push(target);
                }
                // SAFETY: the range is that of sources, and the copy is waited for below.
                let copy = unsafe { copy_bytes(bytes.clone(), target)? };
                for &index in run {
                    let Source { address, layout, .. } = &sources[index];
                    copies[index] = Some(copy.view(layout.clone().at(address - bytes.start))?);
                }
                Deadline::after(Duration::MAX).check("copies")?;
            }
            Ok(())
        };
        let queued: Result<()> = queue_all();
        // Even after a failure, since the caller may free the sources.
        for target in targets {
            stream::finish(target.default_queue()?, Deadline::after(Duration::MAX))?;
        }
        queued.map(|()| copies.into_iter().flatten().collect())
    })
}

/// Takes the first overlapping sources off `order`, and gives their bytes from the start of an aligned element.
fn first_run<'a>(sources: &[Source], order: &mut &'a [usize]) -> (Range<usize>, &'a [usize]) {
    let (mut bytes, mut length, mut alignment) = (sources[order[0]].bytes(), 0, 1);
    for next in order.iter().map(|&index| &sources[index]) {
        if length > 0 && next.address >= bytes.end {
            break;
        }
        bytes.end = bytes.end.max(next.bytes().end);
        alignment = alignment.max(next.layout.dtype().size());
        length += 1;
    }
    let run;
    (run, *order) = order.split_at(length);
    let is_aligned =
        |source: &Source| (source.address - bytes.start).is_multiple_of(source.layout.dtype().size());
    if !run.iter().all(|&index| is_aligned(&sources[index])) {
        bytes.start -= bytes.start % alignment;
    }
    (bytes, run)
}

/// # Safety
/// As for [`Pool::copy_from_raw`].
unsafe fn copy_bytes(bytes: Range<usize>, device: Device) -> Result<Tensor> {
    let pool = Pool::common(device)?;
    if bytes.is_empty() {
        return pool.empty(DType::U8, &[0]);
    }
    // SAFETY: the caller's promise.
    unsafe {
        pool.copy_from_raw(bytes.start as *const u8, &Layout::bytes(bytes.len()), &device.default_stream()?)
    }
}
