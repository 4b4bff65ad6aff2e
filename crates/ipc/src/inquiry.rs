//! The socket at which a runtime says what it has, and the way to ask every one of them.
//!
//! The socket's name says whose it is, so a process that cannot answer can still be listed. An asker
//! sends any one message. The answer comes in pieces, and ends when the runtime hangs up. It carries no
//! descriptor, so it gets through when the user's budget of those is spent.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::error::Context;
use crate::folder::Folder;
use crate::link::{self, Dialled, Link, Listener};
use crate::{Result, Who, socket};

const STEM: &str = "ps-";
const QUESTION: &[u8] = b"report";
const PIECE: usize = 32 << 10;
const LONGEST_ANSWER: usize = 256 << 20;
/// A stopped process collects this many connections, which it hangs up on when it is continued.
const BACKLOG: i32 = 128;
/// How many askers may be silent, or slow to read. Past that, the oldest is sent away.
const MOST_ASKERS: usize = 32;
/// The time between tries at a full backlog.
const PAUSE: Duration = Duration::from_millis(10);

/// The runtime's side. Nothing here blocks.
#[derive(Debug)]
pub struct Window {
    listener: Listener,
    askers: VecDeque<Asker>,
}

#[derive(Debug)]
struct Asker {
    link: Link,
    /// Its answer, once it has asked, and how much of that has been sent.
    answer: Option<(Arc<Vec<u8>>, usize)>,
}

impl Window {
    /// Listens. `label` is a few letters, which askers learn without an answer.
    pub fn open(label: &str) -> Result<Self> {
        let (user, Who { pid, namespace }) = (rustix::process::geteuid().as_raw(), Who::me());
        let random = u64::from_ne_bytes(hipshare_os::random().to("name a socket")?) >> 16;
        let name = format!("{STEM}{user}-{namespace}-{pid}-{label}-{random:012x}");
        Ok(Self { listener: Listener::with_backlog(&name, BACKLOG)?, askers: VecDeque::new() })
    }

    /// Lets askers in, and takes each as far as it will go. Call it at each edge, for reading or writing,
    /// of this socket and of those that it gives to `watch`. True if it must be called again anyway.
    pub fn serve(&mut self, watch: impl Fn(&Link) -> bool, mut answer: impl FnMut() -> Vec<u8>) -> bool {
        let mut made = None;
        let mut answer = || Arc::clone(made.get_or_insert_with(|| Arc::new(answer())));
        let mut more = true;
        for _ in 0..MOST_ASKERS {
            match self.listener.accept() {
                Ok(Some(link)) if !link::has_hung_up(&link) && watch(&link) => {
                    self.askers.push_back(Asker { link, answer: None })
                }
                Ok(_) if self.has_visitor() => {}
                // Without a descriptor, the next asker's edge is the time to try again.
                Ok(_) | Err(_) => {
                    more = false;
                    break;
                }
            }
        }
        // One answer serves them all: it is made after the last of them has come.
        self.askers.retain_mut(|asker| asker.proceed(&mut answer));
        self.askers.drain(..self.askers.len().saturating_sub(MOST_ASKERS));
        more
    }

    fn has_visitor(&self) -> bool {
        let mut polled = [PollFd::new(&self.listener, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

impl AsFd for Window {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Asker {
    /// Hears the question, and sends what fits. False when there is no more to do.
    fn proceed(&mut self, answer: &mut impl FnMut() -> Arc<Vec<u8>>) -> bool {
        let (bytes, sent) = match &mut self.answer {
            Some(begun) => begun,
            None => match socket::receive_bytes(&self.link, &mut [0; QUESTION.len()], RecvFlags::empty()) {
                Ok([_, ..]) => self.answer.insert((answer(), 0)),
                other => return other == Err(Errno::AGAIN),
            },
        };
        for piece in bytes[*sent..].chunks(PIECE) {
            match socket::send(&self.link, piece, &[]) {
                Ok(()) => *sent += piece.len(),
                Err(error) => return error.kind() == std::io::ErrorKind::WouldBlock,
            }
        }
        false
    }
}

/// A runtime that listens, as its socket's name describes it.
#[derive(Debug)]
pub struct Respondent {
    /// The name, as [`link::list`] gives it.
    pub socket: String,
    pub who: Who,
    pub label: String,
    pub reply: Reply,
}

/// What came of asking a runtime.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// Its backlog is full, so there is no telling whose the socket is.
    Unreached,
    /// It is this user's, and has not finished an answer.
    Silent,
    /// All that it sent before it hung up.
    Answer(Vec<u8>),
}

struct Inquiry {
    respondent: Respondent,
    link: Option<Link>,
    heard: Vec<u8>,
    is_awaited: bool,
    is_gone: bool,
}

/// Asks all of this user's runtimes at once, and waits at most `patience` for those that `may_answer`.
pub fn ask_all(patience: Duration, mut may_answer: impl FnMut(Who) -> bool) -> Result<Vec<Respondent>> {
    // One user has different numbers in different containers. In a folder, permissions keep others apart.
    let stem = match Folder::open()? {
        Some(_) => STEM.into(),
        None => format!("{STEM}{}-", rustix::process::geteuid().as_raw()),
    };
    let mut inquiries: Vec<_> = link::list(&stem)?.into_iter().filter_map(Inquiry::new).collect();
    for inquiry in &mut inquiries {
        inquiry.is_awaited = may_answer(inquiry.respondent.who);
        inquiry.dial()?;
    }
    let (began, mut piece) = (Instant::now(), vec![0; PIECE]);
    while let Some(left) = patience.checked_sub(began.elapsed())
        && inquiries.iter().any(|inquiry| inquiry.is_awaited)
    {
        let awaited = inquiries.iter().filter(|inquiry| inquiry.is_awaited);
        let mut polled: Vec<_> =
            awaited.filter_map(|inquiry| Some(PollFd::new(inquiry.link.as_ref()?, PollFlags::IN))).collect();
        let _ = poll(&mut polled, Timespec::try_from(left.min(PAUSE)).ok().as_ref());
        for inquiry in inquiries.iter_mut().filter(|inquiry| inquiry.is_awaited) {
            if inquiry.link.is_some() { inquiry.listen(&mut piece) } else { inquiry.dial()? }
        }
    }
    Ok(inquiries.into_iter().filter(|inquiry| !inquiry.is_gone).map(|inquiry| inquiry.respondent).collect())
}

impl Inquiry {
    fn new(socket: String) -> Option<Self> {
        let [_, _user, namespace, pid, label, _random] = socket.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let who = Who { pid: pid.parse().ok()?, namespace: namespace.parse().ok()? };
        let label =
            Some(label.to_owned()).filter(|label| label.bytes().all(|byte| byte.is_ascii_alphanumeric()))?;
        let respondent = Respondent { socket, who, label, reply: Reply::Unreached };
        Some(Self { respondent, link: None, heard: Vec::new(), is_awaited: true, is_gone: false })
    }

    fn dial(&mut self) -> Result<()> {
        match Link::dial(&self.respondent.socket)? {
            Dialled::Connected(link) => {
                link.send(QUESTION, &[])?;
                (self.link, self.respondent.reply) = (Some(link), Reply::Silent);
            }
            Dialled::Full => {}
            Dialled::Nobody => (self.is_gone, self.is_awaited) = (true, false),
        }
        Ok(())
    }

    fn listen(&mut self, piece: &mut [u8]) {
        while let Some(link) = &self.link {
            match socket::receive_bytes(link, piece, RecvFlags::empty()) {
                Err(Errno::AGAIN | Errno::INTR) => return,
                Ok(bytes @ [_, ..]) if self.heard.len() < LONGEST_ANSWER => self.heard.extend(bytes),
                // It has died, or had too many askers. The next dial tells which.
                _ if self.heard.is_empty() => self.link = None,
                _ => {
                    self.respondent.reply = Reply::Answer(std::mem::take(&mut self.heard));
                    (self.link, self.is_awaited) = (None, false);
                }
            }
        }
    }
}
