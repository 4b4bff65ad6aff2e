//! The receiver's side: the senders whose outboxes it has mapped, and a tensor on its way in.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use hipshare_ipc::{HeapId, Kind, Successor, link};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_os::{Context, Fd, Mapping, fail_point, memfd, sabotaged};
use hipshare_runtime::report::{WaitKind, Who};

use super::outbox::{self, Outbox};
use super::{COUNTERS, Mark, OUTBOX_BYTES, OutboxKey, TensorMessage};
use crate::retained::Retained;
use crate::wait::{self, Deadline, WaitNotice};
use crate::wire::{Request, Response, damaged};
use crate::{Buffer, Error, Layout, Result, Tensor, chores, endpoint, imports};

/// How long a living sender's outbox stays mapped with nothing received from it.
const LINGER: Duration = Duration::from_secs(10);

/// Each sender, and when a round first saw it unused.
type Senders = BTreeMap<OutboxKey, (Peer, Option<Instant>)>;

static SENDERS: PerProcess<Mutex<Senders>> = PerProcess::new();

/// A process that sends tensors, as a receiver sees it.
#[derive(Clone)]
pub(crate) struct Peer(Side);

#[derive(Clone)]
enum Side {
    Ourselves(&'static Outbox),
    /// Its outbox's words, and a socket that hangs up when it has gone.
    Other(Arc<(Mapping, Box<dyn AsFd + Send + Sync>)>),
}

impl Peer {
    pub(crate) fn new(outbox: &Fd, lifeline: impl AsFd + Send + Sync + 'static) -> Result<Self> {
        if memfd::sealed_size(outbox) != Some(OUTBOX_BYTES) {
            return Err(damaged(Kind::TensorAnswer));
        }
        let words = Mapping::shared(outbox, OUTBOX_BYTES).to("map shared memory")?;
        Ok(Self(Side::Other(Arc::new((words, Box::new(lifeline))))))
    }

    fn find(key: OutboxKey) -> Option<Self> {
        if let Some(outbox) = outbox::own().filter(|outbox| outbox.key == key) {
            return Some(Self(Side::Ourselves(outbox)));
        }
        let mut senders = SENDERS.lock();
        let (sender, idle_since) = senders.get_mut(&key)?;
        *idle_since = None;
        Some(sender.clone())
    }

    /// Fetches a sender's outbox, and what it has of a heap, from the sender or from its successor.
    #[cold]
    pub(super) fn visit(key: OutboxKey, heap: HeapId, deadline: Deadline) -> Result<(Self, Vec<Arc<Fd>>)> {
        if let Some(outbox) = outbox::own().filter(|outbox| outbox.key == key) {
            return Ok((Self(Side::Ourselves(outbox)), imports::descriptors(heap)?));
        }
        let (socket, request) = (endpoint::socket(key.number), Request::Outbox { secret: key.secret, heap });
        let answer =
            endpoint::ask([Ok(socket)], &request, (deadline, "a tensor's sender"))?.ok_or_else(exited)?;
        let mut descriptors = answer.descriptors.into_iter();
        let (Response::Outbox, Some(outbox), Some(lifeline)) =
            (Response::decode(&answer.message)?, descriptors.next(), descriptors.next())
        else {
            return Err(damaged(Kind::TensorAnswer));
        };
        let sender = Self::new(&outbox, lifeline)?;
        SENDERS.lock().insert(key, (sender.clone(), None));
        chores::rouse(chores::LATER);
        Ok((sender, descriptors.map(Arc::new).collect()))
    }

    /// The first of its marks that it has yet to reach.
    pub(crate) fn unfinished(&self, marks: &[Mark]) -> Option<Work> {
        marks.iter().map(|&done| Work { sender: self.clone(), done }).find(|work| !work.is_done())
    }

    fn words(&self) -> &[AtomicU64] {
        match &self.0 {
            Side::Ourselves(outbox) => outbox.words.words(),
            Side::Other(other) => other.0.words(),
        }
    }

    fn who(&self) -> Who {
        match &self.0 {
            Side::Ourselves(_) => Who::me(),
            Side::Other(other) => Who::behind(&other.1),
        }
    }

    fn has_exited(&self) -> bool {
        matches!(&self.0, Side::Other(other) if link::has_hung_up(&other.1))
    }
}

#[cold]
fn exited() -> Error {
    error!(
        PeerExited,
        "the process that sent this tensor was killed, or has exited and no longer keeps it. If it is alive in \
         another network namespace, set HIPSHARE_DIR in both to a folder that they share"
    )
}

/// A tensor that is held, and whose sender's work may not be done yet.
pub(super) struct Arrival {
    retained: Retained,
    layout: Layout,
    pub(super) work: Work,
    pin: Mark,
}

/// A sender's work on a tensor.
#[derive(Clone)]
pub(crate) struct Work {
    sender: Peer,
    done: Mark,
}

impl Work {
    fn is_done(&self) -> bool {
        self.done.is_reached(self.sender.words()) || sabotaged("open-before-the-work")
    }

    /// Whether its sender has gone without finishing it.
    pub(crate) fn is_abandoned(&self) -> bool {
        !self.is_done() && self.sender.has_exited() && !self.is_done()
    }

    /// Waits until it is done, or `gives_up`.
    pub(crate) fn wait(&self, deadline: Deadline, gives_up: impl Fn() -> bool) -> Result<()> {
        let mut notice = WaitNotice::new(WaitKind::Tensor, None, deadline);
        let before_sleep = || notice.post(|| vec![self.sender.who()]);
        wait::poll((deadline, "the sender's work on a tensor"), before_sleep, || {
            Ok(self.is_done() || gives_up())
        })
    }

    /// Waits until it is done.
    pub(super) fn finish(&self, deadline: Deadline) -> Result<()> {
        self.wait(deadline, || self.is_abandoned())?;
        if self.is_done() { Ok(()) } else { Err(exited()) }
    }
}

impl Arrival {
    fn new(message: &TensorMessage, buffer: Buffer, sender: Peer) -> Result<Self> {
        fail_point("arrival.held");
        let Tensor { buffer, layout } = message.view(buffer)?;
        Ok(Self {
            retained: Retained::new(buffer),
            layout,
            work: Work { sender, done: message.ready },
            pin: message.pin,
        })
    }

    /// Holds the memory that a tensor's bytes name. Their sender is asked only for what this process lacks.
    pub(super) fn begin(message: &TensorMessage, deadline: Deadline) -> Result<Self> {
        if let Some(sender) = Peer::find(message.sender)
            && let Some(buffer) = imports::hold_known(&message.buffer, message.rights)?
        {
            return Self::new(message, buffer, sender);
        }
        let (sender, descriptors) = Peer::visit(message.sender, message.buffer.read_token()?.heap, deadline)?;
        match imports::hold(&message.buffer, message.rights, descriptors.iter().map(Arc::as_ref))? {
            Some(buffer) => Self::new(message, buffer, sender),
            None if sender.has_exited() => Err(exited()),
            None => Err(error!(
                Expired,
                "this tensor has been freed: its bytes keep it only until they are first opened, and for at most \
                 the sender's HIPSHARE_PIN_SECONDS (300 by default); keep the tensor in the sender"
            )),
        }
    }

    /// Ends the sender's pin.
    pub(super) fn accept(self) -> Result<Tensor> {
        let buffer = self.retained.buffer()?;
        if self.pin.value != 0 {
            self.work.sender.words()[COUNTERS + self.pin.index].fetch_max(self.pin.value, Release);
        }
        Ok(Tensor { buffer, layout: self.layout })
    }
}

/// Forgets the senders that have exited, or have lingered for long enough, and reaps what they left.
pub(super) fn tidy() {
    static MAY_HAVE_SUCCESSORS: AtomicBool = AtomicBool::new(false);
    let mut senders = SENDERS.lock();
    senders.retain(|_, (sender, idle_since)| {
        let has_exited = sender.has_exited();
        MAY_HAVE_SUCCESSORS.fetch_or(has_exited, Relaxed);
        idle_since.get_or_insert_with(Instant::now).elapsed() < LINGER && !has_exited
    });
    let any_lingers = !senders.is_empty();
    drop(senders);
    let has_successors = MAY_HAVE_SUCCESSORS.load(Relaxed) && Successor::reap_all();
    MAY_HAVE_SUCCESSORS.store(has_successors, Relaxed);
    if any_lingers || has_successors {
        chores::rouse(chores::LATER);
    }
}
