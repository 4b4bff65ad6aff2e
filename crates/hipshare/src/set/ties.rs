//! The tensors of a set that share bytes, for a library in which such tensors must share an object.

use std::ops::Range;

use super::Held;
use super::manifest::Entry;
use crate::{Buffer, Layout, Tensor};

/// Bytes of one buffer that several of a set's tensors cover together.
pub(super) struct Tie {
    /// The buffer's address.
    buffer: usize,
    bytes: Range<usize>,
    /// The size of the largest of their elements.
    alignment: usize,
    tensors: usize,
}

/// Where a tensor lies among those of its set that it overlaps.
pub struct Tied {
    /// The bytes of them all, as `uint8`.
    pub bytes: Tensor,
    /// The elements of its own type that come before it there.
    pub offset: usize,
    /// Tells the hold on the set from any other, while `bytes` lives.
    pub set: usize,
}

/// `None` unless the tensor is one of a set's, and overlaps another of them.
pub fn tied(tensor: &Tensor) -> Option<Tied> {
    let held = tensor.buffer.set.as_ref()?.downcast_ref::<Held>()?;
    let (buffer, start) = (tensor.buffer.as_ptr().addr(), tensor.layout.offset());
    let ties = held.ties.get_or_init(|| find(&held.contents.buffers, &held.contents.entries));
    let tie = ties.get(ties.partition_point(|tie| (tie.buffer, tie.bytes.end) <= (buffer, start)))?;
    if tie.buffer != buffer || start < tie.bytes.start || tensor.layout.span() == 0 {
        return None;
    }
    let first = tie.bytes.start - tie.bytes.start % tie.alignment;
    let bytes =
        Tensor { buffer: tensor.buffer.clone(), layout: Layout::bytes(tie.bytes.end - first).at(first) };
    Some(Tied {
        bytes,
        offset: (start - first) / tensor.dtype().size(),
        set: std::ptr::from_ref(held).addr(),
    })
}

/// In the order of their addresses.
fn find(buffers: &[Buffer], entries: &[Entry]) -> Vec<Tie> {
    let alone = |Entry { buffer, layout, .. }: &Entry| Tie {
        buffer: buffers[*buffer].as_ptr().addr(),
        bytes: layout.offset()..layout.offset() + layout.span(),
        alignment: layout.dtype().size(),
        tensors: 1,
    };
    let mut ties: Vec<_> = entries.iter().map(alone).filter(|tie| !tie.bytes.is_empty()).collect();
    ties.sort_unstable_by_key(|tie| (tie.buffer, tie.bytes.start));
    ties.dedup_by(|next, tie| {
        let overlaps = next.buffer == tie.buffer && next.bytes.start < tie.bytes.end;
        if overlaps {
            tie.bytes.end = tie.bytes.end.max(next.bytes.end);
            tie.alignment = tie.alignment.max(next.alignment);
            tie.tensors += 1;
        }
        overlaps
    });
    ties.into_iter().filter(|tie| tie.tensors > 1).collect()
}
