//! Whether a socket is this user's.
//!
//! In a user namespace the kernel shows everyone from outside as one user, `nobody`. A process that is
//! itself `nobody` there cannot tell them from its own, so it looks again from a namespace inside that one,
//! in which it alone has a number.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;
use std::{io, mem, ptr};

use hipshare_os::fork;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::geteuid;
use zerocopy::{FromBytes, IntoBytes};

use crate::folder::Folder;
use crate::{Error, Result};

/// Our number in the inner namespace.
const INNER: u32 = 1;

static NOBODY: LazyLock<u32> = LazyLock::new(|| {
    let set = fs::read_to_string("/proc/sys/kernel/overflowuid");
    set.ok().and_then(|number| number.trim().parse().ok()).unwrap_or(65534)
});

/// The other user's number, unless the user that `owner` reads is this one.
pub(crate) fn other_than_us(owner: &dyn Fn() -> io::Result<u32>) -> Result<Option<u32>> {
    let failed = |source| Error::from(hipshare_os::SystemError::new("tell whose a socket is", source));
    let (theirs, ours) = (owner().map_err(failed)?, geteuid().as_raw());
    if theirs != ours || ours != *NOBODY || sees_every_user() {
        return Ok((theirs != ours).then_some(theirs));
    }
    match from_inside(ours, owner) {
        Ok(inner) => Ok((inner != INNER).then_some(theirs)),
        // A socket's file has permissions, and a network of our own has no outsiders.
        Err(_) if Folder::get()?.is_some() || has_own_network() => Ok(None),
        Err(cause) => Err(Error::UnknownUser(cause)),
    }
}

fn sees_every_user() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.split_whitespace().eq(["0", "0", "4294967295"])
}

/// The kernel names a network's owner only if that is our user namespace, or one inside it.
fn has_own_network() -> bool {
    const NS_GET_USERNS: libc::Ioctl = 0xb701;
    let _exclusion = fork::exclude();
    File::open("/proc/thread-self/ns/net").is_ok_and(|network| {
        // SAFETY: the request takes no argument.
        let owner = unsafe { libc::ioctl(network.as_raw_fd(), NS_GET_USERNS) };
        // SAFETY: it gave a new descriptor.
        (owner >= 0).then(|| unsafe { OwnedFd::from_raw_fd(owner) }).is_some()
    })
}

/// Runs `owner` in a new user namespace, in a process that shares this one's memory and descriptors.
fn from_inside(ours: u32, owner: &dyn Fn() -> io::Result<u32>) -> io::Result<u32> {
    extern "C" fn enter(work: *mut c_void) -> c_int {
        // SAFETY: it points to the closure below, whose thread sleeps until this process has ended.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let mut outcome = Err(io::Error::other("the process that was to look was killed"));
    let mut work: &mut dyn FnMut() =
        &mut || outcome = fs::write("/proc/self/uid_map", format!("{INNER} {ours} 1")).and_then(|()| owner());
    let mut stack = vec![0u128; 16 << 10];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_NEWUSER;
    let _exclusion = fork::exclude();
    // SAFETY: the sets are initialised before they are read. The child has a stack of its own, runs none of
    // the program's signal handlers, and sends no signal when it ends.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        match libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut work).cast()) {
            -1 => outcome = Err(io::Error::last_os_error()),
            child => _ = libc::waitpid(child, ptr::null_mut(), libc::__WALL),
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
    outcome
}

/// Who listens at an abstract name, from the kernel's list of listeners. It serves where a full backlog
/// lets no connection tell.
pub(crate) fn of_listener(name: &[u8]) -> io::Result<u32> {
    const BY_FAMILY: u32 = 20;
    const DUMP: u32 = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u32;
    const LISTENING: u32 = 1 << 10;
    const SHOW_NAME_AND_USER: u32 = 0x41;
    const NAME: u16 = 0;
    const USER: u16 = 7;
    /// A `nlmsghdr` and a `unix_diag_msg`, of which the first word is the length and the second the kind.
    type Head = [u32; 8];

    let _exclusion = fork::exclude();
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    let request =
        [40, BY_FAMILY | DUMP << 16, 0, 0, libc::AF_UNIX as u32, LISTENING, 0, SHOW_NAME_AND_USER, 0, 0];
    rustix::net::send(&socket, request.as_bytes(), SendFlags::empty())?;
    let mut buffer = vec![0; 32 << 10];
    loop {
        let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut entries = &buffer[..length];
        while !entries.is_empty() {
            let head = Head::read_from_prefix(entries).ok().filter(|(head, _)| head[1] & 0xffff == BY_FAMILY);
            let (entry, rest) = head
                .and_then(|(head, _)| entries.split_at_checked(head[0] as usize))
                .ok_or(io::ErrorKind::NotFound)?;
            let attributes = entry.get(size_of::<Head>()..).ok_or(io::ErrorKind::InvalidData)?;
            if attribute(attributes, NAME).and_then(|found| found.strip_prefix(&[0])) == Some(name) {
                let user = attribute(attributes, USER).and_then(|user| u32::read_from_bytes(user).ok());
                return user.ok_or(io::ErrorKind::Unsupported.into());
            }
            entries = rest;
        }
    }
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([length, kind], _) = <[u16; 2]>::read_from_prefix(attributes).ok()?;
        let value = attributes.get(4..length.into())?;
        if kind == wanted {
            return Some(value);
        }
        attributes = attributes.get(usize::from(length).next_multiple_of(4)..)?;
    }
}
