//! Tells `hipshare ps` what a thread waits for. A wait that never sleeps tells nothing.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use hipshare_runtime::report::{Notice, Wait, WaitKind, Who};

use crate::process::known;

thread_local! {
    /// A thread waits for one thing at a time.
    static POSTED: RefCell<Option<(WaitKind, Option<String>, Notice)>> = const { RefCell::new(None) };
    /// Whether a note stays up when its wait ends, for the next to continue.
    static JOINING: Cell<bool> = const { Cell::new(false) };
}

/// What a wait is for. Once it is posted, it stays up until it is dropped.
pub(crate) struct Note<'a> {
    kind: WaitKind,
    name: Option<&'a str>,
    on: &'a dyn Fn() -> Vec<Who>,
    is_posted: bool,
}

impl<'a> Note<'a> {
    /// A wait at a set or a channel.
    pub(crate) fn at(kind: WaitKind, name: &'a str) -> Self {
        Self { kind, name: Some(name), on: &Vec::new, is_posted: false }
    }

    /// A wait for these processes.
    pub(crate) fn on(kind: WaitKind, on: &'a dyn Fn() -> Vec<Who>) -> Self {
        Self { kind, name: None, on, is_posted: false }
    }

    /// Call it before each sleep.
    #[cold]
    pub(crate) fn post(&mut self, since: Instant) {
        self.is_posted = true;
        let _ = POSTED.try_with(|posted| {
            let mut posted = posted.borrow_mut();
            if !posted
                .as_ref()
                .is_some_and(|(kind, name, _)| (*kind, name.as_deref()) == (self.kind, self.name))
            {
                let name = self.name.map(String::from);
                let wait = Wait { kind: self.kind, name: name.clone(), on: (self.on)(), ..Wait::default() };
                *posted = Some((self.kind, name, known().post_wait(wait, since)));
            }
        });
    }
}

impl Drop for Note<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_posted && !JOINING.get() {
            take_down();
        }
    }
}

fn take_down() {
    let _ = POSTED.try_with(RefCell::take);
}

/// Counts the waits in `attempts` as one. For the Python package, which waits in short slices.
#[doc(hidden)]
pub fn as_one_wait<T>(attempts: impl FnOnce() -> T) -> T {
    struct Joining(bool);

    impl Drop for Joining {
        fn drop(&mut self) {
            JOINING.set(self.0);
            take_down();
        }
    }
    let _joining = Joining(JOINING.replace(true));
    attempts()
}
