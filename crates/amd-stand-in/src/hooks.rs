//! The C library's calls through which ROCr reaches the driver. All other uses pass through.
//!
//! Each has the contract of the function that it replaces. The variadic ones are declared with their one optional
//! argument, which Linux's calling conventions pass in the same way.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use libc::{DIR, FILE, dirent};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, Result, pwrite};

use crate::driver::{self, Driver, Node, topology};
use crate::settings::Settings;

/// The function that `$name` would be without this library.
macro_rules! next {
    ($name:literal, $type:ty) => {{
        static FOUND: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        if FOUND.load(Relaxed).is_null() {
            FOUND.store(libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()), Relaxed);
        }
        mem::transmute::<*mut c_void, $type>(FOUND.load(Relaxed))
    }};
}

/// The C library's way to give a result.
pub fn or_errno<T>(result: Result<T>, failed: T) -> T {
    result.unwrap_or_else(|error| {
        // SAFETY: every thread has an errno.
        unsafe { *libc::__errno_location() = error.raw_os_error() };
        failed
    })
}

/// # Safety
/// `path` is null or a C string, and outlives the result.
unsafe fn bytes<'a>(path: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if path.is_null() { b"" } else { unsafe { CStr::from_ptr(path) }.to_bytes() }
}

/// Nothing unless the path is a device or a file of the topology.
fn open_ours(path: &[u8]) -> Option<Result<c_int>> {
    let Some(name) = path.strip_prefix(topology::FOLDER) else { return Node::at(path).map(driver::open) };
    let text = topology::file(&Settings::read(), &String::from_utf8_lossy(name));
    Some(text.ok_or(Errno::NOENT).and_then(|text| {
        let file = memfd_create("topology", MemfdFlags::CLOEXEC)?;
        pwrite(&file, text.as_bytes(), 0)?;
        Ok(file.into_raw_fd())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: the caller's arguments, as it gave them.
    unsafe {
        match open_ours(bytes(path)) {
            Some(result) => or_errno(result, -1),
            None => {
                next!(c"open", unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int)(path, flags, mode)
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: the two are one function where offsets have 64 bits.
    unsafe { open(path, flags, mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the caller's arguments, as it gave them.
    unsafe {
        match Node::at(bytes(path)) {
            Some(node) => or_errno(node.exists().map(|()| 0), -1),
            None => next!(c"access", unsafe extern "C" fn(*const c_char, c_int) -> c_int)(path, mode),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let for_kfd = request >> 8 & 0xff == c_ulong::from(b'K');
    // SAFETY: the caller's arguments, as it gave them.
    unsafe {
        match if for_kfd { Driver::behind(fd) } else { None } {
            Some(driver) => or_errno(driver.and_then(|it| it.ioctl(request as u8, argument)).map(|()| 0), -1),
            None => libc::syscall(libc::SYS_ioctl, c_long::from(fd), request, argument) as c_int,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: usize,
    size: usize,
    access: c_int,
    flags: c_int,
    fd: c_int,
    offset: u64,
) -> usize {
    // SAFETY: the caller's arguments, as it gave them.
    unsafe {
        match if flags & libc::MAP_ANONYMOUS == 0 { Driver::behind(fd) } else { None } {
            Some(driver) => {
                or_errno(driver.and_then(|it| it.mmap(at, size, access, flags, offset)), usize::MAX)
            }
            // Allocators call this, and dlsym allocates.
            None => {
                let [access, flags, fd] = [access, flags, fd].map(c_long::from);
                libc::syscall(libc::SYS_mmap, at, size, access, flags, fd, offset) as usize
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: the caller's arguments, as it gave them.
    unsafe {
        match open_ours(bytes(path)) {
            Some(result) => or_errno(result.map(|fd| libc::fdopen(fd, mode)), ptr::null_mut()),
            None => {
                next!(c"fopen", unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE)(path, mode)
            }
        }
    }
}

const NO_ENTRY: dirent = dirent { d_ino: 1, d_off: 0, d_reclen: 0, d_type: libc::DT_DIR, d_name: [0; 256] };

thread_local! {
    /// The stream that stands for the folder of nodes, and how many of them it has yet to give.
    static NODES: Cell<(*mut DIR, usize)> = const { Cell::new((ptr::null_mut(), 0)) };
    static ENTRY: Cell<dirent> = const { Cell::new(NO_ENTRY) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut DIR {
    // SAFETY: the caller's argument, or another C string.
    unsafe {
        let next = next!(c"opendir", unsafe extern "C" fn(*const c_char) -> *mut DIR);
        if bytes(path).strip_prefix(topology::FOLDER) != Some(b"/nodes") {
            return next(path);
        }
        let stream = next(c"/".as_ptr());
        NODES.set((stream, Settings::read().gpus + 1));
        stream
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn readdir(stream: *mut DIR) -> *mut dirent {
    let (nodes, left) = NODES.get();
    if stream != nodes {
        // SAFETY: the caller's argument, as it gave it.
        return unsafe { next!(c"readdir", unsafe extern "C" fn(*mut DIR) -> *mut dirent)(stream) };
    }
    let Some(node) = left.checked_sub(1) else {
        NODES.set((ptr::null_mut(), 0));
        return ptr::null_mut();
    };
    NODES.set((nodes, node));
    let mut entry = NO_ENTRY;
    entry.d_name[0] = (b'0' + node as u8) as c_char;
    ENTRY.set(entry);
    ENTRY.with(Cell::as_ptr)
}
