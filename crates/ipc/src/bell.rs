//! Waking other processes: threads that sleep on a word, and event loops that watch a descriptor.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hipshare_os::sync::{Mutex, Waker};
use hipshare_os::{Context, Fd, Mapping};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::Result;
use crate::link::Link;

const ACTION: &str = "make a descriptor for an event loop";

/// Says that something in shared memory has changed. While nobody waits, that takes no system call.
///
/// It is two shared words and an eventfd. Nobody reads the eventfd, so each write is an edge for every [`Watch`].
#[derive(Clone, Debug)]
pub struct Bell {
    words: Arc<Mapping>,
    index: usize,
    file: Arc<Fd>,
}

impl Bell {
    /// The descriptor for a new one.
    pub fn create_file() -> Result<Fd> {
        Ok(Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)).to("create an eventfd")?)
    }

    /// The one at the word `index` and the next.
    pub fn new(words: Arc<Mapping>, index: usize, file: Arc<Fd>) -> Self {
        Self { words, index, file }
    }

    /// What other processes need besides the words.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// What threads sleep on.
    #[inline]
    pub fn waker(&self) -> Waker<'_> {
        self.words.waker(self.index)
    }

    /// Not 0 if an event loop wants to hear of the next change.
    #[inline]
    fn is_watched(&self) -> &AtomicU64 {
        &self.words.words()[self.index + 1]
    }

    /// Wakes all who wait, after a `SeqCst` store of what they wait for.
    #[inline]
    pub fn ring(&self) {
        self.waker().wake();
        if self.is_watched().load(SeqCst) != 0 && self.is_watched().swap(0, SeqCst) != 0 {
            signal(&self.file);
        }
    }
}

fn signal(eventfd: &Fd) {
    // It fails only if the counter is full, and then it is readable.
    let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
}

/// A descriptor that an event loop can poll. It becomes readable when a bell rings, a socket hangs up or a time
/// has come, and stays so until it is reset.
#[derive(Debug)]
pub struct Watch {
    epoll: Fd,
    timer: Fd,
    raised: Fd,
    watched: Mutex<Option<Watched>>,
}

#[derive(Debug)]
struct Watched {
    bell: Bell,
    socket: Option<Arc<Link>>,
}

impl Watch {
    /// One that listens to nothing yet.
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let watch = Self {
            epoll: Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).to(ACTION)?,
            timer: Fd::open(|| timerfd_create(TimerfdClockId::Monotonic, flags)).to(ACTION)?,
            raised: Bell::create_file()?,
            watched: Mutex::default(),
        };
        watch.add(&watch.timer, EventFlags::IN)?;
        watch.add(&watch.raised, EventFlags::IN | EventFlags::ET)?;
        Ok(watch)
    }

    fn add(&self, source: impl AsFd, events: EventFlags) -> Result<()> {
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(0), events).to(ACTION)?)
    }

    /// Listens to a bell and to a connection, in place of the last ones.
    pub fn listen(&self, bell: &Bell, socket: Option<&Arc<Link>>) -> Result<()> {
        self.stop_listening();
        *self.watched.lock() = Some(Watched { bell: bell.clone(), socket: socket.cloned() });
        self.add(bell.descriptor(), EventFlags::IN | EventFlags::ET)?;
        socket.map_or(Ok(()), |socket| self.add(socket, EventFlags::RDHUP | EventFlags::ET))
    }

    /// Lets go of what it listens to.
    pub fn stop_listening(&self) {
        if let Some(Watched { bell, socket }) = self.watched.lock().take() {
            for source in socket.iter().map(AsFd::as_fd).chain([bell.descriptor()]) {
                let _ = epoll::delete(&self.epoll, source);
            }
        }
    }

    /// Makes it unreadable until the next ring. The caller then looks once more for what it waits for.
    pub fn reset(&self) {
        self.set_timer(Duration::ZERO);
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 4];
        let _ = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        if let Some(Watched { bell, .. }) = &*self.watched.lock() {
            bell.is_watched().store(1, SeqCst);
        }
    }

    /// Makes it readable.
    pub fn raise(&self) {
        signal(&self.raised);
    }

    /// Makes it readable after a time, for what rings no bell.
    pub fn raise_after(&self, time: Duration) {
        self.set_timer(time.max(Duration::from_nanos(1)));
    }

    /// No time stops it.
    fn set_timer(&self, time: Duration) {
        let it_value = Timespec::try_from(time).unwrap_or_default();
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
