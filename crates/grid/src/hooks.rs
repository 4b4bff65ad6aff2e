//! Lets a checker follow a piece of work onto the threads that help with it.

use std::sync::OnceLock;

use crate::{Fault, FaultKind, Launch, SharedVariable};

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// What is called around shared work. A context is the checker's own name for the work; 0 is none.
pub struct Hooks {
    /// The context of the thread that shares work out.
    pub context: fn() -> usize,
    /// Gives a helping thread that context, and afterwards 0.
    pub enter: fn(usize),
    /// How many threads of this launch may be run one at a time, on one core and unvectorised.
    pub plain_threads: fn(&Launch) -> u64,
    /// Tells the launching thread why its launch failed.
    pub fault: fn(&Fault),
    /// Tells of threads that have returned without reaching a barrier, with which the launch goes on, and of
    /// that barrier's `file:line`.
    pub doubt_barrier: fn(String, String),
    /// These may stand in for [`crate::place_shared`], and once on each thread for [`crate::dynamic_shared`].
    pub place_shared: fn(SharedVariable<'_>) -> Option<*mut u8>,
    pub dynamic_shared: fn() -> Option<*mut u8>,
    /// Calls what runs some of a launch's blocks on this thread.
    pub around_blocks: fn(&Launch, &mut dyn FnMut()),
    /// Tells of a write by vectors past the end of a block's `__shared__` variables, or of its dynamic memory.
    pub overran_shared: fn(),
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

pub(crate) fn plain_threads(launch: &Launch) -> u64 {
    HOOKS.get().map_or(0, |hooks| (hooks.plain_threads)(launch))
}

pub(crate) fn tell(fault: &Fault) {
    // The grid that stopped this one tells why.
    if let Some(hooks) = HOOKS.get().filter(|_| fault.kind != FaultKind::Stopped) {
        (hooks.fault)(fault);
    }
}

pub(crate) fn doubt_barrier(why: String, place: String) {
    if let Some(hooks) = HOOKS.get() {
        (hooks.doubt_barrier)(why, place);
    }
}

pub(crate) fn place_shared(variable: SharedVariable<'_>) -> Option<*mut u8> {
    (HOOKS.get()?.place_shared)(variable)
}

pub(crate) fn dynamic_shared() -> Option<*mut u8> {
    (HOOKS.get()?.dynamic_shared)()
}

pub(crate) fn around_blocks(launch: &Launch, run: &mut dyn FnMut()) {
    match HOOKS.get() {
        Some(hooks) => (hooks.around_blocks)(launch, run),
        None => run(),
    }
}

pub(crate) fn overran_shared() -> Option<fn()> {
    HOOKS.get().map(|hooks| hooks.overran_shared)
}
