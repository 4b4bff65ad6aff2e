//! A queue that puts each piece of work between a wait for its turn and its judging.

use std::cell::Cell;
use std::sync::Arc;

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{Command, Queue, Result, Space, Urgency};

use super::code::{Named, Source};
use super::fence::{CheckedFence, Mark};
use super::op::{Node, Op, Purpose, Touch};
use super::transfers::{self, Staging};
use super::{Graph, enter, now, polls, probes, races, schedule};
use crate::memory::buffer::Buffer;
use crate::memory::{handlers, misuse, syscalls, watch};
use crate::site::Site;
use crate::uses::Extent;

thread_local! {
    /// What the host function that this thread is about to queue really is.
    static NEXT_CALL: Cell<Option<(Purpose, Arc<Buffer>)>> = const { Cell::new(None) };
}

/// Runs `queue`, whose host function, if it queues one, is the allocation or the free of a buffer.
pub(crate) fn with_purpose<T>(purpose: Purpose, buffer: &Arc<Buffer>, queue: impl FnOnce() -> T) -> T {
    let _ = NEXT_CALL.try_with(|next| next.set(Some((purpose, buffer.clone()))));
    let result = queue();
    let _ = NEXT_CALL.try_with(Cell::take);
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
    /// The work as the next of a queue that ends at `mark`.
    fn after(self, mark: &Mark) -> Arc<Op> {
        let mut point = mark.point.clone();
        point.ticket += 1;
        let Self { purpose, touches, site, node } = self;
        let (ending, evidence) = Default::default();
        let op = Arc::new(Op { purpose, site, point, node, touches, queued: now(), ending, evidence });
        races::find_rivals(&op);
        polls::note(&op);
        op
    }
}

fn begin(op: &Arc<Op>) {
    handlers::claim();
    watch::end(op);
    probes::watch_work(op);
    if op.purpose == Purpose::Host {
        syscalls::begin_host_function();
    }
    // SAFETY: `end` follows on this thread, and is given the same `Arc`.
    unsafe { enter(Arc::as_ptr(op)) };
}

fn end(op: &Arc<Op>) {
    // SAFETY: it is null.
    unsafe { enter(std::ptr::null()) };
    if op.purpose == Purpose::Host {
        syscalls::end_host_function();
    }
    watch::end(op);
    if op.is_kernel() {
        op.touches.iter().for_each(|touch| misuse::check_canaries(&touch.buffer, Some(op)));
    }
    op.ending.get_or_init(now);
    races::judge(op);
}

impl CheckedQueue {
    pub fn new(inner: Box<dyn Queue>) -> Self {
        Self { inner, end: Mutex::new(Mark::start_of(schedule::add_queue())) }
    }

    /// Queues a command behind a wait for its turn, and keeps `kept` until it has run.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn hold(&self, plan: Plan, kept: Option<Staging>, command: Command<'_>) -> Result<()> {
        let mut mark = self.end.lock();
        let op = plan.after(&mark);
        let (first, last) = (op.clone(), op.clone());
        let gate = self.inner.call(Arc::new(move || {
            schedule::await_turn(&first);
            begin(&first);
        }));
        // The inner queue fails only for want of a thread, and has one once it has work.
        gate.inspect_err(|_| _ = op.ending.set(0))?;
        // SAFETY: as the caller promises.
        let outcome = unsafe { self.inner.submit(command) };
        self.inner.call(Arc::new(move || {
            let _kept = &kept;
            end(&last);
            schedule::dismiss(&last);
        }))?;
        let mut point = op.point.clone();
        if matches!(op.purpose, Purpose::Host | Purpose::WordWait | Purpose::EventWait) || op.signals() {
            point.add_gate(&op.ending);
        }
        *mark = Mark { point, ending: op.ending.clone(), queued: op.queued, is_asked_about: false };
        probes::watch_host(&op);
        schedule::admit(&op);
        outcome
    }

    /// Does a copy or a fill that the caller waits for. An idle queue does it on this thread.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn finish<'a>(&self, plan: Plan, command: impl Fn(Urgency) -> Command<'a>) -> Result<()> {
        let mark = self.end.lock();
        if !self.inner.is_idle()? {
            drop(mark);
            // SAFETY: as the caller promises.
            unsafe { self.hold(plan, None, command(Urgency::Queued))? };
            return self.synchronize();
        }
        // It ends before the queue's next work is queued, so it may have the same ticket.
        let op = plan.after(&mark);
        begin(&op);
        // SAFETY: as the caller promises.
        let outcome = unsafe { self.inner.submit(command(Urgency::Finished)) };
        end(&op);
        outcome
    }

    /// Queues a command by itself, or as a `node` of a graph that was launched at `site`.
    ///
    /// # Safety
    /// As for [`Queue::submit`], and for a node at every replay.
    unsafe fn submit_at(&self, command: Command<'_>, site: Site, node: Option<Node>) -> Result<()> {
        let plan = |purpose, touches| Plan { purpose, touches, site, node };
        // SAFETY: as the caller promises. It stays while a copy uses pageable memory that has not been staged.
        unsafe {
            let plan = match command {
                Command::Launch { kernel, shape, arguments, member } => {
                    let named = Named::of(&**kernel);
                    // The grids of a team may wait for each other.
                    let signalling = |_| Arc::new(Source { signals: true, ..(*named.source).clone() });
                    let source = member.map_or_else(|| named.source.clone(), signalling);
                    let plan = plan(Purpose::Kernel(source), named.touches(arguments));
                    if node.is_none() {
                        named.check_pointers(arguments, site);
                    }
                    return self.hold(
                        plan,
                        None,
                        Command::Launch { kernel: &named.inner, shape, arguments, member },
                    );
                }
                Command::Copy(transfer, _) => {
                    let plan = plan(Purpose::Bytes, transfers::copy_touches(transfer, site)?);
                    let in_place = transfers::in_place(transfer);
                    let queued = match [transfer.to.space, transfer.from.space] {
                        _ if node.is_some() => Some((None, in_place)),
                        _ if command.is_awaited() => None,
                        [Space::Pageable, _] => None,
                        [_, Space::Pageable] => {
                            Staging::of(transfer).map(|(staging, rest)| (Some(staging), rest))
                        }
                        _ => Some((None, *transfer)),
                    };
                    return match queued {
                        Some((staging, transfer)) => {
                            self.hold(plan, staging, Command::Copy(&transfer, Urgency::Queued))
                        }
                        None => self.finish(plan, |urgency| Command::Copy(&in_place, urgency)),
                    };
                }
                Command::Fill(fill, _) => {
                    let plan = plan(Purpose::Bytes, transfers::fill_touches(fill, site)?);
                    return match command.is_awaited() {
                        true => self.finish(plan, |urgency| Command::Fill(fill, urgency)),
                        false => self.hold(plan, None, Command::Fill(fill, Urgency::Queued)),
                    };
                }
                Command::Call(_) => match NEXT_CALL.try_with(Cell::take).ok().flatten() {
                    Some((purpose, buffer)) => {
                        let extent = Extent::run(0, buffer.size);
                        plan(purpose, vec![Touch { buffer, extent, write: Some(true) }])
                    }
                    None => plan(Purpose::Host, Vec::new()),
                },
                Command::Replay(program) => {
                    let mut nodes = Graph::of(&**program).shuffled();
                    return nodes
                        .try_for_each(|(work, node)| self.submit_at(work.command(), site, Some(node)));
                }
                Command::WriteCounter(counter, _) => plan(Purpose::Record(counter), Vec::new()),
                Command::WaitCounter(..) => plan(Purpose::EventWait, Vec::new()),
                Command::WriteWord(..) => plan(Purpose::Signal, Vec::new()),
                Command::WaitWord(..) => plan(Purpose::WordWait, Vec::new()),
                // These run in their turn, and are compared with nothing.
                Command::Prefetch { .. } | Command::Signal(_) | Command::Wait(_) | Command::Nothing => {
                    return self.inner.submit(command);
                }
            };
            self.hold(plan, None, command)
        }
    }
}

impl Queue for CheckedQueue {
    unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        match command {
            Command::Signal(fence) => {
                let (fence, end) = (CheckedFence::of(fence), self.end.lock());
                self.inner.signal(&*fence.inner)?;
                *fence.mark.lock() = Mark { is_asked_about: false, ..end.clone() };
            }
            Command::Wait(fence) => {
                let (fence, mut end) = (CheckedFence::of(fence), self.end.lock());
                let mark = fence.mark.lock();
                self.inner.wait(&*fence.inner)?;
                end.point.follow(&mark.point, &mark.ending);
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.submit_at(command, Site::here(), None)? },
        }
        Ok(())
    }

    fn is_idle(&self) -> Result<bool> {
        Mark::query(&self.end, || self.inner.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        let queue = self.end.lock().point.queue;
        schedule::drain(Some(queue), || {
            let point = self.end.lock().point.clone();
            schedule::want(&point, true);
            self.inner.synchronize()
        })
    }

    fn take_fault(&self) -> Result<()> {
        self.inner.take_fault()
    }

    fn native(&self) -> usize {
        self.inner.native()
    }
}
