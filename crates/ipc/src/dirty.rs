//! The set of slots that peers have released and the owner has yet to look at.

use hipshare_os::fail_point;

use crate::MAX_SLOTS;
use crate::atomic::AtomicU64;
use crate::atomic::Ordering::SeqCst;

/// A bitmap under two levels of summary, so that emptying it costs what is in it.
///
/// Peers set bits from the leaves up and the owner takes them from the top down, so a bit that the
/// owner misses leaves its summary set. A peer that dies half-way is made good by its eviction.
/// Each word uses `BITS` of its bits.
#[repr(C, align(64))]
pub(crate) struct DirtySet<const TOP: usize = { MAX_SLOTS >> 18 }, const BITS: usize = 64> {
    top: [AtomicU64; TOP],
    middle: [[AtomicU64; BITS]; TOP],
    leaves: [[[AtomicU64; BITS]; BITS]; TOP],
}

impl<const TOP: usize, const BITS: usize> DirtySet<TOP, BITS> {
    pub(crate) fn insert(&self, slot: usize) {
        let (top, middle, leaf) = (slot / BITS.pow(3), slot / BITS.pow(2) % BITS, slot / BITS % BITS);
        self.leaves[top][middle][leaf].fetch_or(1 << (slot % BITS), SeqCst);
        fail_point("dirty.leaf_set");
        self.middle[top][middle].fetch_or(1 << leaf, SeqCst);
        self.top[top].fetch_or(1 << middle, SeqCst);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.top.iter().all(|word| word.load(SeqCst) == 0)
    }

    pub(crate) fn drain(&self, mut each: impl FnMut(usize)) {
        for top in 0..TOP {
            for middle in take(&self.top[top]) {
                for leaf in take(&self.middle[top][middle]) {
                    take(&self.leaves[top][middle][leaf])
                        .for_each(|bit| each(((top * BITS + middle) * BITS + leaf) * BITS + bit));
                }
            }
        }
    }
}

/// Clears `word`, and yields the positions of the bits that were set.
fn take(word: &AtomicU64) -> impl Iterator<Item = usize> {
    let mut bits = if word.load(SeqCst) == 0 { 0 } else { word.swap(0, SeqCst) };
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}
