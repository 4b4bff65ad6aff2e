//! The atomics that the code under test gets.
//!
//! loom treats `SeqCst` loads and stores as acquire and release, and would report faults that cannot
//! happen. So each is modelled as a read-modify-write, which always sees the latest value: that is exactly
//! sequential consistency. A weaker order in the source goes to loom as it is.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
pub use std::sync::atomic::{AtomicU32, Ordering};

type Modelled = loom::sync::atomic::AtomicU64;

/// A way to break the protocol, which a model must notice.
#[derive(Clone, Copy, PartialEq)]
pub enum Weakening {
    None,
    /// Loads only acquire, and stores only release.
    AcquireRelease,
    /// A comparison always succeeds.
    BlindExchange,
    /// A swap is a load and then a store.
    SplitSwap,
    /// Additions are lost.
    NoCounting,
}

// loom runs all of a model's threads on one real thread.
thread_local! {
    static WEAKENING: Cell<Weakening> = const { Cell::new(Weakening::None) };
    static WORDS: RefCell<Vec<Rc<Modelled>>> = const { RefCell::new(Vec::new()) };
    /// A mortal thread, and how many more of its steps take effect.
    static MORTAL: Cell<Option<(loom::thread::ThreadId, usize)>> = const { Cell::new(None) };
}

/// Runs `model` in every order that has at most `LOOM_MAX_PREEMPTIONS` preemptions, or three.
pub fn explore(weakening: Weakening, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    WEAKENING.set(weakening);
    builder.check(move || {
        WORDS.take();
        MORTAL.take();
        model();
    });
}

/// Makes the calling thread's steps after this many do nothing, as if its process had been killed.
pub fn die_after(steps: usize) {
    MORTAL.set(Some((loom::thread::current().id(), steps)));
}

/// A `T` as a new shared file has it.
///
/// # Safety
/// `T` consists of [`AtomicU64`] and padding.
pub unsafe fn zeroed<T>() -> Rc<T> {
    let mut memory = Box::<T>::new_uninit();
    for word in 0..size_of::<T>() / 8 {
        WORDS.with_borrow_mut(|words| {
            // SAFETY: the word is inside `T`.
            unsafe { memory.as_mut_ptr().cast::<AtomicU64>().add(word).write(AtomicU64(words.len())) };
            words.push(Rc::new(Modelled::new(0)));
        });
    }
    // SAFETY: every word has been written.
    unsafe { memory.assume_init() }.into()
}

/// An index into `WORDS`, which keeps the layout of the real type.
#[repr(transparent)]
pub struct AtomicU64(usize);

impl AtomicU64 {
    fn step(&self, action: impl FnOnce(&Modelled) -> u64) -> u64 {
        if let Some((mortal, left)) = MORTAL.get().filter(|(id, _)| *id == loom::thread::current().id()) {
            let Some(left) = left.checked_sub(1) else { return 0 };
            MORTAL.set(Some((mortal, left)));
        }
        action(&WORDS.with_borrow(|words| words[self.0].clone()))
    }

    pub fn as_ptr(&self) -> *mut u64 {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    pub fn load(&self, order: Ordering) -> u64 {
        self.step(|word| match (order, WEAKENING.get()) {
            (SeqCst, Weakening::AcquireRelease) => word.load(Acquire),
            (SeqCst, _) => word.fetch_add(0, SeqCst),
            _ => word.load(order),
        })
    }

    pub fn store(&self, value: u64, order: Ordering) {
        self.step(|word| {
            match (order, WEAKENING.get()) {
                (SeqCst, Weakening::AcquireRelease) => word.store(value, Release),
                (SeqCst, _) => _ = word.swap(value, SeqCst),
                _ => word.store(value, order),
            }
            value
        });
    }

    pub fn swap(&self, value: u64, order: Ordering) -> u64 {
        let early = (WEAKENING.get() == Weakening::SplitSwap).then(|| self.load(SeqCst));
        early.unwrap_or(self.step(|word| word.swap(value, order)))
    }

    pub fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        self.step(|word| word.fetch_or(bits, order))
    }

    pub fn fetch_and(&self, bits: u64, order: Ordering) -> u64 {
        self.step(|word| word.fetch_and(bits, order))
    }

    pub fn fetch_add(&self, amount: u64, order: Ordering) -> u64 {
        self.step(|word| word.fetch_add(amount * u64::from(WEAKENING.get() != Weakening::NoCounting), order))
    }

    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        order: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        if WEAKENING.get() == Weakening::BlindExchange {
            return Ok(self.swap(new, order));
        }
        let found =
            self.step(|word| word.compare_exchange(old, new, order, failure).unwrap_or_else(|now| now));
        if found == old { Ok(found) } else { Err(found) }
    }

    pub fn fetch_update(
        &self,
        order: Ordering,
        failure: Ordering,
        mut update: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        let mut now = self.load(failure);
        while let Err(changed) = self.compare_exchange(now, update(now).ok_or(now)?, order, failure) {
            now = changed;
        }
        Ok(now)
    }
}

/// Runs `body` on a thread of the model.
pub fn spawn<T: 'static, R: 'static>(
    shared: &Rc<T>,
    body: impl FnOnce(&T) -> R + 'static,
) -> loom::thread::JoinHandle<R> {
    let shared = shared.clone();
    loom::thread::spawn(move || body(&shared))
}
