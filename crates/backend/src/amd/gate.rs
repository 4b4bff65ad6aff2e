//! Waits in the runtime's own streams, which only those that other libraries use too ever get.
//!
//! Such a wait is a kernel that spins. It stalls every stream that shares its hardware queue, and so whatever
//! waits for all streams. So the closed gates are counted, and those calls keep clear of them.
//!
//! It may be waiting for work that a private queue still holds back, which it must then not stall. Private streams have
//! hardware queues of their own. But the copies behind a gate stall the copy engines (7.2), which all share. So no gate
//! closes while a copy is held back, and while one is closed, private queues copy on yet other hardware queues.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use hipshare_os::exit;
use hipshare_os::sync::{Mutex, MutexGuard};

use super::stream::{Stream, poll};
use super::sys::{Driver, Handle};
use super::{foreign, host, private};
use crate::{HostKind, Result};

/// Priorities, for each of which the runtime has other hardware queues. The usual one is 0.
pub(super) const PRIVATE: i32 = -1;
pub(super) const ERRANDS: i32 = 1;

static CLOSED: AtomicUsize = AtomicUsize::new(0);
/// A word only ever rises, so a gate that is open stays so when its word closes the next.
static SPARE_WORDS: Mutex<Vec<&'static AtomicU64>> = Mutex::new(Vec::new());
static CLOSING: Mutex<()> = Mutex::new(());

/// Whether a stream of the runtime's may be stalled.
#[inline]
pub(super) fn any_is_closed() -> bool {
    CLOSED.load(SeqCst) > 0
}

/// While one thread has this, no other closes a gate.
pub(super) struct Turn(#[expect(dead_code, reason = "it is held")] MutexGuard<'static, ()>);

pub(super) fn take_turn() -> Turn {
    Turn(CLOSING.lock())
}

/// Holds a stream's later work back until it is dropped.
pub(super) struct Gate {
    word: &'static AtomicU64,
    is_due: bool,
}

impl Gate {
    /// The turn in which a gate may be closed on this stream. What it is to wait for may depend on any earlier work.
    pub fn await_turn(stream: Stream) -> Turn {
        // SAFETY: the stream is live, and the runtime writes one integer.
        let ask = |driver: &Driver, out| unsafe { (driver.hipStreamGetPriority)(stream.handle, out) };
        private::await_held_work(stream.handle != Handle::NULL && stream.gpu.fetch("", ask).ok() != Some(0));
        loop {
            let turn = take_turn();
            let Some(pending) = foreign::pending_wait(stream.gpu) else { return turn };
            drop(turn);
            let _ = pending.wait();
        }
    }

    /// Says that what it waited for is done. Without this it stays closed during an exit, which fails jobs.
    pub fn open(mut self) {
        self.is_due = true;
    }

    pub fn close(stream: Stream, _: &Turn) -> Result<Self> {
        const AT_LEAST: u32 = 0;
        let word = take_word(stream)?;
        CLOSED.fetch_add(1, SeqCst);
        let gate = Self { word, is_due: false };
        // SAFETY: the word is pinned for good.
        let status = stream.call(|driver, stream| unsafe {
            (driver.hipStreamWaitValue64)(
                stream,
                word.as_ptr().addr(),
                word.load(Relaxed) + 1,
                AT_LEAST,
                u64::MAX,
            )
        });
        status.check("make a stream wait")?;
        // The kernels after it must not read lines that were cached before.
        stream.mark().map(|_| gate)
    }
}

/// What waits for the work so far on a stream that other libraries use. An event would not do for later: a query of it reads
/// the stream, which may have gone (6.3 and 6.4), and fails if that is being captured (6.3 to 7.2).
pub(super) fn watch(theirs: Stream) -> Result<impl FnOnce(Stream) -> Result<()> + Send> {
    let word = take_word(theirs)?;
    let value = word.load(Relaxed) + 1;
    // SAFETY: the word is pinned for good.
    let write = |driver: &Driver, stream| unsafe {
        (driver.hipStreamWriteValue64)(stream, word.as_ptr().addr(), value, 0)
    };
    theirs.call(write).check("follow another library's stream")?;
    Ok(move |own: Stream| {
        // The question fails if the device has. During an exit, other libraries' destructors wait for all streams.
        let ask = || own.is_idle().or_else(|error| if exit::has_begun() { Ok(false) } else { Err(error) });
        poll(|| ask().map(|_| word.load(SeqCst) == value))?;
        SPARE_WORDS.lock().push(word);
        Ok(())
    })
}

fn take_word(stream: Stream) -> Result<&'static AtomicU64> {
    const PAGE: usize = 4096;
    let mut spare = SPARE_WORDS.lock();
    if spare.is_empty() {
        let page = host::allocate(stream.gpu, PAGE, HostKind::Pinned)?;
        // SAFETY: the page is aligned, and is never freed.
        let words = unsafe { std::slice::from_raw_parts(page as *const AtomicU64, PAGE / size_of::<u64>()) };
        words.iter().for_each(|word| word.store(0, Relaxed));
        spare.extend(words);
    }
    Ok(spare.pop().expect("it was filled"))
}

impl Drop for Gate {
    fn drop(&mut self) {
        if !self.is_due && exit::has_begun() {
            return;
        }
        self.word.fetch_add(1, SeqCst);
        CLOSED.fetch_sub(1, SeqCst);
        SPARE_WORDS.lock().push(self.word);
    }
}
