//! A subscriber's end of a channel.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hipshare_ipc::link::{self, Link};
use hipshare_runtime::report::{Notice, Subscription, WaitKind, Who};
use hipshare_trace::{Shared, Way};

use super::KIND;
use super::ring::{MOST_FRAMES, Ring, SEATS};
use crate::clerk::{self, Grant};
use crate::names::Name;
use crate::note::Note;
use crate::passing::{Arrival, Parcel};
use crate::process::runtime;
use crate::wait::Deadline;
use crate::wire::{Kind, Writer};
use crate::{Error, ErrorKind, Result, Tensor};

/// What a subscriber receives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame {
    /// It is read-only and complete, and stays as it is for as long as it is kept.
    pub tensor: Tensor,
    /// What [`Sender::send`](crate::Sender::send) returned for it.
    pub number: u64,
    /// How many frames were dropped between the one that was received before it and this one.
    pub missed: u64,
}

/// A subscriber's end of a channel; see [`Sender`](crate::Sender). Dropping it unsubscribes.
pub struct Receiver {
    name: String,
    ring: Ring,
    seat: usize,
    link: Arc<Link>,
    _notice: Notice,
    /// The number of the next frame to take.
    next: u64,
    /// The number after that of the last frame that was returned.
    expected: u64,
    /// The frame `next`, while the sender's work on it is awaited.
    pending: Option<Arrival>,
}

impl Receiver {
    /// Subscribes to the frames that are sent from now on.
    ///
    /// It waits for the name to appear, and fails as [`NotFound`](ErrorKind::NotFound) if it does not.
    pub fn subscribe(name: &str, timeout: Duration) -> Result<Self> {
        traced!("Receiver::subscribe", [name], {
            let runtime = runtime()?;
            let (known_as, deadline) = (Name::new(KIND, name)?, Deadline::after(timeout));
            let (request, whom) = (Writer::new(Kind::Request).finish(), format!("the sender of {name:?}"));
            let Grant { link, numbers: [capacity, seat], descriptors } =
                known_as.search((deadline, WaitKind::Channel), || {
                    clerk::ask(
                        known_as.sockets()?.iter().map(|(_, socket)| socket.as_str()),
                        &request,
                        (deadline, &whom),
                    )
                })?;
            let ring = match &descriptors[..] {
                [file] if (1..=MOST_FRAMES).contains(&capacity) && seat < SEATS => {
                    Ring::open(file, capacity)?
                }
                _ => return Err(Kind::Answer.damaged()),
            };
            let next = ring.cursor(seat).load(SeqCst);
            let (link, text) = (Arc::new(link), name.to_owned());
            let weak = Arc::downgrade(&link);
            let _notice = runtime.post(move |report| {
                let Some(link) = weak.upgrade() else { return };
                let (sender, abandoned) = (Who::behind(&link), link::has_hung_up(&link));
                report.subscriptions.push(Subscription { name: text.clone(), seat, sender, abandoned });
            });
            Ok(Self { name: name.into(), ring, seat, link, _notice, next, expected: next, pending: None })
        })
    }

    /// The oldest frame that has not been received or dropped, once the sender's work on it is done.
    ///
    /// After the last frame it fails as [`Closed`](ErrorKind::Closed). If the sender's process has gone
    /// without closing the channel, or took frames with it, it fails as [`PeerExited`](ErrorKind::PeerExited).
    pub fn receive(&mut self, timeout: Duration) -> Result<Frame> {
        traced!("Receiver::receive", [channel: self.name.as_str()], {
            runtime()?;
            let deadline = Deadline::after(timeout);
            loop {
                let Some(arrival) = self.pending.take() else {
                    self.pending = self.hold_next(deadline)?;
                    continue;
                };
                if let Err(error) = arrival.wait(deadline) {
                    self.pending = (error.kind() == ErrorKind::Timeout).then_some(arrival);
                    return Err(error);
                }
                let frame =
                    Frame { tensor: arrival.accept(), number: self.next, missed: self.next - self.expected };
                self.next += 1;
                self.expected = self.next;
                self.ring.cursor(self.seat).store(self.next, SeqCst);
                self.ring.departures().ring();
                Shared::Named("frame", &self.name, &[frame.number]).passed(Way::Import);
                return Ok(frame);
            }
        })
    }

    /// Waits for the next frame and holds it; or moves past it, if it has been dropped.
    fn hold_next(&mut self, deadline: Deadline) -> Result<Option<Arrival>> {
        let mut head = 0;
        self.ring.arrivals().wait(
            (deadline, "a frame"),
            Note::at(WaitKind::Frame, &self.name),
            |look_for_death| {
                // In this order, so that the last frames are seen.
                let gone = look_for_death && link::has_hung_up(&self.link);
                let closed = self.ring.closed().load(SeqCst) != 0;
                head = self.ring.head().load(SeqCst);
                if head <= self.next && (closed || gone) {
                    Err(self.ended(closed))
                } else {
                    Ok(head > self.next)
                }
            },
        )?;
        self.next = self.next.max(head.saturating_sub(self.ring.capacity as u64));
        let parcel = self.ring.read(self.next).map(|bytes| Parcel::decode(&bytes)).transpose()?;
        let arrival = parcel.map_or(Ok(None), |parcel| Arrival::begin(&parcel, deadline))?;
        self.next += u64::from(arrival.is_none());
        Ok(arrival)
    }

    fn ended(&self, closed: bool) -> Error {
        match closed {
            true => error!(Closed, "the channel {:?} has been closed", self.name),
            false => {
                error!(PeerExited, "the sender of {:?} has died; subscribe again once it is back", self.name)
            }
        }
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Receiver {{ {:?}, next frame {} }}", self.name, self.next)
    }
}
