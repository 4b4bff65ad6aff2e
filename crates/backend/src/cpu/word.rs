//! Stores to, and waits for, words that other threads and processes use too.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::thread::futex::{self, Timespec};

use crate::{Condition, Word, spin};

/// The half of a word that sleepers and wakers name to the kernel.
///
/// # Safety
/// The word stays mapped while the reference is used.
unsafe fn low_half(word: Word) -> &'static AtomicU32 {
    let offset = if cfg!(target_endian = "big") { word.size() - 4 } else { 0 };
    // SAFETY: as the caller promises, and a word is aligned.
    unsafe { AtomicU32::from_ptr((word.address + offset) as _) }
}

/// # Safety
/// The word is mapped.
pub(crate) unsafe fn load(word: Word) -> u64 {
    // SAFETY: as the caller promises, and a word is aligned. Only a relaxed load may touch a read-only page.
    let bits = unsafe {
        match word.wide {
            true => AtomicU64::from_ptr(word.address as _).load(Ordering::Relaxed),
            false => low_half(word).load(Ordering::Relaxed).into(),
        }
    };
    std::sync::atomic::fence(Ordering::Acquire);
    bits
}

/// Stores `value`, and wakes whoever waits for the word.
///
/// # Safety
/// The word is mapped for writing.
pub(super) unsafe fn store(word: Word, value: u64) {
    // SAFETY: as the caller promises, and a word is aligned.
    unsafe {
        match word.wide {
            true => AtomicU64::from_ptr(word.address as _).store(value, Ordering::Release),
            false => low_half(word).store(value as u32, Ordering::Release),
        }
        let _ = futex::wake(low_half(word), futex::Flags::empty(), i32::MAX as u32);
    }
}

/// Waits until `condition` holds. `nap` turns the time waited so far into the time until the next look,
/// which a [`store`] cuts short.
///
/// # Safety
/// The word stays mapped.
pub(super) unsafe fn wait(word: Word, condition: Condition, nap: fn(Duration) -> Duration) {
    // SAFETY: as the caller promises.
    let (low, read) = unsafe { (low_half(word), || load(word)) };
    if spin::briefly(|| condition.holds(read())) {
        return;
    }
    let began = Instant::now();
    while let Some(seen) = Some(read()).filter(|&seen| !condition.holds(seen)) {
        let timeout = Timespec::try_from(nap(began.elapsed())).ok();
        let _ = futex::wait(low, futex::Flags::empty(), seen as u32, timeout.as_ref());
    }
}
