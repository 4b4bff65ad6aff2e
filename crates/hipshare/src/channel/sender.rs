//! The producer's end of a channel.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hipshare_ipc::link::{self, Link};
use hipshare_ipc::{Cause, Claim, Kind, Reply, Service};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_os::{Fd, sabotaged};
use hipshare_runtime::observer::Way;
use hipshare_runtime::report::{self, Notice, WaitKind, Who};

use super::ring::{MOST_FRAMES, Ring, SEATS};
use super::{KIND, closed_here};
use crate::chores::{self, DroppedElsewhere};
use crate::event_loop::{Attempt, Waiter};
use crate::message::{self, Backlog, Escrows, HasBacklog, Outgoing, POOL_LINGER};
use crate::process::{Local, runtime};
use crate::wait::{self, Deadline, WaitNotice};
use crate::wire::{Request, Response};
use crate::{Message, Pool, Result, Tensor, passing};

/// How long the processes that create one name at the same moment may take to agree.
const ELECTION_PATIENCE: Duration = Duration::from_secs(10);
/// How long a sender that does not answer is given to end, before it counts as stopped.
const GRACE: Duration = Duration::from_secs(3);

/// The channels that are open, or closed with frames that a living subscriber has yet to take.
static CHANNELS: PerProcess<Mutex<Vec<Arc<Shared>>>> = PerProcess::new();

/// What a sender does when a living subscriber is a whole channel behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It waits, so that every subscriber gets every frame.
    Wait,
    /// That subscriber misses its oldest frame, and the sender never waits.
    DropOldest,
}

/// The producer's end of a channel: a bounded stream of tensors or [`Message`]s to any number of subscribers.
///
/// Dropping it closes the channel. Subscribers still get the frames that were sent, even if this process is
/// killed. Threads may share one.
///
/// ```
/// use hipshare::{DType, Device, Pool, Receiver, Sender, WhenFull};
/// # let (name, timeout) = (&format!("camera {}", std::process::id()), std::time::Duration::from_secs(30));
///
/// let sender = Sender::create(name, 4, WhenFull::DropOldest)?;
/// let receiver = Receiver::subscribe(name, timeout)?; // in any process
///
/// let device = Device::new(0)?;
/// let image = Pool::new(device)?.empty(DType::U8, &[480, 640, 3])?;
/// image.fill(7, &device.default_stream()?)?;
/// sender.send(&image, timeout)?;
///
/// let frame = receiver.receive(timeout)?;
/// assert!(frame.tensor.to_vec(timeout)?.iter().all(|&byte| byte == 7));
/// # Ok::<(), hipshare::Error>(())
/// ```
pub struct Sender {
    name: String,
    capacity: usize,
    when_full: WhenFull,
    open: Local<Open>,
}

struct Open {
    shared: Arc<Shared>,
    /// What keeps the name, until it is closed.
    name: Mutex<Option<(Service, Claim)>>,
    for_room: Waiter,
}

/// What the sender shares with the server, which seats subscribers.
struct Shared {
    ring: Ring,
    file: Fd,
    /// No thread waits under this lock.
    state: Mutex<State>,
    _notice: Notice,
}

/// The sender's own record. Of the ring's words it reads only the cursors.
struct State {
    sent: u64,
    is_closed: bool,
    backlog: Backlog<u64>,
    /// The connection of each seat's subscriber, which hangs up when that is dropped or dies.
    seats: BTreeMap<usize, Arc<Link>>,
}

impl Shared {
    fn admit(&self, asked: &hipshare_ipc::Request<'_>, outbox: &Fd) -> hipshare_ipc::Result<Reply> {
        let Request::Subscribe = Kind::TensorRequest.decode(asked.message)? else {
            return Err(Kind::TensorRequest.malformed());
        };
        let (link, mut state) = (asked.keep_link()?, self.state.lock());
        if state.is_closed {
            return Err(hipshare_ipc::Error::Stale);
        }
        state.forget_the_dead();
        let Some(seat) = (0..SEATS).find(|seat| !state.seats.contains_key(seat)) else {
            let message = format!("the channel has {SEATS} subscribers, which is the limit");
            return Err(hipshare_ipc::Error::Refused { cause: Cause::Shortage, message });
        };
        self.ring.cursor(seat).store(state.sent, SeqCst);
        let [arrivals, departures] = self.ring.bells();
        let descriptors =
            [self.file.as_fd(), state.backlog.descriptor().as_fd(), outbox.as_fd(), arrivals, departures];
        link.send(&Response::Subscribe { capacity: self.ring.capacity, seat }.encode(), &descriptors)?;
        state.seats.insert(seat, link);
        self.ring.departures.ring();
        Ok(Reply::Sent)
    }

    /// Lets go of the frames that no subscriber will take, and returns how many are left.
    fn trim(&self, look_for_deaths: bool) -> usize {
        let mut state = self.state.lock();
        if look_for_deaths {
            state.forget_the_dead();
        }
        let behind = |&seat| state.sent.saturating_sub(self.ring.cursor(seat).load(SeqCst));
        let wanted = state.seats.keys().map(behind).max().unwrap_or(0).min(self.ring.capacity as u64);
        let taken = state.backlog.keep_newest(wanted as usize);
        let left = state.backlog.len();
        drop((state, taken));
        left
    }

    fn check_open(&self) -> Result<()> {
        if self.state.lock().is_closed { Err(closed_here()) } else { Ok(()) }
    }

    fn describe(&self, name: &str, when_full: WhenFull) -> report::Channel {
        let state = self.state.lock();
        let (sent, seats) = (state.sent, state.seats.clone());
        let backlog = state.backlog.sizes().collect();
        drop(state);
        let living = seats.into_iter().filter(|(_, link)| !link::has_hung_up(link));
        let subscribers = living.map(|(seat, link)| {
            let behind = sent.saturating_sub(self.ring.cursor(seat).load(SeqCst));
            report::Subscriber { seat, who: Who::behind(link), behind }
        });
        report::Channel {
            name: name.into(),
            capacity: self.ring.capacity,
            drops_oldest: when_full == WhenFull::DropOldest,
            closed: self.ring.closed().load(SeqCst) != 0,
            sent,
            backlog,
            subscribers: subscribers.collect(),
        }
    }
}

impl HasBacklog for Shared {
    fn release_finished(&self) {
        self.trim(false);
    }
}

/// Lets go of the frames that have been taken, as must be done for a sender that has fallen idle or closed.
pub(crate) fn release_taken_frames() {
    let channels = CHANNELS.lock().clone();
    for channel in channels {
        let has_frames = channel.state.lock().backlog.len() > 0;
        if has_frames {
            channel.trim(true);
        }
        let mut state = channel.state.lock();
        let patience = if state.is_closed { Duration::ZERO } else { POOL_LINGER };
        let idle = state.backlog.forget_idle_pools(patience);
        let is_empty = state.backlog.len() == 0;
        let (is_over, needs_round) = (state.is_closed && is_empty, state.backlog.has_pools() || !is_empty);
        drop((state, idle));
        if is_over {
            CHANNELS.lock().retain(|other| !Arc::ptr_eq(other, &channel));
        } else if needs_round {
            chores::rouse(chores::LATER);
        }
    }
}

impl State {
    /// Whether this process's death would keep a frame from a subscriber.
    fn could_lose(&self, message: &Outgoing) -> bool {
        !self.seats.is_empty() && !message.is_ready() && !sabotaged("send-unfinished")
    }

    fn lacking_escrows(&self, message: &Outgoing, opened: &Escrows) -> Result<Vec<Pool>> {
        if self.seats.is_empty() { Ok(Vec::new()) } else { self.backlog.lacking_escrows(message, opened) }
    }

    fn forget_the_dead(&mut self) {
        self.seats.retain(|_, link| !link::has_hung_up(link) || sabotaged("await-dead-subscribers"));
    }
}

impl Sender {
    /// Opens a channel of this user's, under a name that is any text. A subscriber can be up to `capacity`
    /// frames behind: from 1 to 65,536. A name has one sender at a time. One that neither answers nor
    /// is seen to be stopped, as when it has just been killed, is given three seconds to end.
    pub fn create(name: &str, capacity: usize, when_full: WhenFull) -> Result<Self> {
        traced!("Sender::create", [name, capacity], {
            let runtime = runtime()?;
            let fits = (1..=MOST_FRAMES).contains(&capacity);
            ensure!(
                fits,
                Invalid,
                "a channel's capacity must be from 1 to {MOST_FRAMES} frames, not {capacity}"
            );
            let claim = wait::name(KIND, name)?.claim(Deadline::after(ELECTION_PATIENCE), GRACE)?;
            let claim = claim.ok_or_else(|| {
                error!(
                    AlreadyExists,
                    "the channel {name:?} has a sender, running or stopped; end it, or use another name"
                )
            })?;
            let ((ring, file), outbox) = (Ring::create(capacity)?, passing::outbox_file()?);
            let state = State { sent: 0, is_closed: false, backlog: Backlog::new()?, seats: BTreeMap::new() };
            let shared = Arc::new_cyclic(|weak: &Weak<Shared>| {
                let (weak, name) = (weak.clone(), name.to_owned());
                let _notice = runtime.reporter.post(move |report| {
                    let shared = weak.upgrade().map(DroppedElsewhere::new);
                    report.channels.extend(shared.map(|shared| shared.describe(&name, when_full)));
                });
                Shared { ring, file, state: Mutex::new(state), _notice }
            });
            let weak = Arc::downgrade(&shared);
            let service = Service::start(claim.listener.clone(), move |asked| {
                weak.upgrade()
                    .map(DroppedElsewhere::new)
                    .ok_or(hipshare_ipc::Error::Stale)?
                    .admit(asked, outbox)
            });
            let open =
                Open { name: Mutex::new(Some((service?, claim))), shared, for_room: Waiter::default() };
            CHANNELS.lock().push(open.shared.clone());
            Ok(Self { name: name.into(), capacity, when_full, open: Local::new(open) })
        })
    }

    fn shared(&self) -> Result<&Arc<Shared>> {
        Ok(&self.open.get("sender")?.shared)
    }

    /// Sends a frame to the present subscribers, and returns its number, counting from 0.
    ///
    /// They get it, read-only, once the work on it so far is done. With [`WhenFull::Wait`] this waits for that
    /// work too, for at least two seconds, so that the frame is complete even if this process is killed next.
    /// Nothing is copied, so do not write the tensor again: take each frame from a pool, which reuses a frame's
    /// memory when the last subscriber has finished with it.
    pub fn send(&self, tensor: &Tensor, timeout: Duration) -> Result<u64> {
        self.send_message(&tensor.clone().into(), timeout)
    }

    /// [`Self::send`] for any message.
    pub fn send_message(&self, message: &Message, timeout: Duration) -> Result<u64> {
        traced!("Sender::send", [channel: self.name.as_str(), tensor: message], {
            self.shared()?;
            self.deliver(&Outgoing::new(message.clone())?, timeout)
        })
    }

    #[doc(hidden)]
    pub fn send_outgoing(&self, message: &Outgoing, timeout: Duration) -> Result<u64> {
        traced!("Sender::send", [channel: self.name.as_str(), tensor: message.message], self.deliver(message, timeout))
    }

    #[doc(hidden)]
    pub fn try_send(&self, message: &Outgoing) -> Result<Attempt<u64>> {
        let Open { shared, for_room, .. } = self.open.get("sender")?;
        let unfinished = self.awaits_work(shared, message).then_some(message);
        for_room.attempt(&shared.ring.departures, unfinished, || self.send_outgoing(message, Duration::ZERO))
    }

    fn awaits_work(&self, shared: &Shared, message: &Outgoing) -> bool {
        let state = shared.state.lock();
        let could_lose = self.when_full == WhenFull::Wait && state.could_lose(message);
        !state.is_closed && (could_lose || message.has_sources() && !message.is_ready())
    }

    fn deliver(&self, message: &Outgoing, timeout: Duration) -> Result<u64> {
        let (shared, deadline) = (self.shared()?, Deadline::after(timeout));
        loop {
            let escrows = wait::interruptible(|| self.prepare(shared, message, deadline))?;
            if let Some(number) = self.push(shared, message, escrows)? {
                message::release_at_next_allocation(Arc::<Shared>::downgrade(shared));
                hipshare_runtime::observer::Shared::Named("frame", &self.name, &[number]).passed(Way::Export);
                return Ok(number);
            }
        }
    }

    /// Waits for room, for the frame's work, and for the seats of its escrows.
    fn prepare(&self, shared: &Shared, message: &Outgoing, deadline: Deadline) -> Result<Escrows> {
        if self.when_full == WhenFull::Wait {
            let limit = (deadline, "a subscriber to take a frame from a full channel");
            let has_room = |deaths| shared.check_open().map(|()| shared.trim(deaths) < self.capacity);
            let notice = WaitNotice::new(WaitKind::Room, Some(&self.name), deadline);
            wait::for_bell(&shared.ring.departures, limit, notice, has_room)?;
        }
        if self.awaits_work(shared, message) {
            shared.ring.arrivals.waker().wake();
            message.finish(deadline, || shared.state.lock().is_closed)?;
        }
        let lacking = shared.state.lock().lacking_escrows(message, &Escrows::default())?;
        Escrows::open(lacking)
    }

    /// `None` if what was prepared no longer does, as when another thread has taken the room.
    fn push(&self, shared: &Shared, message: &Outgoing, escrows: Escrows) -> Result<Option<u64>> {
        let mut state = shared.state.lock();
        if state.is_closed {
            return Err(closed_here());
        }
        let must_wait = self.when_full == WhenFull::Wait
            && (state.backlog.len() >= self.capacity || state.could_lose(message));
        if must_wait || !state.lacking_escrows(message, &escrows)?.is_empty() {
            return Ok(None);
        }
        let number = state.sent;
        // A later subscriber starts after it.
        let entry =
            if state.seats.is_empty() { None } else { Some(state.backlog.push(number, message, escrows)?) };
        shared.ring.push(number, &entry.unwrap_or_default());
        state.sent += 1;
        let overflows = state.backlog.len() > self.capacity;
        drop(state);
        shared.trim(overflows);
        chores::rouse(chores::LATER);
        Ok(Some(number))
    }

    /// How many subscribers there are.
    pub fn subscribers(&self) -> Result<usize> {
        let shared = self.shared()?;
        shared.trim(true);
        shared.check_open().map(|()| shared.state.lock().seats.len())
    }

    /// Waits until there are at least `count` subscribers.
    pub fn wait_for_subscribers(&self, count: usize, timeout: Duration) -> Result<()> {
        traced!("Sender::wait_for_subscribers", [channel: self.name.as_str(), count], {
            let deadline = Deadline::after(timeout);
            let (bell, notice) = (&self.shared()?.ring.departures, WaitNotice::new(WaitKind::Subscribers, Some(&self.name), deadline));
            wait::for_bell(bell, (deadline, "subscribers"), notice, |_| Ok(self.subscribers()? >= count))
        })
    }

    /// Waits until every living subscriber has received the last frame.
    pub fn flush(&self, timeout: Duration) -> Result<()> {
        traced!("Sender::flush", [channel: self.name.as_str()], {
            let (shared, deadline) = (self.shared()?, Deadline::after(timeout));
            let notice = WaitNotice::new(WaitKind::Flush, Some(&self.name), deadline);
            let is_empty = |deaths| shared.check_open().map(|()| shared.trim(deaths) == 0);
            wait::for_bell(&shared.ring.departures, (deadline, "subscribers to take the last frames"), notice, is_empty)
        })
    }

    /// Ends the stream, frees its name, and ends the waits of other threads.
    pub fn close(&self) {
        let Some(Open { shared, name, for_room }) = self.open.here() else { return };
        let name = name.lock().take();
        drop(name);
        shared.state.lock().is_closed = true;
        shared.ring.closed().store(1, SeqCst);
        shared.ring.arrivals.ring();
        shared.ring.departures.ring();
        for_room.close();
        if shared.trim(true) == 0 {
            let idle = shared.state.lock().backlog.forget_idle_pools(Duration::ZERO);
            drop(idle);
            CHANNELS.lock().retain(|other| !Arc::ptr_eq(other, shared));
        } else {
            chores::rouse(chores::SOON);
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Sender {{ {:?}, {} frames, {:?} }}", self.name, self.capacity, self.when_full)
    }
}
