//! Exports and imports, each with a number that is the same in every process and gives no access.

use std::os::fd::{AsRawFd, BorrowedFd};

use hipshare_ipc::{Token, TokenKind};
use parking_lot::Mutex;
use rustix::fs::{FileType, fstat};

use crate::Kind;
use crate::file::Head;
use crate::recorder::{now, record};

/// A mark is a lock on one byte from here on, far from any that a program would lock.
const FIRST_MARK: u64 = 1 << 62;
const TOKENS: [(TokenKind, &str); 3] =
    [(TokenKind::Pool, "pool pointer"), (TokenKind::Memory, "IPC memory"), (TokenKind::Event, "IPC event")];

/// Which end of an arrow a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Export,
    Import,
}

/// Something that one process passes to others.
#[derive(Clone, Copy, Debug)]
pub enum Shared<'a> {
    /// What it is, and numbers that tell it from the others of its sort. They must hold no secret.
    Numbered(&'a str, &'a [u64]),
    /// The same, with a name before the numbers.
    Named(&'a str, &'a str, &'a [u64]),
    /// A pool's pointer, or the IPC handle of memory or an event. Its secret is not used.
    Token(&'a [u8; 64]),
    /// A pool, or physical memory.
    Descriptor(BorrowedFd<'a>),
}

impl Shared<'_> {
    /// Records, if there is a trace, that this thread's call has exported or imported it.
    #[inline(always)]
    pub fn passed(self, way: Way) {
        if crate::is_on() {
            self.record(way);
        }
    }

    #[cold]
    fn record(self, way: Way) {
        let identity;
        let (what, name, numbers) = match self {
            Self::Numbered(what, numbers) => (what, "", numbers),
            Self::Named(what, name, numbers) => (what, name, numbers),
            Self::Token(bytes) => {
                let decode = |(kind, what)| Some((Token::decode(bytes, kind).ok()?, what));
                let Some((token, what)) = TOKENS.into_iter().find_map(decode) else { return };
                identity = [token.heap, token.generation];
                (what, "", &identity[..])
            }
            Self::Descriptor(descriptor) => {
                let Some(found) = identify(descriptor, way) else { return };
                identity = found;
                ("descriptor", "", &identity[..])
            }
        };
        let start = [what, name].iter().fold(BASIS, |sum, text| mix(sum, text.as_bytes()));
        let subject = numbers.iter().fold(start, |sum, number| mix(sum, &number.to_le_bytes()));
        let kind = if way == Way::Export { Kind::Export } else { Kind::Import };
        record(Head { kind, time: now(), subject, name: what }, &|_| {});
    }
}

const BASIS: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a. It is part of the format, since processes of different releases must agree.
fn mix(sum: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(sum, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    mix(BASIS, bytes)
}

/// What tells an open file from all others. NVIDIA's descriptors are all of one device node, so the exporter
/// marks each with a lock, which belongs to the open file and goes wherever that is sent.
fn identify(descriptor: BorrowedFd<'_>, way: Way) -> Option<[u64; 2]> {
    static MARKING: Mutex<()> = Mutex::new(());
    let facts = fstat(descriptor).ok()?;
    if FileType::from_raw_mode(facts.st_mode) != FileType::CharacterDevice {
        return Some([facts.st_dev, facts.st_ino]);
    }
    let _marking = MARKING.lock();
    if way == Way::Export && find_mark(descriptor).is_none() {
        let byte = FIRST_MARK | (u64::from_ne_bytes(hipshare_os::random().ok()?) >> 3);
        let (l_type, l_whence) = (libc::F_RDLCK as _, libc::SEEK_SET as _);
        let lock = libc::flock { l_type, l_whence, l_start: byte as _, l_len: 1, l_pid: 0 };
        // SAFETY: the descriptor is open, and the call only reads `lock`.
        unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_OFD_SETLK, &lock) };
    }
    find_mark(descriptor).map(|byte| [0, byte])
}

fn find_mark(descriptor: BorrowedFd<'_>) -> Option<u64> {
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).ok()?;
    // Such a line ends with the last byte that is locked.
    let locks = facts.lines().filter(|line| line.starts_with("lock:") && line.contains("OFDLCK"));
    locks
        .filter_map(|line| line.split_whitespace().next_back()?.parse().ok())
        .find(|&byte| byte >= FIRST_MARK)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn open_files_of_one_device_are_told_apart() {
        let [one, other] = [(); 2].map(|()| File::open("/dev/null").unwrap());
        assert_eq!(identify(one.as_fd(), Way::Import), None);
        let exported = identify(one.as_fd(), Way::Export).unwrap();
        assert_ne!(identify(other.as_fd(), Way::Export).unwrap(), exported);
        let received = one.try_clone().unwrap();
        drop(one);
        for way in [Way::Import, Way::Export] {
            assert_eq!(identify(received.as_fd(), way), Some(exported));
        }
    }
}
