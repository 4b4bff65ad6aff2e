//! A subscriber's end of a channel.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hipshare_ipc::link::{self, Link};
use hipshare_ipc::{Answer, Kind};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_os::{Fd, fail_point};
use hipshare_runtime::observer::{Shared, Way};
use hipshare_runtime::report::{Notice, Subscription, WaitKind, Who};

use super::ring::{self, MOST_FRAMES, Ring, SEATS};
use super::{KIND, backlog, closed_here};
use crate::imports::{self, Rights};
use crate::passing::{self, Arrival, TensorMessage, Work};
use crate::process::{Local, runtime};
use crate::wait::{self, Deadline, WaitNotice};
use crate::wire::{Request, Response, damaged};
use crate::{Error, Result, Tensor, chores, endpoint};

static SUBSCRIBERS: PerProcess<Mutex<Vec<Weak<Subscriber>>>> = PerProcess::new();

/// What a subscriber receives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame {
    /// It is complete and mapped read-only, and stays as it is for as long as it is kept.
    pub tensor: Tensor,
    /// What [`Sender::send`](crate::Sender::send) returned for it.
    pub number: u64,
    /// How many frames were dropped between the one that was received before it and this one.
    pub missed: u64,
}

/// A subscriber's end of a channel; see [`Sender`](crate::Sender). Dropping it unsubscribes.
///
/// Threads may share one. Each frame then goes to one of them.
pub struct Receiver {
    name: String,
    subscriber: Local<Arc<Subscriber>>,
}

struct Subscriber {
    ring: Ring,
    seat: usize,
    /// `None` once it has been closed. No thread waits for a frame under this lock.
    state: Mutex<Option<State>>,
}

struct State {
    link: Arc<Link>,
    sender: passing::Peer,
    /// Where the backlog's pools are parked, until the sender has gone and all its frames are held here.
    mailbox: Option<Fd>,
    /// The number of the next frame to hold.
    next: u64,
    /// The number after that of the last frame that was returned.
    expected: u64,
    held: VecDeque<(u64, Arrival)>,
    _notice: Notice,
}

impl Receiver {
    /// Subscribes to the frames that are sent from now on.
    ///
    /// It waits for the name to appear, and fails as [`NotFound`](crate::ErrorKind::NotFound) if it does not.
    pub fn subscribe(name: &str, timeout: Duration) -> Result<Self> {
        traced!("Receiver::subscribe", [name], {
            let (known_as, deadline) = (wait::name(KIND, name)?, Deadline::after(timeout));
            let whom = format!("the sender of {name:?}");
            let answer = wait::search((KIND, name), (deadline, WaitKind::Channel), || {
                endpoint::ask(known_as.sockets(), &Request::Subscribe, (deadline, &whom))
            })?;
            let subscriber = Arc::new(Subscriber::new(name, answer)?);
            let mut all = SUBSCRIBERS.lock();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&subscriber));
            chores::rouse(chores::LATER);
            Ok(Self { name: name.into(), subscriber: Local::new(subscriber) })
        })
    }

    /// The oldest frame that has not been received or dropped, once the sender's work on it is done.
    ///
    /// After the last frame it fails as [`Closed`](crate::ErrorKind::Closed), or as
    /// [`PeerExited`](crate::ErrorKind::PeerExited) if the sender's process has gone without closing the channel.
    pub fn receive(&self, timeout: Duration) -> Result<Frame> {
        traced!("Receiver::receive", [channel: self.name.as_str()], {
            let (subscriber, deadline) = (self.subscriber.get("receiver")?, Deadline::after(timeout));
            loop {
                wait::interruptible(|| subscriber.await_frame(&self.name, deadline))?;
                if let Some(frame) = subscriber.take_frame()? {
                    Shared::Named("frame", &self.name, &[frame.number]).passed(Way::Import);
                    return Ok(frame);
                }
            }
        })
    }

    /// Unsubscribes, and ends the waits of other threads. Frames that were received stay valid.
    pub fn close(&self) {
        if let Some(subscriber) = self.subscriber.here() {
            let state = subscriber.state.lock().take();
            drop(state);
            subscriber.ring.arrivals().wake();
        }
    }
}

impl Subscriber {
    fn new(name: &str, Answer { link, message, descriptors, .. }: Answer) -> Result<Self> {
        let (
            Response::Subscribe { capacity: capacity @ 1..=MOST_FRAMES, seat: seat @ ..SEATS },
            Ok([ring, mailbox, outbox]),
        ) = (Response::decode(&message)?, <[Fd; 3]>::try_from(descriptors))
        else {
            return Err(damaged(Kind::TensorAnswer));
        };
        let (runtime, ring, link) = (runtime()?, Ring::open(&ring, capacity)?, Arc::new(link));
        runtime.reclaimer.watch_for_hang_up(&link)?;
        let (name, weak) = (name.to_owned(), Arc::downgrade(&link));
        let _notice = runtime.reporter.post(move |report| {
            let Some(link) = weak.upgrade() else { return };
            let (sender, abandoned) = (Who::behind(&link), link::has_hung_up(&link));
            report.subscriptions.push(Subscription { name: name.clone(), seat, sender, abandoned });
        });
        let (sender, next) = (passing::Peer::new(&outbox, link.clone())?, ring.cursor(seat).load(SeqCst));
        let state = State {
            link,
            sender,
            mailbox: Some(mailbox),
            next,
            expected: next,
            held: VecDeque::new(),
            _notice,
        };
        Ok(Self { ring, seat, state: Mutex::new(Some(state)) })
    }

    /// Waits until a frame has been complete. Another thread may take it first.
    fn await_frame(&self, name: &str, deadline: Deadline) -> Result<()> {
        let (mut work, notice) = (None, WaitNotice::new(WaitKind::Frame, Some(name), deadline));
        ring::wait(self.ring.arrivals(), (deadline, "a frame"), notice, |look_for_death| {
            work = self.next_work(name, look_for_death)?;
            Ok(work.is_some())
        })?;
        work.map_or(Ok(()), |work| work.wait(deadline, || work.is_abandoned() || self.state.lock().is_none()))
    }

    /// The sender's work on the next frame, which this holds, if there is one yet.
    fn next_work(&self, name: &str, look_for_death: bool) -> Result<Option<Work>> {
        let mut state = self.state.lock();
        let state = state.as_mut().ok_or_else(closed_here)?;
        // In this order, so that the last frames are seen.
        let gone = look_for_death && link::has_hung_up(&state.link);
        let closed = self.ring.closed().load(SeqCst) != 0;
        loop {
            match state.held.front() {
                Some((_, arrival)) if arrival.work.is_abandoned() => drop(state.held.pop_front()),
                Some((_, arrival)) => return Ok(Some(arrival.work.clone())),
                None => {
                    if !self.hold_next(state)? {
                        break;
                    }
                }
            }
        }
        if closed || gone { Err(ended(name, closed && state.expected == state.next)) } else { Ok(None) }
    }

    /// Holds the next frame, or moves past it if it has been dropped. False if there is none yet.
    fn hold_next(&self, state: &mut State) -> Result<bool> {
        let head = self.ring.head().load(SeqCst);
        if head <= state.next {
            return Ok(false);
        }
        state.next = state.next.max(head.saturating_sub(self.ring.capacity as u64));
        if let Some(message) =
            self.ring.read(state.next).map(|bytes| TensorMessage::decode(&bytes)).transpose()?
        {
            let mut buffer = imports::hold_known(&message.buffer, Rights::Protected)?;
            if let (None, Some(mailbox)) = (&buffer, &state.mailbox) {
                let pools = backlog::pools_in(mailbox, message.buffer.read_token()?.heap)?;
                buffer = imports::hold(&message.buffer, Rights::Protected, &pools)?;
            }
            if let Some(buffer) = buffer {
                state.held.push_back((state.next, Arrival::new(&message, buffer, state.sender.clone())?));
            }
        }
        state.next += 1;
        Ok(true)
    }

    /// It never waits, so it finds nothing while another thread imports.
    fn take_frame(&self) -> Result<Option<Frame>> {
        let Some(mut state) = self.state.try_lock() else { return Ok(None) };
        let state = state.as_mut().ok_or_else(closed_here)?;
        let is_complete = state.held.front().is_some_and(|(_, arrival)| arrival.work.is_done());
        let Some((number, arrival)) = is_complete.then(|| state.held.pop_front()).flatten() else {
            return Ok(None);
        };
        let frame = Frame { tensor: arrival.accept()?, number, missed: number - state.expected };
        state.expected = number + 1;
        self.ring.cursor(self.seat).store(state.expected, SeqCst);
        fail_point("receiver.advanced");
        self.ring.departures().wake();
        Ok(Some(frame))
    }

    /// Once the sender has gone, holds its last frames and closes the mailbox, which keeps their whole pools.
    fn rescue(&self) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(state) = state.as_mut().filter(|it| it.mailbox.is_some() && link::has_hung_up(&it.link)) {
            for _ in 0..self.ring.capacity {
                if !self.hold_next(state)? {
                    break;
                }
            }
            state.mailbox = None;
        }
        Ok(())
    }
}

/// A chore for each round.
pub(crate) fn rescue_frames() {
    let subscribers: Vec<_> = SUBSCRIBERS.lock().iter().filter_map(Weak::upgrade).collect();
    for subscriber in subscribers {
        // The program's own call meets the same failure, and reports it.
        let _ = subscriber.rescue();
    }
}

/// `is_complete` if the sender has closed the channel, and its last frame has been received.
fn ended(name: &str, is_complete: bool) -> Error {
    match is_complete {
        true => error!(Closed, "the channel {name:?} has been closed"),
        false => error!(PeerExited, "the sender of {name:?} has died; subscribe again once it is back"),
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Receiver {{ {:?} }}", self.name)
    }
}
