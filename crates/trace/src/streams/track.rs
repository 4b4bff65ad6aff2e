//! One stream's work whose times are not yet known.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{self, Backend, Fence, Queue, Result};
use hipshare_runtime::observer::Describe;

use super::clock::{Clock, Stamp};
use crate::Kind;
use crate::file::Head;
use crate::recorder::{note, now, record};

/// How far a stream can be behind. Work past this is not timed.
const MOST_PENDING: usize = 1 << 16;
/// The same on cuda, while a stream may be waiting for the program. The driver blocks a caller that has
/// filled a stream, and fences take room there.
const MOST_PENDING_WHEN_STALLED: usize = 128;
const MOST_SPARE: usize = 1024;

/// How many pending pieces of work, in all streams, can stall.
static STALLS: AtomicUsize = AtomicUsize::new(0);

/// How a piece of work is timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sort {
    /// It runs by itself.
    Plain,
    /// It can hold its stream up for as long as the program likes.
    Stalling,
    /// It is done when its call returns, and the stream must then be seen as idle.
    Awaited,
    /// It takes no time, and whoever sees its effect may expect an idle stream.
    Instant,
}

enum End {
    /// Its call has not returned.
    Unknown,
    At(u64),
    Fence(Stamp),
    AsItBegins,
    Never,
}

struct Piece {
    id: u64,
    stalls: bool,
    /// `None` once it has been recorded.
    begin: Option<Stamp>,
    began: u64,
    end: End,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Piece>,
    spare: Vec<Box<dyn Fence>>,
}

/// Its lock is never held while work is queued, since that may wait for another thread's next call.
pub(super) struct Track {
    number: u64,
    pub(super) backend: &'static dyn Backend,
    device: usize,
    clock: Arc<Mutex<Clock>>,
    state: Mutex<State>,
    busy: AtomicBool,
}

impl Track {
    pub fn new(number: u64, backend: &'static dyn Backend, device: usize) -> Self {
        static CLOCKS: Mutex<BTreeMap<usize, Arc<Mutex<Clock>>>> = Mutex::new(BTreeMap::new());
        let clock = CLOCKS.lock().entry(device).or_default().clone();
        Self { number, backend, device, clock, state: Mutex::default(), busy: AtomicBool::new(false) }
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    /// Records the work that `submit` adds to `queue`. Its result is that of `submit` alone.
    pub fn time(
        &self,
        queue: &dyn Queue,
        (name, sort): (&str, Sort),
        describe: Describe<'_>,
        submit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        if !crate::recorder::is_on() {
            return submit();
        }
        let id = NEXT.fetch_add(1, Relaxed);
        let head = Head { kind: Kind::Queued, time: now(), subject: id, name };
        record(head, &|fields| {
            fields.number("stream", self.number);
            describe(fields);
        });
        let is_timed = self.begin(queue, id, sort);
        let outcome = submit();
        if outcome.is_err() {
            note(Kind::Withdrawn, id, now());
        }
        if is_timed {
            let end = match sort {
                _ if outcome.is_err() => End::Never,
                Sort::Awaited => End::At(now()),
                Sort::Instant => End::AsItBegins,
                Sort::Plain | Sort::Stalling => self.stamp(queue).map_or(End::Never, End::Fence),
            };
            self.end(id, end);
        }
        if sort == Sort::Awaited {
            self.collect();
        }
        outcome
    }

    fn begin(&self, queue: &dyn Queue, id: u64, sort: Sort) -> bool {
        let is_stalled = self.backend.kind() == backend::Kind::Cuda && STALLS.load(Relaxed) > 0;
        let most = if is_stalled { MOST_PENDING_WHEN_STALLED } else { MOST_PENDING };
        let mut state = self.state.lock();
        if state.pending.len() >= most {
            self.collect_in(&mut state);
        }
        let has_room = state.pending.len() < most;
        drop(state);
        let Some(stamp) = has_room.then(|| self.stamp(queue)).flatten() else { return false };
        let stalls = sort == Sort::Stalling;
        STALLS.fetch_add(stalls.into(), Relaxed);
        let mut state = self.state.lock();
        state.pending.push_back(Piece { id, stalls, begin: Some(stamp), began: 0, end: End::Unknown });
        self.busy.store(true, Relaxed);
        drop(state);
        super::rouse_collector();
        true
    }

    fn end(&self, id: u64, end: End) {
        if let Some(piece) = self.state.lock().pending.iter_mut().rfind(|piece| piece.id == id) {
            piece.end = end;
        }
    }

    fn stamp(&self, queue: &dyn Queue) -> Option<Stamp> {
        let spare = self.state.lock().spare.pop();
        let fence = spare.or_else(|| self.backend.create_fence(self.device, true).ok())?;
        let not_before = now();
        queue.signal(&*fence).ok().map(|()| Stamp { fence, not_before })
    }

    /// Records what has run by now.
    pub fn collect(&self) {
        self.collect_in(&mut self.state.lock());
    }

    /// [`Self::collect`], unless another thread keeps the track for so long.
    pub fn collect_within(&self, patience: Duration) {
        if let Some(mut state) = hipshare_os::sync::lock_within(&self.state, patience) {
            self.collect_in(&mut state);
        }
    }

    fn collect_in(&self, State { pending, spare }: &mut State) {
        while let Some(piece) = pending.front_mut() {
            // A device that has failed runs nothing more.
            if self.advance(piece, spare).is_ok_and(|is_over| !is_over) {
                break;
            }
            STALLS.fetch_sub(piece.stalls.into(), Relaxed);
            pending.pop_front();
        }
        self.busy.store(!pending.is_empty(), Relaxed);
    }

    /// Records what is new of a piece, and says whether that is all.
    fn advance(&self, piece: &mut Piece, spare: &mut Vec<Box<dyn Fence>>) -> Result<bool> {
        let mut read = |stamp| {
            let (time, free) = self.clock.lock().read(stamp, now());
            spare.extend(free.filter(|_| spare.len() < MOST_SPARE));
            time
        };
        if piece.begin.as_mut().map(is_reached).transpose()? == Some(false) {
            return Ok(false);
        }
        if let Some(stamp) = piece.begin.take() {
            piece.began = read(stamp);
            note(Kind::Began, piece.id, piece.began);
        }
        if let End::Fence(stamp) = &mut piece.end
            && !is_reached(stamp)?
        {
            return Ok(false);
        }
        match std::mem::replace(&mut piece.end, End::Unknown) {
            End::Unknown => return Ok(false),
            End::At(time) => note(Kind::Ended, piece.id, time),
            End::Fence(stamp) => note(Kind::Ended, piece.id, read(stamp)),
            End::AsItBegins => note(Kind::Ended, piece.id, piece.began),
            End::Never => {}
        }
        Ok(true)
    }
}

fn is_reached(stamp: &mut Stamp) -> Result<bool> {
    let asked = now();
    let done = stamp.fence.is_done()?;
    if !done {
        stamp.not_before = asked;
    }
    Ok(done)
}
