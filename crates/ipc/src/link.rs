//! Sockets that one user's processes find by name, and the connections to them.
//!
//! A name is abstract, so that it goes with its process, or else a file in `HIPSHARE_DIR`. Anyone can
//! take any name, so both ends check the other's user, and callers end each name with a random part.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{fs, io};

use hipshare_os::Fd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketAddrUnix};

use crate::door::check_user;
use crate::error::Context;
use crate::folder::{Folder, PREFIX, SocketFile};
use crate::{Result, socket};

const BACKLOG: i32 = 4096;
/// The most bytes in one message.
const LONGEST_MESSAGE: usize = 256;

/// A name that this process answers to.
#[derive(Debug)]
pub struct Listener {
    _file: Option<SocketFile>,
    socket: Fd,
}

impl Listener {
    /// Listens under `name`: at most 64 letters, digits and hyphens.
    pub fn bind(name: &str) -> Result<Self> {
        Self::with_backlog(name, BACKLOG)
    }

    pub(crate) fn with_backlog(name: &str, backlog: i32) -> Result<Self> {
        let listen = |address: &SocketAddrUnix| {
            let socket = socket::open()?;
            rustix::net::bind(&socket, address)?;
            rustix::net::listen(&socket, backlog)?;
            io::Result::Ok(socket)
        };
        let name = format!("{PREFIX}{name}");
        if let Some(folder) = Folder::open()? {
            return folder.bind(&name, listen).map(|(socket, file)| Self { socket, _file: Some(file) });
        }
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes()).to("name a socket")?;
        Ok(Self { socket: listen(&address).to("listen for other processes")?, _file: None })
    }

    /// The next waiting connection, unless there is none or it is another user's.
    pub fn accept(&self) -> Result<Option<Link>> {
        match Fd::open(|| rustix::net::accept_with(&self.socket, socket::FLAGS)) {
            Ok(socket) => Ok(check_user(&socket).is_ok().then_some(Link(socket))),
            Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => Ok(None),
            Err(error) => Err(error).to("accept a connection"),
        }
    }
}

impl Drop for Listener {
    /// A child that is being spawned has the socket until its exec, and must not keep the name alive.
    fn drop(&mut self) {
        if !hipshare_os::fork::in_child() {
            let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The names that start with `start`. They may be other users' or dead: [`Link::connect`] tells.
pub fn list(start: &str) -> Result<BTreeSet<String>> {
    let wanted = |name: &str| {
        name.strip_prefix(PREFIX)
            .filter(|name| name.starts_with(start) && !name.contains('.'))
            .map(String::from)
    };
    if let Some(folder) = Folder::open()? {
        return Ok(folder.list()?.iter().filter_map(|name| wanted(name)).collect());
    }
    // The kernel lists a page at a time, and may skip a socket if a neighbour closes in between.
    let mut names = BTreeSet::new();
    for _ in 0..2 {
        let table = fs::read("/proc/thread-self/net/unix").or_else(|_| fs::read("/proc/net/unix"));
        let table = table.to("list the sockets in /proc/net/unix")?;
        names.extend(
            String::from_utf8_lossy(&table).lines().filter_map(|line| wanted(line.split_once(" @")?.1)),
        );
    }
    Ok(names)
}

/// What [`Link::receive`] found.
#[derive(Debug)]
pub enum Received {
    Nothing,
    HungUp,
    Message(Vec<u8>, Vec<Fd>),
}

/// What [`Link::dial`] found.
pub(crate) enum Dialled {
    Connected(Link),
    /// With a full backlog there is no telling whose the socket is.
    Full,
    Nobody,
}

/// A connection to a process of the same user. No call on it blocks.
#[derive(Debug)]
pub struct Link(Fd);

impl Link {
    /// Connects, if a process of this user has the name. It need not be running.
    pub fn connect(name: &str) -> Result<Option<Self>> {
        Ok(if let Dialled::Connected(link) = Self::dial(name)? { Some(link) } else { None })
    }

    pub(crate) fn dial(name: &str) -> Result<Dialled> {
        let (name, folder) = (format!("{PREFIX}{name}"), Folder::open()?);
        let address = match &folder {
            Some(folder) => folder.address(&name),
            None => SocketAddrUnix::new_abstract_name(name.as_bytes()),
        };
        let Ok(address) = address else { return Ok(Dialled::Nobody) };
        let socket = socket::open().to("open a socket to another process")?;
        match rustix::net::connect(&socket, &address) {
            Ok(()) => Ok(check_user(&socket).map_or(Dialled::Nobody, |()| Dialled::Connected(Self(socket)))),
            Err(Errno::CONNREFUSED) => {
                folder.inspect(Folder::sweep);
                Ok(Dialled::Nobody)
            }
            Err(Errno::AGAIN) => Ok(Dialled::Full),
            Err(Errno::NOENT | Errno::ACCESS | Errno::PERM | Errno::PROTOTYPE) => Ok(Dialled::Nobody),
            Err(error) => Err(error).to("reach another process"),
        }
    }

    /// Two connected ends.
    pub fn pair() -> Result<(Self, Self)> {
        socket::pair().map(|(one, other)| (Self(one), Self(other))).to("create a socket for sharing")
    }

    /// Sends a short message. False if the other end has gone.
    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<bool> {
        match socket::send(&self.0, bytes, descriptors) {
            Err(error) if is_gone(&error) => Ok(false),
            sent => sent.map(|()| true).to("send to another process"),
        }
    }

    /// The next message, with all its descriptors.
    pub fn receive(&self) -> Result<Received> {
        match socket::receive(&self.0, &mut [0; LONGEST_MESSAGE], usize::MAX, RecvFlags::empty()) {
            Ok(([], _)) => Ok(Received::HungUp),
            Ok((bytes, descriptors)) => Ok(Received::Message(bytes.to_vec(), descriptors)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Received::Nothing),
            Err(error) if is_gone(&error) => Ok(Received::HungUp),
            Err(error) => Err(error).to("receive from another process"),
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

/// Sleeps until one of the links may have something to receive, or for `timeout`.
pub fn wait_for_any(links: &[Link], timeout: Duration) {
    let mut polled: Vec<_> = links.iter().map(|link| PollFd::new(link, PollFlags::IN)).collect();
    let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
}

/// Whether the other end of a socket has been closed, as it is when its process ends.
pub fn has_hung_up(socket: impl AsFd) -> bool {
    let mut polled = [PollFd::new(&socket, PollFlags::RDHUP)];
    poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
