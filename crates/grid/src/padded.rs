//! Memory that kernels may overrun without reaching anything of the runtime's.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use crate::image::MARGIN;

/// The addresses beyond each margin, at which an access ends the process.
const GUARD: usize = 16 << 20;
/// Guards cost two of the process's 65,530 mappings, and a cooperative launch may have thousands of blocks at
/// once. Reservations beyond this many have only their margins.
const MOST_GUARDED: usize = 4096;
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Memory that starts a page, between [`MARGIN`]s, between guards. It is committed as it is touched.
pub struct Padded {
    reservation: *mut u8,
    size: usize,
    guard: usize,
}

impl Padded {
    pub fn reserve(size: usize) -> io::Result<Self> {
        let (open, flags) = (MARGIN + size + MARGIN, MapFlags::PRIVATE | MapFlags::NORESERVE);
        let guard = if COUNT.load(Relaxed) < MOST_GUARDED { GUARD } else { 0 };
        // SAFETY: the kernel picks a free range, and the part that is opened lies within it.
        unsafe {
            let start = mmap_anonymous(std::ptr::null_mut(), open + 2 * guard, ProtFlags::empty(), flags)?;
            let padded = Self { reservation: start.cast(), size, guard };
            COUNT.fetch_add(1, Relaxed);
            mprotect(start.byte_add(guard), open, MprotectFlags::READ | MprotectFlags::WRITE)?;
            Ok(padded)
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.reservation.wrapping_add(self.guard + MARGIN)
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Padded {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
        // SAFETY: the range is ours, and no kernel is running on it.
        let _ = unsafe { munmap(self.reservation.cast(), self.size + 2 * (self.guard + MARGIN)) };
    }
}
