//! Messages with descriptors on Unix sockets. No call here blocks or raises a signal.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use hipshare_os::{Fd, fork};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg,
};

/// The kernel's limit on the descriptors in one message.
pub const MAX_DESCRIPTORS: usize = 253;
type Control = [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];

pub(crate) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) fn open() -> rustix::io::Result<Fd> {
    Fd::open(|| rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
}

pub(crate) fn pair() -> io::Result<(Fd, Fd)> {
    let exclusion = fork::exclude();
    let (one, other) = rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    Ok((Fd::adopt(one, &exclusion)?, Fd::adopt(other, &exclusion)?))
}

/// Who made the other end. rustix's own call cannot stand for the pid 0 of a peer in another pid namespace.
pub(crate) fn peer(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    let (socket, into) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `SO_PEERCRED` writes at most `length` bytes of a `ucred`.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut length) } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space: Control = [MaybeUninit::uninit(); _];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::INVAL.into());
    }
    sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Receives a message without its descriptors, and returns the part of `bytes` that it filled.
pub(crate) fn receive_bytes(
    socket: impl AsFd,
    bytes: &mut [u8],
    flags: RecvFlags,
) -> rustix::io::Result<&[u8]> {
    let (length, _) = rustix::net::recv(socket, &mut *bytes, flags | RecvFlags::DONTWAIT)?;
    Ok(&bytes[..length])
}

/// Receives a message with at least its first `wanted` descriptors, if it has that many.
pub(crate) fn receive(
    socket: impl AsFd,
    bytes: &mut [u8],
    wanted: usize,
    flags: RecvFlags,
) -> io::Result<(&[u8], Vec<Fd>)> {
    let wanted = wanted.min(MAX_DESCRIPTORS);
    let mut space: Control = [MaybeUninit::uninit(); _];
    let mut control = RecvAncillaryBuffer::new(&mut space[..rustix::cmsg_space!(ScmRights(wanted))]);
    let flags = flags | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let exclusion = fork::exclude();
    let received = recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            for descriptor in rights {
                descriptors.push(Fd::adopt(descriptor, &exclusion)?);
            }
        }
    }
    // There was room for more, so the kernel stopped because it could not install one.
    if received.flags.contains(ReturnFlags::CTRUNC) && descriptors.len() < wanted {
        return Err(Errno::MFILE.into());
    }
    Ok((&bytes[..received.bytes], descriptors))
}
