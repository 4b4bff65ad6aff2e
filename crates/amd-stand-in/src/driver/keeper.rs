//! Keeps the buffers' descriptors where the program cannot see them.
//!
//! The kernel holds a buffer without a descriptor. Here a thread holds it, in a table of descriptors that is that
//! thread's alone: it is not in `/proc/self/fd`, takes none of the program's numbers, is not inherited, and goes with
//! the process. `RLIMIT_NOFILE` limits each table, so another thread starts when all are full.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};

use rustix::io::{Errno, Result, dup};
use rustix::net::{self, AddressFamily, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};

use crate::worker::Worker;
use crate::{last_error, lock};

/// The other end of [`Keeper::socket`], in each of the threads' tables.
// SAFETY: only those threads use it, and they never close it.
const INNER_SOCKET: BorrowedFd = unsafe { BorrowedFd::borrow_raw(0) };

pub struct Keeper {
    /// Carries descriptors between the program's table and the others.
    pub socket: OwnedFd,
    first: Arc<Table>,
    /// Locked while a descriptor is made or is in the socket.
    tables: Mutex<Vec<Weak<Table>>>,
}

/// A thread with a table of its own, which ends when this is dropped.
struct Table(Worker<()>);

/// A descriptor in one of the tables.
pub struct Kept {
    table: Arc<Table>,
    fd: RawFd,
}

impl Table {
    /// The new table has only `socket`, which is in the caller's.
    fn start(socket: RawFd) -> Result<Arc<Self>> {
        let table = Self(Worker::start("amd-buffers", |jobs| jobs.into_iter().for_each(|job| job(&mut ())))?);
        table.run(move || {
            // SAFETY: the first call gives this thread a copy of the table, and the others change only the copy.
            let alone = unsafe {
                libc::syscall(libc::SYS_close_range, socket + 1, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0
                    && libc::dup2(socket, 0) == 0
                    && libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) == 0
            };
            if alone { Ok(()) } else { Err(last_error()) }
        })?;
        Ok(Arc::new(table))
    }

    fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.run(|()| job())
    }
}

impl Keeper {
    pub fn new() -> Result<Self> {
        let (socket, inner) =
            net::socketpair(AddressFamily::UNIX, net::SocketType::DGRAM, net::SocketFlags::CLOEXEC, None)?;
        let first = Table::start(inner.as_raw_fd())?;
        Ok(Self { socket, tables: Mutex::new(vec![Arc::downgrade(&first)]), first })
    }

    /// Runs `job` in a table that has room for one more descriptor.
    fn with_room<T: Send + 'static>(
        &self,
        tables: &mut Vec<Weak<Table>>,
        job: impl FnOnce() -> Result<T> + Copy + Send + 'static,
    ) -> Result<(Arc<Table>, T)> {
        let attempt = move || dup(INNER_SOCKET).map(drop).ok().map(|()| job());
        tables.retain(|table| table.strong_count() > 0);
        for table in tables.iter().rev().filter_map(Weak::upgrade) {
            if let Some(result) = table.run(attempt) {
                return Ok((table, result?));
            }
        }
        let table = self.first.run(|| Table::start(INNER_SOCKET.as_raw_fd()))?;
        tables.push(Arc::downgrade(&table));
        let result = table.run(attempt).ok_or(Errno::NOMEM)?;
        Ok((table, result?))
    }

    /// Runs a job that opens a file for a moment.
    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Copy + Send + 'static,
    ) -> Result<T> {
        Ok(self.with_room(&mut lock(&self.tables), job)?.1)
    }

    pub fn create(&self, open: impl FnOnce() -> Result<OwnedFd> + Copy + Send + 'static) -> Result<Kept> {
        let (table, fd) = self.with_room(&mut lock(&self.tables), move || Ok(open()?.into_raw_fd()))?;
        Ok(Kept { table, fd })
    }

    /// Keeps a duplicate of one of the program's descriptors.
    pub fn take(&self, fd: BorrowedFd) -> Result<Kept> {
        let mut tables = lock(&self.tables);
        let (table, ()) = self.with_room(&mut tables, || Ok(()))?;
        send(self.socket.as_fd(), fd)?;
        let fd = table.run(|| receive(INNER_SOCKET, RecvFlags::empty()).map(OwnedFd::into_raw_fd))?;
        Ok(Kept { table, fd })
    }

    /// Gives the program a duplicate.
    pub fn give(&self, kept: &Kept, close_on_exec: bool) -> Result<OwnedFd> {
        let _alone = lock(&self.tables);
        kept.with(|fd| send(INNER_SOCKET, fd))?;
        receive(self.socket.as_fd(), if close_on_exec { RecvFlags::CMSG_CLOEXEC } else { RecvFlags::empty() })
    }
}

impl Kept {
    pub fn with<T: Send + 'static>(&self, job: impl FnOnce(BorrowedFd) -> T + Send + 'static) -> T {
        let fd = self.fd;
        // SAFETY: it is open in that table until `self` is dropped.
        self.table.run(move || job(unsafe { BorrowedFd::borrow_raw(fd) }))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: `self` owns it.
        self.with(|fd| drop(unsafe { OwnedFd::from_raw_fd(fd.as_raw_fd()) }));
    }
}

fn send(socket: BorrowedFd, fd: BorrowedFd) -> Result<()> {
    let (mut space, fds) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [fd]);
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).map(drop)
}

fn receive(socket: BorrowedFd, flags: RecvFlags) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next().ok_or(Errno::MFILE),
        _ => Err(Errno::MFILE),
    }
}
