//! Work queues: many producers, many workers, and each item to one of them.
//!
//! A queue has no owner. Its name's record carries a [`table`] of items and the list of [`producers`], so any
//! member hands all of it to a newcomer. A producer keeps its items' memory until they are done.

mod item;
mod member;
mod memberships;
mod producers;
mod table;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hipshare_ipc::{Bell, VersionSeat};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_runtime::observer::{Shared, Way};
use hipshare_runtime::report::WaitKind;
use item::Claim;
pub use item::Item;
use member::Member;
pub(crate) use memberships::{leave_successors, release_finished_items, tidy};
use table::{MOST_ATTEMPTS, MOST_ITEMS, Phase, SPARE_SLOTS, Table, Word};

use crate::event_loop::{Attempt, Waiter};
use crate::message::Outgoing;
use crate::wait::{self, Deadline, WaitNotice};
use crate::{Message, Result};

const KIND: &str = "queue";
/// How long a call with no timeout of its own waits for a process that may be stopped.
const PATIENCE: Duration = Duration::from_secs(10);

/// The settings of a [`Queue`]. One that is stated holds for all its processes from then on.
#[derive(Clone, Debug, Default)]
pub struct QueueOptions {
    capacity: Option<usize>,
    max_attempts: Option<u32>,
}

impl QueueOptions {
    /// How many items can be waiting or in progress: from 1 to 65,536. A new queue's is 64.
    #[must_use]
    pub fn capacity(self, items: usize) -> Self {
        Self { capacity: Some(items), ..self }
    }

    /// After how many failed attempts an item is set aside: from 1 to 65,535. A new queue's is 3.
    #[must_use]
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }

    fn apply(&self, table: &Table) {
        if let Some(attempts) = self.max_attempts {
            table.word(Word::MaxAttempts).store(attempts.into(), SeqCst);
        }
        if let Some(capacity) = self.capacity {
            table.word(Word::Capacity).store(capacity as u64, SeqCst);
            table.departures.ring();
        }
    }
}

/// How many items a [`Queue`] has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depth {
    /// Those that no worker has.
    pub waiting: usize,
    /// Those that a living worker has.
    pub in_progress: usize,
    /// Those that have had all their attempts; see [`Queue::get_set_aside`].
    pub set_aside: usize,
}

/// A bounded queue of work, found by name, in which any process may put items and take them.
///
/// Each item goes to one worker, the oldest first. If that dies before it marks the item done, another gets it.
/// Threads may share one, and so may a child that is forked on the cpu back end.
///
/// ```
/// use hipshare::{Message, Queue, QueueOptions};
/// # let (name, timeout) = (&format!("jobs {}", std::process::id()), std::time::Duration::from_secs(30));
///
/// let producer = Queue::open(name, QueueOptions::default().capacity(8), timeout)?;
/// producer.put(&Message::new("resize")?, timeout)?;
///
/// let worker = Queue::open(name, QueueOptions::default(), timeout)?; // in any process
/// let item = worker.get(timeout)?;
/// assert_eq!((item.message().read::<&str>()?, item.attempts()), ("resize", 1));
/// item.done()?;
/// producer.join(timeout)?;
/// # Ok::<(), hipshare::Error>(())
/// ```
pub struct Queue {
    name: String,
    options: QueueOptions,
    is_closed: AtomicBool,
    /// A forked child joins at its first call.
    open: PerProcess<Mutex<Option<Open>>>,
    for_room: PerProcess<Waiter>,
    for_items: PerProcess<Waiter>,
}

struct Open {
    member: Arc<Member>,
    seat: VersionSeat,
}

impl Queue {
    /// Joins this user's queue with a name that is any text, or else creates it.
    ///
    /// It fails as [`Timeout`](crate::ErrorKind::Timeout) if all the queue's processes are stopped.
    pub fn open(name: &str, options: QueueOptions, timeout: Duration) -> Result<Self> {
        traced!("Queue::open", [name], {
            let QueueOptions { capacity, max_attempts } = options;
            if let Some(capacity) = capacity.filter(|capacity| !(1..=MOST_ITEMS).contains(capacity)) {
                return Err(error!(
                    Invalid,
                    "a queue's capacity must be from 1 to {MOST_ITEMS} items, not {capacity}"
                ));
            }
            if let Some(attempts) = max_attempts.filter(|attempts| !(1..=MOST_ATTEMPTS).contains(attempts)) {
                return Err(error!(
                    Invalid,
                    "a queue's max_attempts must be from 1 to {MOST_ATTEMPTS}, not {attempts}"
                ));
            }
            let queue = Self {
                name: name.into(),
                options,
                is_closed: false.into(),
                open: PerProcess::new(),
                for_room: PerProcess::new(),
                for_items: PerProcess::new(),
            };
            queue.options.apply(&queue.join_by(Deadline::after(timeout))?.table);
            Ok(queue)
        })
    }

    #[cold]
    fn join_by(&self, deadline: Deadline) -> Result<Arc<Member>> {
        self.check_open()?;
        let member = wait::interruptible(|| memberships::join(&self.name, deadline))?;
        // A forked child may find that the queue has gone with its parent.
        if member.id == 1 && member.table.word(Word::Capacity).load(SeqCst) == 0 {
            self.options.apply(&member.table);
        }
        let (seat, mut open) = (member.sit_open()?, self.open.lock());
        self.check_open()?;
        Ok(open.get_or_insert(Open { member, seat }).member.clone())
    }

    fn member(&self) -> Result<Arc<Member>> {
        let member = self.open.lock().as_ref().map(|open| open.member.clone());
        member.map_or_else(|| crate::traced::run(|| self.join_by(Deadline::after(PATIENCE))), Ok)
    }

    fn check_open(&self) -> Result<()> {
        ensure!(!self.is_closed.load(SeqCst), Closed, "the queue {:?} has been closed here", self.name);
        Ok(())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds an item, and returns its number. The numbers of all producers rise together, from 0.
    ///
    /// It waits for room, and for the work on the message's tensors, for which it gives at least two seconds. So
    /// the item is complete even if this process is killed next. Nothing is copied, so do not write them again.
    pub fn put(&self, message: &Message, timeout: Duration) -> Result<u64> {
        traced!("Queue::put", [queue: self.name.as_str(), message], {
            self.deliver(&self.member()?, &Outgoing::new(message.clone())?, timeout)
        })
    }

    #[doc(hidden)]
    pub fn put_outgoing(&self, message: &Outgoing, timeout: Duration) -> Result<u64> {
        traced!("Queue::put", [queue: self.name.as_str(), message: message.message], {
            self.deliver(&self.member()?, message, timeout)
        })
    }

    #[doc(hidden)]
    pub fn try_put(&self, message: &Outgoing) -> Result<Attempt<u64>> {
        let (bell, unfinished) = (&self.member()?.table.departures, (!message.is_ready()).then_some(message));
        self.for_room.attempt(bell, unfinished, || self.put_outgoing(message, Duration::ZERO))
    }

    fn deliver(&self, member: &Arc<Member>, message: &Outgoing, timeout: Duration) -> Result<u64> {
        let (table, deadline) = (&member.table, Deadline::after(timeout));
        loop {
            let escrows = wait::interruptible(|| {
                let limit = (deadline, "a worker to finish an item of a full queue");
                self.wait(member, (&table.departures, WaitKind::QueueRoom), limit, || table.room())
                    .map_err(|error| explain_lack_of_room(error, table.depth()))?;
                message.finish(deadline, || self.check_open().is_err())?;
                member.prepare(message, deadline)
            })?;
            self.check_open()?;
            if let Some(number) = member.put(message, escrows)? {
                self.passed(member, number, Way::Export);
                return Ok(number);
            }
        }
    }

    /// Takes the oldest item that no worker has. Call [`Item::done`] when the work is done.
    pub fn get(&self, timeout: Duration) -> Result<Item> {
        traced!("Queue::get", [queue: self.name.as_str()], self.take(Phase::Waiting, timeout))
    }

    #[doc(hidden)]
    pub fn try_get(&self) -> Result<Attempt<Item>> {
        self.for_items.attempt(&self.member()?.table.arrivals, None, || self.get(Duration::ZERO))
    }

    /// Takes the oldest item that has been set aside. [`Item::done`] takes it out, and otherwise it stays aside.
    pub fn get_set_aside(&self, timeout: Duration) -> Result<Item> {
        traced!("Queue::get_set_aside", [queue: self.name.as_str()], self.take(Phase::Aside, timeout))
    }

    fn take(&self, phase: Phase, timeout: Duration) -> Result<Item> {
        let (member, deadline) = (self.member()?, Deadline::after(timeout));
        let limit = (deadline, if phase == Phase::Waiting { "an item" } else { "an item to be set aside" });
        let (claim, message) = wait::interruptible(|| {
            loop {
                let table = &member.table;
                let slot =
                    self.wait(&member, (&table.arrivals, WaitKind::Item), limit, || table.oldest(phase))?;
                if let Some(taken) = Claim::open(&member, slot)? {
                    return Ok(taken);
                }
            }
        })?;
        let item = Item::new(claim, message);
        self.passed(&member, item.number(), Way::Import);
        Ok(item)
    }

    /// Waits until every item has been done or set aside.
    pub fn join(&self, timeout: Duration) -> Result<()> {
        traced!("Queue::join", [queue: self.name.as_str()], {
            let (member, limit) = (self.member()?, (Deadline::after(timeout), "workers to finish a queue's items"));
            self.wait(&member, (&member.table.departures, WaitKind::Join), limit, || member.table.is_idle().then_some(()))
        })
    }

    /// Looks until it finds something.
    fn wait<T>(
        &self,
        member: &Member,
        (bell, kind): (&Bell, WaitKind),
        limit @ (deadline, _): (Deadline, &str),
        look: impl Fn() -> Option<T>,
    ) -> Result<T> {
        let mut found = None;
        wait::for_bell(bell, limit, WaitNotice::new(kind, Some(&self.name), deadline), |will_sleep| {
            self.check_open()?;
            member.recover(will_sleep && deadline.has_passed());
            found = look();
            Ok(found.is_some())
        })?;
        Ok(found.expect("the wait has ended"))
    }

    fn passed(&self, member: &Member, number: u64, way: Way) {
        if hipshare_runtime::observer::is_on() {
            Shared::Named("item", &self.name, &[number, member.record().latest().record_id()]).passed(way);
        }
    }

    /// How many items it has now.
    pub fn depth(&self) -> Result<Depth> {
        let member = self.member()?;
        member.recover(true);
        Ok(member.table.depth())
    }

    /// See [`QueueOptions::capacity`].
    pub fn capacity(&self) -> Result<usize> {
        Ok(self.member()?.table.capacity())
    }

    /// See [`QueueOptions::max_attempts`].
    pub fn max_attempts(&self) -> Result<u32> {
        Ok(self.member()?.table.max_attempts())
    }

    /// Ends the calls on this handle, in any thread, as [`Closed`](crate::ErrorKind::Closed). Dropping does the
    /// same. The queue and its items go on, and so do the items that have been taken.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let open = self.open.lock().take();
        if let Some(Open { member, seat }) = open {
            drop(seat);
            member.table.arrivals.waker().wake();
            member.table.departures.waker().wake();
            self.for_room.close();
            self.for_items.close();
            memberships::leave_if_unwanted(member);
        }
    }
}

#[cold]
fn explain_lack_of_room(error: crate::Error, depth: Depth) -> crate::Error {
    if depth.set_aside <= SPARE_SLOTS {
        return error;
    }
    let remedy = "have been set aside, and take the room of others; take them out with get_set_aside";
    crate::Error::new(error.kind(), format_args!("{error}. {} items {remedy}", depth.set_aside))
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Queue {{ {:?} }}", self.name)
    }
}
