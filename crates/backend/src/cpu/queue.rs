//! Queues, fences and programs, as jobs on an [`Executor`].

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hipshare_os::fork;
use hipshare_os::sync::Mutex;

use super::device::Device;
use super::{kernel, word};
use crate::executor::{self, Ticket};
use crate::staging::Stage;
use crate::{
    Arguments, Command, Condition, Error, ErrorKind, Fence, Kernel, Node, Program, Queue, Result, Space,
    Transfer, Urgency, Word, Work, bytes,
};

/// A counter is read this often even with no wake-up, which a writer killed after its store never sends.
const COUNTER_NAP: Duration = Duration::from_millis(250);
const LONGEST_WORD_NAP: Duration = Duration::from_millis(2);

type Executor = executor::Executor<Device>;

pub(super) struct CpuQueue {
    executor: Arc<Executor>,
    stage: Stage,
}

impl CpuQueue {
    pub fn new(device: &Arc<Device>) -> Self {
        Self { executor: Executor::new(device), stage: Stage::default() }
    }

    /// Queues work that cannot fail.
    fn push(&self, work: impl FnOnce() + Send + 'static) -> Result<Ticket> {
        self.executor.push(move |_| {
            work();
            Ok(())
        })
    }

    fn run(&self, urgency: Urgency, work: impl FnOnce() + Copy + Send + 'static) -> Result<()> {
        if urgency == Urgency::Queued || !self.executor.run_if_idle(work) {
            let ticket = self.push(work)?;
            if urgency == Urgency::Finished {
                self.executor.wait_for(ticket);
            }
        }
        if urgency == Urgency::Finished { self.executor.take_fault() } else { Ok(()) }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn copy(&self, &transfer: &Transfer, urgency: Urgency) -> Result<()> {
        // SAFETY: the caller vouches for both sides, and stays while pageable memory is in use.
        let work = move || unsafe { bytes::copy(&transfer) };
        let [pageable_to, pageable_from] =
            [transfer.to, transfer.from].map(|side| side.space == Space::Pageable);
        if urgency == Urgency::Finished || !(pageable_to || pageable_from) {
            return self.run(urgency, work);
        }
        // Staging would take the caller at least as long as the copy itself.
        if self.executor.run_if_idle(work) {
            return Ok(());
        }
        // SAFETY: the caller vouches for the source.
        if let Some(staged) = unsafe { self.stage.take_source(&transfer) } {
            // SAFETY: the caller vouches for the destination, and this job owns the source.
            let deliver = move || unsafe { bytes::copy(staged.transfer()) };
            return self.push(deliver).map(drop);
        }
        self.executor.wait_for(self.push(work)?);
        Ok(())
    }

    fn replay(&self, program: &Arc<dyn Program>) -> Result<()> {
        let program: Arc<dyn Any + Send + Sync> = program.clone();
        let program = program.downcast::<CpuProgram>().expect("a program of the cpu back end");
        let uses =
            program.kernels.iter().map(|kernel| kernel::begin_use(&**kernel)).collect::<Result<Vec<_>>>()?;
        let work = move |device: &Device| {
            let _uses = uses;
            program.run(device)
        };
        self.executor.push(work).map(drop)
    }

    fn signal(&self, fence: &dyn Fence) -> Result<()> {
        let fence = CpuFence::of(fence);
        let time = fence.timed.then(Arc::<OnceLock<Instant>>::default);
        if let Some(time) = time.clone() {
            let stamp = move || _ = time.set(Instant::now());
            if self.executor.is_idle() {
                stamp();
            } else {
                self.push(stamp)?;
            }
        }
        let ticket = self.executor.last_ticket();
        match &mut *fence.mark.lock() {
            // The usual case, which is spared two atomic changes of the reference count.
            Some(mark) if Arc::ptr_eq(&mark.executor, &self.executor) => {
                (mark.ticket, mark.time) = (ticket, time)
            }
            mark => *mark = Some(Mark { executor: self.executor.clone(), ticket, time }),
        }
        Ok(())
    }
}

impl Drop for CpuQueue {
    fn drop(&mut self) {
        if !fork::in_child() {
            self.executor.close();
        }
    }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller vouches for the arguments, and for every address until the work is done.
        unsafe {
            match command {
                Command::Launch { kernel, shape, arguments, member } => {
                    let (code, used) = (kernel::code(&**kernel), kernel::begin_use(&**kernel)?);
                    let arguments = Arguments::copy(kernel.parameters(), arguments);
                    let member = member.map(|member| (member.team.grids.clone(), member.rank));
                    let work = move |device: &Device| {
                        let _used = used;
                        kernel::run(device, code, shape, &arguments, member)
                    };
                    self.executor.push(work).map(drop)
                }
                Command::Copy(transfer, urgency) => self.copy(transfer, urgency),
                Command::Fill(&fill, urgency) => self.run(urgency, move || bytes::fill(&fill)),
                // Managed memory is where every device wants it.
                Command::Prefetch { .. } | Command::Nothing => Ok(()),
                Command::Call(function) => {
                    let function = function.clone();
                    self.push(move || function()).map(drop)
                }
                Command::Replay(program) => self.replay(program),
                Command::Signal(fence) => self.signal(fence),
                Command::Wait(fence) => match CpuFence::of(fence).pending() {
                    Some(mark) if !Arc::ptr_eq(&mark.executor, &self.executor) => {
                        self.push(move || mark.executor.wait_for(mark.ticket)).map(drop)
                    }
                    _ => Ok(()),
                },
                Command::WriteCounter(counter, value) => {
                    self.submit(Command::WriteWord(Word::counter(counter), value))
                }
                Command::WaitCounter(counter, value) => {
                    let (counter, condition) = (Word::counter(counter), Condition::at_least(value));
                    // A counter never falls, so one that has got there needs no job.
                    if condition.holds(word::load(counter)) {
                        return Ok(());
                    }
                    self.push(move || word::wait(counter, condition, |_| COUNTER_NAP)).map(drop)
                }
                Command::WriteWord(word, value) => self.run(Urgency::Eager, move || word::store(word, value)),
                Command::WaitWord(word, condition) => {
                    // A store by the host or a kernel wakes nobody, so the naps stay short beside the wait so far.
                    let nap = |waited: Duration| (waited / 8).min(LONGEST_WORD_NAP);
                    self.push(move || word::wait(word, condition, nap)).map(drop)
                }
            }
        }
    }

    fn is_idle(&self) -> Result<bool> {
        Ok(self.executor.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        self.executor.wait_for(self.executor.last_ticket());
        self.take_fault()
    }

    fn take_fault(&self) -> Result<()> {
        self.executor.take_fault()
    }

    fn native(&self) -> usize {
        0
    }
}

/// A point in an executor, and when the executor got there.
#[derive(Clone)]
struct Mark {
    executor: Arc<Executor>,
    ticket: Ticket,
    time: Option<Arc<OnceLock<Instant>>>,
}

pub(super) struct CpuFence {
    timed: bool,
    mark: Mutex<Option<Mark>>,
}

impl CpuFence {
    pub fn new(timed: bool) -> Self {
        Self { timed, mark: Mutex::new(None) }
    }

    fn of(fence: &dyn Fence) -> &Self {
        (fence as &dyn Any).downcast_ref().expect("a fence of the cpu back end")
    }

    fn pending(&self) -> Option<Mark> {
        self.mark.lock().as_ref().filter(|mark| !mark.executor.has_reached(mark.ticket)).cloned()
    }

    fn time(&self) -> Result<Instant> {
        let time = self.mark.lock().as_ref().and_then(|mark| mark.time.as_ref()?.get().copied());
        time.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the event has no time: record it, and wait for it")
        })
    }
}

impl Fence for CpuFence {
    fn is_done(&self) -> Result<bool> {
        Ok(self.pending().is_none())
    }

    fn synchronize(&self) -> Result<()> {
        if let Some(mark) = self.pending() {
            mark.executor.wait_for(mark.ticket);
        }
        Ok(())
    }

    fn since(&self, earlier: &dyn Fence) -> Result<(Duration, bool)> {
        let (start, end) = (Self::of(earlier).time()?, self.time()?);
        Ok((start.max(end) - start.min(end), start <= end))
    }

    fn instant(&self) -> Option<Instant> {
        self.time().ok()
    }
}

/// A graph's work, in an order that respects its edges.
pub(super) struct CpuProgram {
    steps: Vec<Work>,
    /// Each once.
    kernels: Vec<Arc<dyn Kernel>>,
}

impl Program for CpuProgram {}

impl CpuProgram {
    pub fn new(nodes: &[Node]) -> Self {
        let mut kernels = std::collections::BTreeMap::new();
        for node in nodes {
            if let Work::Kernel { kernel, .. } = &node.work {
                kernels.insert(Arc::as_ptr(kernel).addr(), kernel.clone());
            }
        }
        Self {
            steps: nodes.iter().map(|node| node.work.clone()).collect(),
            kernels: kernels.into_values().collect(),
        }
    }

    /// Runs every node, and returns the first fault.
    fn run(&self, device: &Device) -> Result<()> {
        let mut outcome = Ok(());
        for work in &self.steps {
            // SAFETY: whoever compiled the program vouched for its work at every replay.
            unsafe {
                match work {
                    Work::Kernel { kernel, shape, arguments } => {
                        outcome = outcome.and(kernel::run(
                            device,
                            kernel::code(&**kernel),
                            *shape,
                            arguments,
                            None,
                        ));
                    }
                    Work::Copy(transfer) => bytes::copy(transfer),
                    Work::Fill(fill) => bytes::fill(fill),
                    Work::Host(function) => function(),
                    Work::Nothing => {}
                }
            }
        }
        outcome
    }
}
