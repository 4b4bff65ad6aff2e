//! The sender's side: its shared words, and its pins.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use hipshare_ipc::link::Link;
use hipshare_ipc::{HeapId, Reply};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::{Mutex, OnceCell};
use hipshare_os::{Context, Fd, Mapping, fail_point, memfd, sabotaged};
use hipshare_runtime::backend::Command;
use hipshare_runtime::report::{Amount, Notice};

use super::{COUNTERS, Mark, OUTBOX_BYTES, OutboxKey, PINS};
use crate::process::runtime;
use crate::retained::Retained;
use crate::stream::Queue;
use crate::wire::Response;
use crate::{Buffer, Device, Error, Result, buffer, chores, endpoint, exit, imports};

pub(super) const DEFAULT_PIN_TIME: Duration = Duration::from_secs(300);
/// Up to this many pins are all looked at on the program's own calls; of more, only the oldest.
const FEW_PINS: usize = 64;
/// While a pin is this young, the rounds are frequent.
const YOUNG: Duration = Duration::from_secs(1);

static OUTBOX: PerProcess<OnceCell<Outbox>> = PerProcess::new();

pub(super) struct Outbox {
    pub(super) key: OutboxKey,
    pub(super) words: Mapping,
    pub(super) file: Fd,
    /// Receivers get the second end, which hangs up when this process ends.
    lifeline: (Link, Link),
    /// Where devices reach the counters.
    registered: OnceCell<usize>,
    /// The last value that was queued for each counter.
    counts: Mutex<BTreeMap<usize, u64>>,
    pins: Mutex<Pins>,
    pin_time: Duration,
    _notice: Notice,
}

#[derive(Default)]
struct Pins {
    /// Oldest first.
    live: VecDeque<Pin>,
    vacant: Vec<usize>,
    /// How many words have ever been given out.
    used: usize,
    serial: u64,
}

pub(super) struct Pin {
    pub(super) mark: Mark,
    /// Shows when the work on the buffer is done.
    pub(super) ready: Mark,
    since: Instant,
    /// Whether its time runs only from this process's exit.
    is_lasting: bool,
    pub(super) retained: Retained,
}

/// This process's outbox, which opens on first use.
pub(super) fn get() -> Result<&'static Outbox> {
    let runtime = runtime()?;
    OUTBOX.get_or_try_init(|| {
        let id = u32::from_ne_bytes(hipshare_os::random().to("name a sender")?);
        let secret = hipshare_os::random().to("make a secret")?;
        let file = memfd::create("hipshare-outbox", OUTBOX_BYTES).to("create shared memory")?;
        Ok(Outbox {
            key: OutboxKey { number: endpoint::get()?.number, id, secret },
            words: Mapping::shared(&file, OUTBOX_BYTES).to("map shared memory")?,
            file,
            lifeline: Link::pair()?,
            registered: OnceCell::default(),
            counts: Mutex::default(),
            pins: Mutex::default(),
            pin_time: read_pin_time()?,
            _notice: runtime
                .reporter
                .post(|report| report.memory.unopened = own().map(Outbox::unopened).unwrap_or_default()),
        })
    })
}

/// This process's outbox, if it has opened.
pub(super) fn own() -> Option<&'static Outbox> {
    OUTBOX.get()
}

fn read_pin_time() -> Result<Duration> {
    let Some(text) = hipshare_runtime::variable("HIPSHARE_PIN_SECONDS") else { return Ok(DEFAULT_PIN_TIME) };
    let time = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| {
        error!(Invalid, "HIPSHARE_PIN_SECONDS={text:?} is not a time; write it like 600 or 0.5")
    })
}

/// The file of this process's outbox, in which a channel's subscribers see its work end.
pub(crate) fn outbox_file() -> Result<&'static Fd> {
    Ok(&get()?.file)
}

/// For how long this process keeps what nobody has come for.
pub(crate) fn pin_time() -> Result<Duration> {
    Ok(get()?.pin_time)
}

/// The counters that show when the work on these buffers so far is done. None if it is.
pub(crate) fn mark_work<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> Result<Vec<Mark>> {
    let (outbox, busy) = (get()?, buffer::busy_streams(buffers, true)?);
    busy.into_iter().map(|(device, busy)| outbox.mark(device, &busy)).collect()
}

/// Whether the work of this process's own marks is done.
pub(crate) fn have_been_reached(marks: &[Mark]) -> bool {
    own().is_none_or(|outbox| marks.iter().all(|mark| mark.is_reached(outbox.counters())))
}

/// Gives a visitor who knows the secret the outbox, and what this process still has of the heap that it asks for.
pub(crate) fn answer(link: &Link, secret: [u8; 16], heap: HeapId) -> hipshare_ipc::Result<Reply> {
    let is_meant = |outbox: &&Outbox| u128::from_ne_bytes(secret) == u128::from_ne_bytes(outbox.key.secret);
    let outbox = own().filter(is_meant).ok_or(hipshare_ipc::Error::Unreachable)?;
    let pools = imports::descriptors(heap).map_err(Error::for_peer)?;
    let descriptors: Vec<_> = outbox.descriptors().into_iter().chain(pools.iter().map(AsFd::as_fd)).collect();
    fail_point("outbox.answering");
    link.send(&Response::Outbox.encode(), &descriptors).map(|_| Reply::Sent)
}

impl Outbox {
    /// What every response starts with.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.file.as_fd(), self.lifeline.1.as_fd()]
    }

    pub(super) fn counters(&self) -> &[AtomicU64] {
        &self.words.words()[..COUNTERS]
    }

    /// Takes out the pins that are unopened, and says for how long the youngest lasts.
    pub(super) fn hand_over_pins(&self) -> (Vec<Pin>, Duration) {
        let mut pins = self.pins.lock();
        let age = |pin: &Pin| if pin.is_lasting { Duration::ZERO } else { pin.since.elapsed() };
        let is_wanted = |pin: &Pin| !self.is_opened(pin) && age(pin) < self.pin_time;
        let (unopened, over): (Vec<_>, Vec<_>) = pins.live.drain(..).partition(is_wanted);
        pins.live = over.into();
        let left = unopened.iter().map(|pin| self.pin_time.saturating_sub(age(pin))).max();
        (unopened, left.unwrap_or_default())
    }

    /// Has a stream raise its counter when the `busy` ones have done what they have now.
    pub(super) fn mark(&self, device: Device, busy: &[Queue]) -> Result<Mark> {
        let runtime = runtime()?;
        let queue = match *busy {
            [] => return Ok(Mark::default()),
            [only] => only,
            _ => device.tail()?,
        };
        busy.iter().try_for_each(|other| runtime.streams.follow(queue, other))?;
        let counters = self.registered.get_or_try_init(|| {
            // SAFETY: the outbox's words stay mapped for good.
            unsafe { runtime.backend().register_host(queue.device(), self.words.address(), COUNTERS * 8) }
        })?;
        // Held while the write is queued, so that one stream's values rise in order.
        let mut counts = self.counts.lock();
        let index = queue.number();
        ensure!(
            index < COUNTERS,
            OutOfMemory,
            "work on a tensor must be on one of a process's first {COUNTERS} streams"
        );
        let count = counts.entry(index).or_default();
        *count += 1;
        // SAFETY: the counter is one of the registered words.
        unsafe { runtime.streams.submit(queue, Command::WriteCounter(counters + index * 8, *count)) }?;
        Ok(Mark { index, value: *count })
    }

    /// Keeps `buffer` until the returned word is raised, or the pin's time is up.
    pub(super) fn pin(&self, buffer: Buffer, ready: Mark, is_lasting: bool) -> Result<Mark> {
        exit::watch();
        self.end_pins(false);
        let retained = Retained::new(buffer);
        let mut pins = self.pins.lock();
        let index = pins.vacant.pop().unwrap_or(pins.used);
        ensure!(
            index < PINS,
            OutOfMemory,
            "{PINS} tensors have been sent and not opened, which is the limit; publish many tensors as a set"
        );
        (pins.serial, pins.used) = (pins.serial + 1, pins.used.max(index + 1));
        let mark = Mark { index, value: pins.serial };
        pins.live.push_back(Pin { mark, ready, since: Instant::now(), is_lasting, retained });
        drop(pins);
        chores::rouse(chores::SOON);
        Ok(mark)
    }

    #[inline]
    fn is_opened(&self, pin: &Pin) -> bool {
        pin.mark.is_reached(&self.words.words()[COUNTERS..])
    }

    /// What the pins keep, read a few at a time. A buffer counts as often as it was sent.
    fn unopened(&self) -> Amount {
        let (mut unopened, mut serial) = (Amount::default(), 0);
        let last = self.pins.lock().serial;
        while serial < last {
            let pins = self.pins.lock();
            let first = pins.live.partition_point(|pin| pin.mark.value <= serial);
            serial = last;
            for pin in pins.live.range(first..).take(FEW_PINS) {
                serial = pin.mark.value;
                if !self.is_opened(pin) {
                    unopened.add(pin.retained.size);
                }
            }
        }
        unopened
    }

    /// Ends the pins that have been opened; if `thorough`, all of those and the expired.
    fn end_pins(&self, thorough: bool) {
        let mut pins = self.pins.lock();
        let expired_before = thorough.then(Instant::now).and_then(|now| now.checked_sub(self.pin_time));
        let has_expired = |pin: &Pin| !pin.is_lasting && expired_before.is_some_and(|time| pin.since <= time);
        let is_over = |pin: &Pin| self.is_opened(pin) || has_expired(pin) || sabotaged("end-pins-early");
        let count = pins.live.iter().take_while(|pin| is_over(pin)).count();
        let mut over: Vec<_> = pins.live.drain(..count).collect();
        if (thorough || pins.live.len() <= FEW_PINS) && pins.live.iter().any(is_over) {
            let more: VecDeque<_>;
            (more, pins.live) = std::mem::take(&mut pins.live).into_iter().partition(is_over);
            over.extend(more);
        }
        pins.vacant.extend(over.iter().map(|pin| pin.mark.index));
        drop((pins, over));
    }
}

/// Ends the pins that have been opened, as far as a quick look finds them.
#[inline]
pub(crate) fn end_opened_pins() {
    if let Some(outbox) = own() {
        outbox.end_pins(false);
    }
}

/// Ends every pin that has been opened or has expired.
pub(crate) fn end_finished_pins() {
    if let Some(outbox) = own() {
        outbox.end_pins(true);
    }
}

/// Asks for another round while there are pins.
pub(super) fn tidy() {
    if let Some(youngest) = own().and_then(|outbox| Some(outbox.pins.lock().live.back()?.since)) {
        chores::rouse(if youngest.elapsed() < YOUNG { chores::SOON } else { chores::LATER });
    }
}
