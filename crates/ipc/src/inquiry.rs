//! The socket at which a runtime says what it has, and the way to ask every one of them.
//!
//! The socket's name says whose it is, so a process that cannot answer can still be listed. An asker
//! sends any one message. The answer comes in pieces, and ends when the runtime hangs up. It carries no
//! descriptor, so it gets through when the user's budget of those is spent.

use std::time::{Duration, Instant};

use hipshare_os::Context;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::folder::Folder;
use crate::link::{self, Dialled, Link, Listener};
use crate::server::PIECE;
use crate::{Result, Service, Who, socket};

const STEM: &str = "ps-";
const QUESTION: &[u8] = b"report";
const LONGEST_ANSWER: usize = 256 << 20;
/// The time between tries at a full backlog.
const PAUSE: Duration = Duration::from_millis(10);

/// Gives each asker what `answer` makes. `label` is a few letters, which askers learn without an answer.
pub fn listen(label: &str, answer: impl Fn() -> Vec<u8> + Send + Sync + 'static) -> Result<Service> {
    let (user, Who { pid, namespace }) = (rustix::process::geteuid().as_raw(), Who::me());
    let random = u32::from_ne_bytes(hipshare_os::random().to("name a socket")?);
    let listener = Listener::bind(&format!("{STEM}{user}-{namespace}-{pid}-{label}-{random:08x}"))?;
    Service::start(listener, move |_| Ok(crate::Reply::Long(answer())))
}

/// A runtime that listens, as its socket's name describes it.
#[derive(Debug)]
pub struct Respondent {
    /// The name, without the start that all of hipshare's have.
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
    let stem = match Folder::get()? {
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
        link::wait_for_any(awaited.filter_map(|inquiry| inquiry.link.as_ref()), left.min(PAUSE));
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
        match link::dial(&self.respondent.socket)? {
            Dialled::Live(link) => {
                link.send(QUESTION, &[])?;
                (self.link, self.respondent.reply) = (Some(link), Reply::Silent);
            }
            Dialled::Busy => {}
            Dialled::Foreign(_) | Dialled::Gone => (self.is_gone, self.is_awaited) = (true, false),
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
