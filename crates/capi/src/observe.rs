//! Tells whoever follows the program's calls of each one. While nobody does, a call pays for one load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hipshare_runtime::Error;

/// It starts set, so that the first call finds out.
static WANTED: AtomicBool = AtomicBool::new(true);

/// Whether this call must be put between [`enter`] and [`leave`].
#[inline(always)]
pub fn is_wanted() -> bool {
    WANTED.load(Relaxed)
}

#[cold]
pub fn enter(name: &'static str) {
    if hipshare_check::is_asked_for() {
        hipshare_check::calls::enter(name);
    } else if !hipshare_trace::is_on() {
        WANTED.store(false, Relaxed);
    }
}

#[cold]
pub fn leave(failure: Option<&Error>) {
    crate::checked::tell(|| hipshare_check::calls::leave(failure));
}
