//! A channel's shared memory. Any values in it are safe: indices are reduced, and messages are checked.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use hipshare_ipc::{Bell, Kind};
use hipshare_os::{Context, Fd, Mapping, fail_point, memfd};

use crate::Result;
use crate::message::entry;
use crate::wire::damaged;

pub(super) const MOST_FRAMES: usize = 1 << 16;
/// Below the number of processes that can import one pool.
pub(super) const SEATS: usize = 250;

/// The words in a cache line.
const LINE: usize = 8;
/// The first line has the number of frames sent and whether the sender has closed. The next two have a bell
/// each, and then each seat has a line for its cursor.
const CURSORS: usize = 3 * LINE;
const FRAMES: usize = CURSORS + SEATS * LINE;
/// A frame is its number plus one (0 while it is written), and an entry.
const FRAME: usize = 1 + entry::WORDS;

pub(super) struct Ring {
    mapping: Arc<Mapping>,
    pub(super) capacity: usize,
    /// Wakes subscribers.
    pub(super) arrivals: Bell,
    /// Wakes the sender.
    pub(super) departures: Bell,
}

impl Ring {
    fn bytes(capacity: usize) -> usize {
        (FRAMES + capacity * FRAME) * size_of::<u64>()
    }

    pub(super) fn create(capacity: usize) -> Result<(Self, Fd)> {
        let file = memfd::create("hipshare-channel", Self::bytes(capacity)).to("create shared memory")?;
        Ok((Self::open(&file, [Bell::create_file()?, Bell::create_file()?], capacity)?, file))
    }

    /// `capacity` is from 1 to [`MOST_FRAMES`].
    pub(super) fn open(file: &Fd, [arrivals, departures]: [Fd; 2], capacity: usize) -> Result<Self> {
        if memfd::sealed_size(file) != Some(Self::bytes(capacity)) {
            return Err(damaged(Kind::TensorAnswer));
        }
        let mapping = Arc::new(Mapping::shared(file, Self::bytes(capacity)).to("map shared memory")?);
        let arrivals = Bell::new(mapping.clone(), LINE, arrivals.into());
        let departures = Bell::new(mapping.clone(), 2 * LINE, departures.into());
        Ok(Self { mapping, capacity, arrivals, departures })
    }

    /// For [`Self::open`].
    pub(super) fn bells(&self) -> [BorrowedFd<'_>; 2] {
        [self.arrivals.descriptor(), self.departures.descriptor()]
    }

    /// How many frames have been sent.
    pub(super) fn head(&self) -> &AtomicU64 {
        &self.mapping.words()[0]
    }

    /// Not 0 once the sender has been dropped.
    pub(super) fn closed(&self) -> &AtomicU64 {
        &self.mapping.words()[1]
    }

    /// The number of the next frame that a seat's subscriber will take.
    pub(super) fn cursor(&self, seat: usize) -> &AtomicU64 {
        &self.mapping.words()[CURSORS + seat * LINE]
    }

    fn frame(&self, number: u64) -> &[AtomicU64] {
        &self.mapping.words()[FRAMES + (number % self.capacity as u64) as usize * FRAME..][..FRAME]
    }

    /// Sender: adds the next frame, in place of the oldest.
    pub(super) fn push(&self, number: u64, message: &[u8]) {
        let frame = self.frame(number);
        frame[0].store(0, Relaxed);
        fence(Release);
        entry::write(&frame[1..], message);
        fail_point("ring.written");
        frame[0].store(number + 1, Release);
        self.head().store(number + 1, SeqCst);
        fail_point("ring.pushed");
        self.arrivals.ring();
    }

    /// A frame's message, unless a later one has begun to replace it. `number` is below the head.
    pub(super) fn read(&self, number: u64) -> Option<Vec<u8>> {
        let frame = self.frame(number);
        let before = frame[0].load(Acquire);
        let message = entry::read(&frame[1..]);
        fence(Acquire);
        (before == number + 1 && frame[0].load(Relaxed) == before).then_some(message)
    }
}
