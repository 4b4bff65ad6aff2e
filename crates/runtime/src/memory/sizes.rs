//! How large allocations and blocks are.

use hipshare_backend::{Address, GRANULARITY};

const PAGE: usize = 4096;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const LARGEST_SMALL: usize = MIB;
const LARGEST_FIRST_BLOCK: usize = 32 * MIB;
const LARGEST_STEP: usize = 4 * GIB;
/// `hipMalloc`'s blocks stay this small until its heap is large, because a block that is partly in
/// use cannot go back to the device.
pub(crate) const MALLOC_STEP: usize = 128 * MIB;
/// A token has room for offsets below this.
pub(crate) const LARGEST_ALLOCATION: usize = 1 << 40;

/// Small allocations have blocks of their own, so that one of them cannot pin a large block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Small = 0,
    Large = 1,
}

impl Class {
    #[inline]
    pub(crate) fn of(size: usize) -> Self {
        if size <= LARGEST_SMALL { Self::Small } else { Self::Large }
    }

    /// Allocations of this class start at multiples of 2^this.
    #[inline]
    pub(crate) fn unit_bits(self) -> u32 {
        match self {
            Self::Small => 8,
            Self::Large => 16,
        }
    }

    /// `size`, which is at most [`LARGEST_ALLOCATION`], in whole units.
    #[inline]
    pub(crate) fn round(self, size: usize) -> usize {
        let mask = (1 << self.unit_bits()) - 1;
        (size + mask) & !mask
    }
}

/// For an allocation with pages of its own: how far into its range it starts, and the size of that. A small one
/// starts so that its last whole unit ends a page, which leaves few of its bytes in the page where an overrun lands.
#[cold]
#[inline(never)]
pub(crate) fn page_layout(size: usize) -> (usize, usize) {
    let lead = if size <= LARGEST_SMALL { (size & !0xff).wrapping_neg() % PAGE } else { 0 };
    (lead, Class::of(size).round((lead + size).next_multiple_of(PAGE)))
}

/// The least block that holds an allocation.
pub(crate) fn least_block(size: usize) -> usize {
    size.next_multiple_of(GRANULARITY)
}

/// The block to add for an allocation of `size` bytes, to a heap with `reserved` bytes in each class,
/// of which `occupied` are in use.
///
/// Unless the allocation needs more, a first block is at most 32 MiB, a later one at most doubles the
/// heap, and past 1 GiB it adds at most an eighth, or 4 GiB. With a `small_step` it adds at most that, or a
/// sixteenth.
pub(crate) fn next_block(
    size: usize,
    reserved: [usize; 2],
    occupied: usize,
    small_step: Option<usize>,
) -> usize {
    let (class, total) = (Class::of(size), reserved[0] + reserved[1]);
    let allowed = match total {
        0 => LARGEST_FIRST_BLOCK,
        _ => total.min(GIB.saturating_sub(total)).max(total / 8).min(LARGEST_STEP),
    };
    // A large heap that grows with much of it free is short of holes, not of room, and will not go on growing.
    let allowed = if total >= GIB && occupied < total / 8 * 7 { allowed.min(total / 32) } else { allowed };
    let allowed = small_step.map_or(allowed, |step| allowed.min(step.max(total / 16)));
    let step = match class {
        Class::Small => reserved[0].min(allowed),
        Class::Large => {
            // Room for a whole number of such allocations, since more of the same are likely.
            let (each, wanted) = (class.round(size), reserved[1].max((4 * size).min(LARGEST_FIRST_BLOCK)));
            let step = wanted.min(allowed) / GRANULARITY * GRANULARITY;
            least_block(step / each * each)
        }
    };
    (step / GRANULARITY * GRANULARITY).max(least_block(size))
}

/// Where allocations start in one block, so that an interior pointer finds its allocation.
pub(crate) struct Starts {
    class: Class,
    base: Address,
    bits: Box<[u64]>,
}

impl Starts {
    pub(crate) fn new(class: Class, base: Address, block_size: usize) -> Self {
        Self { class, base, bits: vec![0; (block_size >> class.unit_bits()).div_ceil(64)].into() }
    }

    #[inline]
    pub(crate) fn class(&self) -> Class {
        self.class
    }

    /// Notes that an allocation has begun, or has ceased, to start at `address`.
    #[inline]
    pub(crate) fn toggle(&mut self, address: Address) {
        let unit = (address - self.base) >> self.class.unit_bits();
        self.bits[unit / 64] ^= 1 << (unit % 64);
    }

    /// How many allocations there are.
    pub(crate) fn count(&self) -> usize {
        self.bits.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The last start at or before `offset`, if its allocation could reach that far.
    pub(crate) fn at_or_before(&self, offset: usize) -> Option<usize> {
        let shift = self.class.unit_bits();
        let (last, bit) = ((offset >> shift) / 64, (offset >> shift) % 64);
        let first =
            if self.class == Class::Small { last.saturating_sub((LARGEST_SMALL >> shift) / 64) } else { 0 };
        (first..=last).rev().find_map(|index| {
            let word = self.bits[index] & if index == last { u64::MAX >> (63 - bit) } else { u64::MAX };
            Some((index * 64 + word.checked_ilog2()? as usize) << shift)
        })
    }
}
