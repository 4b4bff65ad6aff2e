//! Numbers for an open file that are the same in every process that has it, and give no access.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{FileType, fstat};

/// A mark is a lock on one byte from here on, far from any that a program would lock.
const FIRST_MARK: u64 = 1 << 62;

/// What tells an open file from all others, in rising order. Two processes' answers for one file have an
/// element in common.
///
/// NVIDIA's descriptors are all of one device node, so those are known by their marks: locks, which belong
/// to the open file and go wherever that is sent. One with none gets one if `may_mark`, and processes that
/// race may each add their own.
pub fn identify(descriptor: BorrowedFd<'_>, may_mark: bool) -> Vec<[u64; 2]> {
    let Ok(facts) = fstat(descriptor) else { return Vec::new() };
    if FileType::from_raw_mode(facts.st_mode) != FileType::CharacterDevice {
        return vec![[facts.st_dev, facts.st_ino]];
    }
    let found = marks(descriptor);
    let Some(random) = (may_mark && found.is_empty()).then(crate::random).and_then(Result::ok) else {
        return found;
    };
    let (l_type, l_whence) = (libc::F_RDLCK as _, libc::SEEK_SET as _);
    let byte = FIRST_MARK | (u64::from_ne_bytes(random) >> 3);
    let lock = libc::flock { l_type, l_whence, l_start: byte as _, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and the call only reads `lock`.
    unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_OFD_SETLK, &lock) };
    marks(descriptor)
}

fn marks(descriptor: BorrowedFd<'_>) -> Vec<[u64; 2]> {
    let facts =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).unwrap_or_default();
    // Such a line ends with the last byte that is locked.
    let locks = facts.lines().filter(|line| line.starts_with("lock:") && line.contains("OFDLCK"));
    let bytes = locks.filter_map(|line| line.split_whitespace().next_back()?.parse().ok());
    let mut marks: Vec<_> = bytes.filter(|&byte| byte >= FIRST_MARK).map(|byte| [0, byte]).collect();
    marks.sort_unstable();
    marks
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn open_files_of_one_device_are_told_apart() {
        let [one, other] = [(); 2].map(|()| File::open("/dev/null").unwrap());
        assert!(identify(one.as_fd(), false).is_empty());
        let exported = identify(one.as_fd(), true);
        assert!(exported.len() == 1 && identify(other.as_fd(), true) != exported);
        let received = one.try_clone().unwrap();
        drop(one);
        for may_mark in [false, true] {
            assert_eq!(identify(received.as_fd(), may_mark), exported);
        }
    }
}
