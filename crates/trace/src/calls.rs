//! Calls, as slices of their threads.

use crate::file::Head;
use crate::recorder::{now, record};
use crate::{Fields, Kind, is_wanted};

/// A call that has begun. One that is never left shows as unfinished.
#[must_use]
pub struct Call {
    began: u64,
}

impl Call {
    /// Records the start of a call and its arguments, if calls are recorded.
    #[cold]
    pub fn enter(name: &str, arguments: &dyn Fn(&mut Fields<'_>)) -> Option<Self> {
        is_wanted().then(|| {
            let time = now();
            record(Head { kind: Kind::Enter, time, subject: 0, name }, arguments);
            Self { began: time }
        })
    }

    /// Records its end, on the same thread, and what came of it.
    #[cold]
    pub fn leave(self, result: &str, outputs: &dyn Fn(&mut Fields<'_>)) {
        record(Head { kind: Kind::Leave, time: now(), subject: self.began, name: result }, outputs);
    }
}
