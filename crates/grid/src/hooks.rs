//! Lets a checker follow a piece of work onto the threads that help with it.

use std::sync::OnceLock;

use crate::Fault;

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// What is called around shared work. A context is the checker's own name for the work; 0 is none.
pub struct Hooks {
    /// The context of the thread that shares work out.
    pub context: fn() -> usize,
    /// Gives a helping thread that context, and afterwards 0.
    pub enter: fn(usize),
    /// How many threads of this launch may be run one at a time, on one core and unvectorised.
    pub plain_threads: fn() -> u64,
    /// Tells the launching thread why its launch failed.
    pub fault: fn(&Fault),
}

impl Hooks {
    /// Makes them the process's hooks, unless it has some.
    pub fn install(self) {
        let _ = HOOKS.set(self);
    }
}

pub(crate) fn context() -> usize {
    HOOKS.get().map_or(0, |hooks| (hooks.context)())
}

pub(crate) fn enter(context: usize) {
    if let Some(hooks) = HOOKS.get() {
        (hooks.enter)(context);
    }
}

pub(crate) fn plain_threads() -> u64 {
    HOOKS.get().map_or(0, |hooks| (hooks.plain_threads)())
}

pub(crate) fn tell(fault: &Fault) {
    if let Some(hooks) = HOOKS.get() {
        (hooks.fault)(fault);
    }
}
