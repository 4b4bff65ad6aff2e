//! Things put aside for later, which a fast path can check for without a lock.

use std::sync::atomic::{AtomicBool, Ordering};

use hipshare_os::sync::Mutex;

pub(super) struct Deferred<T> {
    items: Mutex<Vec<T>>,
    empty: AtomicBool,
}

impl<T> Deferred<T> {
    pub const fn new() -> Self {
        Self { items: Mutex::new(Vec::new()), empty: AtomicBool::new(true) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.empty.load(Ordering::Relaxed)
    }

    pub fn push(&self, item: T) {
        let mut items = self.items.lock();
        items.push(item);
        self.empty.store(false, Ordering::Relaxed);
    }

    pub fn take(&self) -> Vec<T> {
        let mut items = self.items.lock();
        self.empty.store(true, Ordering::Relaxed);
        std::mem::take(&mut *items)
    }
}
