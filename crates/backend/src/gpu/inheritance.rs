//! Keeps the driver's own descriptors from forked children.
//!
//! The driver frees a process's GPU memory when the last copy of them is closed, so a child that
//! kept them would pin the memory of its dead parent. Exported blocks and the program's graphics use the
//! same device files, and a child must keep those that the user owns. The driver's are told apart by when
//! they appear, so those that it opened for another library are not known here.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::{Mutex, Once, PoisonError};

use hipshare_os::{fork, stdio};

/// How the names of the drivers' files start.
const FILES: [&str; 3] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/"];

/// Each descriptor's device number. Locked only under an exclusion, so a child never finds it locked.
static WITHHELD: Mutex<BTreeMap<RawFd, libc::dev_t>> = Mutex::new(BTreeMap::new());

/// Runs a driver call, and keeps the descriptors that it opens from children forked afterwards, and from
/// the standard streams' numbers.
pub(crate) fn withhold<T>(call: impl FnOnce() -> T) -> T {
    static ONCE: Once = Once::new();
    // SAFETY: the handler is a plain function, and glibc drops it if this library is unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
    let before = driver_descriptors();
    let result = stdio::keeping_clear(call);
    if let (Some(before), Some(mut opened)) = (before, driver_descriptors()) {
        opened.retain(|descriptor, _| !before.contains_key(descriptor));
        let _exclusion = fork::exclude();
        WITHHELD.lock().unwrap_or_else(PoisonError::into_inner).append(&mut opened);
    }
    result
}

fn driver_descriptors() -> Option<BTreeMap<RawFd, libc::dev_t>> {
    let identify = |entry: std::fs::DirEntry| {
        let target = entry.path().read_link().ok()?;
        target.to_str().filter(|target| FILES.iter().any(|start| target.starts_with(start)))?;
        let descriptor = entry.file_name().to_str()?.parse().ok()?;
        Some((descriptor, device_number(descriptor)?))
    };
    Some(std::fs::read_dir("/proc/self/fd").ok()?.flatten().filter_map(identify).collect())
}

fn device_number(descriptor: RawFd) -> Option<libc::dev_t> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` takes any number, and fills `status` when it succeeds.
    unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init().st_rdev) }
}

/// Puts `/dev/null` in their place, so that the driver's exit handlers cannot hit the child's own files.
extern "C" fn in_child() {
    let Ok(withheld) = WITHHELD.try_lock() else { return };
    for (&descriptor, &device) in withheld.iter() {
        if device_number(descriptor) == Some(device) {
            // SAFETY: the driver owns the descriptor, and is unusable in a child.
            unsafe {
                let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
                libc::dup3(null, descriptor, libc::O_CLOEXEC);
                libc::close(if null < 0 { descriptor } else { null });
            }
        }
    }
}
