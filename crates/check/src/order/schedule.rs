//! Decides when each piece of queued work runs.
//!
//! Work is held until somebody waits for it. Of the work that is wanted, one piece runs at a time, and
//! of two that name the same memory with no order between them the later goes first. The seed makes the
//! other choices. A program may also wait in ways that we cannot see, so no work is held for ever.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::clock::Point;
use super::{Op, Purpose};
use crate::record::Kind;
use crate::site::Site;

/// How long work is held that nobody waits for. It is a quarter of that after each time that it runs out
/// for one place in the program.
const HOLD: Duration = Duration::from_millis(500);
/// The same for host functions and signals, which a program often waits for by its own means.
const SHORT_HOLD: Duration = Duration::from_millis(2);
/// How long a kernel or host function runs before other work starts beside it, in case it waits for that.
const KERNEL_TURN: Duration = Duration::from_millis(200);
const HOST_TURN: Duration = Duration::from_millis(10);
/// How much work a queue holds before its oldest half runs.
const MOST_HELD: usize = 1024;
/// How long an exit waits for work.
const LAST_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Lane {
    /// Work that has not ended, in order.
    held: VecDeque<Arc<Op>>,
    /// The last tickets that may run, that somebody has waited for, and that has been let run.
    wanted: u64,
    awaited: u64,
    released: u64,
    /// How many threads wait for whatever it has.
    drainers: usize,
    gate: Arc<Condvar>,
}

#[derive(Default)]
struct Schedule {
    lanes: Vec<Lane>,
    busy: BTreeSet<usize>,
    /// How many threads wait for all work.
    drainers: usize,
    /// The work whose turn it is, and when that ends if it may.
    turn: Option<(Arc<Op>, Option<Instant>)>,
    /// When work is wanted anyway, with its lane and ticket.
    deadlines: BTreeMap<(Instant, usize, u64), Arc<Op>>,
    due: HashMap<(usize, u64), Instant>,
    /// How often a hold has run out for each place.
    lapses: HashMap<Site, u32>,
    /// When the timer wakes; `None` while there is none.
    alarm: Option<Instant>,
    choices: Option<fastrand::Rng>,
}

static SCHEDULE: LazyLock<Mutex<Schedule>> = LazyLock::new(Mutex::default);
static TIMER: Condvar = Condvar::new();
static PROGRESS: Condvar = Condvar::new();

impl Schedule {
    /// Lets the work up to `point` run, when its turn comes.
    fn want(&mut self, point: &Point, awaited: bool) {
        for (lane, ticket) in point.awaited().chain([(point.lane, point.ticket)]) {
            let lane = &mut self.lanes[lane];
            lane.wanted = lane.wanted.max(ticket);
            lane.awaited = lane.awaited.max(if awaited { ticket } else { 0 });
        }
    }

    fn want_all(&mut self) {
        let last: Vec<_> =
            self.busy.iter().filter_map(|&lane| self.lanes[lane].held.back().cloned()).collect();
        last.iter().for_each(|op| self.want(&op.point, true));
    }

    /// The work that is wanted and has nothing to wait for.
    fn ready(&self) -> Vec<Arc<Op>> {
        let next = |lane: &Lane| {
            lane.held
                .front()
                .filter(|op| (lane.released + 1..=lane.wanted).contains(&op.point.ticket))
                .cloned()
        };
        let wanted = self.busy.iter().filter_map(|&lane| next(&self.lanes[lane]));
        wanted.filter(|op| op.point.awaited().next().is_none()).collect()
    }

    fn random(&mut self, below: usize) -> usize {
        self.choices.get_or_insert_with(|| fastrand::Rng::with_seed(crate::options().seed)).usize(..below)
    }

    /// Starts the next piece of work, if it is time for one.
    fn advance(&mut self) {
        while self.turn.is_none() {
            let first: Vec<_> = self.ready().iter().flat_map(|op| to_go_before(op)).collect();
            first.iter().for_each(|rival| self.want(&rival.point, true));
            let mut ready = self.ready();
            ready.sort_by_cached_key(|op| (to_go_before(op).is_empty(), op.queued));
            let equals = ready.iter().filter(|op| to_go_before(op).is_empty()).count().max(1);
            // The last to be queued is the likeliest to be early. The seed is used only where there is a choice.
            let back = if equals > 1 && self.random(2) == 0 { self.random(equals) } else { 0 };
            let Some(op) = ready.into_iter().nth_back(back) else { return };
            let lane = &mut self.lanes[op.point.lane];
            op.notes.lock().was_awaited = lane.awaited >= op.point.ticket;
            lane.released = op.point.ticket;
            lane.gate.notify_one();
            let turn = match op.purpose {
                Purpose::Wait => continue,
                Purpose::Kernel(_) => Some(KERNEL_TURN),
                Purpose::Host => Some(HOST_TURN),
                _ => None,
            };
            let end = turn.map(|turn| Instant::now() + turn);
            self.turn = Some((op, end));
            end.into_iter().for_each(|end| self.wake_by(end));
        }
    }

    fn wake_by(&mut self, time: Instant) {
        match self.alarm {
            Some(alarm) if alarm <= time => return,
            Some(_) => _ = TIMER.notify_one(),
            None if hipshare_os::thread::spawn("hipshare-check", 1 << 20, keep_time).is_ok() => {}
            // With no timer nothing may be held.
            None => return self.want_all(),
        }
        self.alarm = Some(time);
    }
}

/// The rivals of `op` that are to run before it. A free goes first, since then any use of it faults.
fn to_go_before(op: &Op) -> Vec<Arc<Op>> {
    let rank = |op: &Op| (op.purpose == Purpose::Free, op.queued);
    let notes = op.notes.lock();
    let others = notes.rivals.iter().filter(|rival| rival.point.lane != op.point.lane && !rival.has_ended());
    others.filter(|rival| rank(rival) > rank(op)).cloned().collect()
}

fn keep_time() {
    let mut schedule = SCHEDULE.lock();
    loop {
        let now = Instant::now();
        while let Some(entry) = schedule.deadlines.first_entry().filter(|entry| entry.key().0 <= now) {
            let op = entry.remove();
            if schedule.lanes[op.point.lane].wanted < op.point.ticket {
                *schedule.lapses.entry(op.site).or_default() += 1;
                schedule.want(&op.point, false);
            }
        }
        schedule.turn.take_if(|(_, end)| end.is_some_and(|end| end <= now));
        schedule.advance();
        let next = schedule.deadlines.first_key_value().map(|(key, _)| key.0);
        let alarm = next.into_iter().chain(schedule.turn.as_ref().and_then(|(_, end)| *end)).min();
        let alarm = *schedule.alarm.insert(alarm.unwrap_or(now + Duration::from_secs(3600)));
        TIMER.wait_until(&mut schedule, alarm);
    }
}

pub(super) fn add_lane() -> usize {
    let mut schedule = SCHEDULE.lock();
    schedule.lanes.push(Lane::default());
    schedule.lanes.len() - 1
}

/// A number that the seed chooses.
pub(super) fn random(below: usize) -> usize {
    SCHEDULE.lock().random(below)
}

/// Takes in work that its queue has, behind a call of [`await_turn`].
pub(super) fn admit(op: &Arc<Op>) {
    let (mut schedule, Point { lane: index, ticket, .. }) = (SCHEDULE.lock(), &op.point);
    schedule.busy.insert(*index);
    let is_drained = schedule.drainers > 0 || !crate::looks_for(Kind::Race);
    let lane = &mut schedule.lanes[*index];
    lane.held.push_back(op.clone());
    let middle = (lane.held.len() > MOST_HELD).then(|| lane.held[lane.held.len() - MOST_HELD / 2].clone());
    if is_drained || lane.drainers > 0 {
        schedule.want(&op.point, false);
    } else {
        let hold = if matches!(op.purpose, Purpose::Host | Purpose::Signal) { SHORT_HOLD } else { HOLD };
        let lapses = schedule.lapses.get(&op.site).map_or(0, |&lapses| lapses.min(15));
        let deadline = Instant::now() + hold / 4u32.pow(lapses);
        schedule.deadlines.insert((deadline, *index, *ticket), op.clone());
        schedule.due.insert((*index, *ticket), deadline);
        schedule.wake_by(deadline);
    }
    middle.iter().for_each(|op| schedule.want(&op.point, false));
    schedule.advance();
}

/// Waits until `op` may run.
pub(super) fn await_turn(op: &Op) {
    let mut schedule = SCHEDULE.lock();
    let gate = schedule.lanes[op.point.lane].gate.clone();
    while schedule.lanes[op.point.lane].released < op.point.ticket {
        gate.wait(&mut schedule);
    }
}

/// Takes out work that has ended.
pub(super) fn dismiss(op: &Arc<Op>) {
    let (mut schedule, &Point { lane, ticket, .. }) = (SCHEDULE.lock(), &op.point);
    if let Some(deadline) = schedule.due.remove(&(lane, ticket)) {
        schedule.deadlines.remove(&(deadline, lane, ticket));
    }
    schedule.lanes[lane].held.pop_front();
    if schedule.lanes[lane].held.is_empty() {
        schedule.busy.remove(&lane);
    }
    schedule.turn.take_if(|(running, _)| Arc::ptr_eq(running, op));
    schedule.advance();
    PROGRESS.notify_all();
}

/// Lets the work up to `point` run. `awaited` says that the host is going to wait for it.
pub(super) fn want(point: &Point, awaited: bool) {
    let mut schedule = SCHEDULE.lock();
    schedule.want(point, awaited);
    schedule.advance();
}

/// Lets all the work so far run.
pub(crate) fn want_all() {
    let mut schedule = SCHEDULE.lock();
    schedule.want_all();
    schedule.advance();
}

/// Holds no new work in one lane, or in any, while `wait` runs: it may wait for that too.
pub(crate) fn drain<T>(lane: Option<usize>, wait: impl FnOnce() -> T) -> T {
    let count = |change: isize| {
        let schedule = &mut *SCHEDULE.lock();
        let drainers = lane.map_or(&mut schedule.drainers, |lane| &mut schedule.lanes[lane].drainers);
        *drainers = drainers.wrapping_add_signed(change);
    };
    count(1);
    let result = wait();
    count(-1);
    result
}

/// Waits for a while for `is_done`, which may change whenever work ends.
pub(super) fn wait_briefly(patience: Duration, is_done: impl Fn() -> bool) {
    PROGRESS.wait_while_for(&mut SCHEDULE.lock(), |_| !is_done(), patience);
}

/// Runs what is held at the process's end, as far as it gets in a while.
pub(crate) fn finish() {
    let Some(mut schedule) = SCHEDULE.try_lock_for(LAST_WAIT) else { return };
    // A queue's own thread cannot wait for it.
    if super::current().is_none() {
        schedule.want_all();
        schedule.advance();
        PROGRESS.wait_while_for(&mut schedule, |schedule| !schedule.busy.is_empty(), LAST_WAIT);
    }
}
