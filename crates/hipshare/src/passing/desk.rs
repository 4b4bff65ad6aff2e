//! The sender's side: its shared words, its pins, and the socket at which it hands out pools.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use hipshare_ipc::link::Link;
use hipshare_os::Fd;
use hipshare_runtime::report::{Amount, Notice};
use parking_lot::Mutex;

use super::{COUNTERS, DeskKey, Mark, PINS};
use crate::clerk::{self, Booth};
use crate::error::{Context, Lift};
use crate::process::{Lazy, runtime};
use crate::users::User;
use crate::wire::Reader;
use crate::words::Words;
use crate::{Buffer, Pool, Result, janitor};

const DEFAULT_PIN_TIME: Duration = Duration::from_secs(300);
/// Up to this many pins are all looked at on the program's own calls; of more, only the oldest.
const FEW_PINS: usize = 64;
/// While a pin is this young, the janitor looks often.
const YOUNG: Duration = Duration::from_secs(1);

static DESK: Lazy<Desk> = Lazy::new();

pub(super) struct Desk {
    pub(super) key: DeskKey,
    pub(super) words: Words,
    file: Fd,
    /// Receivers get the second end, which hangs up when this process ends.
    lifeline: (Link, Link),
    /// Where devices reach the counters.
    registered: Lazy<usize>,
    /// The last value that was queued for each counter.
    counts: Mutex<BTreeMap<usize, u64>>,
    pins: Mutex<Pins>,
    pin_time: Duration,
    _booth: Booth,
    _notice: Notice,
}

#[derive(Default)]
struct Pins {
    /// Oldest first.
    live: VecDeque<Pin>,
    vacant: Vec<usize>,
    serial: u64,
}

struct Pin {
    mark: Mark,
    since: Instant,
    buffer: Buffer,
}

/// This process's desk, which opens on first use.
pub(super) fn get() -> Result<&'static Desk> {
    let runtime = runtime()?;
    DESK.get_or_make(|| {
        let id = u64::from_ne_bytes(hipshare_os::random().to("name a socket")?);
        let key = DeskKey { id, secret: hipshare_os::random().to("make a secret")? };
        let (words, file) = Words::create("hipshare-desk", COUNTERS + PINS)?;
        Ok(Desk {
            key,
            words,
            file,
            lifeline: Link::pair().lift()?,
            registered: Lazy::new(),
            counts: Mutex::default(),
            pins: Mutex::default(),
            pin_time: read_pin_time()?,
            _booth: Booth::open(&key.socket(), |link, request| {
                own().map_or(Ok(()), |desk| desk.answer(link, request))
            })?,
            _notice: runtime
                .post(|report| report.memory.unopened = own().map(Desk::unopened).unwrap_or_default()),
        })
    })
}

/// This process's desk, if it has opened.
pub(super) fn own() -> Option<&'static Desk> {
    DESK.get()
}

fn read_pin_time() -> Result<Duration> {
    let Some(text) = hipshare_runtime::variable("HIPSHARE_PIN_SECONDS") else { return Ok(DEFAULT_PIN_TIME) };
    let time = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| {
        error!(Invalid, "HIPSHARE_PIN_SECONDS={text:?} is not a time; write it like 600 or 0.5")
    })
}

/// How long memory is kept for a receiver that does not come.
pub(crate) fn pin_time() -> Duration {
    own().map_or(DEFAULT_PIN_TIME, |desk| desk.pin_time)
}

impl Desk {
    /// Gives a visitor who knows the secret the desk, and the pool that it asks for if we still have it.
    fn answer(&self, link: &Link, mut request: Reader<'_>) -> Result<()> {
        if u128::from_ne_bytes(request.array()?) != u128::from_ne_bytes(self.key.secret) {
            return Ok(());
        }
        let pool = Pool::find(request.number()?).map(|pool| pool.descriptor()).transpose()?;
        let mut descriptors = vec![self.file.as_fd(), self.lifeline.1.as_fd()];
        descriptors.extend(pool.as_ref().map(Fd::as_fd));
        // The pool's last buffer may have gone while we had it.
        janitor::rouse(janitor::LATER);
        clerk::grant(link, [0; 2], &descriptors)
    }

    /// Has a stream raise its counter when the work on `buffer` so far is done, unless it is done.
    pub(super) fn mark_work(&self, buffer: &Buffer) -> Result<Mark> {
        let runtime = runtime()?;
        let busy = buffer.ahead_of(User::Anyone, true)?;
        let queue = match busy[..] {
            [] => return Ok(Mark::default()),
            [only] => only,
            _ => buffer.device().tail()?,
        };
        busy.iter().try_for_each(|other| runtime.follow_stream(queue, other)).lift()?;
        let counters = self.registered.get_or_make(|| {
            // SAFETY: the desk's words stay mapped for good.
            unsafe {
                runtime.backend().register_host(queue.device(), self.words.as_ptr() as usize, COUNTERS * 8)
            }
            .lift()
        })?;
        // Held while the write is queued, so that one stream's values rise in order.
        let mut counts = self.counts.lock();
        let index = queue.number() % COUNTERS;
        let count = counts.entry(index).or_default();
        *count += 1;
        // SAFETY: the counter is one of the registered words.
        unsafe { runtime.write_counter(queue, counters + index * 8, *count) }.lift()?;
        Ok(Mark { index, value: *count })
    }

    /// Keeps `buffer` until the returned word is raised, or the pin's time is up.
    pub(super) fn pin(&self, buffer: Buffer) -> Result<Mark> {
        self.end_pins(false);
        let mut pins = self.pins.lock();
        let index = pins.vacant.pop().unwrap_or(pins.live.len());
        ensure!(
            index < PINS,
            OutOfMemory,
            "{PINS} tensors have been sent and not opened, which is the limit; publish many tensors as a set"
        );
        pins.serial += 1;
        let mark = Mark { index, value: pins.serial };
        pins.live.push_back(Pin { mark, since: Instant::now(), buffer });
        drop(pins);
        janitor::rouse(janitor::SOON);
        Ok(mark)
    }

    #[inline]
    fn is_opened(&self, pin: &Pin) -> bool {
        self.words[COUNTERS + pin.mark.index].load(Acquire) >= pin.mark.value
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
                    unopened.add(pin.buffer.size);
                }
            }
        }
        unopened
    }

    /// Ends the pins that have been opened; if `thorough`, all of those and the expired.
    fn end_pins(&self, thorough: bool) {
        let mut pins = self.pins.lock();
        let expired_before = thorough.then(Instant::now).and_then(|now| now.checked_sub(self.pin_time));
        let is_over = |pin: &Pin| self.is_opened(pin) || expired_before.is_some_and(|time| pin.since <= time);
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
    own().inspect(|desk| desk.end_pins(false));
}

/// Ends every pin that has been opened or has expired.
pub(crate) fn end_finished_pins() {
    own().inspect(|desk| desk.end_pins(true));
}

/// Asks for another round while there are pins.
pub(super) fn tidy() {
    if let Some(youngest) = own().and_then(|desk| Some(desk.pins.lock().live.back()?.since)) {
        janitor::rouse(if youngest.elapsed() < YOUNG { janitor::SOON } else { janitor::LATER });
    }
}
