//! Free ranges, sorted by size into bins so that finding, adding and removing one take constant time.

use hipshare_backend::Address;

pub(crate) type RangeId = u32;
pub(crate) type ListId = u32;

/// A range that stands for none. Writing to it does no harm, which saves a branch at each list's end.
pub(super) const NONE: RangeId = 0;
/// The list of a range that is in no bin.
pub(super) const TAKEN: ListId = ListId::MAX;
/// Each power of two is split into 2^this many bins.
const STEP_BITS: u32 = 4;
/// Sizes are from 2^8 to below 2^48.
const LOWEST_POWER: u32 = 8;
const BINS: usize = 40 << STEP_BITS;

#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub(crate) address: Address,
    pub(crate) size: usize,
    /// What its list's stream must have done before others may use it.
    pub(super) ticket: u64,
    pub(super) list: ListId,
    /// Its neighbours in the block.
    pub(super) left: RangeId,
    pub(super) right: RangeId,
    /// Its neighbours in its bin.
    previous: RangeId,
    pub(super) next: RangeId,
    pub(crate) block: u32,
}

impl Range {
    /// A taken range with no neighbours.
    pub(super) fn whole(block: u32, address: Address, size: usize) -> Self {
        Self {
            address,
            size,
            ticket: 0,
            block,
            list: TAKEN,
            left: NONE,
            right: NONE,
            previous: NONE,
            next: NONE,
        }
    }
}

pub(super) struct Bins {
    /// Which bins have a range, and which words of that have a bit.
    filled: [u64; BINS / 64],
    summary: u64,
    heads: [RangeId; BINS],
    /// No range here has an earlier ticket.
    pub(super) earliest: u64,
}

#[inline(always)]
fn bin_of(size: usize) -> usize {
    let power = (size | 1).ilog2();
    let step = size.wrapping_shr(power.wrapping_sub(STEP_BITS)) & ((1 << STEP_BITS) - 1);
    (power.wrapping_sub(LOWEST_POWER) as usize) << STEP_BITS | step
}

impl Bins {
    #[cold]
    pub(super) fn new() -> Box<Self> {
        Box::new(Self { filled: [0; _], summary: 0, heads: [NONE; _], earliest: u64::MAX })
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.summary == 0
    }

    /// A range of at least `size` bytes. Of the bin whose ranges may be too small, it tries `tries`.
    #[inline(always)]
    pub(super) fn find(&self, ranges: &[Range], size: usize, mut tries: usize) -> Option<RangeId> {
        let bin = bin_of(size);
        let mut id = self.heads[bin];
        while id != NONE && tries > 0 {
            let range = &ranges[id as usize];
            if range.size >= size {
                return Some(id);
            }
            (id, tries) = (range.next, tries - 1);
        }
        let above = |bits: u64, position: usize| bits & (!1 << (position % 64));
        let (word, bits) = match above(self.filled[bin / 64], bin) {
            0 => {
                let word = above(self.summary, bin / 64).trailing_zeros() as usize;
                (word, *self.filled.get(word)?)
            }
            bits => (bin / 64, bits),
        };
        Some(self.heads[word * 64 + bits.trailing_zeros() as usize])
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, ranges: &mut [Range], id: RangeId) {
        let range = &mut ranges[id as usize];
        let bin = bin_of(range.size);
        let next = std::mem::replace(&mut self.heads[bin], id);
        (range.previous, range.next) = (NONE, next);
        ranges[next as usize].previous = id;
        self.filled[bin / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, ranges: &mut [Range], id: RangeId) {
        let Range { size, previous, next, .. } = ranges[id as usize];
        ranges[next as usize].previous = previous;
        if previous != NONE {
            ranges[previous as usize].next = next;
            return;
        }
        let bin = bin_of(size);
        self.heads[bin] = next;
        if next == NONE {
            self.filled[bin / 64] &= !(1 << (bin % 64));
            if self.filled[bin / 64] == 0 {
                self.summary &= !(1 << (bin / 64));
            }
        }
    }

    pub(super) fn members(&self, ranges: &[Range]) -> impl Iterator<Item = RangeId> {
        let words = self.heads.chunks(64).zip(self.filled).filter(|(_, filled)| *filled != 0);
        words.flat_map(|(heads, _)| heads).flat_map(|&head| walk(ranges, head, |range| range.next))
    }
}

/// The ranges from `start` on, by one of their links.
pub(super) fn walk(
    ranges: &[Range],
    start: RangeId,
    link: impl Fn(&Range) -> RangeId,
) -> impl Iterator<Item = RangeId> {
    let some = |id| Some(id).filter(|&id| id != NONE);
    std::iter::successors(some(start), move |&id| some(link(&ranges[id as usize])))
}
