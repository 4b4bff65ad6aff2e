//! Reservations cut from one large one, since each of the driver's own takes some 10 µs, as does its end.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Address;

pub(super) const SIZE: usize = 256 << 30;

#[derive(Default)]
pub(super) struct Arena {
    whole: Range<Address>,
    /// The end of each free range, by its start. No two touch.
    free: BTreeMap<Address, Address>,
}

impl Arena {
    pub fn new(start: Address) -> Self {
        Self { whole: start..start + SIZE, free: [(start, start + SIZE)].into() }
    }

    /// Takes the range at `hint` if that is free, else the lowest that fits. A hint elsewhere is for the
    /// driver to honour.
    pub fn take(&mut self, size: usize, alignment: usize, hint: Address) -> Option<Address> {
        if hint != 0 && !self.whole.contains(&hint) {
            return None;
        }
        let fit = |start: Address, end: Address, at: Address| {
            (size <= end.checked_sub(at)?).then_some((start, end, at))
        };
        let hinted = self.free.range(..=hint).next_back().and_then(|(&start, &end)| fit(start, end, hint));
        let (start, end, at) = hinted.or_else(|| {
            self.free
                .iter()
                .find_map(|(&start, &end)| fit(start, end, start.checked_next_multiple_of(alignment)?))
        })?;
        self.free.remove(&start);
        self.free.extend([(start, at), (at + size, end)].into_iter().filter(|(start, end)| start < end));
        Some(at)
    }

    /// Takes a range back, or returns false if it is not the arena's.
    pub fn give_back(&mut self, address: Address, size: usize) -> bool {
        if !self.whole.contains(&address) {
            return false;
        }
        let end = self.free.remove(&(address + size)).unwrap_or(address + size);
        let before = self.free.range(..address).next_back().filter(|&(_, &end)| end == address);
        self.free.insert(before.map_or(address, |(&start, _)| start), end);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_aligned_distinct_and_merge_again() {
        let mut arena = Arena::new(6);
        let taken = [(2, 2, 0), (4, 16, 0), (2, 2, 40), (4, 2, 38), (8, 2, 0)];
        let addresses = taken.map(|(size, alignment, hint)| arena.take(size, alignment, hint).unwrap());
        assert_eq!(addresses, [6, 16, 40, 8, 20]);
        assert_eq!([arena.take(SIZE, 2, 0), arena.take(2, 2, 2), arena.take(2, 1 << 63, 0)], [None; 3]);
        assert!(!arena.give_back(2, 2));
        for (address, (size, ..)) in addresses.into_iter().zip(taken) {
            assert!(arena.give_back(address, size));
        }
        assert_eq!(arena.take(SIZE, 2, 0), Some(6));
    }
}
