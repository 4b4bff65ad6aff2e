//! The one thread that looks after shared memory while the program makes no calls.
//!
//! It maps pools' new blocks, unmaps those that their owners have released, drops holds when streams get to
//! their frees, takes back what dead peers held, and does the chores of the layer above. With none of that
//! under way it sleeps without a timeout. It may block, and none of its driver calls disturbs a capture.

use std::mem::take;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hipshare_ipc::{Ledger, TokenKind};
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
/// The data of events that are not a remote heap's, whose keys have an upper half.
const ALARM: u64 = 0;
const HANG_UP: u64 = 1;
const NEVER: u64 = u64::MAX;

/// How often the reclaimer makes its round.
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

/// What the reclaimer and the program's threads share, under the memory lock.
#[derive(Default)]
pub(crate) struct Chores {
    pace: Pace,
    /// The quickest pace asked for since the last round. It lasts for one more, so that a program
    /// that keeps asking never has to wake the thread.
    asked: Pace,
    /// Mappings that nothing uses, to be dropped as soon as the reclaimer wakes.
    to_unmap: Vec<Box<dyn Send>>,
    /// What may block when it is dropped.
    to_drop: Vec<Box<dyn Send>>,
}

pub(crate) struct Reclaimer {
    epoll: Fd,
    alarm: Fd,
    /// The chores of the layer above, and within how many milliseconds they are wanted.
    tidy: OnceLock<fn()>,
    tidy_within: AtomicU64,
}

impl Reclaimer {
    fn watch(&self, source: impl AsFd, events: EventFlags, data: u64) -> Result<()> {
        epoll::add(&self.epoll, source, EventData::new_u64(data), events | EventFlags::ET)
            .to("watch a socket")
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }
}

impl Runtime {
    /// The reclaimer, which is started on first use. By then the driver has set its own exit handlers.
    pub(super) fn reclaimer(&'static self) -> Result<&'static Reclaimer> {
        self.reclaimer.get_or_make(|| {
            hipshare_os::exit::watch();
            let epoll =
                Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).to("create an epoll instance")?;
            let alarm = Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
                .to("create an eventfd")?;
            let reclaimer = Reclaimer { epoll, alarm, tidy: OnceLock::new(), tidy_within: NEVER.into() };
            reclaimer.watch(&reclaimer.alarm, EventFlags::IN, ALARM)?;
            let body = move || Rounds::new(self).run();
            hipshare_os::thread::spawn("hipshare-reclaim", STACK, body).to("start a thread")?;
            Ok(reclaimer)
        })
    }

    /// Has the reclaimer listen to the owner of a remote heap.
    pub(super) fn watch_remote(&'static self, remote: RemoteKey, socket: &Fd) -> Result<()> {
        self.reclaimer()?.watch(socket, EventFlags::IN | EventFlags::RDHUP, remote.data().as_ffi())
    }

    /// Stops watching a socket that other descriptors may keep open.
    pub(super) fn forget_socket(&self, socket: &Fd) {
        if let Some(reclaimer) = self.reclaimer.get() {
            let _ = epoll::delete(&reclaimer.epoll, socket);
        }
    }

    /// Has the reclaimer call `tidy` when [`Self::tidy_within`] asks for that, and when a peer has gone.
    pub fn delegate_chores(&'static self, tidy: fn()) -> Result<()> {
        self.reclaimer()?.tidy.get_or_init(|| tidy);
        Ok(())
    }

    /// Asks for the chores to be done within this many milliseconds.
    #[inline]
    pub fn tidy_within(&self, milliseconds: u64) {
        if let Some(reclaimer) = self.reclaimer.get()
            && reclaimer.tidy_within.load(SeqCst) > milliseconds
        {
            reclaimer.tidy_within.fetch_min(milliseconds, SeqCst);
            reclaimer.wake();
        }
    }

    /// Asks for the chores to be done when the other end of a socket is closed.
    pub fn tidy_at_hang_up(&'static self, socket: impl AsFd) -> Result<()> {
        self.reclaimer()?.watch(socket, EventFlags::RDHUP, HANG_UP)
    }
}

impl Locked {
    /// Has the reclaimer make its rounds at least at this pace.
    #[inline]
    pub(crate) fn rouse_reclaimer(&mut self, pace: Pace) {
        self.chores.asked = self.chores.asked.max(pace);
        if pace > self.chores.pace {
            self.chores.pace = pace;
            self.after_unlock(|runtime| match runtime.reclaimer() {
                Ok(reclaimer) => reclaimer.wake(),
                // Without the thread, the next synchronisation or allocation does the same work.
                Err(_) => runtime.memory().chores.pace = Pace::Asleep,
            });
        }
    }

    /// Leaves mappings to the reclaimer, if these are the last references once the lock is released and
    /// what has been discarded is gone. Unmapping interrupts every core that the process has run on.
    pub(super) fn unmap_soon(&mut self, slabs: Vec<Arc<Slab>>, ledger: Arc<Ledger>) {
        self.after_unlock(move |runtime| {
            if let Some(reclaimer) = runtime.reclaimer.get() {
                let mappings = Box::new((slabs, Arc::into_inner(ledger).map(Ledger::into_mapping)));
                runtime.memory().chores.to_unmap.push(mappings);
                reclaimer.wake();
            }
        });
    }

    /// Discards the mappings that were left to the reclaimer. True if there were any.
    pub(super) fn unmap_now(&mut self) -> bool {
        let mappings = take(&mut self.chores.to_unmap);
        let any = !mappings.is_empty();
        mappings.into_iter().for_each(|mapping| self.discard(mapping));
        any
    }
}

impl Runtime {
    /// Has the reclaimer drop something whose driver calls wait for blocked streams, at a quiet moment.
    pub(crate) fn drop_later(&'static self, thing: impl Send + 'static) {
        let mut memory = self.memory();
        memory.chores.to_drop.push(Box::new(thing));
        memory.rouse_reclaimer(Pace::Steady);
    }
}

/// The reclaimer thread's own state.
struct Rounds {
    runtime: &'static Runtime,
    reclaimer: &'static Reclaimer,
    last: Instant,
    /// Since when the chores have been wanted.
    untidy_since: Option<Instant>,
}

impl Rounds {
    fn new(runtime: &'static Runtime) -> Self {
        Self { runtime, reclaimer: runtime.reclaimer.wait(), last: Instant::now(), untidy_since: None }
    }

    fn run(mut self) {
        let (mut events, _relaxed) = (Vec::with_capacity(64), self.runtime.beside_captures());
        loop {
            // A bug in one round must not pin memory for good.
            let _ = catch_unwind(AssertUnwindSafe(|| self.wait_and_work(&mut events)));
        }
    }

    fn until_tidying(&mut self) -> Option<Duration> {
        let within = Some(self.reclaimer.tidy_within.load(SeqCst)).filter(|&within| within != NEVER)?;
        Some(
            Duration::from_millis(within)
                .saturating_sub(self.untidy_since.get_or_insert_with(Instant::now).elapsed()),
        )
    }

    fn wait_and_work(&mut self, events: &mut Vec<epoll::Event>) {
        let interval = self.runtime.memory().chores.pace.interval();
        let until_round = interval.map(|interval| interval.saturating_sub(self.last.elapsed()));
        let timeout = until_round.into_iter().chain(self.until_tidying()).min();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        events.clear();
        match epoll::wait(&self.reclaimer.epoll, spare_capacity(events), timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            // The program has closed our descriptor.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
        if interval.is_none() {
            self.last = Instant::now();
        }
        let mut any_hung_up = false;
        for event in events.iter() {
            let (data, flags) = (event.data.u64(), event.flags);
            let hung_up = flags.intersects(EventFlags::HUP | EventFlags::RDHUP);
            any_hung_up |= hung_up;
            match data {
                ALARM => _ = rustix::io::read(&self.reclaimer.alarm, &mut [0; 8]),
                HANG_UP => {}
                _ => unless_exiting(|| self.hear(KeyData::from_ffi(data).into(), hung_up)),
            }
        }
        unless_exiting(|| _ = self.runtime.memory().unmap_now());
        if interval.is_some_and(|interval| self.last.elapsed() >= interval) {
            unless_exiting(|| self.round());
            self.last = Instant::now();
        }
        if any_hung_up || self.until_tidying().is_some_and(|left| left.is_zero()) {
            self.untidy_since = None;
            self.reclaimer.tidy_within.store(NEVER, SeqCst);
            if let Some(tidy) = self.reclaimer.tidy.get() {
                unless_exiting(tidy);
            }
        }
    }

    /// Acts on news from the owner of a remote heap. A pool stays importable after its owner's death.
    fn hear(&self, key: RemoteKey, hung_up: bool) {
        let mut memory = self.runtime.memory();
        let Some(&Remote { kind, is_cache, .. }) = memory.remotes.get(key) else { return };
        if hung_up && kind != TokenKind::Pool {
            return memory.close_remote(key);
        }
        memory.prune(key);
        let wanted = memory.remotes.get_mut(key).filter(|_| !hung_up).and_then(Remote::pool_of_interest);
        drop(memory);
        if let Some(pool) = wanted {
            self.runtime.map_ahead(pool);
        }
        if hung_up && is_cache {
            let _growth = self.runtime.growth.lock();
            // Without descriptors to spare, the whole pool stays until its last hold has gone.
            let _ = self.runtime.leave_mailbox(key);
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
            let mut unfinished = runtime.streams.iter().filter(|stream| stream.unfinished().is_some());
            unfinished.all(|stream| stream.queue.may_be_asked() && stream.is_idle().unwrap_or(true))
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
        let owing: Vec<_> =
            memory.heaps.iter().filter(|(_, heap)| owes_notice(heap)).map(|(key, _)| key).collect();
        for key in owing {
            memory.after_unlock(move |runtime| runtime.give_notice(key));
        }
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
