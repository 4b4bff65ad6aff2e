//! A channel's shared memory. Any values in it are safe: indices are reduced, and messages are checked.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, Instant};

use hipshare_ipc::Kind;
use hipshare_os::sync::Waker;
use hipshare_os::{Context, Fd, Mapping, fail_point, memfd};

use crate::Result;
use crate::passing::TensorMessage;
use crate::wait::{self, Deadline, WaitNotice};
use crate::wire::damaged;

pub(super) const MOST_FRAMES: usize = 1 << 16;
/// Below the number of processes that can import one pool.
pub(super) const SEATS: usize = 250;

/// The words in a cache line.
const LINE: usize = 8;
/// The first line has the number of frames sent and whether the sender has closed. The next two have a waker
/// each, and then each seat has a line for its cursor.
const CURSORS: usize = 3 * LINE;
const ENTRIES: usize = CURSORS + SEATS * LINE;
/// An entry is its frame's number plus one (0 while it is written), its length in bytes, and a message.
const ENTRY: usize = (2 + TensorMessage::LONGEST.div_ceil(8)).next_multiple_of(LINE);
/// How long a wait looks without sleeping.
const SPIN: Duration = Duration::from_micros(50);
/// A death wakes nobody, so a sleeper looks for one this often.
const NAP: Duration = Duration::from_millis(20);

pub(super) struct Ring {
    mapping: Mapping,
    pub(super) capacity: usize,
}

impl Ring {
    fn bytes(capacity: usize) -> usize {
        (ENTRIES + capacity * ENTRY) * size_of::<u64>()
    }

    pub(super) fn create(capacity: usize) -> Result<(Self, Fd)> {
        let file = memfd::create("hipshare-channel", Self::bytes(capacity)).to("create shared memory")?;
        Ok((Self::open(&file, capacity)?, file))
    }

    /// `capacity` is from 1 to [`MOST_FRAMES`].
    pub(super) fn open(file: &Fd, capacity: usize) -> Result<Self> {
        if memfd::sealed_size(file) != Some(Self::bytes(capacity)) {
            return Err(damaged(Kind::TensorAnswer));
        }
        Ok(Self { mapping: Mapping::shared(file, Self::bytes(capacity)).to("map shared memory")?, capacity })
    }

    /// How many frames have been sent.
    pub(super) fn head(&self) -> &AtomicU64 {
        &self.mapping.words()[0]
    }

    /// Not 0 once the sender has been dropped.
    pub(super) fn closed(&self) -> &AtomicU64 {
        &self.mapping.words()[1]
    }

    /// Wakes subscribers.
    pub(super) fn arrivals(&self) -> Waker<'_> {
        self.mapping.waker(LINE)
    }

    /// Wakes the sender.
    pub(super) fn departures(&self) -> Waker<'_> {
        self.mapping.waker(2 * LINE)
    }

    /// The number of the next frame that a seat's subscriber will take.
    pub(super) fn cursor(&self, seat: usize) -> &AtomicU64 {
        &self.mapping.words()[CURSORS + seat * LINE]
    }

    fn entry(&self, number: u64) -> &[AtomicU64] {
        &self.mapping.words()[ENTRIES + (number % self.capacity as u64) as usize * ENTRY..][..ENTRY]
    }

    /// Sender: adds the next frame, in place of the oldest.
    pub(super) fn push(&self, number: u64, message: &[u8]) {
        let entry = self.entry(number);
        entry[0].store(0, Relaxed);
        fence(Release);
        entry[1].store(message.len() as u64, Relaxed);
        for (word, part) in entry[2..].iter().zip(message.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..part.len()].copy_from_slice(part);
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
        fail_point("ring.written");
        entry[0].store(number + 1, Release);
        self.head().store(number + 1, SeqCst);
        fail_point("ring.pushed");
        self.arrivals().wake();
    }

    /// A frame's message, unless a later one has begun to replace it. `number` is below the head.
    pub(super) fn read(&self, number: u64) -> Option<Vec<u8>> {
        let entry = self.entry(number);
        let before = entry[0].load(Acquire);
        let length = entry[1].load(Relaxed) as usize;
        let words = entry[2..].iter().take(length.div_ceil(8));
        let mut message =
            words.map(|word| word.load(Relaxed).to_ne_bytes()).collect::<Vec<_>>().into_flattened();
        message.truncate(length);
        fence(Acquire);
        (before == number + 1 && entry[0].load(Relaxed) == before).then_some(message)
    }
}

/// Waits on one of a ring's wakers until `is_done`, which is told whether it is time to look for deaths too.
pub(super) fn wait(
    waker: Waker<'_>,
    (deadline, awaited): (Deadline, &str),
    mut notice: WaitNotice<'_>,
    mut is_done: impl FnMut(bool) -> Result<bool>,
) -> Result<()> {
    let mut spin_until = Instant::now() + SPIN;
    while !is_done(false)? {
        if Instant::now() < spin_until && !deadline.has_passed() {
            std::thread::yield_now();
            continue;
        }
        let prepared = waker.prepare();
        if is_done(true)? {
            break;
        }
        deadline.check(awaited)?;
        notice.post(Vec::new);
        // A sender wakes them ahead of a frame whose work it is waiting for.
        if waker.sleep(prepared, deadline.nap(NAP)) {
            spin_until = Instant::now() + wait::SPIN;
        }
    }
    Ok(())
}
