//! A process that outlives this one, with a few of its descriptors and almost none of its memory.

use std::ffi::CStr;
use std::io::Read;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, io};

use rustix::mm::{Advice, madvise, munmap};
use rustix::process::{Pid, WaitOptions, child_subreaper, getpid, waitpid};

/// Smaller private ranges are kept: the C library's own data is among them.
const SMALL: usize = 256 << 10;
const PAGE: usize = 4096;
/// How long the copy gets to close the descriptors that it does not keep.
const PATIENCE: Duration = Duration::from_secs(5);

/// The addresses of a slice.
pub fn bytes_of<T>(slice: &[T]) -> Range<usize> {
    slice.as_ptr_range().start.addr()..slice.as_ptr_range().end.addr()
}

/// Runs `body` in a copy of this process that has a session of its own, and this name.
///
/// # Safety
/// `body` takes no lock and allocates nothing. It uses only `descriptors`, `memory`, constants, and the
/// stack frames of its near callers.
pub unsafe fn spawn(
    name: &CStr,
    mut descriptors: Vec<RawFd>,
    mut memory: Vec<Range<usize>>,
    body: impl FnOnce(),
) -> io::Result<()> {
    // It hangs up once the copy has closed the rest, so that none of our sockets outlives us.
    let shedding = UnixStream::pair().ok();
    descriptors.extend(shedding.as_ref().map(|(_, theirs)| theirs.as_raw_fd()));
    descriptors.sort_unstable();
    // SAFETY: it only names this thread, whose local storage lies around that address.
    let thread = unsafe { libc::pthread_self() } as usize;
    memory.extend([thread, (&raw const thread).addr()].map(|middle| middle - SMALL..middle + SMALL));
    let unwanted = unwanted_memory()?;
    memory.push(bytes_of(&unwanted));
    memory.reserve(1);
    memory.push(memory.as_ptr().addr()..memory.as_ptr().wrapping_add(memory.capacity()).addr());
    memory.sort_unstable_by_key(|range| range.start);

    // SAFETY: a fork that runs no library's handlers. The child makes only system calls before `body`.
    unsafe {
        match libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            _ => {
                if let Some((mut ours, theirs)) = shedding {
                    drop(theirs);
                    let _ = ours.set_read_timeout(Some(PATIENCE)).and_then(|()| ours.read_exact(&mut [0]));
                }
                return Ok(());
            }
        }
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        libc::chdir(c"/".as_ptr());
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        (1..libc::SIGRTMAX()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        close_all_but(&descriptors);
        if let Some((_, theirs)) = &shedding {
            libc::close(theirs.as_raw_fd());
        }
        for (range, is_shared) in &unwanted {
            for part in without(range.clone(), &memory) {
                let (start, size) = (part.start as *mut _, part.len());
                let _ = if *is_shared {
                    munmap(start, size)
                } else {
                    madvise(start, size, Advice::LinuxDontNeed)
                };
            }
        }
        body();
        libc::_exit(0)
    }
}

/// Reaps this process's children of that name that have ended. A program does not expect to have them. True
/// if others are still running.
pub fn reap(name: &CStr) -> bool {
    if !getpid().is_init() && !child_subreaper().is_ok_and(|set| set.is_some()) {
        return false;
    }
    let mut any_runs = false;
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process.file_name().to_str().and_then(|it| it.parse().ok()).and_then(Pid::from_raw);
        let has_name =
            || fs::read(process.path().join("comm")).is_ok_and(|its| its.trim_ascii_end() == name.to_bytes());
        if pid.is_some() && has_name() {
            // It fails for another process's child.
            any_runs |= matches!(waitpid(pid, WaitOptions::NOHANG), Ok(None));
        }
    }
    any_runs
}

/// Each mapping that would keep memory or a device in use, and whether it is a shared one.
fn unwanted_memory() -> io::Result<Vec<(Range<usize>, bool)>> {
    let parse = |line: &str| {
        let [addresses, rights, _, _, inode] = line.split(' ').take(5).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = addresses.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let is_data = rights.starts_with("rw") && inode == "0" && range.len() > SMALL;
        let is_shared = rights.ends_with('s');
        (is_shared || is_data).then_some((range, is_shared))
    };
    Ok(String::from_utf8_lossy(&fs::read("/proc/self/maps")?).lines().filter_map(parse).collect())
}

/// The whole pages of `range` that none of `kept`, which is sorted, touches.
fn without(range: Range<usize>, kept: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    let kept = kept.iter().map(|kept| (kept.start / PAGE * PAGE, kept.end.next_multiple_of(PAGE)));
    kept.chain([(range.end, range.end)]).filter_map(move |(from, to)| {
        let gap = start..from.min(range.end);
        start = start.max(to);
        (!gap.is_empty()).then_some(gap)
    })
}

/// # Safety
/// Nothing uses the other descriptors again. `kept` is sorted.
unsafe fn close_all_but(kept: &[RawFd]) {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let mut first = 0;
    for &end in kept.iter().chain(&[RawFd::MAX]) {
        // SAFETY: the caller's promise.
        unsafe {
            // Linux has had `close_range` since 5.9.
            if first < end && libc::syscall(libc::SYS_close_range, first, end - 1, 0) != 0 {
                (first..end.min(limit.unwrap_or(1 << 20) as RawFd)).for_each(|it| _ = libc::close(it));
            }
        }
        first = end.saturating_add(1);
    }
}
