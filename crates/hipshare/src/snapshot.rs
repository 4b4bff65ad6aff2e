//! Copies of many tensors at once, in which those that overlapped still do.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use crate::buffer::finish_writes;
use crate::bulk::Copies;
use crate::process::runtime;
use crate::wait::{Deadline, check_interruption};
use crate::{Buffer, Device, Layout, Pool, Result, Tensor, stream};

/// Copies start where a GPU allocator would put them, so that libraries choose the same kernels for them.
pub const ALIGNMENT: usize = 256;

/// Elements to copy, or to copy over.
#[doc(hidden)]
pub struct Elements {
    pub address: usize,
    /// With no offset.
    pub layout: Layout,
    /// `None` for the host. Work on them has been ordered on this device's default stream.
    pub device: Option<Device>,
    /// The same elements, if they are in our memory.
    pub tensor: Option<Tensor>,
}

impl Elements {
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

/// Where a snapshot goes.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Destination {
    /// By default each source's own, else device 0.
    pub device: Option<Device>,
    /// Whether it is mapped so that a write faults.
    pub protected: bool,
}

/// Sources that overlap, and the place of their one copy.
struct Run<'a> {
    bytes: Range<usize>,
    members: &'a [usize],
    offset: usize,
}

/// The runs that go to one device, and the bytes that they take there.
struct Part<'a> {
    device: Device,
    runs: Vec<Run<'a>>,
    size: usize,
}

/// Tensors that are being copied to.
#[doc(hidden)]
pub struct Snapshot {
    /// Dropped first, so that the memory outlasts them.
    pub copies: Copies,
    pub tensors: Vec<Tensor>,
}

impl Snapshot {
    /// The tensors, once they are complete.
    pub fn finish(mut self) -> Result<Vec<Tensor>> {
        self.copies.finish().map(|()| self.tensors)
    }
}

/// Begins a copy of each source, in one buffer on each device. Each run of overlapping sources is copied once,
/// so that tied weights stay tied.
///
/// # Safety
/// The sources' bytes are valid until the copies are finished or dropped.
#[doc(hidden)]
pub unsafe fn snapshot(sources: &[Elements], to: Destination, timeout: Duration) -> Result<Snapshot> {
    traced!("snapshot", [], {
        let deadline = Deadline::after(timeout);
        // A source's own device may not be the copy's.
        let homes: HashSet<_> = sources.iter().filter_map(|source| source.device).collect();
        for home in homes {
            stream::finish(home.default_queue()?, deadline)?;
        }
        // The copies go behind this work, and nothing interrupts the wait for them.
        if sources.iter().any(|source| source.device.is_none()) {
            let _beside = runtime()?.devices.beside_captures();
            stream::finish(to.device.unwrap_or(Device(0)).default_queue()?, deadline)?;
        }
        finish_writes(sources.iter().filter_map(|source| source.tensor.as_ref()), deadline)?;
        // SAFETY: the caller's promise.
        unsafe { begin_snapshot(sources, to) }
    })
}

/// [`snapshot`] with no wait. The copies come after the work on the default streams of their own devices.
///
/// # Safety
/// As there.
#[doc(hidden)]
pub unsafe fn begin_snapshot(sources: &[Elements], to: Destination) -> Result<Snapshot> {
    crate::traced::run(|| {
        let mut order: Vec<_> = (0..sources.len()).collect();
        order.sort_by_key(|&index| sources[index].address);
        let parts = divide(sources, &order, to.device)?;
        let allocate = |part: &Part<'_>| Pool::common(part.device)?.allocate(part.size);
        let buffers = parts.iter().map(allocate).collect::<Result<Vec<Buffer>>>()?;
        let mut copies = Copies::default();
        for (part, buffer) in parts.iter().zip(&buffers) {
            for Run { bytes, offset, .. } in &part.runs {
                // SAFETY: the bytes are those of sources, and the buffer outlives `copies`.
                unsafe { copies.queue(part.device, buffer.as_ptr().addr() + offset, bytes.clone())? };
                check_interruption()?;
            }
        }
        // The device copies meanwhile.
        let mut tensors = vec![None; sources.len()];
        for (part, buffer) in parts.iter().zip(&buffers) {
            let buffer = if to.protected { buffer.protected()? } else { buffer.clone() };
            for Run { bytes, members, offset } in &part.runs {
                for &index in *members {
                    let Elements { address, layout, .. } = &sources[index];
                    tensors[index] = Some(buffer.view(layout.clone().at(offset + (address - bytes.start)))?);
                }
            }
        }
        Ok(Snapshot { copies, tensors: tensors.into_iter().flatten().collect() })
    })
}

/// Begins to copy each tensor over the elements beside it, which have its strides. Nothing interrupts it.
///
/// # Safety
/// The elements' whole span may be written, and the tensors live, until the copies are finished or dropped. All
/// the work on both is done.
#[doc(hidden)]
pub unsafe fn restore(pairs: &[(Tensor, Elements)]) -> Result<Copies> {
    traced!("restore", [], {
        let mut copies = Copies::default();
        for (tensor, elements) in pairs {
            let start = tensor.address()?.addr();
            let bytes = start..start + tensor.layout().span();
            // SAFETY: the caller's promise.
            unsafe { copies.queue(elements.device.unwrap_or(tensor.device()), elements.address, bytes)? };
        }
        Ok(copies)
    })
}

/// `order` lists the sources by their addresses.
fn divide<'a>(sources: &[Elements], mut order: &'a [usize], device: Option<Device>) -> Result<Vec<Part<'a>>> {
    let mut parts = Vec::<Part<'a>>::new();
    while let Some(&first) = order.first() {
        let device = device.or(sources[first].device).map_or_else(|| Device::from_native_index(0), Ok)?;
        let place = parts.iter().position(|part| part.device == device).unwrap_or(parts.len());
        if place == parts.len() {
            parts.push(Part { device, runs: Vec::new(), size: 0 });
        }
        let (part, (bytes, members)) = (&mut parts[place], first_run(sources, &mut order));
        let offset = part.size.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        part.size = offset.saturating_add(bytes.len());
        part.runs.push(Run { bytes, members, offset });
    }
    Ok(parts)
}

/// Takes the first overlapping sources off `order`, and gives their bytes from the start of an aligned element.
fn first_run<'a>(sources: &[Elements], order: &mut &'a [usize]) -> (Range<usize>, &'a [usize]) {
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
        |source: &Elements| (source.address - bytes.start).is_multiple_of(source.layout.dtype().size());
    if !run.iter().all(|&index| is_aligned(&sources[index])) {
        bytes.start -= bytes.start % alignment;
    }
    (bytes, run)
}
