//! Runs one queue's jobs in order, on a thread that exists only while there is work.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use hipshare_os::sync::{Condvar, Mutex, MutexGuard};

use super::device::Device;
use super::spin;
use crate::{Error, ErrorKind, Result};

/// How long an idle thread waits for more work.
const LINGER: Duration = Duration::from_secs(1);
/// Kernels and host functions run on this stack, and the program's `__shared__` variables are cut from it.
const STACK: usize = (16 << 20) + hipshare_grid::MAX_STACK;

/// A job's place in its executor, counted from 1.
pub(super) type Ticket = u64;
type Job = Box<dyn FnOnce(&Device) -> Result<()> + Send>;

pub(super) struct Executor {
    device: Arc<Device>,
    state: Mutex<State>,
    /// These three change only under the lock, and are read without it.
    issued: AtomicU64,
    finished: AtomicU64,
    /// Whether the thread has a reason to stop spinning.
    roused: AtomicBool,
    work: Condvar,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Whether a job is running, on any thread.
    running: bool,
    has_thread: bool,
    /// Whether its device lists it as one that may have work.
    is_listed: bool,
    closed: bool,
    /// The earliest ticket for which somebody sleeps.
    awaited: Option<Ticket>,
}

impl Executor {
    pub fn new(device: &Arc<Device>) -> Arc<Self> {
        Arc::new(Self {
            device: device.clone(),
            state: Mutex::default(),
            issued: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            roused: AtomicBool::new(false),
            work: Condvar::new(),
            progress: Condvar::new(),
        })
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
    pub fn push(
        self: &Arc<Self>,
        job: impl FnOnce(&Device) -> Result<()> + Send + 'static,
    ) -> Result<Ticket> {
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
        self.device.take_faults(|executor| std::ptr::eq(executor, self))
    }

    /// Lets the thread go as soon as the work is done.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.rouse(state);
    }

    /// Has its device take it off the list, if it is still idle.
    pub fn unlist(&self) {
        let mut state = self.state.lock();
        if self.is_idle() && std::mem::take(&mut state.is_listed) {
            self.device.unlist(self);
        }
    }

    fn issue(self: &Arc<Self>, state: &mut State) -> Ticket {
        if !std::mem::replace(&mut state.is_listed, true) {
            self.device.list(self);
        }
        let ticket = self.last_ticket() + 1;
        self.issued.store(ticket, Ordering::Release);
        ticket
    }

    fn rouse(&self, state: MutexGuard<'_, State>) {
        self.roused.store(true, Ordering::Relaxed);
        drop(state);
        self.work.notify_all();
    }

    fn finish(&self, state: &mut State) {
        state.running = false;
        let ticket = self.finished.load(Ordering::Relaxed) + 1;
        self.finished.store(ticket, Ordering::Release);
        if state.awaited.take_if(|awaited| *awaited <= ticket).is_some() {
            self.progress.notify_all();
        }
    }

    fn serve(self: Arc<Self>) {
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
    fn await_work(&self, state: &mut MutexGuard<'_, State>) -> bool {
        let roused = || self.roused.load(Ordering::Relaxed);
        self.roused.store(false, Ordering::Relaxed);
        MutexGuard::unlocked(state, || spin::briefly(roused));
        roused() || self.work.wait_for(state, LINGER)
    }

    fn run(self: &Arc<Self>, job: Job) {
        let panicked = |_| Err(Error::new(ErrorKind::WorkFailed, "a host function panicked"));
        if let Err(fault) = catch_unwind(AssertUnwindSafe(|| job(&self.device))).unwrap_or_else(panicked) {
            self.device.record_fault(self, fault);
        }
    }
}

fn no_thread(error: std::io::Error) -> Error {
    let remedy = "use fewer streams at once, or raise `ulimit -u`, `ulimit -v` or the container's pids limit";
    Error::new(ErrorKind::OutOfMemory, format!("could not start a thread for a stream: {error}; {remedy}"))
}
