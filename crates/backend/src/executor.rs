//! Runs one queue's jobs in order, on a thread that exists only while there is work.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hipshare_os::sync::{Condvar, Mutex, MutexGuard, lock_within};

use crate::{Error, ErrorKind, Result, spin};

/// How long an idle thread waits for more work.
const LINGER: Duration = Duration::from_secs(1);
/// Kernels and host functions run on this stack, and the program's `__shared__` variables are cut from it.
const STACK: usize = (16 << 20) + hipshare_grid::MAX_STACK;

/// A job's place in its executor, counted from 1.
pub(crate) type Ticket = u64;
type Job<D> = Box<dyn FnOnce(&D) -> Result<()> + Send>;

/// A back end's device, which each job is given.
pub(crate) trait Device: Send + Sync + Sized + 'static {
    fn executors(&self) -> &Executors<Self>;
    /// Each thread calls it before its first job.
    fn prepare_thread(&self) {}
}

pub(crate) struct Executor<D> {
    device: Arc<D>,
    state: Mutex<State<D>>,
    /// These three change only under the lock, and are read without it.
    issued: AtomicU64,
    finished: AtomicU64,
    /// Whether the thread has a reason to stop spinning.
    roused: AtomicBool,
    work: Condvar,
    progress: Condvar,
}

struct State<D> {
    jobs: VecDeque<Job<D>>,
    /// Whether a job is running, on any thread.
    running: bool,
    has_thread: bool,
    /// Whether its device lists it as one that may have work, or is never to.
    is_listed: bool,
    closed: bool,
    /// The earliest ticket for which somebody sleeps.
    awaited: Option<Ticket>,
}

impl<D: Device> Executor<D> {
    pub fn new(device: &Arc<D>) -> Arc<Self> {
        let jobs = VecDeque::new();
        let state =
            State { jobs, running: false, has_thread: false, is_listed: false, closed: false, awaited: None };
        Arc::new(Self {
            device: device.clone(),
            state: Mutex::new(state),
            issued: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            roused: AtomicBool::new(false),
            work: Condvar::new(),
            progress: Condvar::new(),
        })
    }

    /// One that a wait for the device leaves out.
    pub fn apart(device: &Arc<D>) -> Arc<Self> {
        let executor = Self::new(device);
        executor.state.lock().is_listed = true;
        executor
    }

    pub fn last_ticket(&self) -> Ticket {
        self.issued.load(Ordering::Acquire)
    }

    pub fn has_reached(&self, ticket: Ticket) -> bool {
        self.finished.load(Ordering::Acquire) >= ticket
    }

    pub fn is_idle(&self) -> bool {
        self.has_reached(self.last_ticket())
    }

    /// Queues `job`. On failure nothing is queued.
    pub fn push(self: &Arc<Self>, job: impl FnOnce(&D) -> Result<()> + Send + 'static) -> Result<Ticket> {
        let job = Box::new(job);
        let mut state = self.state.lock();
        if !state.has_thread {
            let executor = self.clone();
            hipshare_os::thread::spawn("hipshare-queue", STACK, move || executor.serve())
                .map_err(no_thread)?;
            state.has_thread = true;
        }
        state.jobs.push_back(job);
        let ticket = self.issue(&mut state);
        self.rouse(state);
        Ok(ticket)
    }

    /// Runs `job` on this thread as the executor's next job, if there is none before it.
    pub fn run_if_idle(self: &Arc<Self>, job: impl FnOnce()) -> bool {
        let mut state = self.state.lock();
        if !self.is_idle() {
            return false;
        }
        state.running = true;
        self.issue(&mut state);
        MutexGuard::unlocked(&mut state, job);
        self.finish(&mut state);
        if !state.jobs.is_empty() {
            self.rouse(state);
        }
        true
    }

    pub fn wait_for(&self, ticket: Ticket) {
        if spin::briefly(|| self.has_reached(ticket)) {
            return;
        }
        let mut state = self.state.lock();
        while !self.has_reached(ticket) {
            state.awaited = Some(state.awaited.map_or(ticket, |other| other.min(ticket)));
            self.progress.wait(&mut state);
        }
    }

    /// Returns the executor's unreported fault, once.
    pub fn take_fault(&self) -> Result<()> {
        self.device.executors().take_faults(|executor| std::ptr::eq(executor, self))
    }

    /// Lets the thread go as soon as the work is done.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.rouse(state);
    }

    /// Has its device take it off the list, if it is still idle.
    fn unlist(&self) {
        let mut state = self.state.lock();
        if self.is_idle() && std::mem::take(&mut state.is_listed) {
            self.device.executors().listed.lock().remove(&std::ptr::from_ref(self).addr());
        }
    }

    fn issue(self: &Arc<Self>, state: &mut State<D>) -> Ticket {
        if !std::mem::replace(&mut state.is_listed, true) {
            self.device.executors().listed.lock().insert(Arc::as_ptr(self).addr(), Arc::downgrade(self));
        }
        let ticket = self.last_ticket() + 1;
        self.issued.store(ticket, Ordering::Release);
        ticket
    }

    fn rouse(&self, state: MutexGuard<'_, State<D>>) {
        self.roused.store(true, Ordering::Relaxed);
        drop(state);
        self.work.notify_all();
    }

    fn finish(&self, state: &mut State<D>) {
        state.running = false;
        let ticket = self.finished.load(Ordering::Relaxed) + 1;
        self.finished.store(ticket, Ordering::Release);
        if state.awaited.take_if(|awaited| *awaited <= ticket).is_some() {
            self.progress.notify_all();
        }
    }

    fn serve(self: Arc<Self>) {
        self.device.prepare_thread();
        let mut state = self.state.lock();
        loop {
            if !state.running
                && let Some(job) = state.jobs.pop_front()
            {
                state.running = true;
                MutexGuard::unlocked(&mut state, || self.run(job));
                self.finish(&mut state);
            } else if (state.closed || !self.await_work(&mut state)) && state.jobs.is_empty() {
                state.jobs = VecDeque::new();
                state.has_thread = false;
                return;
            }
        }
    }

    /// Returns false if nothing happened for [`LINGER`].
    fn await_work(&self, state: &mut MutexGuard<'_, State<D>>) -> bool {
        let roused = || self.roused.load(Ordering::Relaxed);
        self.roused.store(false, Ordering::Relaxed);
        MutexGuard::unlocked(state, || spin::briefly(roused));
        roused() || self.work.wait_for(state, LINGER)
    }

    fn run(self: &Arc<Self>, job: Job<D>) {
        let panicked = |_| Err(Error::new(ErrorKind::WorkFailed, "a host function panicked"));
        if let Err(fault) = catch_unwind(AssertUnwindSafe(|| job(&self.device))).unwrap_or_else(panicked) {
            self.device.executors().record_fault(self, fault);
        }
    }
}

/// The executors of one device.
pub(crate) struct Executors<D> {
    /// Those that have had work since a wait for the device last found them idle, by their address.
    listed: Mutex<BTreeMap<usize, Weak<Executor<D>>>>,
    /// The first unreported fault of each. They are kept here since they outlive a dropped queue.
    faults: Mutex<Vec<(Weak<Executor<D>>, Error)>>,
    any_fault: AtomicBool,
}

impl<D: Device> Executors<D> {
    pub fn new() -> Self {
        Self { listed: Mutex::default(), faults: Mutex::default(), any_fault: AtomicBool::new(false) }
    }

    /// Those that may have jobs, each with its last.
    pub fn last_jobs(&self) -> Vec<(Ticket, Arc<Executor<D>>)> {
        let mut listed = Vec::new();
        self.listed.lock().retain(|_, executor| {
            let Some(executor) = executor.upgrade() else { return false };
            listed.push((executor.last_ticket(), executor));
            true
        });
        listed
    }

    /// [`Self::last_jobs`], or none if the exit comes from a signal's handler that interrupted a holder of the list.
    pub fn jobs_at_exit(&self) -> Vec<(Ticket, Arc<Executor<D>>)> {
        let is_free = lock_within(&self.listed, Duration::from_millis(100)).is_some();
        if is_free { self.last_jobs() } else { Vec::new() }
    }

    /// Waits for the jobs that they have now, and reports the earliest fault.
    pub fn synchronize(&self) -> Result<()> {
        for (ticket, executor) in self.last_jobs() {
            if executor.has_reached(ticket) { executor.unlist() } else { executor.wait_for(ticket) }
        }
        self.take_faults(|_| true)
    }

    fn record_fault(&self, executor: &Arc<Executor<D>>, fault: Error) {
        let mut faults = self.faults.lock();
        if faults.iter().all(|(other, _)| other.as_ptr() != Arc::as_ptr(executor)) {
            faults.push((Arc::downgrade(executor), fault));
            self.any_fault.store(true, Ordering::Release);
        }
    }

    /// Forgets the faults of the `chosen` executors, and returns the earliest.
    fn take_faults(&self, chosen: impl Fn(*const Executor<D>) -> bool) -> Result<()> {
        if !self.any_fault.load(Ordering::Acquire) {
            return Ok(());
        }
        let mut faults = self.faults.lock();
        let taken: Vec<_> = faults.extract_if(.., |(executor, _)| chosen(executor.as_ptr())).collect();
        self.any_fault.store(!faults.is_empty(), Ordering::Release);
        taken.into_iter().next().map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

fn no_thread(error: std::io::Error) -> Error {
    let remedy = "use fewer streams at once, or raise `ulimit -u`, `ulimit -v` or the container's pids limit";
    Error::new(ErrorKind::OutOfMemory, format!("could not start a thread for a stream: {error}; {remedy}"))
}
