//! The one thread that does chores while the program makes no calls.
//!
//! The parts above, and the tensor layer, each add theirs. With none asked for it sleeps without a timeout. It may
//! block, and none of its driver calls disturbs a capture.

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use hipshare_os::exit::unless_exiting;
use hipshare_os::sync::OnceCell;
use hipshare_os::{Context, Fd};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use crate::Result;
use crate::devices::Devices;

const STACK: usize = 4 << 20;
/// The keys that are the reclaimer's own.
const ALARM: u64 = 0;
const HANG_UP: u64 = 1;
const NEVER: u64 = u64::MAX;
const AFTER_A_PANIC: u64 = 1000;

type Work = Box<dyn Fn() + Send + Sync>;
/// Takes a socket's key, and whether it has hung up.
type Listener = Box<dyn Fn(u64, bool) + Send + Sync>;

/// The thread, which starts when it is first needed, and what it does.
pub struct Reclaimer {
    devices: &'static Devices,
    chores: boxcar::Vec<(&'static Chore, Work)>,
    listener: OnceLock<Listener>,
    poller: OnceCell<Poller>,
}

/// Within how many milliseconds some work is wanted. Work that is not finished asks for itself again.
pub struct Chore(AtomicU64);

impl Default for Chore {
    fn default() -> Self {
        Self(NEVER.into())
    }
}

impl Chore {
    /// Asks for it within this many milliseconds. If that is news, the caller must [wake](Reclaimer::wake) the thread.
    #[inline]
    #[must_use]
    pub fn ask(&self, milliseconds: u64) -> bool {
        self.0.load(SeqCst) > milliseconds && self.0.fetch_min(milliseconds, SeqCst) > milliseconds
    }

    fn within(&self) -> Option<Duration> {
        Some(self.0.load(SeqCst)).filter(|&within| within != NEVER).map(Duration::from_millis)
    }
}

struct Poller {
    epoll: Fd,
    alarm: Fd,
}

impl Poller {
    fn watch(&self, source: impl AsFd, events: EventFlags, key: u64) -> Result<()> {
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(key), events | EventFlags::ET)
            .to("watch a socket")?)
    }
}

impl Reclaimer {
    pub(crate) fn new(devices: &'static Devices) -> Self {
        Self { devices, chores: boxcar::Vec::new(), listener: OnceLock::new(), poller: OnceCell::default() }
    }

    /// Has `work` done when `chore` asks for that, and when any watched socket hangs up.
    pub fn add(&self, chore: &'static Chore, work: impl Fn() + Send + Sync + 'static) {
        self.chores.push((chore, Box::new(work)));
    }

    /// Starts the thread. By now the driver has set its own exit handlers.
    pub(crate) fn start(&'static self) -> Result<()> {
        self.poller().map(drop)
    }

    fn poller(&'static self) -> Result<&'static Poller> {
        self.poller.get_or_try_init(|| {
            hipshare_os::exit::watch();
            let epoll =
                Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).to("create an epoll instance")?;
            let alarm = Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
                .to("create an eventfd")?;
            let poller = Poller { epoll, alarm };
            poller.watch(&poller.alarm, EventFlags::IN, ALARM)?;
            hipshare_os::thread::spawn("hipshare-reclaim", STACK, || self.run()).to("start a thread")?;
            Ok(poller)
        })
    }

    /// Tells the thread that a chore has been asked for. If it cannot start, the next to ask tries again, and
    /// meanwhile the program's own calls do what they need.
    pub fn wake(&'static self, chore: &Chore) {
        match self.poller() {
            Ok(poller) => _ = rustix::io::write(&poller.alarm, &1u64.to_ne_bytes()),
            Err(_) => chore.0.store(NEVER, SeqCst),
        }
    }

    /// Sets who is told when a socket of [`Self::watch`] stirs.
    pub(crate) fn set_listener(&self, listener: impl Fn(u64, bool) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    /// Listens to a socket, under a key above 1.
    pub(crate) fn watch(&'static self, socket: &Fd, key: u64) -> Result<()> {
        self.poller()?.watch(socket, EventFlags::IN | EventFlags::RDHUP, key)
    }

    /// Has the chores done when the other end of a socket is closed.
    pub fn watch_for_hang_up(&'static self, socket: impl AsFd) -> Result<()> {
        self.poller()?.watch(socket, EventFlags::RDHUP, HANG_UP)
    }

    /// Stops watching a socket that other descriptors may keep open.
    pub(crate) fn forget(&self, socket: &Fd) {
        if let Some(poller) = self.poller.get() {
            let _ = epoll::delete(&poller.epoll, socket);
        }
    }

    fn run(&self) {
        let _relaxed = self.devices.beside_captures();
        // For each chore, when the thread saw that it had been asked for.
        let mut asked: Vec<Option<Instant>> = Vec::new();
        let mut events = Vec::with_capacity(64);
        loop {
            asked.resize(self.chores.count(), None);
            let left = |chore: &Chore, asked: &mut Option<Instant>| {
                chore
                    .within()
                    .map(|within| within.saturating_sub(asked.get_or_insert_with(Instant::now).elapsed()))
            };
            let timeout = self
                .chores
                .iter()
                .zip(&mut asked)
                .filter_map(|((_, (chore, _)), asked)| left(chore, asked))
                .min();
            let any_hung_up = self.listen(&mut events, timeout);
            for ((_, (chore, work)), asked) in self.chores.iter().zip(&mut asked) {
                if any_hung_up || left(chore, asked).is_some_and(|left| left.is_zero()) {
                    *asked = None;
                    chore.0.store(NEVER, SeqCst);
                    // A bug in one round must not pin memory for good.
                    if !attempt(work) {
                        let _ = chore.ask(AFTER_A_PANIC);
                    }
                }
            }
        }
    }

    /// Waits for the alarm or the sockets, and passes their news on. True if one has hung up.
    fn listen(&self, events: &mut Vec<epoll::Event>, timeout: Option<Duration>) -> bool {
        let (poller, timeout) =
            (self.poller.wait(), timeout.and_then(|timeout| Timespec::try_from(timeout).ok()));
        events.clear();
        match epoll::wait(&poller.epoll, spare_capacity(events), timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            // The program has closed our descriptor.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
        let mut any_hung_up = false;
        for &epoll::Event { data, flags } in events.iter() {
            let hung_up = flags.intersects(EventFlags::HUP | EventFlags::RDHUP);
            any_hung_up |= hung_up;
            match data.u64() {
                ALARM => _ = rustix::io::read(&poller.alarm, &mut [0; 8]),
                HANG_UP => {}
                key => _ = attempt(|| self.listener.wait()(key, hung_up)),
            }
        }
        any_hung_up
    }
}

/// False if `work` has panicked.
fn attempt(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(|| unless_exiting(work))).is_ok()
}
