//! Lets a checker follow a piece of work onto the threads that help with it.

use std::sync::OnceLock;

use crate::Fault;

static ESCORT: OnceLock<Escort> = OnceLock::new();

/// What is called around shared work. A context is the escort's own name for the work; 0 is none.
pub struct Escort {
    /// The context of the thread that shares work out.
    pub context: fn() -> usize,
    /// Gives a helping thread that context, and afterwards 0.
    pub enter: fn(usize),
    /// Tells the launching thread why its launch failed.
    pub fault: fn(&Fault),
}

impl Escort {
    /// Makes it the process's escort, unless there is one.
    pub fn install(self) {
        let _ = ESCORT.set(self);
    }
}

pub(crate) fn context() -> usize {
    ESCORT.get().map_or(0, |escort| (escort.context)())
}

pub(crate) fn enter(context: usize) {
    ESCORT.get().inspect(|escort| (escort.enter)(context));
}

pub(crate) fn tell(fault: &Fault) {
    ESCORT.get().inspect(|escort| (escort.fault)(fault));
}
