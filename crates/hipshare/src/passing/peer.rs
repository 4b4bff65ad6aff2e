//! The receiver's side: the senders whose desks it has mapped, and a tensor on its way in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use hipshare_ipc::{HeapId, link};
use hipshare_os::Fd;
use hipshare_runtime::report::{WaitKind, Who};
use parking_lot::Mutex;

use super::desk::{self, Desk};
use super::{COUNTERS, DeskKey, Mark, PINS, Parcel};
use crate::note::Note;
use crate::wait::Deadline;
use crate::wire::{Kind, Writer};
use crate::words::Words;
use crate::{Error, Pool, Result, Tensor, clerk, janitor, pool};

/// How long a living sender's desk stays mapped with nothing received from it.
const LINGER: Duration = Duration::from_secs(10);

/// Each sender, and when the janitor first saw it unused.
static SENDERS: Mutex<BTreeMap<DeskKey, (Sender, Option<Instant>)>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
enum Sender {
    Ourselves(&'static Desk),
    /// Its words and its lifeline.
    Other(Arc<(Words, Fd)>),
}

impl Sender {
    fn find(key: DeskKey) -> Option<Self> {
        if let Some(desk) = desk::own().filter(|desk| desk.key == key) {
            return Some(Self::Ourselves(desk));
        }
        let mut senders = SENDERS.lock();
        let (sender, idle_since) = senders.get_mut(&key)?;
        *idle_since = None;
        Some(sender.clone())
    }

    /// Fetches a sender's desk, and the pool if it still has that.
    #[cold]
    fn visit(key: DeskKey, heap: HeapId, deadline: Deadline) -> Result<(Self, Option<Pool>)> {
        let request = Writer::new(Kind::Request).bytes(&key.secret).number(heap).finish();
        let grant = clerk::ask([key.socket().as_str()], &request, (deadline, "a tensor's sender"))?;
        let mut descriptors = grant.ok_or_else(exited)?.descriptors.into_iter();
        let (file, lifeline) = descriptors.next().zip(descriptors.next()).ok_or(Kind::Answer.damaged())?;
        let sender = Self::Other(Arc::new((Words::open(&file, COUNTERS + PINS)?, lifeline)));
        SENDERS.lock().insert(key, (sender.clone(), None));
        janitor::rouse(janitor::LATER);
        let pool = descriptors.next().map(|descriptor| Pool::import(heap, &descriptor)).transpose()?;
        Ok((sender, pool.or_else(|| Pool::find(heap))))
    }

    fn words(&self) -> &[AtomicU64] {
        match self {
            Self::Ourselves(desk) => &desk.words,
            Self::Other(other) => &other.0,
        }
    }

    fn who(&self) -> Who {
        match self {
            Self::Ourselves(_) => Who::me(),
            Self::Other(other) => Who::behind(&other.1),
        }
    }

    fn has_exited(&self) -> bool {
        matches!(self, Self::Other(other) if link::has_hung_up(&other.1))
    }
}

#[cold]
fn exited() -> Error {
    error!(
        PeerExited,
        "the process that sent this tensor has exited; keep it alive until the tensor has been received. If it \
         is alive in another network namespace, set HIPSHARE_DIR in both to a folder that they share"
    )
}

/// A tensor that is held, and whose sender's work may not be done yet.
pub(crate) struct Arrival {
    tensor: Tensor,
    sender: Sender,
    ready: Mark,
    pin: Mark,
}

impl Arrival {
    /// Holds a parcel's memory. `None` if it has been freed by a sender that lives.
    pub(crate) fn begin(parcel: &Parcel, deadline: Deadline) -> Result<Option<Self>> {
        let heap = pool::decode(&parcel.token)?.heap;
        let (sender, pool) = match (Sender::find(parcel.sender), Pool::find(heap)) {
            (Some(sender @ Sender::Ourselves(_)), pool) | (Some(sender), pool @ Some(_)) => (sender, pool),
            _ => Sender::visit(parcel.sender, heap, deadline)?,
        };
        let held = pool.map(|pool| pool.hold(&parcel.token, parcel.size, parcel.writable)).transpose()?;
        let Some(buffer) = held.flatten() else {
            return if sender.has_exited() { Err(exited()) } else { Ok(None) };
        };
        buffer.check_holds(&parcel.layout)?;
        let tensor = Tensor { buffer, layout: parcel.layout.clone() };
        Ok(Some(Self { tensor, sender, ready: parcel.ready, pin: parcel.pin }))
    }

    pub(crate) fn check_sender(&self) -> Result<()> {
        if self.sender.has_exited() { Err(exited()) } else { Ok(()) }
    }

    /// Waits until the sender's work is done.
    pub(crate) fn wait(&self, deadline: Deadline) -> Result<()> {
        let counter = &self.sender.words()[self.ready.index];
        let is_ready = || self.ready.value == 0 || counter.load(Acquire) >= self.ready.value;
        let sender = || vec![self.sender.who()];
        let note = Note::on(WaitKind::Tensor, &sender);
        deadline.poll("the sender's work on a tensor", Some(note), || match is_ready() {
            false if self.sender.has_exited() && !is_ready() => Err(exited()),
            ready => Ok(ready),
        })
    }

    /// Ends the sender's pin.
    pub(crate) fn accept(self) -> Tensor {
        if self.pin.value != 0 {
            self.sender.words()[COUNTERS + self.pin.index].fetch_max(self.pin.value, Release);
        }
        self.tensor
    }
}

/// Forgets the senders that have exited, or have lingered for long enough.
pub(super) fn tidy() {
    let mut senders = SENDERS.lock();
    senders.retain(|_, (sender, idle_since)| {
        idle_since.get_or_insert_with(Instant::now).elapsed() < LINGER && !sender.has_exited()
    });
    if !senders.is_empty() {
        janitor::rouse(janitor::LATER);
    }
}
