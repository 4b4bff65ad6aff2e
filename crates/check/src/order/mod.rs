//! Queued work: it is held back, run in a hostile order, and compared with what ran beside it.

mod clock;
pub(crate) mod code;
pub(crate) mod fence;
mod graph;
mod holds;
mod op;
mod probes;
pub(crate) mod queue;
mod races;
pub(crate) mod schedule;
mod transfers;

use std::cell::Cell;
use std::sync::Arc;

pub(crate) use graph::Graph;
use hipshare_grid::{Fault, FaultKind, Hooks};
use hipshare_os::now;
pub(crate) use op::{Op, Purpose, Sample};

use crate::journal::report;
use crate::memory::keys;
use crate::record::{Finding, Kind};

thread_local! {
    /// The work that this thread is running or helping with. Whoever set it keeps it alive.
    static CURRENT: Cell<*const Op> = const { Cell::new(std::ptr::null()) };
}

/// The work that this thread is running or helping with.
pub(crate) fn current() -> Option<Arc<Op>> {
    let op = CURRENT.get();
    // SAFETY: it came from an `Arc` that is still there.
    (!op.is_null()).then(|| unsafe {
        Arc::increment_strong_count(op);
        Arc::from_raw(op)
    })
}

/// Makes this thread part of `op`, or of nothing.
///
/// # Safety
/// `op` is null, or points into an `Arc` that lasts until the next call.
unsafe fn enter(op: *const Op) {
    CURRENT.set(op);
    // SAFETY: as the caller promises.
    keys::set_right(unsafe { op.as_ref() }.is_some_and(Op::is_on_device));
}

pub(crate) fn hooks() -> Hooks {
    fn fault(fault: &Fault) {
        if let Some(op) = current().filter(|_| fault.kind == FaultKind::Divergence) {
            // Hardware lets this one pass.
            let hint =
                if fault.message.contains("never reach") { ", or else pass --allow barrier" } else { "" };
            report(Kind::Barrier, Finding::new(format!("{fault}{hint}")).at("launched", op.site));
        }
    }
    Hooks {
        context: || CURRENT.get() as usize,
        // SAFETY: the thread that shares work out waits for its helpers, and so keeps its context alive.
        enter: |op| unsafe { enter(op as *const Op) },
        plain_threads: || current().map_or(0, |op| probes::plain_threads(&op)),
        fault,
    }
}
