//! Sockets that one user's processes find by name, and the connections to them.
//!
//! A name is abstract, so that it goes with its process, or else a file in `HIPSHARE_DIR`. Anyone can
//! take any name, so both ends check the other's user.

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{fs, io};

use hipshare_os::{Context, Fd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketAddrUnix};

use crate::folder::Folder;
use crate::{Error, Result, socket, user};

pub(crate) const PREFIX: &str = "hipshare-";
/// A stopped process collects this many connections. Later callers find it busy, and try again.
const BACKLOG: i32 = 128;
/// The most bytes in a request or an answer.
pub(crate) const LONGEST_MESSAGE: usize = 512;

/// A name that this process answers to.
#[derive(Debug)]
pub struct Listener {
    socket: ManuallyDrop<Fd>,
    name: String,
    /// Of its file, if this process made that.
    inode: Option<u64>,
    /// Whether other processes may listen on the same socket.
    pub(crate) is_shared: bool,
}

impl Listener {
    /// Listens under `name`: at most 56 letters, digits and hyphens, which nobody can have guessed.
    pub fn bind(name: &str) -> Result<Self> {
        Ok(Self::bind_if_free(name)?.ok_or(Errno::ADDRINUSE).to("listen for other processes")?)
    }

    /// Listens under `name`, unless something has it.
    pub fn bind_if_free(name: &str) -> Result<Option<Self>> {
        let listen = |address: &SocketAddrUnix| {
            let socket = socket::open()?;
            rustix::net::bind(&socket, address)?;
            hipshare_os::fail_point("link.bound");
            rustix::net::listen(&socket, BACKLOG).map(|()| socket)
        };
        let full = format!("{PREFIX}{name}");
        let (socket, inode) = match Folder::get()? {
            Some(folder) => match folder.bind(&full, listen)? {
                Some((socket, inode)) => (socket, Some(inode)),
                None => return Ok(None),
            },
            None => match SocketAddrUnix::new_abstract_name(full.as_bytes()).and_then(|it| listen(&it)) {
                Err(Errno::ADDRINUSE) => return Ok(None),
                socket => (socket.to("listen for other processes")?, None),
            },
        };
        Self::new(socket, name, inode).map(Some)
    }

    /// Listens beside the process that sent `socket`.
    pub(crate) fn adopt(socket: Fd, name: &str) -> Result<Self> {
        if rustix::net::sockopt::socket_acceptconn(&socket) != Ok(true) {
            return Err(Error::Malformed("a name's socket"));
        }
        Self::new(socket, name, None).map(Self::shared)
    }

    fn new(socket: Fd, name: &str, inode: Option<u64>) -> Result<Self> {
        if let Some(folder) = Folder::get()? {
            folder.remember(&socket, &format!("{PREFIX}{name}"));
        }
        Ok(Self { socket: ManuallyDrop::new(socket), name: name.into(), inode, is_shared: false })
    }

    /// Lets it live on in the processes that it is sent to.
    pub(crate) fn shared(mut self) -> Self {
        self.is_shared = true;
        self
    }

    /// What it was bound to.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its name still leads to it. A file can be removed, and an abstract name cannot.
    pub(crate) fn has_its_name(&self) -> Result<bool> {
        let Some(folder) = Folder::get()? else { return Ok(true) };
        Ok(folder.look_at(&format!("{PREFIX}{}", self.name)).ok().map(|file| file.st_ino) == self.inode)
    }

    /// Runs a call that sends it to another process. That fails as `Stale` if the exit has closed it.
    pub(crate) fn while_open<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        match Folder::get()? {
            Some(folder) => folder.while_open(&self.socket, call),
            None => call(),
        }
    }

    /// The next waiting connection, whoever's it is.
    pub(crate) fn accept(&self) -> rustix::io::Result<Link> {
        Fd::open(|| rustix::net::accept_with(self, socket::FLAGS)).map(Link)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let socket = unsafe { ManuallyDrop::take(&mut self.socket) };
        // A child that is being spawned has the socket until its exec, and must not keep the name alive.
        if !self.is_shared {
            let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Both);
        }
        if let Ok(Some(folder)) = Folder::get() {
            folder.close(socket);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The names that start with `start`. They may be other users' or dead: [`dial`] tells.
pub(crate) fn list(start: &str) -> Result<BTreeSet<String>> {
    let wanted = |name: &str| {
        name.strip_prefix(PREFIX)
            .filter(|name| name.starts_with(start) && !name.contains('.'))
            .map(String::from)
    };
    if let Some(folder) = Folder::get()? {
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

/// What is at a name.
pub(crate) enum Dialled {
    /// A process of this user, which need not be running.
    Live(Link),
    /// The same, with no room for another connection.
    Busy,
    /// Something of the user with this number.
    Foreign(u32),
    Gone,
}

/// Connects to a name.
pub(crate) fn dial(name: &str) -> Result<Dialled> {
    let Some(folder) = Folder::get()? else { return dial_abstract(name) };
    let name = format!("{PREFIX}{name}");
    let (Ok(file), Ok(address)) = (folder.look_at(&name), folder.address(&name)) else {
        return Ok(Dialled::Gone);
    };
    if FileType::from_raw_mode(file.st_mode) != FileType::Socket {
        return Ok(Dialled::Foreign(file.st_uid));
    }
    let dialled = connect(&address, &|| Ok(folder.look_at(&name)?.st_uid))?;
    // Whoever left this one has left others.
    if matches!(dialled, Dialled::Gone) && folder.remove_if_dead(&name) {
        folder.sweep();
    }
    Ok(dialled)
}

/// [`dial`] as if `HIPSHARE_DIR` were not set.
pub(crate) fn dial_abstract(name: &str) -> Result<Dialled> {
    let name = format!("{PREFIX}{name}");
    match SocketAddrUnix::new_abstract_name(name.as_bytes()) {
        Ok(address) => connect(&address, &|| user::of_listener(name.as_bytes())),
        Err(_) => Ok(Dialled::Gone),
    }
}

/// `owner` finds the user of a socket that takes no connection.
fn connect(address: &SocketAddrUnix, owner: &dyn Fn() -> io::Result<u32>) -> Result<Dialled> {
    let link = Link(socket::open().to("open a socket to another process")?);
    match rustix::net::connect(&link, address) {
        Ok(()) => Ok(link.other_user()?.map_or(Dialled::Live(link), Dialled::Foreign)),
        // In doubt it is ours: a wait ends with an error, and a second holder of a name would not.
        Err(Errno::AGAIN) => {
            Ok(user::other_than_us(owner).ok().flatten().map_or(Dialled::Busy, Dialled::Foreign))
        }
        Err(Errno::ACCESS | Errno::PERM) => Ok(owner().map_or(Dialled::Gone, Dialled::Foreign)),
        Err(Errno::CONNREFUSED | Errno::NOENT | Errno::PROTOTYPE) => Ok(Dialled::Gone),
        Err(error) => Ok(Err(error).to("reach another process")?),
    }
}

/// What [`Link::receive`] found.
#[derive(Debug)]
pub(crate) enum Received {
    Nothing,
    HungUp,
    Message(Vec<u8>, Vec<Fd>),
}

/// A connection to another process. No call on it blocks.
#[derive(Debug)]
pub struct Link(Fd);

impl Link {
    /// Two connected ends.
    pub fn pair() -> Result<(Self, Self)> {
        Ok(socket::pair().map(|(one, other)| (Self(one), Self(other))).to("create a socket for sharing")?)
    }

    /// The number of the user at the other end, unless that is this user.
    pub(crate) fn other_user(&self) -> Result<Option<u32>> {
        user::other_than_us(&|| Ok(socket::peer(self)?.uid))
    }

    /// Sends a short message. False if the other end has gone.
    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<bool> {
        match socket::send(&self.0, bytes, descriptors) {
            Err(error) if is_gone(&error) => Ok(false),
            sent => Ok(sent.map(|()| true).to("send to another process")?),
        }
    }

    /// The next message, with up to `descriptors` of those that it has.
    pub(crate) fn receive(&self, descriptors: usize) -> Result<Received> {
        match socket::receive(&self.0, &mut [0; LONGEST_MESSAGE], descriptors, RecvFlags::empty()) {
            Ok(([], _)) => Ok(Received::HungUp),
            Ok((bytes, descriptors)) => Ok(Received::Message(bytes.to_vec(), descriptors)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Received::Nothing),
            Err(error) if is_gone(&error) => Ok(Received::HungUp),
            Err(error) => Ok(Err(error).to("receive from another process")?),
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
pub(crate) fn wait_for_any<'a>(links: impl Iterator<Item = &'a Link>, timeout: Duration) {
    let mut polled: Vec<_> = links.map(|link| PollFd::new(link, PollFlags::IN)).collect();
    let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
}

/// Whether the other end of a socket has been closed, as it is when its process ends.
pub fn has_hung_up(socket: impl AsFd) -> bool {
    let mut polled = [PollFd::new(&socket, PollFlags::RDHUP)];
    poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
