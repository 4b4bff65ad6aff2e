//! The thread that answers other processes, and the way to ask one.
//!
//! A visitor connects to a name, sends one request, and gets one answer with descriptors. The clerk waits
//! for nobody, so a stopped visitor holds up no other.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hipshare_ipc::link::{self, Link, Listener, Received};
use hipshare_os::Fd;
use hipshare_runtime::report::{WaitKind, Who};
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::error::{Context, Lift};
use crate::note::Note;
use crate::process::{self, Lazy, started};
use crate::wait::Deadline;
use crate::wire::{Kind, Reader, Writer};
use crate::{Error, ErrorKind, Result};

/// How many visitors may be connected and silent. Past that, the oldest is sent away.
const MOST_VISITS: usize = 256;
/// How long one process may take to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(3);
/// How long the clerk rests when it cannot accept, as when descriptors have run out.
const REST: Duration = Duration::from_millis(10);
/// The kinds of error that an answer can carry, by their number less one.
const REFUSALS: [ErrorKind; 3] = [ErrorKind::Invalid, ErrorKind::OutOfMemory, ErrorKind::System];
const LONGEST_REFUSAL: usize = 200;

/// Takes a request. It answers with [`grant`], or fails, or returns with no answer if it has nothing.
type Handler = Arc<dyn Fn(&Arc<Link>, Reader<'_>) -> Result<()> + Send + Sync>;

static CLERK: Lazy<Clerk> = Lazy::new();

struct Clerk {
    epoll: Fd,
    watched: Mutex<Watched>,
}

/// By the data of their events, which is never used twice.
#[derive(Default)]
struct Watched {
    count: u64,
    listeners: BTreeMap<u64, (Listener, Handler)>,
    visits: BTreeMap<u64, (Link, Handler)>,
}

/// A name that the clerk answers to, until this is dropped.
pub(crate) struct Booth(u64);

impl Booth {
    pub(crate) fn open(
        name: &str,
        handler: impl Fn(&Arc<Link>, Reader<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let clerk = CLERK.get_or_make(|| {
            let epoll =
                Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).to("create an epoll instance")?;
            process::spawn("hipshare-clerk", || CLERK.wait().run())?;
            Ok(Clerk { epoll, watched: Mutex::default() })
        })?;
        let listener = Listener::bind(name).lift()?;
        let mut watched = clerk.watched.lock();
        let key = clerk.watch(&mut watched, &listener)?;
        watched.listeners.insert(key, (listener, Arc::new(handler)));
        Ok(Self(key))
    }
}

impl Drop for Booth {
    fn drop(&mut self) {
        if let Some(clerk) = started().and(CLERK.get()) {
            let closed = clerk.watched.lock().listeners.remove(&self.0);
            closed.inspect(|(listener, _)| _ = epoll::delete(&clerk.epoll, listener));
        }
    }
}

impl Clerk {
    fn watch(&self, watched: &mut Watched, socket: impl AsFd) -> Result<u64> {
        watched.count += 1;
        epoll::add(&self.epoll, socket, EventData::new_u64(watched.count), EventFlags::IN)
            .to("watch a socket")?;
        Ok(watched.count)
    }

    fn run(&self) {
        let mut events = Vec::with_capacity(32);
        loop {
            if epoll::wait(&self.epoll, spare_capacity(&mut events), None).is_err() {
                std::thread::sleep(REST);
            }
            for key in events.drain(..).map(|event| event.data.u64()) {
                // A bug in one answer must not leave the others unanswered.
                if !matches!(catch_unwind(AssertUnwindSafe(|| self.attend(key))), Ok(Ok(()))) {
                    std::thread::sleep(REST);
                }
            }
        }
    }

    fn attend(&self, key: u64) -> Result<()> {
        let mut watched = self.watched.lock();
        let (link, handler) = match watched.listeners.get(&key) {
            Some((listener, handler)) => match listener.accept().lift()? {
                Some(link) => (link, handler.clone()),
                None => return Ok(()),
            },
            None => match watched.visits.remove(&key) {
                Some(visit) => epoll::delete(&self.epoll, &visit.0).map(|()| visit).to("watch a socket")?,
                None => return Ok(()),
            },
        };
        match link.receive().lift()? {
            Received::HungUp => {}
            Received::Nothing => {
                let key = self.watch(&mut watched, &link)?;
                watched.visits.insert(key, (link, handler));
                if watched.visits.len() > MOST_VISITS {
                    watched.visits.pop_first();
                }
            }
            Received::Message(request, _) => {
                drop(watched);
                let link = Arc::new(link);
                if let Err(error) = Reader::new(Kind::Request, &request).and_then(|body| handler(&link, body))
                {
                    let _ = link.send(&refusal(&error), &[]);
                }
            }
        }
        Ok(())
    }
}

fn refusal(error: &Error) -> Vec<u8> {
    let kind = REFUSALS.iter().position(|&kind| kind == error.kind()).unwrap_or(REFUSALS.len() - 1);
    let mut message = error.to_string();
    while message.len() > LONGEST_REFUSAL {
        message.pop();
    }
    Writer::new(Kind::Answer).size(kind + 1).text(&message).finish()
}

/// Answers a request with two numbers and some descriptors.
pub(crate) fn grant(link: &Link, numbers: [usize; 2], descriptors: &[BorrowedFd<'_>]) -> Result<()> {
    let answer = Writer::new(Kind::Answer).size(0).size(numbers[0]).size(numbers[1]).finish();
    link.send(&answer, descriptors).lift().map(drop)
}

/// What a process granted.
pub(crate) struct Grant {
    /// It hangs up when the other end is dropped, or dies.
    pub(crate) link: Link,
    pub(crate) numbers: [usize; 2],
    pub(crate) descriptors: Vec<Fd>,
}

/// Asks the processes with these names, one more at a time, and takes the first grant. `None` if none
/// has anything. `whom` is for the message of a timeout.
pub(crate) fn ask<'a>(
    names: impl IntoIterator<Item = &'a str>,
    request: &[u8],
    (deadline, whom): (Deadline, &str),
) -> Result<Option<Grant>> {
    let (mut names, deadline) = (names.into_iter().fuse(), deadline.for_answer());
    let (mut asked, mut refused) = (Vec::new(), None);
    loop {
        let next = names.next();
        if let Some(name) = next {
            let Some(link) = Link::connect(name).lift()? else { continue };
            if link.send(request, &[]).lift()? {
                asked.push(link);
            }
        }
        match (asked.is_empty(), next) {
            (true, Some(_)) => continue,
            (true, None) => return refused.map_or(Ok(None), Err),
            (false, Some(_)) => link::wait_for_any(&asked, HEAD_START),
            (false, None) => {
                let silent = || asked.iter().map(Who::behind).collect();
                let mut note = Note::on(WaitKind::Answer, &silent);
                note.post(deadline.began);
                link::wait_for_any(&asked, deadline.left());
            }
        }
        for link in std::mem::take(&mut asked) {
            match link.receive().lift()? {
                Received::Nothing => asked.push(link),
                Received::HungUp => {}
                Received::Message(answer, descriptors) => match read_answer(&answer) {
                    Ok(numbers) => return Ok(Some(Grant { link, numbers, descriptors })),
                    Err(error) => refused = Some(error),
                },
            }
        }
        if next.is_none() && !asked.is_empty() && deadline.has_passed() {
            deadline
                .check(&format!("an answer from {whom}, which may be stopped; continue it and try again"))?;
        }
    }
}

fn read_answer(answer: &[u8]) -> Result<[usize; 2]> {
    let mut body = Reader::new(Kind::Answer, answer)?;
    match body.below(REFUSALS.len() + 1)? {
        0 => Ok([body.size()?, body.size()?]),
        kind => {
            Err(Error::new(REFUSALS[kind - 1], format_args!("another process refused: {}", body.text()?)))
        }
    }
}
