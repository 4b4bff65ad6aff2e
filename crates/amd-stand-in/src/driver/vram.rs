//! Counts the memory that all of a machine's processes use in each GPU.
//!
//! A buffer's memfd has a lock on its open description, far past its end. The lock's start names the machine and the
//! GPU, and its length is the size. The kernel drops it with the last descriptor, mapping or message that holds the
//! buffer, however its process ends, and until then lists it in `/proc/locks`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{env, ptr};

use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::keeper::{Keeper, Kept};
use crate::settings::{MOST_GPUS, Settings};
use crate::{last_error, lock};

/// amdkfd rounds each buffer up to this when it says what is free.
const ROUNDING: u64 = 2 << 20;

pub struct Vram {
    machine: u64,
    capacity: u64,
    /// The bytes that were ever allocated, by any process. Reading `/proc/locks` takes milliseconds, so an allocation
    /// does so only if what has been added here since the last count could have filled the GPU.
    tally: Option<&'static AtomicU64>,
    /// For each GPU, the tally up to which it cannot be full.
    safe_until: Mutex<[u64; MOST_GPUS]>,
}

impl Vram {
    pub fn new(settings: &Settings) -> Self {
        Self {
            machine: settings.machine,
            capacity: settings.vram,
            tally: map_tally(),
            safe_until: Mutex::default(),
        }
    }

    fn lock_start(&self, gpu: usize) -> u64 {
        1 << 62 | self.machine << 8 | gpu as u64
    }

    /// Counts a new buffer, and fails if it does not fit.
    pub fn charge(&self, keeper: &Keeper, file: &Kept, gpu: usize, size: u64) -> Result<()> {
        if size > self.capacity {
            return Err(Errno::NOMEM);
        }
        let start = self.lock_start(gpu);
        file.with(move |fd| mark(fd, start, size))?;
        let tally = self.tally.map(|tally| tally.fetch_add(size, SeqCst) + size);
        let safe_until = &mut lock(&self.safe_until)[gpu];
        if tally.is_none_or(|tally| tally > *safe_until) {
            let used = keeper.run(move || sizes(start))?.iter().sum();
            let free = self.capacity.checked_sub(used).ok_or(Errno::NOMEM)?;
            *safe_until = tally.unwrap_or(0) + free;
        }
        Ok(())
    }

    pub fn available(&self, keeper: &Keeper, gpu: usize) -> Result<u64> {
        let start = self.lock_start(gpu);
        let used = keeper.run(move || sizes(start))?.iter().map(|size| size.next_multiple_of(ROUNDING)).sum();
        Ok(self.capacity.saturating_sub(used) / ROUNDING * ROUNDING)
    }
}

fn map_tally() -> Option<&'static AtomicU64> {
    let file = File::options().read(true).write(true).open(env::var_os("AMD_STAND_IN_TALLY")?).ok()?;
    file.set_len(8).ok()?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping, which is never removed and is only used as an atomic.
    unsafe {
        Some(AtomicU64::from_ptr(
            mm::mmap(ptr::null_mut(), 8, access, MapFlags::SHARED, file, 0).ok()?.cast(),
        ))
    }
}

fn mark(fd: BorrowedFd, start: u64, size: u64) -> Result<()> {
    let range = libc::flock {
        l_type: libc::F_RDLCK as _,
        l_whence: 0,
        l_start: start as _,
        l_len: size as _,
        l_pid: 0,
    };
    // SAFETY: the command takes this structure.
    if unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_OFD_SETLK, &range) } == 0 {
        Ok(())
    } else {
        Err(last_error())
    }
}

/// The lengths of the locks that begin at `start`.
fn sizes(start: u64) -> Result<Vec<u64>> {
    let start_text = start.to_string();
    let mut by_file = HashMap::new();
    // The list comes a page at a time, and misses a line when an earlier one goes meanwhile. So it is read twice.
    for _ in 0..2 {
        for line in fs::read_to_string("/proc/locks").map_err(|_| Errno::IO)?.lines() {
            let mut fields = line.rsplit(' ');
            if let (Some(last), Some(first), Some(file)) = (fields.next(), fields.next(), fields.next())
                && first == start_text
                && let Ok(last) = last.parse::<u64>()
            {
                by_file.insert(file.to_owned(), last + 1 - start);
            }
        }
    }
    Ok(by_file.into_values().collect())
}
