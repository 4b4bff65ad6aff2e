//! Workers that help whoever has a range of work. They start on demand and leave when idle.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use hipshare_os::fork::PerProcess;

use crate::deal::Deal;
use crate::hooks;

/// How long a worker sleeps before it leaves.
const LINGER: Duration = Duration::from_secs(2);
/// How long a thread looks for news before it sleeps: about what a sleep and a wake-up cost.
const POLL: Duration = Duration::from_micros(40);
const WORKER_STACK: usize = 2 << 20;
/// How many threads one task may have at once, beyond the workers, while its parts are waiting.
const MAX_GUESTS: usize = 128;

/// Does a part of the work, and says whether the rest is still wanted.
type Body<'a> = dyn Fn(Range<u64>) -> bool + Sync + 'a;

struct Task {
    /// Dangles once the task is withdrawn and has no helper.
    body: &'static Body<'static>,
    deal: Deal,
    helpers: AtomicUsize,
    /// How many threads are each doing one part because another waits.
    guests: AtomicUsize,
    /// How many parts are done.
    progress: AtomicU64,
    owner: Thread,
    /// What the owner's work is to the [`crate::Hooks`].
    context: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Task {
    fn work(self: &Arc<Self>, seat: Option<usize>) {
        // A thread that is exiting has lost the variable, and can still copy memory.
        let set_current = |task| CURRENT.try_with(|current| current.replace(task));
        let _ = set_current(Some(self.clone()));
        let run = |part| {
            let is_wanted = (self.body)(part);
            self.progress.fetch_add(1, Ordering::Relaxed);
            is_wanted
        };
        // A guest has no seat.
        let parts = || self.deal.hand(seat).take(if seat.is_some() { usize::MAX } else { 1 }).all(run);
        match catch_unwind(AssertUnwindSafe(parts)) {
            Ok(true) => {}
            stopped => {
                self.deal.cancel();
                if let Err(panic) = stopped {
                    *lock(&self.panic) = Some(panic);
                }
            }
        }
        let _ = set_current(None);
    }

    /// Works for the owner, on a thread that is counted among the helpers.
    fn help(self: &Arc<Self>, seat: Option<usize>) {
        hooks::enter(self.context);
        self.work(seat);
        hooks::enter(0);
        self.leave();
    }

    fn leave(&self) {
        if self.helpers.fetch_sub(1, Ordering::Release) == 1 {
            self.owner.unpark();
        }
    }
}

thread_local! {
    /// The task that this thread is working on.
    static CURRENT: RefCell<Option<Arc<Task>>> = const { RefCell::new(None) };
}

/// Says that this thread's part is waiting, for the clock or for a later part. A GPU would be running
/// the others meanwhile, so one more thread is started for them.
pub fn invite_guest() {
    let Some(task) = CURRENT.with_borrow(Option::clone).filter(|task| task.deal.has_parts()) else { return };
    let one_more = |guests| (guests < MAX_GUESTS).then_some(guests + 1);
    if task.guests.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok() {
        // The owner is waiting for this thread, or is this thread, so the task's body is still there.
        task.helpers.fetch_add(1, Ordering::Relaxed);
        let guest = task.clone();
        let visit = move || {
            guest.help(None);
            guest.guests.fetch_sub(1, Ordering::Relaxed);
        };
        if hipshare_os::thread::spawn("hipshare-grid", WORKER_STACK, visit).is_err() {
            task.leave();
        }
    }
}

/// How many parts of this thread's task are done.
pub fn progress() -> u64 {
    CURRENT.with_borrow(|task| task.as_ref().map_or(0, |task| task.progress.load(Ordering::Relaxed)))
}

#[derive(Default)]
struct Pool {
    tasks: Vec<Arc<Task>>,
    started: usize,
    polling: usize,
    asleep: usize,
}

static POOL: PerProcess<Mutex<Pool>> = PerProcess::new();
static WAKE: PerProcess<Condvar> = PerProcess::new();
/// Counts the tasks ever offered, for workers that poll.
static OFFERS: AtomicU64 = AtomicU64::new(0);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many threads work on one launch at most, the caller included.
pub fn workers() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| thread::available_parallelism().map_or(1, usize::from))
}

/// Calls `body` once for each index below `count`, on this thread and on idle workers.
pub fn parallel_for(count: usize, body: &(dyn Fn(usize) + Sync)) {
    share(count as u64, Sharing::default(), &|part| {
        part.for_each(|index| body(index as usize));
        true
    });
}

#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// The work gets no worker, only the guests that it invites.
    pub alone: bool,
    /// Each item may wait for the one before.
    pub in_order: bool,
}

/// Calls `body` on parts of `0..count` until all are done or it returns false.
pub fn share(count: u64, Sharing { alone, in_order }: Sharing, body: &Body<'_>) {
    if count <= 1 {
        body(0..count);
        return;
    }
    let task = Arc::new(Task {
        // SAFETY: helpers join only while the task is listed, and we wait for them below.
        body: unsafe { std::mem::transmute::<&Body<'_>, &'static Body<'static>>(body) },
        deal: if in_order { Deal::in_order(count) } else { Deal::new(count, workers()) },
        helpers: AtomicUsize::new(0),
        guests: AtomicUsize::new(0),
        progress: AtomicU64::new(0),
        owner: thread::current(),
        context: hooks::context(),
        panic: Mutex::new(None),
    });
    if !alone {
        let mut pool = lock(&POOL);
        pool.tasks.push(task.clone());
        OFFERS.fetch_add(1, Ordering::Relaxed);
        recruit(pool, 1);
    }

    task.work(Some(0));

    lock(&POOL).tasks.retain(|other| !Arc::ptr_eq(other, &task));
    let has_no_helper = || task.helpers.load(Ordering::Acquire) == 0;
    poll(has_no_helper);
    while !has_no_helper() {
        thread::park();
    }
    if let Some(panic) = lock(&task.panic).take() {
        resume_unwind(panic);
    }
}

/// Calls `body` on each of `count` new threads, and waits for them. If one cannot start, `refused` comes first.
pub fn on_new_threads(count: u64, body: &(dyn Fn() + Sync), refused: impl FnOnce(std::io::Error)) {
    // SAFETY: we wait for the threads below.
    let body = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(body) };
    let (context, mut threads) = (hooks::context(), Vec::new());
    let help = move || {
        hooks::enter(context);
        body();
        hooks::enter(0);
    };
    let start =
        |_| hipshare_os::thread::spawn("hipshare-grid", WORKER_STACK, help).map(|it| threads.push(it));
    (0..count).try_for_each(start).unwrap_or_else(refused);
    let mut panics: Vec<_> = threads.into_iter().filter_map(|thread| thread.join().err()).collect();
    if let Some(panic) = panics.pop() {
        resume_unwind(panic);
    }
}

/// Brings up to `wanted` more workers. Each that finds work brings two more, so the owner of a
/// short task pays for one wake-up however many cores there are.
fn recruit(mut pool: MutexGuard<'_, Pool>, wanted: usize) {
    let wanted = wanted.saturating_sub(pool.polling);
    let woken = wanted.min(pool.asleep);
    let new = (wanted - woken).min(workers() - 1 - pool.started);
    pool.started += new;
    drop(pool);
    for _ in 0..woken {
        WAKE.notify_one();
    }
    for _ in 0..new {
        // Without the worker the task only takes longer.
        if hipshare_os::thread::spawn("hipshare-grid", WORKER_STACK, serve).is_err() {
            lock(&POOL).started -= 1;
        }
    }
}

pub fn poll(done: impl Fn() -> bool) {
    let mut began = None;
    while !done() && began.get_or_insert_with(Instant::now).elapsed() < POLL {
        thread::yield_now();
    }
}

fn serve() {
    // Seat 0 is the owner's. Two workers that come to share a seat only lose some warmth of cache.
    static SEATED: AtomicUsize = AtomicUsize::new(0);
    let seat = 1 + SEATED.fetch_add(1, Ordering::Relaxed) % (workers() - 1);
    while let Some(task) = join() {
        task.help(Some(seat));
    }
}

/// Waits for a task and joins it, or leaves the pool.
fn join() -> Option<Arc<Task>> {
    let mut pool = lock(&POOL);
    let (mut polled, mut expired) = (false, false);
    loop {
        let open = pool.tasks.iter().filter(|task| task.deal.has_parts());
        if let Some(task) = open.min_by_key(|task| task.helpers.load(Ordering::Relaxed)).cloned() {
            task.helpers.fetch_add(1, Ordering::Relaxed);
            recruit(pool, 2);
            return Some(task);
        }
        if expired {
            pool.started -= 1;
            return None;
        }
        if polled {
            pool.asleep += 1;
            let (guard, wait) = WAKE.wait_timeout(pool, LINGER).unwrap_or_else(PoisonError::into_inner);
            (pool, expired) = (guard, wait.timed_out());
            pool.asleep -= 1;
        } else {
            let seen = OFFERS.load(Ordering::Relaxed);
            pool.polling += 1;
            drop(pool);
            poll(|| OFFERS.load(Ordering::Relaxed) != seen);
            pool = lock(&POOL);
            pool.polling -= 1;
        }
        polled = !polled;
    }
}
