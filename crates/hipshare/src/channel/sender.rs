//! The producer's end of a channel.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hipshare_ipc::link::{self, Link};
use hipshare_os::Fd;
use hipshare_runtime::report::{self, Notice, WaitKind, Who};
use hipshare_trace::Way;
use parking_lot::Mutex;

use super::KIND;
use super::ring::{MOST_FRAMES, Ring, SEATS};
use crate::clerk::{self, Booth};
use crate::names::{Name, is_live};
use crate::note::Note;
use crate::passing::{self, Parcel};
use crate::process::{runtime, started};
use crate::wait::Deadline;
use crate::{Buffer, Result, Tensor, janitor};

/// What a sender does when a living subscriber is a whole channel behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It waits, so that every subscriber gets every frame.
    Wait,
    /// That subscriber misses its oldest frame, and the sender never waits.
    DropOldest,
}

/// The producer's end of a channel: a bounded stream of tensors to any number of subscribers.
///
/// Dropping it closes the channel. While this process lives, subscribers still get the frames that were
/// sent; [`Self::flush`] waits for that.
///
/// ```
/// use hipshare::{DType, Device, Pool, Receiver, Sender, WhenFull};
/// # let (name, timeout) = (&format!("camera {}", std::process::id()), std::time::Duration::from_secs(30));
///
/// let mut sender = Sender::create(name, 4, WhenFull::DropOldest)?;
/// let mut receiver = Receiver::subscribe(name, timeout)?; // in any process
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
    _booth: Booth,
    name: String,
    when_full: WhenFull,
    shared: Arc<Shared>,
}

/// What the sender shares with the clerk, who seats subscribers.
struct Shared {
    ring: Ring,
    file: Fd,
    state: Mutex<State>,
    _notice: Notice,
}

/// The sender's own record. Of the ring's words it reads only the cursors.
#[derive(Default)]
struct State {
    sent: u64,
    /// The last frames, as long as a subscriber may come for them.
    frames: VecDeque<Buffer>,
    /// The connection of each seat's subscriber, which hangs up when that is dropped or dies.
    seats: BTreeMap<usize, Arc<Link>>,
    /// Whether the janitor lets go of taken frames, as it must if the sender falls idle.
    is_watched: bool,
}

impl Shared {
    fn admit(&self, link: &Arc<Link>) -> Result<()> {
        let mut state = self.state.lock();
        state.forget_the_dead();
        let Some(seat) = (0..SEATS).find(|seat| !state.seats.contains_key(seat)) else {
            return Err(error!(OutOfMemory, "the channel has {SEATS} subscribers, which is the limit"));
        };
        self.ring.cursor(seat).store(state.sent, SeqCst);
        clerk::grant(link, [self.ring.capacity, seat], &[self.file.as_fd()])?;
        state.seats.insert(seat, link.clone());
        self.ring.departures().ring();
        Ok(())
    }

    /// Lets go of the frames that no subscriber will take, and returns how many are left.
    fn backlog(&self, look_for_deaths: bool) -> usize {
        let mut state = self.state.lock();
        if look_for_deaths {
            state.forget_the_dead();
        }
        let behind = |&seat| state.sent.saturating_sub(self.ring.cursor(seat).load(SeqCst));
        let wanted = state.seats.keys().map(behind).max().unwrap_or(0).min(self.ring.capacity as u64);
        let taken = state.frames.len().saturating_sub(wanted as usize);
        let taken: Vec<_> = state.frames.drain(..taken).collect();
        let left = state.frames.len();
        drop((state, taken));
        left
    }

    fn describe(&self, name: &str, when_full: WhenFull) -> report::Channel {
        let state = self.state.lock();
        let (sent, seats) = (state.sent, state.seats.clone());
        let backlog = state.frames.iter().map(|frame| frame.size).collect();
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

    fn stays_watched(&self) -> bool {
        self.backlog(true);
        let mut state = self.state.lock();
        state.is_watched = !state.frames.is_empty();
        state.is_watched
    }
}

impl State {
    fn forget_the_dead(&mut self) {
        self.seats.retain(|_, link| !link::has_hung_up(link));
    }
}

impl Sender {
    /// Opens a channel of this user's, under a name that is any text. A subscriber can be up to `capacity`
    /// frames behind: from 1 to 65,536. A name has one sender at a time.
    pub fn create(name: &str, capacity: usize, when_full: WhenFull) -> Result<Self> {
        traced!("Sender::create", [name, capacity], {
            let runtime = runtime()?;
            let fits = (1..=MOST_FRAMES).contains(&capacity);
            ensure!(
                fits,
                Invalid,
                "a channel's capacity must be from 1 to {MOST_FRAMES} frames, not {capacity}"
            );
            let known_as = Name::new(KIND, name)?;
            let socket = known_as.socket("")?;
            let check_alone = || {
                known_as.sockets()?.iter().filter(|(_, other)| *other != socket).try_for_each(|(_, other)| {
                    ensure!(
                        !is_live(other)?,
                        AlreadyExists,
                        "the channel {name:?} has a sender; end it, or use another name"
                    );
                    Ok(())
                })
            };
            check_alone()?;
            let (ring, file) = Ring::create(capacity)?;
            let shared = Arc::new_cyclic(|weak: &Weak<Shared>| {
                let (weak, name) = (weak.clone(), name.to_owned());
                let _notice = runtime.post(move |report| {
                    report.channels.extend(weak.upgrade().map(|shared| shared.describe(&name, when_full)))
                });
                Shared { ring, file, state: Mutex::default(), _notice }
            });
            let weak = Arc::downgrade(&shared);
            let booth = Booth::open(&socket, move |link, _| {
                weak.upgrade().map_or(Ok(()), |shared| shared.admit(link))
            })?;
            // Of two that got this far at once, at least one sees the other.
            check_alone().map(|()| Self { _booth: booth, name: name.into(), when_full, shared })
        })
    }

    /// Sends a frame to the present subscribers, and returns its number, counting from 0.
    ///
    /// They get it, read-only, once the work on it so far is done; this does not wait for that. Nothing is
    /// copied, so do not write the tensor again: take each frame from a pool, which reuses a frame's memory
    /// when the last subscriber has finished with it.
    pub fn send(&mut self, tensor: &Tensor, timeout: Duration) -> Result<u64> {
        traced!("Sender::send", [channel: self.name.as_str(), tensor], {
            runtime()?;
            let Shared { ring, state, .. } = &*self.shared;
            if self.when_full == WhenFull::Wait {
                let limit = (Deadline::after(timeout), "a subscriber to take a frame from a full channel");
                let note = Note::at(WaitKind::Room, &self.name);
                let has_room = |deaths| Ok(self.shared.backlog(deaths) < ring.capacity);
                ring.departures().wait(limit, note, has_room)?;
            }
            let parcel = Parcel::of(tensor)?.read_only().encode();
            let mut state = state.lock();
            let number = state.sent;
            state.frames.push_back(tensor.buffer.clone());
            ring.push(number, &parcel);
            state.sent += 1;
            let overflows = state.frames.len() > ring.capacity;
            let was_watched = std::mem::replace(&mut state.is_watched, true);
            drop(state);
            self.shared.backlog(overflows);
            if !was_watched {
                let weak = Arc::downgrade(&self.shared);
                janitor::persist(move || weak.upgrade().is_none_or(|shared| !shared.stays_watched()));
            }
            hipshare_trace::Shared::Named("frame", &self.name, &[number]).passed(Way::Export);
            Ok(number)
        })
    }

    /// How many subscribers there are.
    pub fn subscribers(&self) -> Result<usize> {
        runtime()?;
        self.shared.backlog(true);
        Ok(self.shared.state.lock().seats.len())
    }

    /// Waits until there are at least `count` subscribers.
    pub fn wait_for_subscribers(&self, count: usize, timeout: Duration) -> Result<()> {
        traced!("Sender::wait_for_subscribers", [channel: self.name.as_str(), count], {
            runtime()?;
            let limit = (Deadline::after(timeout), "subscribers");
            let note = Note::at(WaitKind::Subscribers, &self.name);
            self.shared.ring.departures().wait(limit, note, |_| Ok(self.subscribers()? >= count))
        })
    }

    /// Waits until every living subscriber has received the last frame. Call it before this process exits.
    pub fn flush(&mut self, timeout: Duration) -> Result<()> {
        traced!("Sender::flush", [channel: self.name.as_str()], {
            runtime()?;
            let limit = (Deadline::after(timeout), "subscribers to take the last frames");
            let note = Note::at(WaitKind::Flush, &self.name);
            self.shared.ring.departures().wait(limit, note, |deaths| Ok(self.shared.backlog(deaths) == 0))
        })
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if started().is_some() {
            self.shared.ring.closed().store(1, SeqCst);
            self.shared.ring.arrivals().ring();
            let (shared, deadline) = (self.shared.clone(), Deadline::after(passing::pin_time()));
            janitor::persist(move || shared.backlog(true) == 0 || deadline.has_passed());
        }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "Sender {{ {:?}, {} frames, {:?} }}",
            self.name, self.shared.ring.capacity, self.when_full
        )
    }
}
