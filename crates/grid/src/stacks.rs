//! One host thread's fiber stacks: a single reservation, committed as it is touched.

use std::ffi::c_void;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous, mprotect, munmap};

use crate::fiber::ask_valgrind;

const PAGE: usize = 4096;
/// From Linux 6.13: a guard page that does not split its mapping.
const MADV_GUARD_INSTALL: libc::c_int = 102;
/// On older kernels each guard costs two of the process's 65,530 mappings, so only this many
/// stacks get one.
const MAX_MAPPED_GUARDS: usize = 4096;
static MAPPED_GUARDS: AtomicUsize = AtomicUsize::new(0);

const VALGRIND_REGISTER_STACK: usize = 0x1501;
const VALGRIND_FORGET_STACK: usize = 0x1502;

pub struct Stacks {
    start: *mut u8,
    size: usize,
    count: usize,
    /// Valgrind's name for each stack that was handed out.
    taken: Vec<usize>,
    mapped_guards: usize,
}

/// A guard page, the stack, and room to stagger its top. An odd number of pages spreads the stacks
/// over the sets of the translation buffer.
fn stride(size: usize) -> usize {
    ((size.div_ceil(PAGE) + 2) | 1) * PAGE
}

impl Stacks {
    pub fn reserve(count: usize, size: usize) -> io::Result<Self> {
        let (bytes, protection) = (count * stride(size), ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        // SAFETY: the kernel picks a free range.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), bytes, protection, flags)? };
        // SAFETY: the range is ours, and the advice leaves its contents alone.
        let _ = unsafe { madvise(start, bytes, Advice::LinuxNoHugepage) };
        Ok(Self { start: start.cast(), size, count, taken: Vec::new(), mapped_guards: 0 })
    }

    pub fn suffice(&self, count: usize, size: usize) -> bool {
        count <= self.count && size <= self.size
    }

    /// The top of a stack that was never used.
    pub fn take(&mut self) -> *mut u8 {
        let index = self.taken.len();
        assert!(index < self.count, "a block needs one fiber more than it has threads");
        let bottom = self.start.wrapping_add(index * stride(self.size));
        let top = bottom.wrapping_add(stride(self.size));
        self.guard(bottom.cast());
        self.taken.push(ask_valgrind([VALGRIND_REGISTER_STACK, bottom as usize, top as usize - 1, 0, 0, 0]));
        // Tops at one page offset would all fall in the same few cache sets.
        top.wrapping_sub(64 + index * 5 * 64 % (PAGE - 64))
    }

    fn guard(&mut self, page: *mut c_void) {
        // SAFETY: the page is ours and unused.
        if unsafe { libc::madvise(page, PAGE, MADV_GUARD_INSTALL) } == 0 {
            return;
        }
        // The first stack, which runs every kernel without a barrier, is always guarded.
        if self.taken.is_empty() || MAPPED_GUARDS.load(Ordering::Relaxed) < MAX_MAPPED_GUARDS {
            MAPPED_GUARDS.fetch_add(1, Ordering::Relaxed);
            self.mapped_guards += 1;
            // SAFETY: as above.
            let _ = unsafe { mprotect(page, PAGE, MprotectFlags::empty()) };
        }
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        for &name in &self.taken {
            ask_valgrind([VALGRIND_FORGET_STACK, name, 0, 0, 0, 0]);
        }
        MAPPED_GUARDS.fetch_sub(self.mapped_guards, Ordering::Relaxed);
        let bytes = self.count * stride(self.size);
        unpoison(self.start.cast(), self.taken.len() * stride(self.size));
        // SAFETY: the range is ours, and no fiber on it is resumed again.
        let _ = unsafe { munmap(self.start.cast(), bytes) };
    }
}

/// Clears the marks that frames abandoned at a fault left with AddressSanitizer, if it is loaded.
fn unpoison(start: *mut c_void, bytes: usize) {
    // SAFETY: the name is a C string, and the function has this signature where it exists.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"__asan_unpoison_memory_region".as_ptr());
        type Unpoison = Option<unsafe extern "C" fn(*mut c_void, usize)>;
        if let Some(unpoison) = std::mem::transmute::<*mut c_void, Unpoison>(found) {
            unpoison(start, bytes);
        }
    }
}
