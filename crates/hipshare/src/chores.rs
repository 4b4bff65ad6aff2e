//! What is let go of while the program makes no calls. The runtime's reclaimer thread does it.
//!
//! Whoever leaves something asks for a round. A chore that is not finished asks for the next one, so with
//! nothing under way the thread sleeps without a timeout.

use std::sync::Arc;

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_runtime::{Chore, Runtime};

use crate::process::started;
use crate::{channel, fork, imports, passing, queue, set};

/// The milliseconds until a round that a peer may be waiting for.
pub(crate) const SOON: u64 = 10;
/// The milliseconds until a round that only gives memory back.
pub(crate) const LATER: u64 = 200;

type Step = Box<dyn FnMut() -> bool + Send>;

static CHORES: PerProcess<Mutex<Vec<Step>>> = PerProcess::new();
static ROUND: PerProcess<Chore> = PerProcess::new();

/// Asks for a round within this many milliseconds. Without the thread, [`let_go`] does the same later.
#[inline]
pub(crate) fn rouse(within: u64) {
    if let Some(runtime) = started()
        && ROUND.ask(within)
    {
        runtime.reclaimer.wake(&ROUND);
    }
}

pub(crate) fn add_round(runtime: &Runtime) {
    runtime.reclaimer.add(&ROUND, round);
}

/// Calls `chore` at each round until it says that it is finished.
pub(crate) fn repeat(chore: impl FnMut() -> bool + Send + 'static) {
    CHORES.lock().push(Box::new(chore));
    rouse(SOON);
}

/// A reference that the server thread may drop. If it is the last, the driver's calls are left to a round.
pub(crate) struct DroppedElsewhere<T: Send + 'static>(Option<Arc<T>>);

impl<T: Send> DroppedElsewhere<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> std::ops::Deref for DroppedElsewhere<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.0.as_ref().expect("only a drop takes it")
    }
}

impl<T: Send> Drop for DroppedElsewhere<T> {
    fn drop(&mut self) {
        let mut last = self.0.take().and_then(Arc::into_inner);
        if last.is_some() {
            repeat(move || last.take().is_some());
        }
    }
}

/// Lets go of all that this process need no longer hold.
pub(crate) fn let_go() {
    // A caller that is short of memory must not overtake a round that has taken some out, and not yet freed it.
    static LETTING_GO: PerProcess<Mutex<()>> = PerProcess::new();
    let _letting_go = LETTING_GO.lock();
    let mut chores = std::mem::take(&mut *CHORES.lock());
    chores.retain_mut(|chore| !chore());
    passing::end_finished_pins();
    fork::release_for_ended_children();
    channel::release_taken_frames();
    queue::release_finished_items();
    if !chores.is_empty() {
        CHORES.lock().append(&mut chores);
        rouse(SOON);
    }
}

fn round() {
    let_go();
    passing::tidy();
    channel::rescue_frames();
    queue::tidy();
    imports::tidy();
    set::spare::tidy();
    if started().is_some_and(|runtime| runtime.memory.catch_up()) {
        rouse(LATER);
    }
}
