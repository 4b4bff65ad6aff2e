//! The one thread that looks after shared memory while the program makes no calls.
//!
//! It answers importers at the doors, maps pools' new blocks, unmaps those that their owners have
//! released, drops holds when streams get to their frees, and takes back what dead peers held. It
//! also answers `hipshare ps`. With none of that under way it sleeps without a timeout.

use std::mem::take;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_ipc::{Door, Ledger, TokenKind, Visit};
use hipshare_os::Fd;
use hipshare_os::exit::unless_exiting;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use slotmap::{Key, KeyData};

use super::{Remote, RemoteKey};
use crate::error::Context;
use crate::memory::{HeapKey, Locked, Role, Slab};
use crate::{Result, Runtime};

const STACK: usize = 4 << 20;
/// How many things may wait for a quiet moment to be dropped.
const MAX_DROPPED_LATER: usize = 16;
/// How many importers may be connected and silent.
const MAX_VISITS: usize = 512;
/// Marks the data of a door's events. A slot map's key has the lowest bit of its upper half set.
const DOOR: u64 = 1 << 32;
/// The data of the events of `hipshare ps`. No key has a lower half of 0.
const INQUIRY: u64 = 2 << 32;

/// How often the keeper makes its round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    #[default]
    Asleep,
    /// A mapping that nothing uses is waiting to expire.
    Slow,
    /// Memory is waiting for a peer's release or death.
    Steady,
    /// A hold is waiting for a stream, and a peer may be waiting for that.
    Quick,
}

impl Pace {
    fn interval(self) -> Option<Duration> {
        match self {
            Self::Asleep => None,
            Self::Slow => Some(Duration::from_secs(1)),
            Self::Steady => Some(Duration::from_millis(100)),
            Self::Quick => Some(Duration::from_millis(10)),
        }
    }
}

/// What the keeper and the program's threads share, under the memory lock.
#[derive(Default)]
pub(crate) struct Chores {
    pace: Pace,
    /// The quickest pace asked for since the last round. It lasts for one more, so that a program
    /// that keeps asking never has to wake the thread.
    asked: Pace,
    /// Mappings that nothing uses, to be dropped as soon as the keeper wakes.
    to_unmap: Vec<Box<dyn Send>>,
    /// What may block when it is dropped.
    to_drop: Vec<Box<dyn Send>>,
}

pub(crate) struct Keeper {
    epoll: Fd,
    alarm: Fd,
}

impl Keeper {
    fn new() -> Result<Self> {
        let epoll = Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).to("create an epoll instance")?;
        let alarm = Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .to("create an eventfd")?;
        let keeper = Self { epoll, alarm };
        keeper.watch(&keeper.alarm, 0)?;
        Ok(keeper)
    }

    fn watch(&self, source: impl AsFd, data: u64) -> Result<()> {
        let edges = EventFlags::IN | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll, source, EventData::new_u64(data), edges).to("watch a socket")
    }

    pub(super) fn watch_door(&self, heap: HeapKey, door: &Door) -> Result<()> {
        self.watch(door.listener(), heap.data().as_ffi())
    }

    pub(super) fn watch_remote(&self, remote: RemoteKey, socket: &Fd) -> Result<()> {
        self.watch(socket, remote.data().as_ffi() & !DOOR)
    }

    /// Watches the socket at which `hipshare ps` asks, or a connection to it.
    pub(crate) fn watch_inquiries(&self, socket: impl AsFd) -> Result<()> {
        let edges = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, socket, EventData::new_u64(INQUIRY), edges).to("watch a socket")
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// Stops watching a socket that other descriptors may keep open.
    pub(super) fn forget(&self, socket: &Fd) {
        let _ = epoll::delete(&self.epoll, socket);
    }
}

impl Locked {
    /// The keeper, for work that may call the driver. By now the driver has set its own exit handlers.
    pub(super) fn keeper(&mut self) -> Result<&'static Keeper> {
        hipshare_os::exit::watch();
        self.idle_keeper()
    }

    /// The keeper, which is started on first use.
    pub(crate) fn idle_keeper(&mut self) -> Result<&'static Keeper> {
        let runtime = self.runtime;
        if let Some(keeper) = runtime.keeper.get() {
            return Ok(keeper);
        }
        let keeper = Keeper::new()?;
        let body = move || Rounds::new(runtime).run();
        hipshare_os::thread::spawn("hipshare-keeper", STACK, body).to("start a thread")?;
        Ok(runtime.keeper.get_or_init(|| keeper))
    }

    /// Has the keeper make its rounds at least at this pace.
    #[inline]
    pub(crate) fn rouse_keeper(&mut self, pace: Pace) {
        self.chores.asked = self.chores.asked.max(pace);
        // Without the thread, the next synchronisation or allocation does the same work.
        if pace > self.chores.pace
            && let Ok(keeper) = self.keeper()
        {
            self.chores.pace = pace;
            keeper.wake();
        }
    }

    /// Leaves mappings to the keeper, if these are the last references once the lock is released and
    /// what has been discarded is gone. Unmapping interrupts every core that the process has run on.
    pub(super) fn unmap_soon(&mut self, slabs: Vec<Arc<Slab>>, ledger: Arc<Ledger>) {
        struct Handover(&'static Runtime, Option<(Vec<Arc<Slab>>, Arc<Ledger>)>);

        impl Drop for Handover {
            fn drop(&mut self) {
                let (Some(keeper), Some((slabs, ledger))) = (self.0.keeper.get(), self.1.take()) else {
                    return;
                };
                let mappings = Box::new((slabs, Arc::into_inner(ledger).map(Ledger::into_mapping)));
                self.0.memory().chores.to_unmap.push(mappings);
                keeper.wake();
            }
        }
        let handover = Handover(self.runtime, Some((slabs, ledger)));
        self.discard(handover);
    }

    /// Discards the mappings that were left to the keeper. True if there were any.
    pub(super) fn unmap_now(&mut self) -> bool {
        let mappings = take(&mut self.chores.to_unmap);
        let any = !mappings.is_empty();
        mappings.into_iter().for_each(|mapping| self.discard(mapping));
        any
    }
}

impl Runtime {
    /// Has the keeper drop something whose driver calls wait for blocked streams, at a quiet moment.
    pub(crate) fn drop_later(&'static self, thing: impl Send + 'static) {
        let mut memory = self.memory();
        memory.chores.to_drop.push(Box::new(thing));
        memory.rouse_keeper(Pace::Steady);
    }
}

/// The keeper thread's own state.
struct Rounds {
    runtime: &'static Runtime,
    keeper: &'static Keeper,
    last: Instant,
    visits: Vec<(HeapKey, Visit)>,
    /// Doors at which importers may be waiting.
    knocked: Vec<HeapKey>,
    /// Whether `hipshare ps` may be waiting.
    inquired: bool,
}

impl Rounds {
    fn new(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            keeper: runtime.keeper.wait(),
            last: Instant::now(),
            visits: Vec::new(),
            knocked: Vec::new(),
            inquired: false,
        }
    }

    fn run(mut self) {
        let mut events = Vec::with_capacity(64);
        loop {
            // A bug in one round must not leave importers unanswered for good.
            let _ = catch_unwind(AssertUnwindSafe(|| self.wait_and_work(&mut events)));
        }
    }

    fn wait_and_work(&mut self, events: &mut Vec<epoll::Event>) {
        let interval = self.runtime.memory().chores.pace.interval();
        let timeout = interval
            .and_then(|interval| Timespec::try_from(interval.saturating_sub(self.last.elapsed())).ok());
        events.clear();
        match epoll::wait(&self.keeper.epoll, spare_capacity(events), timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            // The program has closed our descriptor.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
        if interval.is_none() {
            self.last = Instant::now();
        }
        for event in events.iter() {
            let (data, flags) = (event.data.u64(), event.flags);
            match data {
                0 => _ = rustix::io::read(&self.keeper.alarm, &mut [0; 8]),
                INQUIRY => self.inquired = true,
                _ if data & DOOR != 0 => self.knocked.push(KeyData::from_ffi(data).into()),
                _ => unless_exiting(|| {
                    self.hear(
                        KeyData::from_ffi(data).into(),
                        flags.intersects(EventFlags::HUP | EventFlags::RDHUP),
                    )
                }),
            }
        }
        self.serve();
        unless_exiting(|| _ = self.runtime.memory().unmap_now());
        if interval.is_some_and(|interval| self.last.elapsed() >= interval) {
            unless_exiting(|| self.round());
            self.last = Instant::now();
        }
        if take(&mut self.inquired) && self.runtime.serve_inquiries() {
            self.inquired = true;
            self.keeper.wake();
        }
    }

    /// Acts on news from the owner of a remote heap. A pool stays importable after its owner's death.
    fn hear(&self, key: RemoteKey, hung_up: bool) {
        let mut memory = self.runtime.memory();
        match memory.remotes.get(key) {
            Some(remote) if hung_up && remote.kind != TokenKind::Pool => memory.close_remote(key),
            Some(_) => memory.prune(key),
            None => {}
        }
        let wanted = memory.remotes.get_mut(key).filter(|_| !hung_up).and_then(Remote::pool_of_interest);
        drop(memory);
        wanted.inspect(|&pool| self.runtime.map_ahead(pool));
    }

    /// Lets importers in, and answers those that have asked. What fails is tried again.
    fn serve(&mut self) {
        if self.knocked.is_empty() && self.visits.is_empty() {
            return;
        }
        let mut memory = self.runtime.memory();
        let answered = |(key, visit): (HeapKey, Visit)| {
            match (memory.heaps.get(key), visit.request()) {
                (Some(_), Ok(None)) if !visit.is_overdue() => return Some((key, visit)),
                (Some(heap), Ok(Some((index, secret)))) => heap.answer(self.runtime, visit, index, secret),
                _ => visit.refuse(),
            }
            None
        };
        self.visits = take(&mut self.visits).into_iter().filter_map(answered).collect();
        self.knocked.sort_unstable();
        self.knocked.dedup();
        self.knocked.retain(|&key| {
            let Some(door) = memory.heaps.get(key).and_then(|heap| heap.door()) else { return false };
            for _ in self.visits.len()..MAX_VISITS {
                match door.accept() {
                    Ok(Some(visit)) => {
                        let waiting = answered((key, visit));
                        self.visits.extend(
                            waiting.filter(|(_, visit)| self.keeper.watch(visit.socket(), 0).is_ok()),
                        );
                    }
                    Ok(None) => return false,
                    Err(_) => break,
                }
            }
            true
        });
        if !(self.knocked.is_empty() && self.visits.is_empty()) {
            memory.rouse_keeper(if self.knocked.is_empty() { Pace::Slow } else { Pace::Quick });
        }
    }

    fn round(&self) {
        let runtime = self.runtime;
        let heaps: Vec<(HeapKey, bool, usize)> = {
            let memory = runtime.memory();
            let listed = memory.unsettled.iter().filter_map(|&key| Some((key, memory.heaps.get(key)?)));
            listed.map(|(key, heap)| (key, heap.role != Role::Pool, heap.awaited_from_peers())).collect()
        };
        runtime.poll_streams(|key| heaps.iter().any(|&(listed, sheds, _)| listed == key && sheds));
        runtime.evict_dead_peers();
        let quiet = || {
            runtime
                .streams
                .iter()
                .all(|stream| stream.unfinished().is_none() || stream.is_idle().unwrap_or(true))
        };
        let waiting = runtime.memory().chores.to_drop.len();
        if waiting > MAX_DROPPED_LATER || waiting > 0 && quiet() {
            let things = take(&mut runtime.memory().chores.to_drop);
            drop(things);
        }

        let mut memory = runtime.memory();
        memory.collect();
        // A pool sheds when the program synchronises, and also when peers let go behind its back.
        let returned = |key, now| heaps.iter().any(|&(listed, _, before)| listed == key && now < before);
        memory.shed(|key, heap| heap.role != Role::Pool || returned(key, heap.awaited_from_peers()));
        let owes_notice =
            |heap: &crate::memory::Heap| heap.outlet.as_ref().is_some_and(|outlet| outlet.owes_notice);
        memory.heaps.values_mut().filter(|heap| owes_notice(heap)).for_each(|heap| heap.give_notice(runtime));
        let lingering = memory.expire_remotes();
        let under_way = memory.heaps.values().any(|heap| {
            heap.awaited_from_peers() > 0
                || owes_notice(heap)
                || heap.role != Role::Pool && heap.busy_lanes().next().is_some()
        });
        let needed = match () {
            () if !memory.pinned.is_empty() => Pace::Quick,
            () if under_way || !memory.chores.to_drop.is_empty() => Pace::Steady,
            () if lingering => Pace::Slow,
            () => Pace::Asleep,
        };
        memory.chores.pace = needed.max(take(&mut memory.chores.asked));
    }
}
