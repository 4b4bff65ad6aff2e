//! Queues.
//!
//! The runtime's streams share a few hardware queues and one thread for host functions, and some of its calls wait
//! for all of them. One stream that waited there for a peer could stall the work that the peer waits for. So a queue
//! waits on a thread of its own, holds its later work back there, and gives its stream only what is sure to end.
//!
//! A stream that other libraries use too is *public*. Their work cannot be held back so, and it gets a [`Gate`].

use std::any::Any;
use std::sync::{Arc, OnceLock};

use hipshare_os::fork;
use hipshare_os::sync::RwLock;

use super::fence::{AmdFence, Mark};
use super::gate::{self, Gate};
use super::private::{Private, copy_clear_of_gates};
use super::stream::{Stream, poll};
use super::{device, host, kernel, transfer};
use crate::cpu::load_word;
use crate::staging::Stage;
use crate::{
    Arguments, Command, Condition, Fence, Fill, Node, Program, Queue, Result, Space, Transfer, Urgency, Word,
    Work, bytes,
};

pub(super) struct AmdQueue {
    /// Once the queue is public, this serves its work on the host.
    private: Arc<Private>,
    public: OnceLock<Stream>,
    /// Read while work goes to the private stream, so that none does once there is a public one.
    publishing: RwLock<()>,
    stage: Stage,
}

/// Whether a job on the host starts only when the queue's earlier work is done.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    AfterWork,
    AtOnce,
}

impl AmdQueue {
    /// `is_shared` says whether other libraries use the device.
    pub fn new(device: usize, priority: i32, is_shared: bool) -> Result<Self> {
        let private = Private::new(device::gpu(device), priority, is_shared)?;
        Ok(Self { private, public: OnceLock::new(), publishing: RwLock::new(()), stage: Stage::default() })
    }

    /// The null stream, if other libraries use that.
    pub fn default(device: usize, is_shared: bool) -> Result<Self> {
        let queue = Self::new(device, 0, is_shared)?;
        if is_shared {
            queue.public.get_or_init(|| Stream::null(queue.private.stream.gpu));
        }
        Ok(queue)
    }

    /// Calls `action` with the public stream, or else with none.
    #[inline]
    fn route<T>(&self, action: impl FnOnce(Option<Stream>) -> T) -> T {
        let _stays_private = self.public.get().is_none().then(|| self.publishing.read());
        action(self.public.get().copied())
    }

    /// Gives the stream work that is sure to end, unless a job is before it.
    #[inline]
    fn try_now(&self, step: impl Fn(Stream) -> Result<()>) -> Result<bool> {
        self.route(|public| public.map_or_else(|| self.private.try_step(&step), |it| step(it).map(|()| true)))
    }

    /// Gives the stream work that is sure to end. False if a job is to do that later.
    #[inline]
    fn give(&self, step: impl FnOnce(Stream) -> Result<()> + Clone + Send + 'static) -> Result<bool> {
        self.route(|public| match public {
            Some(stream) => step(stream).map(|()| true),
            None if self.private.try_step(step.clone())? => Ok(true),
            None => self.private.push(step).map(|_| false),
        })
    }

    /// Holds later work back until `job` has run on the host, and what it gives the private stream is done. On a public
    /// queue it must give none.
    fn hold(&self, start: Start, job: impl FnOnce(Stream) -> Result<()> + Send + 'static) -> Result<()> {
        self.route(|public| {
            let Some(public) = public else {
                return self.private.push(move |stream| {
                    if start == Start::AfterWork {
                        stream.finish()?;
                    }
                    job(stream)?;
                    // The kernels after it must not read lines that were cached before.
                    stream.mark().map(drop)
                });
            };
            // The turn keeps the jobs in the order of their gates.
            let turn = Gate::await_turn(public);
            let earlier = (start == Start::AfterWork).then(|| gate::watch(public)).transpose()?;
            let gate = Gate::close(public, &turn)?;
            self.private.push(move |stream| {
                earlier.map_or(Ok(()), |wait| wait(stream))?;
                job(stream).map(|()| gate.open())
            })
        })
        .map(drop)
    }

    /// Whether new work may have to wait for longer than the GPU takes.
    fn is_held(&self) -> bool {
        self.private.is_held() || self.public.get().is_some() && gate::any_is_closed()
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn copy(&self, &transfer: &Transfer, urgency: Urgency) -> Result<()> {
        let is_private = self.public.get().is_none();
        // SAFETY: the caller vouches for both sides, and stays while pageable memory is in use.
        let step = move |stream| unsafe { copy_clear_of_gates(stream, &transfer, is_private) };
        let [pageable_to, pageable_from] =
            [transfer.to, transfer.from].map(|side| side.space == Space::Pageable);
        let mut must_stay = urgency == Urgency::Finished || pageable_to;
        let is_on_host = transfer::is_on_host(&transfer);
        let gates_may_stall = || is_private && transfer::may_need_engine(&transfer);
        let note_job = || {
            if gates_may_stall() {
                self.private.note_copy();
            }
        };
        let would_block = match is_on_host {
            true => !self.is_idle()?,
            false => pageable_from && self.is_held() || gate::any_is_closed() && gates_may_stall(),
        };
        if would_block && !must_stay {
            if !pageable_from {
                return self.hold(Start::AfterWork, step).map(|()| note_job());
            }
            // SAFETY: the caller vouches for both sides.
            let staged = (is_private || is_on_host).then(|| unsafe { self.stage.take_source(&transfer) });
            if let Some(staged) = staged.flatten() {
                // SAFETY: as above, and the job owns the source.
                let step =
                    move |stream| unsafe { copy_clear_of_gates(stream, staged.transfer(), is_private) };
                return self.hold(Start::AfterWork, step).map(|()| note_job());
            }
            must_stay = true;
        }
        // The runtime would wait with the stream's lock, which other threads' work needs.
        if must_stay && self.is_held() {
            self.drain()?;
        }
        let is_given = self.give(step)?;
        if !is_given {
            note_job();
        }
        if must_stay || pageable_from && !is_given { self.synchronize() } else { Ok(()) }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn fill(&self, &fill: &Fill, urgency: Urgency) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match transfer::fill_on_host(&fill) {
                Some(fill) if self.is_idle()? => bytes::fill(&fill),
                Some(fill) => self.hold(Start::AfterWork, move |_| {
                    bytes::fill(&fill);
                    Ok(())
                })?,
                None => _ = self.give(move |stream| transfer::fill(stream, &fill))?,
            }
        }
        if urgency == Urgency::Finished { self.synchronize() } else { Ok(()) }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn wait_for_word(&self, word: Word, condition: Condition, start: Start) -> Result<()> {
        let on_host = host::on_host(word.address).map(|address| Word { address, ..word });
        // SAFETY: the caller vouches for the word.
        let read = move |stream| unsafe {
            on_host.map_or_else(|| transfer::load(stream, word), |it| Ok(load_word(it)))
        };
        if start == Start::AtOnce && on_host.is_some() && condition.holds(read(self.private.stream)?) {
            return self.give(|stream| stream.mark().map(drop)).map(drop);
        }
        self.hold(start, move |stream| poll(|| Ok(condition.holds(read(stream)?))))
    }

    fn signal(&self, fence: &dyn Fence) -> Result<()> {
        AmdFence::of(fence).signal(|event| {
            self.route(|public| match public {
                Some(stream) => {
                    stream.record(&event).map(|()| Mark { event: Some(event), ..Mark::default() })
                }
                None => self.private.record(event),
            })
        })
    }

    fn wait(&self, mark: Mark) -> Result<()> {
        if let Some(&public) = self.public.get() {
            return mark.hold_back(public);
        }
        // An event may be behind a gate, and a private stream must not wait for one.
        let sure = mark.event.clone().filter(|_| mark.is_recorded() && !gate::any_is_closed());
        match (sure, mark.foreign) {
            (Some(event), None) => self.give(move |stream| stream.follow(&event)).map(drop),
            (Some(event), _) if self.try_now(|stream| stream.follow(&event))? => Ok(()),
            _ if mark.is_done()? => Ok(()),
            (_, Some(theirs)) => self.hold(Start::AtOnce, gate::watch(theirs)?),
            _ => self.hold(Start::AtOnce, move |_| mark.wait()),
        }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn replay(&self, program: &dyn Program) -> Result<()> {
        let AmdProgram(steps) = (program as &dyn Any).downcast_ref().expect("a program of the amd back end");
        // SAFETY: whoever compiled the program vouched for its work at every replay.
        steps.iter().try_for_each(|work| unsafe {
            match *work {
                // An earlier node may write the source.
                Work::Copy(transfer)
                    if [transfer.to.space, transfer.from.space].contains(&Space::Pageable) =>
                {
                    self.hold(Start::AfterWork, move |stream| transfer::copy(stream, &transfer))
                }
                Work::Kernel { ref kernel, shape, ref arguments }
                    if kernel::gpu(&**kernel).index() != self.private.stream.gpu.index() =>
                {
                    let (kernel, arguments) = (kernel.clone(), arguments.clone());
                    self.hold(Start::AfterWork, move |_| {
                        let stream = kernel::gpu(&*kernel).errands()?;
                        kernel::launch(stream, &*kernel, shape, arguments.as_ptr())
                            .and_then(|()| stream.finish())
                    })
                }
                _ => self.submit(work.command()),
            }
        })
    }

    /// Waits for all the work so far.
    fn drain(&self) -> Result<()> {
        let Private { stream, executor, .. } = &*self.private;
        executor.wait_for(executor.last_ticket());
        self.public.get().unwrap_or(stream).finish()
    }

    /// Moves its later work to a stream of the usual priority, behind all that it has.
    fn publish(&self) -> Result<Stream> {
        let _alone = self.publishing.write();
        if let Some(&public) = self.public.get() {
            return Ok(public);
        }
        let public = Stream::create(self.private.stream.gpu, 0)?;
        self.private.mark()?.hold_back(public)?;
        Ok(*self.public.get_or_init(|| public))
    }
}

impl Drop for AmdQueue {
    fn drop(&mut self) {
        if !fork::in_child() {
            self.private.executor.close();
        }
    }
}

impl Queue for AmdQueue {
    unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller vouches for the arguments, and for every address until the work is done.
        unsafe {
            match command {
                Command::Launch { kernel, shape, arguments, member } => {
                    kernel::check_shape(shape)?;
                    let now = |stream| kernel::launch(stream, &**kernel, shape, arguments);
                    if member.is_none() && self.try_now(now)? {
                        return Ok(());
                    }
                    let (kernel, arguments) =
                        (kernel.clone(), Arc::new(Arguments::copy(kernel.parameters(), arguments)));
                    match member {
                        Some(member) => {
                            self.hold(Start::AtOnce, super::team::job(member, kernel, shape, arguments))
                        }
                        None => self
                            .give(move |it| kernel::launch(it, &*kernel, shape, arguments.as_ptr()))
                            .map(drop),
                    }
                }
                Command::Copy(transfer, urgency) => self.copy(transfer, urgency),
                Command::Fill(fill, urgency) => self.fill(fill, urgency),
                Command::Prefetch { address, size, to } => {
                    self.give(move |stream| host::prefetch(stream, address, size, to)).map(drop)
                }
                Command::Call(function) => {
                    let function = function.clone();
                    self.hold(Start::AfterWork, move |_| {
                        function();
                        Ok(())
                    })
                }
                Command::Replay(program) => self.replay(&**program),
                Command::Signal(fence) => self.signal(fence),
                Command::Wait(fence) => {
                    AmdFence::of(fence).marks().into_iter().try_for_each(|mark| self.wait(mark))
                }
                Command::WriteCounter(counter, value) => {
                    self.submit(Command::WriteWord(Word::counter(counter), value))
                }
                // A counter never falls, so it may be read before the earlier work is done.
                Command::WaitCounter(counter, value) => {
                    self.wait_for_word(Word::counter(counter), Condition::at_least(value), Start::AtOnce)
                }
                Command::WriteWord(word, value) => {
                    self.give(move |stream| transfer::store(stream, word, value)).map(drop)
                }
                Command::WaitWord(word, condition) => self.wait_for_word(word, condition, Start::AfterWork),
                Command::Nothing => Ok(()),
            }
        }
    }

    fn is_idle(&self) -> Result<bool> {
        match self.public.get() {
            Some(public) => public.is_idle(),
            None => Ok(!self.private.is_held() && self.private.stream.is_idle()?),
        }
    }

    fn synchronize(&self) -> Result<()> {
        self.drain().and_then(|()| self.take_fault())
    }

    fn take_fault(&self) -> Result<()> {
        self.private.executor.take_fault()
    }

    fn may_be_asked(&self) -> bool {
        self.public.get().is_none_or(|public| public.may_be_asked())
    }

    /// If there can be no other stream, the private one is made public.
    fn native(&self) -> usize {
        let public = self.public.get().copied().or_else(|| self.publish().ok());
        public.unwrap_or_else(|| *self.public.get_or_init(|| self.private.stream)).handle.0
    }
}

/// A graph's work, in an order that respects its edges.
pub(super) struct AmdProgram(Vec<Work>);

impl Program for AmdProgram {}

impl AmdProgram {
    pub fn new(nodes: &[Node]) -> Self {
        Self(nodes.iter().map(|node| node.work.clone()).collect())
    }
}
