//! Deals a range out in parts, so that a core gets the same parts each time and finds them in its cache.
//!
//! Each seat has one run of parts. A thread does its own in order, after those of earlier seats that nobody
//! has taken, and then helps with the lowest that are left. So the earliest unfinished part is always running
//! or next, and a block may wait for an earlier one.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// Enough that all threads finish at about the same time.
const PARTS_PER_SEAT: u64 = 16;
/// Up to this count each part is one item, so that none is stuck behind another that waits.
const SINGLES: u64 = 128;

#[repr(align(128))]
struct Seat {
    /// The numbers of the parts that it has left.
    next: AtomicU64,
    end: u64,
    taken: AtomicBool,
}

pub(crate) struct Deal {
    count: u64,
    part_size: u64,
    seats: Box<[Seat]>,
    empty_seats: AtomicUsize,
}

impl Deal {
    /// A deal of `0..count` to `seats` seats, of which there is at least one.
    pub(crate) fn new(count: u64, seats: usize) -> Self {
        Self::in_parts(
            count,
            seats,
            if count <= SINGLES { 1 } else { count.div_ceil(PARTS_PER_SEAT * seats as u64) },
        )
    }

    /// A deal of one item after another, for when each may wait for the one before.
    pub(crate) fn in_order(count: u64) -> Self {
        Self::in_parts(count, 1, 1)
    }

    fn in_parts(count: u64, seats: usize, part_size: u64) -> Self {
        let start = |seat: usize| count.div_ceil(part_size) * seat as u64 / seats as u64;
        let seat = |seat| Seat {
            next: AtomicU64::new(start(seat)),
            end: start(seat + 1),
            taken: AtomicBool::new(false),
        };
        Self { count, part_size, seats: (0..seats).map(seat).collect(), empty_seats: AtomicUsize::new(seats) }
    }

    /// The parts for a thread in this seat, or in none. It must run them all, or [`Self::cancel`].
    pub(crate) fn hand(&self, seat: Option<usize>) -> impl Iterator<Item = Range<u64>> {
        let own = seat.map(|seat| &self.seats[seat % self.seats.len()]);
        let own = own.filter(|seat| !seat.taken.swap(true, Relaxed));
        self.empty_seats.fetch_sub(own.is_some().into(), Relaxed);
        std::iter::from_fn(move || {
            loop {
                let preferred = own.and_then(|own| match self.empty_seats.load(Relaxed) {
                    0 => lowest([own]),
                    _ => lowest(self.seats.iter().filter(|seat| !seat.taken.load(Relaxed)).chain([own])),
                });
                let (part, seat) = preferred.or_else(|| lowest(&self.seats))?;
                if seat.next.compare_exchange(part, part + 1, Relaxed, Relaxed).is_ok() {
                    let start = part * self.part_size;
                    return Some(start..self.count.min(start.saturating_add(self.part_size)));
                }
            }
        })
    }

    pub(crate) fn has_parts(&self) -> bool {
        self.seats.iter().any(|seat| seat.next.load(Relaxed) < seat.end)
    }

    /// Deals nothing more.
    pub(crate) fn cancel(&self) {
        self.seats.iter().for_each(|seat| seat.next.store(seat.end, Relaxed));
    }
}

/// The lowest part that these seats have left, and its seat.
fn lowest<'a>(seats: impl IntoIterator<Item = &'a Seat>) -> Option<(u64, &'a Seat)> {
    let next = seats.into_iter().map(|seat| (seat.next.load(Relaxed), seat));
    next.filter(|(part, seat)| *part < seat.end).min_by_key(|(part, _)| *part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_alone_gets_everything_in_order() {
        for count in [1, 128, 129, 1000, 4097] {
            let items: Vec<u64> = Deal::new(count, 3).hand(Some(1)).flatten().collect();
            assert_eq!(items, Vec::from_iter(0..count));
        }
    }

    #[test]
    fn seated_threads_keep_to_their_own_parts_and_then_help() {
        let deal = Deal::new(6, 2);
        let (first, mut second) = (deal.hand(Some(0)), deal.hand(Some(1)));
        assert_eq!(second.next(), Some(3..4));
        assert_eq!(first.flatten().collect::<Vec<_>>(), [0, 1, 2, 4, 5]);
        assert!(second.next().is_none() && !deal.has_parts());
    }
}
