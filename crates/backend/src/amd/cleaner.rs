//! Runs the runtime's calls that give something up, in order, on a thread of their own.
//!
//! `hipMemUnmap` waits for the null stream's hardware queue while it holds that stream's lock, and unloading a
//! module waits for every stream while it holds the lock of all modules (6.3 to 7.2). So they are made only when no
//! gate is closed and that queue has been seen to move, and the caller waits only if that is soon.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::device::{self, Executor, Gpu};
use super::gate;
use super::stream::{Stream, poll, poll_for};
use crate::Result;
use crate::executor::Ticket;

/// How long a caller waits for its own job.
const BRIEFLY: Duration = Duration::from_millis(20);
/// A pipeline may always have a gate closed. After this long, new ones wait for up to `PAUSE`.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

static CLEANER: LazyLock<Arc<Executor>> = LazyLock::new(|| Executor::apart(device::gpu(0)));

pub(super) struct Job {
    pub ticket: Ticket,
    is_unhindered: bool,
}

/// Has `job` run, after those before it. It concerns the memory or code of `gpu`.
pub(super) fn start(gpu: &'static Gpu, job: impl FnOnce() + Send + 'static) -> Result<Job> {
    gpu.prepare();
    let is_unhindered = CLEANER.is_idle() && !gate::any_is_closed();
    let ticket = CLEANER.push(move |_| {
        let _turn = await_clear(Stream::null(gpu));
        job();
        Ok(())
    })?;
    Ok(Job { ticket, is_unhindered })
}

impl Job {
    pub fn wait_if_soon(self) {
        if self.is_unhindered {
            poll_for(BRIEFLY, || CLEANER.has_reached(self.ticket));
        }
    }
}

fn await_clear(null: Stream) -> gate::Turn {
    loop {
        let began = Instant::now();
        poll_for(PATIENCE, || !gate::any_is_closed());
        // A failure recurs in the job's own call.
        let _ = poll(|| Ok(null.may_be_asked())).and_then(|()| null.mark()?.wait());
        let turn = gate::take_turn();
        let pause = if began.elapsed() < PATIENCE { Duration::ZERO } else { PAUSE };
        if poll_for(pause, || !gate::any_is_closed()) {
            return turn;
        }
    }
}

pub(super) fn has_reached(ticket: Ticket) -> bool {
    CLEANER.has_reached(ticket)
}

pub(super) fn wait_for(ticket: Ticket) {
    CLEANER.wait_for(ticket);
}

/// Gives the jobs so far some time to end. False if there were none.
pub(super) fn catch_up(patience: Duration) -> bool {
    let ticket = CLEANER.last_ticket();
    let was_behind = !CLEANER.has_reached(ticket);
    poll_for(patience, || CLEANER.has_reached(ticket));
    was_behind
}
