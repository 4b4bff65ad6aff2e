//! The socket at which an exporter hands out blocks to the holders of its IPC handles.
//!
//! A handle carries no descriptor, so the first open of a block asks for it here, with the block's
//! secret. Each side checks that the other is the same user. The answer brings the block, the ledger
//! and a bell: a socket that stirs when the owner releases a block, and hangs up when it dies.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use hipshare_os::{Fd, fail_point};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketAddrUnix};

use crate::error::Context;
use crate::folder::{Folder, SocketFile, socket_name};
use crate::message::{GrantBody, Kind, Request};
use crate::{BlockEntry, BlockKey, Error, HeapId, Ledger, Mailbox, Result, Snapshot, Token, Who, socket};

/// How long an importer waits for an exporter that is alive.
const PATIENCE: Duration = Duration::from_secs(5);
const SLOW: Duration = Duration::from_millis(10);
const BACKLOG: i32 = 1024;

/// The exporter's side.
#[derive(Debug)]
pub struct Door {
    listener: Fd,
    bell: Mailbox,
    /// Closed to make room for a visitor, so that an exporter with no descriptors left still answers.
    spare: Mutex<Option<Fd>>,
    _file: Option<SocketFile>,
}

impl Door {
    /// Listens for the importers of `heap`: in `HIPSHARE_DIR` if that is set, else on an abstract name.
    pub fn open(heap: HeapId) -> Result<Self> {
        let listen = |address: &SocketAddrUnix| {
            let listener = socket::open()?;
            rustix::net::bind(&listener, address)?;
            rustix::net::listen(&listener, BACKLOG)?;
            Ok(listener)
        };
        let bell = Mailbox::new()?;
        let spare = Mutex::new(Some(Fd::duplicate(bell.descriptor()).to("listen for importers")?));
        let name = socket_name(heap);
        let Some(folder) = Folder::open()? else {
            let listener =
                abstract_address(&name).map_err(io::Error::from).and_then(|address| listen(&address));
            return Ok(Self { listener: listener.to("listen for importers")?, bell, spare, _file: None });
        };
        let (listener, file) = folder.bind(&name, listen)?;
        Ok(Self { listener, bell, spare, _file: Some(file) })
    }

    /// Readable when [`Self::accept`] has a visitor.
    pub fn listener(&self) -> &Fd {
        &self.listener
    }

    /// The next importer that is this user's, if one is waiting.
    pub fn accept(&self) -> Result<Option<Visit>> {
        let mut spare = self.spare.lock();
        loop {
            match Fd::open(|| rustix::net::accept_with(&self.listener, socket::FLAGS)) {
                Ok(socket) if check_user(&socket).is_ok() => {
                    return Ok(Some(Visit { socket, since: Instant::now() }));
                }
                Ok(_) | Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(Errno::MFILE) if spare.is_some() => *spare = None,
                Err(Errno::AGAIN) => {
                    *spare = spare.take().or_else(|| Fd::duplicate(self.bell.descriptor()).ok());
                    return Ok(None);
                }
                Err(error) => return Err(error).to("accept an importer"),
            }
        }
    }

    /// Tells importers to look at the ledger's table of blocks.
    pub fn ring(&mut self) -> Result<()> {
        self.bell.park(&Snapshot::default(), &[])
    }

    /// Gives `visit` a block on the device with UUID `device`.
    pub fn grant(
        &self,
        visit: Visit,
        block: (BlockEntry, BorrowedFd<'_>),
        device: [u8; 16],
        ledger: &Ledger,
    ) -> Result<()> {
        fail_point("door.granting");
        let message = Kind::Grant.wrap(&GrantBody { block: block.0, device });
        let descriptors = [block.1, ledger.file().as_fd(), self.bell.descriptor().as_fd()];
        let sent = socket::send(&visit.socket, &message, &descriptors);
        sent.inspect_err(|error| visit.refuse_because(error.raw_os_error().unwrap_or(libc::EIO)))
            .to("send a block")
    }
}

/// An importer's connection. Dropping it sends the importer away.
#[derive(Debug)]
pub struct Visit {
    socket: Fd,
    since: Instant,
}

impl Visit {
    /// Readable when the request has come.
    pub fn socket(&self) -> &Fd {
        &self.socket
    }

    /// Whether the importer has taken longer to ask than it would have waited for an answer.
    pub fn is_overdue(&self) -> bool {
        self.since.elapsed() > PATIENCE
    }

    /// The index and secret of the block that is asked for, once the request has come.
    pub fn request(&self) -> Result<Option<(u32, BlockKey)>> {
        match socket::receive_bytes(&self.socket, &mut [0; 64], RecvFlags::empty()) {
            Err(Errno::AGAIN) => Ok(None),
            received => {
                let (request, _) = Kind::Request.unwrap::<Request>(received.to("read a request")?)?;
                Ok(Some((request.index, request.key)))
            }
        }
    }

    /// Says that there is no such block. The answer also tells our format version.
    pub fn refuse(self) {
        self.refuse_because(0);
    }

    fn refuse_because(&self, errno: i32) {
        let _ = socket::send(&self.socket, &Kind::Refusal.wrap(&errno), &[]);
    }
}

/// What an exporter gave.
#[derive(Debug)]
pub struct Grant {
    pub entry: BlockEntry,
    /// The UUID of the device that the block is on.
    pub device: [u8; 16],
    pub block: Fd,
    pub ledger: Fd,
    pub bell: Fd,
}

/// Asks the exporter of `token` for its block, for at most five seconds. If the answer is slow in coming,
/// `when_slow` is told from whom and since when, and its result is kept until the wait ends.
pub fn knock<T>(token: &Token, when_slow: impl Fn(Who, Instant) -> T) -> Result<Grant> {
    let (began, mut told) = (Instant::now(), None);
    let deadline = began + PATIENCE;
    let socket = connect(token.heap, deadline)?;
    check_user(&socket)?;
    fail_point("door.connected");
    let request = Kind::Request.wrap(&Request { index: token.block, reserved: 0, key: token.key });
    socket::send(&socket, &request, &[]).map_err(|_| Error::Unreachable)?;
    fail_point("door.asked");
    loop {
        let left =
            Timespec::try_from(time_left(deadline)?.min(if told.is_none() { SLOW } else { PATIENCE })).ok();
        match poll(&mut [PollFd::new(&socket, PollFlags::IN)], left.as_ref()) {
            Ok(0) | Err(Errno::INTR) => {
                _ = told.get_or_insert_with(|| when_slow(Who::behind(&socket), began))
            }
            ready => return ready.to("wait for an exporter").and_then(|_| read_answer(&socket, token)),
        }
    }
}

fn read_answer(socket: &Fd, token: &Token) -> Result<Grant> {
    let mut bytes = [0; 128];
    let (message, descriptors) = match socket::receive(socket, &mut bytes, 3, RecvFlags::empty()) {
        Ok(([], _)) => return Err(Error::Unreachable),
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Err(Error::Unreachable),
        received => received.to("receive a block")?,
    };
    match Kind::Refusal.unwrap::<i32>(message) {
        Ok((0, _)) => return Err(Error::Stale),
        Ok((errno, _)) => {
            return Err(io::Error::from_raw_os_error(errno)).to("get a block from its exporter");
        }
        Err(_) => {}
    }
    let (GrantBody { block: entry, device }, _) = Kind::Grant.unwrap(message)?;
    let asked_for = entry.is_sound() && entry.index == token.block && entry.key == token.key;
    match <[Fd; 3]>::try_from(descriptors) {
        Ok([block, ledger, bell]) if asked_for => Ok(Grant { entry, device, block, ledger, bell }),
        _ => Err(Kind::Grant.malformed()),
    }
}

fn connect(heap: HeapId, deadline: Instant) -> Result<Fd> {
    let name = socket_name(heap);
    let folder = Folder::open()?;
    let in_folder = folder.as_ref().map(|folder| folder.address(&name));
    for address in in_folder.into_iter().chain([abstract_address(&name)]) {
        let address = address.to("name an exporter's socket")?;
        let socket = socket::open().to("open a socket to an exporter")?;
        loop {
            match rustix::net::connect(&socket, &address) {
                Ok(()) => return Ok(socket),
                // The backlog is full, as it gets when the exporter is stopped.
                Err(Errno::AGAIN | Errno::INTR) => {
                    thread::sleep(time_left(deadline)?.min(Duration::from_millis(2)))
                }
                Err(Errno::CONNREFUSED | Errno::NOENT) => break,
                Err(error) => return Err(error).to("reach the exporter, which must run as the same user"),
            }
        }
    }
    folder.inspect(Folder::sweep);
    Err(Error::Unreachable)
}

fn abstract_address(name: &str) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}

fn time_left(deadline: Instant) -> Result<Duration> {
    deadline.checked_duration_since(Instant::now()).ok_or(Error::Timeout(PATIENCE.as_secs()))
}

/// Refuses a peer of another user.
pub(crate) fn check_user(socket: &Fd) -> Result<()> {
    match socket::peer(socket).to("identify a peer")?.uid {
        user if user == rustix::process::geteuid().as_raw() => Ok(()),
        user => Err(Error::OtherUser(user)),
    }
}
