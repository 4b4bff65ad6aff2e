//! A queue that puts each piece of work between a wait for its turn and its judging.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{
    Address, Condition, Fence, Fill, HostFunction, Kernel, Pace, Processor, Program, Queue, Result, Shape,
    Space, Transfer, Word, Work,
};

use super::code::Named;
use super::fence::{CheckedFence, Mark};
use super::op::{Node, Op, Purpose, Touch};
use super::transfers::{self, Staging};
use super::{Graph, enter, now, probes, races, schedule};
use crate::memory::buffer::Buffer;
use crate::memory::{handlers, misuse, watch};
use crate::site::Site;
use crate::uses::Extent;

thread_local! {
    /// What the host function that this thread is about to queue really is.
    static ERRAND: Cell<Option<(Purpose, Arc<Buffer>)>> = const { Cell::new(None) };
}

/// Runs `queue`, whose host function, if it queues one, is the allocation or the free of a buffer.
pub(crate) fn as_errand<T>(purpose: Purpose, buffer: &Arc<Buffer>, queue: impl FnOnce() -> T) -> T {
    let _ = ERRAND.try_with(|errand| errand.set(Some((purpose, buffer.clone()))));
    let result = queue();
    let _ = ERRAND.try_with(Cell::take);
    result
}

pub(crate) struct CheckedQueue {
    inner: Box<dyn Queue>,
    /// Locked while work is queued, so that both queues have it in one order.
    end: Mutex<Mark>,
}

/// Work to queue.
struct Plan {
    purpose: Purpose,
    touches: Vec<Touch>,
    site: Site,
    node: Option<Node>,
}

impl Plan {
    fn new(purpose: Purpose, touches: Vec<Touch>) -> Self {
        Self { purpose, touches, site: Site::here(), node: None }
    }

    /// The work as the next of a queue that ends at `mark`.
    fn after(self, mark: &Mark) -> Arc<Op> {
        let mut point = mark.point.clone();
        point.ticket += 1;
        let Self { purpose, touches, site, node } = self;
        let (ending, notes) = Default::default();
        let op = Arc::new(Op { purpose, site, point, node, touches, queued: now(), ending, notes });
        races::find_rivals(&op);
        op
    }
}

fn begin(op: &Arc<Op>) {
    handlers::claim();
    watch::end(op);
    probes::watch_work(op);
    // SAFETY: `end` follows on this thread, and is given the same `Arc`.
    unsafe { enter(Arc::as_ptr(op)) };
}

fn end(op: &Arc<Op>) {
    // SAFETY: it is null.
    unsafe { enter(std::ptr::null()) };
    watch::end(op);
    op.touches
        .iter()
        .filter(|_| op.is_kernel())
        .for_each(|touch| misuse::check_canaries(&touch.buffer, Some(op)));
    op.ending.get_or_init(now);
    races::judge(op);
}

impl CheckedQueue {
    pub fn new(inner: Box<dyn Queue>) -> Self {
        Self { inner, end: Mutex::new(Mark::start_of(schedule::add_lane())) }
    }

    /// Queues what `work` gives the inner queue, and keeps `kept` until it has run.
    fn submit(
        &self,
        plan: Plan,
        kept: Option<Staging>,
        work: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        let mut mark = self.end.lock();
        let op = plan.after(&mark);
        let (first, last) = (op.clone(), op.clone());
        let gate = self.inner.call(Arc::new(move || {
            schedule::await_turn(&first);
            begin(&first);
        }));
        // The inner queue fails only for want of a thread, and has one once it has work.
        gate.inspect_err(|_| _ = op.ending.set(0))?;
        let outcome = work(&*self.inner);
        self.inner.call(Arc::new(move || {
            let _kept = &kept;
            end(&last);
            schedule::dismiss(&last);
        }))?;
        let mut point = op.point.clone();
        if matches!(op.purpose, Purpose::Host | Purpose::WordWait | Purpose::EventWait) {
            point.add_gate(&op.ending);
        }
        *mark = Mark { point, ending: op.ending.clone(), queued: op.queued, is_asked_about: false };
        probes::watch_host(&op);
        schedule::admit(&op);
        outcome
    }

    /// Does a copy or a fill that the caller waits for. An idle queue does it on this thread.
    fn finish(&self, plan: Plan, work: impl Fn(&dyn Queue, Pace) -> Result<()>) -> Result<()> {
        let mark = self.end.lock();
        if !self.inner.is_idle()? {
            drop(mark);
            self.submit(plan, None, |queue| work(queue, Pace::Queued))?;
            return self.synchronize();
        }
        // It ends before the queue's next work is queued, so it may have the same ticket.
        let op = plan.after(&mark);
        begin(&op);
        let outcome = work(&*self.inner, Pace::Finished);
        end(&op);
        outcome
    }

    /// # Safety
    /// As for [`Queue::launch`], and for the other methods.
    unsafe fn replay_node(&self, work: &Work, site: Site, node: Option<Node>) -> Result<()> {
        let plan = |purpose, touches| Plan { purpose, touches, site, node };
        // SAFETY: as the caller promises.
        unsafe {
            match work {
                Work::Kernel { kernel, shape, arguments } => {
                    let (named, arguments) = (Named::of(&**kernel), arguments.as_ptr());
                    let plan = plan(Purpose::Kernel(named.source.clone()), named.touches(arguments));
                    self.submit(plan, None, |queue| queue.launch(&named.inner, *shape, arguments))
                }
                Work::Copy(transfer) => {
                    let plan = plan(Purpose::Bytes, transfers::copy_touches(transfer, site)?);
                    self.submit(plan, None, |queue| queue.copy(&transfers::in_place(transfer), Pace::Queued))
                }
                Work::Fill(fill) => {
                    let plan = plan(Purpose::Bytes, transfers::fill_touches(fill, site)?);
                    self.submit(plan, None, |queue| queue.fill(fill, Pace::Queued))
                }
                Work::Host(function) => {
                    self.submit(plan(Purpose::Host, Vec::new()), None, |queue| queue.call(function.clone()))
                }
                Work::Nothing => Ok(()),
            }
        }
    }

    fn submit_plain(&self, purpose: Purpose, work: impl FnOnce(&dyn Queue) -> Result<()>) -> Result<()> {
        self.submit(Plan::new(purpose, Vec::new()), None, work)
    }
}

impl Queue for CheckedQueue {
    unsafe fn launch(
        &self,
        kernel: &Arc<dyn Kernel>,
        shape: Shape,
        arguments: *const *const c_void,
    ) -> Result<()> {
        let named = Named::of(&**kernel);
        // SAFETY: the caller's promise.
        unsafe {
            let plan = Plan::new(Purpose::Kernel(named.source.clone()), named.touches(arguments));
            named.check_pointers(arguments, plan.site);
            self.submit(plan, None, |queue| queue.launch(&named.inner, shape, arguments))
        }
    }

    unsafe fn copy(&self, transfer: &Transfer, pace: Pace) -> Result<()> {
        let site = Site::here();
        let plan = Plan {
            purpose: Purpose::Bytes,
            touches: transfers::copy_touches(transfer, site)?,
            site,
            node: None,
        };
        // SAFETY: the caller vouches for both sides, and stays unless pageable memory has been staged.
        let copy = |transfer: Transfer| move |queue: &dyn Queue, pace| unsafe { queue.copy(&transfer, pace) };
        let queued = match [transfer.to.space, transfer.from.space] {
            _ if pace == Pace::Finished => None,
            [Space::Pageable, _] => None,
            [_, Space::Pageable] => {
                // SAFETY: as above.
                unsafe { Staging::of(transfer) }.map(|(staging, rest)| (Some(staging), rest))
            }
            _ => Some((None, *transfer)),
        };
        match queued {
            Some((staging, transfer)) => {
                self.submit(plan, staging, |queue| copy(transfer)(queue, Pace::Queued))
            }
            None => self.finish(plan, copy(transfers::in_place(transfer))),
        }
    }

    unsafe fn fill(&self, fill: &Fill, pace: Pace) -> Result<()> {
        let site = Site::here();
        let plan =
            Plan { purpose: Purpose::Bytes, touches: transfers::fill_touches(fill, site)?, site, node: None };
        // SAFETY: the caller's promise.
        let work = |queue: &dyn Queue, pace| unsafe { queue.fill(fill, pace) };
        if pace == Pace::Finished {
            self.finish(plan, work)
        } else {
            self.submit(plan, None, |queue| work(queue, Pace::Queued))
        }
    }

    fn prefetch(&self, address: Address, size: usize, to: Processor) -> Result<()> {
        self.inner.prefetch(address, size, to)
    }

    fn call(&self, function: HostFunction) -> Result<()> {
        let plan = match ERRAND.try_with(Cell::take).ok().flatten() {
            Some((purpose, buffer)) => Plan::new(
                purpose,
                vec![Touch { extent: Extent::run(0, buffer.size), buffer, write: Some(true) }],
            ),
            None => Plan::new(Purpose::Host, Vec::new()),
        };
        self.submit(plan, None, |queue| queue.call(function))
    }

    fn replay(&self, program: &Arc<dyn Program>) -> Result<()> {
        let site = Site::here();
        // SAFETY: whoever compiled the program vouched for its work at every replay.
        Graph::of(&**program)
            .shuffled()
            .try_for_each(|(work, node)| unsafe { self.replay_node(work, site, node) })
    }

    fn signal(&self, fence: &dyn Fence) -> Result<()> {
        let (fence, end) = (CheckedFence::of(fence), self.end.lock());
        self.inner.signal(&*fence.inner)?;
        *fence.mark.lock() = Mark { is_asked_about: false, ..end.clone() };
        Ok(())
    }

    fn wait(&self, fence: &dyn Fence) -> Result<()> {
        let (fence, mut end) = (CheckedFence::of(fence), self.end.lock());
        let mark = fence.mark.lock();
        self.inner.wait(&*fence.inner)?;
        end.point.follow(&mark.point, &mark.ending);
        Ok(())
    }

    unsafe fn write_counter(&self, counter: Address, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.submit_plain(Purpose::Record(counter), |queue| unsafe { queue.write_counter(counter, value) })
    }

    unsafe fn wait_counter(&self, counter: Address, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.submit_plain(Purpose::EventWait, |queue| unsafe { queue.wait_counter(counter, value) })
    }

    unsafe fn write_word(&self, word: Word, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.submit_plain(Purpose::Signal, |queue| unsafe { queue.write_word(word, value) })
    }

    unsafe fn wait_word(&self, word: Word, condition: Condition) -> Result<()> {
        // SAFETY: the caller's promise.
        self.submit_plain(Purpose::WordWait, |queue| unsafe { queue.wait_word(word, condition) })
    }

    fn is_idle(&self) -> Result<bool> {
        Mark::query(&self.end, || self.inner.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        let lane = self.end.lock().point.lane;
        schedule::drain(Some(lane), || {
            let point = self.end.lock().point.clone();
            schedule::want(&point, true);
            self.inner.synchronize()
        })
    }

    fn native(&self) -> usize {
        self.inner.native()
    }
}
