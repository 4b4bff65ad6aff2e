//! What the blocks of a cooperative launch share, and the grids of one on several devices: their barriers.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::abi::{GridRequest, Request, operation};
use crate::pool;

/// Opens each time that all its members have arrived. Those times are its turns, from 1.
pub struct Barrier {
    members: u64,
    arrivals: AtomicU64,
    /// The fewest turns that a member had arrived for when it ended.
    last_turn: AtomicU64,
}

impl Barrier {
    fn new(members: u64) -> Self {
        Self { members, arrivals: 0.into(), last_turn: u64::MAX.into() }
    }

    pub fn is_open(&self, turn: u64) -> bool {
        self.arrivals.load(SeqCst) >= turn * self.members
    }

    pub fn never_opens(&self, turn: u64) -> bool {
        self.last_turn.load(SeqCst) < turn
    }
}

/// The grids of one cooperative launch, of which most have only one.
pub struct Team {
    /// Those of each grid.
    threads: Vec<u64>,
    /// Each grid's first block is a member.
    pub(crate) barrier: Barrier,
    has_failed: AtomicBool,
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    news: Condvar,
}

impl Team {
    /// One with a grid of each of these numbers of threads.
    pub fn new(threads: Vec<u64>) -> Self {
        let (barrier, (has_failed, sleepers, lock, news)) =
            (Barrier::new(threads.len() as u64), Default::default());
        Self { threads, barrier, has_failed, sleepers, lock, news }
    }

    /// The threads of the grids that come before the one with this rank.
    pub fn threads_before(&self, rank: usize) -> u64 {
        self.threads[..rank].iter().sum()
    }

    /// Ends the grids that wait, or come to wait.
    pub fn fail(&self) {
        self.has_failed.store(true, SeqCst);
        self.wake();
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    /// Counts members of its own barrier, or of one of its grids'.
    pub(crate) fn arrive(&self, barrier: &Barrier, count: u64) {
        if count > 0 && (barrier.arrivals.fetch_add(count, SeqCst) + count).is_multiple_of(barrier.members) {
            self.wake();
        }
    }

    /// Notes that a member has ended, after so many turns.
    pub(crate) fn leave(&self, barrier: &Barrier, turns: u64) {
        if !barrier.never_opens(turns + 1) {
            barrier.last_turn.fetch_min(turns, SeqCst);
            self.wake();
        }
    }

    fn wake(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            drop(pool::lock(&self.lock));
            self.news.notify_all();
        }
    }

    /// Waits for at most `limit`, for something that only a barrier or a failure changes.
    pub(crate) fn wait(&self, limit: Duration, has_news: impl Fn() -> bool) {
        pool::poll(&has_news);
        if !has_news() {
            self.sleepers.fetch_add(1, SeqCst);
            drop(self.news.wait_timeout_while(pool::lock(&self.lock), limit, |()| !has_news()));
            self.sleepers.fetch_sub(1, SeqCst);
        }
    }
}

/// One grid of a team. Its blocks are cut into shares, each of which stays with the host thread that takes it.
pub struct Cooperation {
    pub team: Arc<Team>,
    rank: usize,
    pub barrier: Barrier,
    pub shares: u64,
    taken: AtomicU64,
    pub began: Instant,
}

impl Cooperation {
    pub fn new(team: Arc<Team>, rank: usize, blocks: u64, shares: u64) -> Self {
        Self { team, rank, barrier: Barrier::new(blocks), shares, taken: 0.into(), began: Instant::now() }
    }

    pub fn has_shares(&self) -> bool {
        self.taken.load(SeqCst) < self.shares
    }

    /// The numbers of some blocks that nobody has, if there are any.
    pub fn take_share(&self) -> Range<u64> {
        let share = self.taken.fetch_add(1, SeqCst);
        let start = |share: u64| self.barrier.members * share.min(self.shares) / self.shares;
        start(share)..start(share + 1)
    }
}

/// A barrier that a block waits at.
pub struct Wait {
    /// Whether it is the team's, and not the grid's.
    pub is_across: bool,
    pub turn: u64,
    pub place: Request,
}

/// How far one block has come. Each of its threads or warps makes every request, and only the first counts.
#[derive(Default)]
pub struct Attendance {
    /// The turns of its grid's barrier that it has arrived for, and that it has waited for.
    pub arrived: u64,
    waited: u64,
    /// Those of its team's, and what `arrived` was at the last.
    pub met: u64,
    met_after: u64,
    pub wait: Option<Wait>,
}

impl Attendance {
    /// The answer to a request. If that gives the block a wait, it must not go on until that is over.
    pub fn answer(&mut self, Cooperation { team, rank, .. }: &Cooperation, request: &GridRequest) -> u64 {
        let (grids, place) = (team.threads.len(), request.head);
        match request.operation {
            operation::ARRIVE => self.arrived = self.waited + 1,
            operation::WAIT if self.waited < self.arrived => {
                self.waited = self.arrived;
                self.wait = Some(Wait { is_across: false, turn: self.waited, place });
            }
            operation::MEET if self.met_after < self.arrived => {
                (self.met, self.met_after) = (self.met + 1, self.arrived);
                team.arrive(&team.barrier, 1);
                self.wait = Some(Wait { is_across: true, turn: self.met, place });
            }
            operation::RANK => return *rank as u64,
            operation::THREADS_BEFORE => return team.threads_before(*rank),
            operation::THREADS => return team.threads_before(grids),
            _ => {}
        }
        grids as u64
    }
}
