//! The thread that answers other processes, at all of this process's sockets.
//!
//! It waits for nobody and calls no driver, so a stopped visitor or a busy device holds up no answer.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::{Mutex, OnceCell};
use hipshare_os::{Context, Fd, fail_point};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::fstat;
use rustix::io::Errno;

use crate::link::{self, Link, Listener, Received};
use crate::message::Refusal;
use crate::{Result, socket};

/// Enough for a host program's thread-local storage.
const STACK: usize = 4 << 20;
/// How many visitors may be connected. Past that the oldest is sent away, and dials again if it lives.
const MOST_VISITS: usize = 256;
/// How many long answers may be unread.
const MOST_LONG_ANSWERS: usize = 32;
const LONGEST_VISIT: Duration = Duration::from_secs(30);
pub(crate) const PIECE: usize = 32 << 10;
/// How long the server rests when it cannot accept, as when descriptors have run out.
const REST: Duration = Duration::from_millis(10);

static SERVER: PerProcess<OnceCell<Server>> = PerProcess::new();

/// A request from a process of this user.
pub struct Request<'a> {
    pub message: &'a [u8],
    pub link: &'a Arc<Link>,
    has_last_descriptor: bool,
}

impl Request<'_> {
    /// The connection, to keep for as long as the visitor likes.
    pub fn keep_link(&self) -> Result<Arc<Link>> {
        if self.has_last_descriptor {
            return Ok(Err(Errno::MFILE).to("keep a connection")?);
        }
        Ok(self.link.clone())
    }
}

/// What is left to do for a visitor.
pub enum Reply {
    /// Nothing: it has been answered.
    Sent,
    /// It has been answered. This is dropped when it hangs up, having taken what it was offered.
    Keeping(Box<dyn Send>),
    /// To send these bytes in pieces, and hang up.
    Long(Vec<u8>),
}

/// Answers a request. Its error goes to the visitor.
type Handler = Arc<dyn Fn(&Request<'_>) -> Result<Reply> + Send + Sync>;

/// A socket at which the server answers, until this is dropped.
#[derive(Debug)]
pub struct Service(u64);

struct Server {
    epoll: Fd,
    /// By the data of their events, which is never used twice.
    listeners: Mutex<BTreeMap<u64, (Arc<Listener>, Handler)>>,
    /// The listeners' keys are even, and the visits' odd.
    last_key: Mutex<u64>,
    /// Closed to make room for a visitor, so that a process with no descriptors left still answers.
    spare: Mutex<Option<Fd>>,
    /// A file and its inode, which show that the program has not closed our descriptors, as a daemon may.
    witness: (Fd, u64),
}

impl Service {
    /// Has `handler` answer each request at `listener`. It must not wait, nor call a driver.
    pub fn start(
        listener: impl Into<Arc<Listener>>,
        handler: impl Fn(&Request<'_>) -> Result<Reply> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (server, listener) = (SERVER.get_or_try_init(Server::start)?, listener.into());
        let mut listeners = server.listeners.lock();
        let key = server.watch(&*listener, 0, EventFlags::IN)?;
        listeners.insert(key, (listener, Arc::new(handler)));
        Ok(Self(key))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let Some(server) = SERVER.get() else { return };
        let closed = server.listeners.lock().remove(&self.0);
        if let Some((listener, _)) = closed {
            let _ = epoll::delete(&server.epoll, &*listener);
        }
    }
}

struct Visit {
    link: Arc<Link>,
    since: Instant,
    has_last_descriptor: bool,
    stage: Stage,
}

enum Stage {
    Asking(Handler),
    /// With how many bytes have been sent.
    Reading(Vec<u8>, usize),
    Taking {
        _kept: Box<dyn Send>,
    },
}

type Visits = BTreeMap<u64, Visit>;

impl Server {
    fn start() -> Result<Self> {
        let epoll = Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).to("create an epoll instance")?;
        let spare = Mutex::new(Some(Fd::duplicate(&epoll).to("listen for other processes")?));
        let witness = socket::open().and_then(|file| Ok((fstat(&file)?.st_ino, file)));
        let (inode, file) = witness.to("listen for other processes")?;
        hipshare_os::thread::spawn("hipshare-server", STACK, || SERVER.wait().run()).to("start a thread")?;
        Ok(Self {
            epoll,
            listeners: Mutex::default(),
            last_key: Mutex::default(),
            spare,
            witness: (file, inode),
        })
    }

    fn watch(&self, socket: impl AsFd, parity: u64, events: EventFlags) -> Result<u64> {
        let mut last = self.last_key.lock();
        *last += 2;
        let key = *last + parity;
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(key), events)
            .map(|()| key)
            .to("watch a socket")?)
    }

    fn run(&self) {
        let (mut events, mut visits) = (Vec::with_capacity(32), Visits::new());
        while self.has_its_descriptors() {
            let timeout = visits.first_key_value().and_then(|_| Timespec::try_from(LONGEST_VISIT / 8).ok());
            if epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()).is_err() {
                std::thread::sleep(REST);
            }
            if !self.has_its_descriptors() {
                break;
            }
            let mut has_failed = false;
            for key in events.drain(..).map(|event| event.data.u64()) {
                // A bug in one answer must not leave the others unanswered.
                has_failed |=
                    !matches!(catch_unwind(AssertUnwindSafe(|| self.attend(key, &mut visits))), Ok(Ok(())));
            }
            self.send_away(&mut visits);
            self.replace_spare();
            if has_failed {
                std::thread::sleep(REST);
            }
        }
        // Their numbers may be the program's by now.
        std::mem::forget(visits);
    }

    fn has_its_descriptors(&self) -> bool {
        fstat(&self.witness.0).is_ok_and(|file| file.st_ino == self.witness.1)
    }

    fn replace_spare(&self) {
        let mut spare = self.spare.lock();
        *spare = spare.take().or_else(|| Fd::duplicate(&self.epoll).ok());
    }

    /// Takes a visit as far as it will go.
    fn attend(&self, key: u64, visits: &mut Visits) -> Result<()> {
        let visit = if key.is_multiple_of(2) { self.accept(key)? } else { self.take_out(key, visits) };
        let Some(visit) = visit.filter(|visit| !link::has_hung_up(&visit.link)).and_then(Visit::proceed)
        else {
            return Ok(());
        };
        let events = match visit.stage {
            Stage::Asking(_) => EventFlags::IN,
            Stage::Reading(..) => EventFlags::OUT,
            Stage::Taking { .. } => EventFlags::RDHUP,
        };
        visits.insert(self.watch(&*visit.link, 1, events)?, visit);
        Ok(())
    }

    fn take_out(&self, key: u64, visits: &mut Visits) -> Option<Visit> {
        visits.remove(&key).inspect(|visit| _ = epoll::delete(&self.epoll, &*visit.link))
    }

    fn accept(&self, key: u64) -> Result<Option<Visit>> {
        // Held throughout, so that a service's socket is closed by the time that its drop returns.
        let listeners = self.listeners.lock();
        let Some((listener, handler)) = listeners.get(&key) else { return Ok(None) };
        self.replace_spare();
        let mut accepted = listener.accept();
        let has_last_descriptor = matches!(accepted, Err(Errno::MFILE)) && self.spare.lock().take().is_some();
        if has_last_descriptor {
            accepted = listener.accept();
        }
        let stage = Stage::Asking(handler.clone());
        drop(listeners);
        let link = match accepted {
            Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR | Errno::INVAL) => return Ok(None),
            accepted => Arc::new(accepted.to("accept a connection")?),
        };
        fail_point("server.accepted");
        let is_ours = matches!(link.other_user(), Ok(None));
        Ok(is_ours.then(|| Visit { link, since: Instant::now(), has_last_descriptor, stage }))
    }

    /// Ends the visits that are too old, or too many.
    fn send_away(&self, visits: &mut Visits) {
        let (mut all, mut reading, mut unwanted) = (0, 0, Vec::new());
        for (&key, visit) in visits.iter().rev() {
            let is_reading = matches!(visit.stage, Stage::Reading(..));
            (all, reading) = (all + 1, reading + usize::from(is_reading));
            let is_surplus = all > MOST_VISITS || is_reading && reading > MOST_LONG_ANSWERS;
            if is_surplus || visit.since.elapsed() > LONGEST_VISIT {
                unwanted.push(key);
            }
        }
        for key in unwanted {
            self.take_out(key, visits);
        }
    }
}

impl Visit {
    /// `None` when there is no more to do.
    fn proceed(mut self) -> Option<Self> {
        if let Stage::Asking(handler) = &self.stage {
            let message = match self.link.receive(0).ok()? {
                Received::Nothing => return Some(self),
                Received::HungUp => return None,
                Received::Message(message, _) => message,
            };
            let Self { link, has_last_descriptor, .. } = &self;
            self.stage = match handler(&Request {
                message: &message,
                link,
                has_last_descriptor: *has_last_descriptor,
            }) {
                Ok(Reply::Sent) => return None,
                Ok(Reply::Keeping(_kept)) => Stage::Taking { _kept },
                Ok(Reply::Long(bytes)) => Stage::Reading(bytes, 0),
                Err(error) => {
                    let _ = link.send(&Refusal::write(&error), &[]);
                    return None;
                }
            };
        }
        let Stage::Reading(bytes, sent) = &mut self.stage else { return Some(self) };
        for piece in bytes[*sent..].chunks(PIECE) {
            match socket::send(&*self.link, piece, &[]) {
                Ok(()) => *sent += piece.len(),
                Err(error) => return (error.kind() == std::io::ErrorKind::WouldBlock).then_some(self),
            }
        }
        None
    }
}
