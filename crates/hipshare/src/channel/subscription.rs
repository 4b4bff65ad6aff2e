//! A subscriber's seat at one sender, and the frames that it holds ahead of the program.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hipshare_ipc::link::{self, Link};
use hipshare_ipc::{Answer, Kind, Watch};
use hipshare_os::{Fd, fail_point};
use hipshare_runtime::report::{self, Notice, Who};

use super::ring::{MOST_FRAMES, Ring, SEATS};
use super::{KIND, MessageFrame};
use crate::message::Incoming;
use crate::passing::{self, Work};
use crate::process::runtime;
use crate::wait::{self, Deadline};
use crate::wire::{Request, Response, damaged};
use crate::{Result, endpoint};

pub(super) struct Subscription {
    pub(super) ring: Arc<Ring>,
    seat: usize,
    link: Arc<Link>,
    sender: passing::Peer,
    /// Where the backlog's pools are parked, until the sender has gone and all its frames are held here.
    mailbox: Option<Arc<Fd>>,
    /// The number of the next frame to hold.
    next: u64,
    /// The number after that of the last frame that was returned.
    expected: u64,
    held: VecDeque<(u64, Incoming)>,
    /// From a restart until the next frame is returned: how many were missed before this subscription.
    missed_earlier: Option<u64>,
    _notice: Notice,
}

/// What a subscriber has before it.
pub(super) enum Next {
    Nothing,
    /// A frame that is held. It can be taken once the sender's work is done.
    Frame(Option<Work>),
    /// The sender has gone. It is complete if that closed the channel, and its last frame has been received.
    End {
        is_complete: bool,
    },
}

impl Subscription {
    /// Asks for a seat. `None` if the name has no sender.
    pub(super) fn ask(name: &str, deadline: Deadline) -> Result<Option<Self>> {
        let (known_as, whom) = (wait::name(KIND, name)?, format!("the sender of {name:?}"));
        let answer = endpoint::ask(known_as.sockets(), &Request::Subscribe, (deadline, &whom))?;
        answer.map(|answer| Self::new(name, answer)).transpose()
    }

    fn new(name: &str, Answer { link, message, descriptors, .. }: Answer) -> Result<Self> {
        let (
            Response::Subscribe { capacity: capacity @ 1..=MOST_FRAMES, seat: seat @ ..SEATS },
            Ok([ring, mailbox, outbox, arrivals, departures]),
        ) = (Response::decode(&message)?, <[Fd; 5]>::try_from(descriptors))
        else {
            return Err(damaged(Kind::TensorAnswer));
        };
        let ring = Arc::new(Ring::open(&ring, [arrivals, departures], capacity)?);
        let (runtime, link) = (runtime()?, Arc::new(link));
        runtime.reclaimer.watch_for_hang_up(&link)?;
        let (name, weak) = (name.to_owned(), Arc::downgrade(&link));
        let _notice = runtime.reporter.post(move |report| {
            let Some(link) = weak.upgrade() else { return };
            let (sender, abandoned) = (Who::behind(&link), link::has_hung_up(&link));
            report.subscriptions.push(report::Subscription { name: name.clone(), seat, sender, abandoned });
        });
        let (sender, next) = (passing::Peer::new(&outbox, link.clone())?, ring.cursor(seat).load(SeqCst));
        let (mailbox, held) = (Some(mailbox.into()), VecDeque::new());
        Ok(Self {
            ring,
            seat,
            link,
            sender,
            mailbox,
            next,
            expected: next,
            held,
            missed_earlier: None,
            _notice,
        })
    }

    /// Says that it takes the place of one whose sender has gone.
    pub(super) fn succeed(&mut self, old: &Self) {
        let missed = [old.missed_earlier.unwrap_or(0), old.next - old.expected, self.next];
        self.missed_earlier = Some(missed.into_iter().fold(0, u64::saturating_add));
    }

    pub(super) fn listen(&self, watch: &Watch) -> Result<()> {
        Ok(watch.listen(&self.ring.arrivals, Some(&self.link))?)
    }

    /// Holds the next frame, if there is one yet.
    pub(super) fn advance(&mut self, look_for_death: bool) -> Result<Next> {
        // Before the head is read, so that the last frames are seen.
        let gone = look_for_death && link::has_hung_up(&self.link);
        let closed = self.ring.closed().load(SeqCst) != 0;
        loop {
            match self.first_held() {
                Some(Some(work)) if work.is_abandoned() => drop(self.held.pop_front()),
                Some(work) => return Ok(Next::Frame(work)),
                None if self.hold_next()? => {}
                None if closed || gone => {
                    return Ok(Next::End { is_complete: closed && self.expected == self.next });
                }
                None => return Ok(Next::Nothing),
            }
        }
    }

    /// The same, but it holds nothing new: a frame that is held is no longer dropped for a newer one.
    pub(super) fn peek(&self) -> Next {
        let has_ended = link::has_hung_up(&self.link) || self.ring.closed().load(SeqCst) != 0;
        match self.first_held() {
            Some(work) => Next::Frame(work.filter(|work| !work.is_abandoned())),
            None if self.ring.head().load(SeqCst) > self.next => Next::Frame(None),
            None if has_ended => Next::End { is_complete: false },
            None => Next::Nothing,
        }
    }

    /// If a frame is held: the sender's unfinished work on it.
    fn first_held(&self) -> Option<Option<Work>> {
        self.held.front().map(|(_, incoming)| self.sender.unfinished(&incoming.ready))
    }

    /// Holds the next frame, or moves past it if it has been dropped. False if there is none yet.
    fn hold_next(&mut self) -> Result<bool> {
        let head = self.ring.head().load(SeqCst);
        if head <= self.next {
            return Ok(false);
        }
        self.next = self.next.max(head.saturating_sub(self.ring.capacity as u64));
        if let Some(bytes) = self.ring.read(self.next)
            && let Some(incoming) = Incoming::open(&bytes, &|| Ok(self.mailbox.clone()))?
        {
            self.held.push_back((self.next, incoming));
        }
        self.next += 1;
        Ok(true)
    }

    /// The first frame that is held, if it is complete. One that fails the `check` stays.
    pub(super) fn take(&mut self, check: fn(&Incoming) -> Result<()>) -> Result<Option<MessageFrame>> {
        let (Some((_, incoming)), Some(None)) = (self.held.front(), self.first_held()) else {
            return Ok(None);
        };
        check(incoming)?;
        let Some((number, incoming)) = self.held.pop_front() else { return Ok(None) };
        let (message, earlier) = (incoming.accept()?, self.missed_earlier.take());
        let missed = (number - self.expected).saturating_add(earlier.unwrap_or(0));
        self.expected = number + 1;
        self.ring.cursor(self.seat).store(self.expected, SeqCst);
        fail_point("receiver.advanced");
        self.ring.departures.ring();
        Ok(Some(MessageFrame { message, number, missed, restarted: earlier.is_some() }))
    }

    /// Once the sender has gone, holds its last frames and closes the mailbox, which keeps their whole pools.
    pub(super) fn rescue(&mut self) -> Result<()> {
        if self.mailbox.is_some() && link::has_hung_up(&self.link) {
            for _ in 0..self.ring.capacity {
                if !self.hold_next()? {
                    break;
                }
            }
            self.mailbox = None;
        }
        Ok(())
    }
}
