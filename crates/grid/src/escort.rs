//! Lets a checker follow a piece of work onto the threads that help with it.

use std::sync::OnceLock;

use crate::{Fault, Launch};

static ESCORT: OnceLock<Escort> = OnceLock::new();

/// What is called around shared work. A context is the escort's own name for the work; 0 is none.
pub struct Escort {
    /// The context of the thread that shares work out.
    pub context: fn() -> usize,
    /// Gives a helping thread that context, and afterwards 0.
    pub enter: fn(usize),
    /// Whether this launch is to run one of its threads at a time, on one core and unvectorised.
    pub wants_plain: fn(&Launch) -> bool,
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

pub(crate) fn wants_plain(launch: &Launch) -> bool {
    ESCORT.get().is_some_and(|escort| (escort.wants_plain)(launch))
}

pub(crate) fn tell(fault: &Fault) {
    ESCORT.get().inspect(|escort| (escort.fault)(fault));
}
