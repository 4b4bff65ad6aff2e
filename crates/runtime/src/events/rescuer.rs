//! Frees streams that wait for a process that has died.
//!
//! A stream cannot be told to stop waiting, so a thread watches each wait on another process's record,
//! and raises the counter itself if the recorder dies. It is not the reclaimer, because some driver calls
//! hang while a stream is blocked and this thread must not be behind one. It runs only while there are
//! such waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use hipshare_ipc::{EventRecord, Outcome};
use hipshare_os::Context;

use super::Events;
use super::shared::{SharedEvent, recorder_died};
use crate::lock::{Mutex, MutexGuard, SHARED_EVENT};
use crate::streams::Stream;
use crate::{Result, report};

const INTERVAL: Duration = Duration::from_millis(50);
/// How many empty rounds the thread makes before it ends.
const LINGER: u32 = 20;
const STACK: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Rescuer(Mutex<SHARED_EVENT, Watch>);

#[derive(Default)]
struct Watch {
    waits: Vec<Wait>,
    /// How many waits are being queued, and will be added.
    arriving: usize,
    running: bool,
}

struct Wait {
    event: Arc<SharedEvent>,
    record: EventRecord,
    stream: &'static Stream,
    ticket: u64,
    since: Instant,
}

impl Watch {
    /// Takes out the chosen waits that have ended, and marks the streams of those that failed.
    fn review(&mut self, chosen: impl Fn(&Wait) -> bool) -> Vec<Wait> {
        let ended = |wait: &mut Wait| {
            let outcome = if chosen(wait) { wait.event.examine(wait.record) } else { return false };
            if outcome == Outcome::Failed {
                wait.stream.fail(wait.ticket);
            }
            let ended = !matches!(outcome, Outcome::Pending(_));
            wait.stream.open_waits.fetch_sub(ended.into(), AcqRel);
            ended
        };
        self.waits.extract_if(.., ended).collect()
    }
}

impl Events {
    /// Each stream's oldest wait for each process.
    pub(crate) fn report_waits(&self) -> Vec<report::Wait> {
        let mut oldest = BTreeMap::new();
        for wait in &self.rescuer.0.lock().waits {
            if let Some(recorder) = wait.event.recorder(wait.record) {
                oldest.entry((wait.stream.index, recorder)).or_insert(wait.since);
            }
        }
        let waits = oldest.into_iter().map(|((stream, recorder), since)| report::Wait {
            kind: report::WaitKind::Event,
            stream: Some(stream),
            on: vec![recorder],
            seconds: since.elapsed().as_secs_f64(),
            ..Default::default()
        });
        waits.collect()
    }

    /// Runs `queue_wait`, which gives a ticket, and watches over the wait that it queues.
    pub(super) fn watch_wait(
        &'static self,
        event: &Arc<SharedEvent>,
        record: EventRecord,
        stream: &'static Stream,
        queue_wait: impl FnOnce() -> Result<u64>,
    ) -> Result<()> {
        let mut watch = self.rescuer.0.lock();
        if !watch.running {
            hipshare_os::thread::spawn("hipshare-rescuer", STACK, || self.rescue()).to("start a thread")?;
            watch.running = true;
        }
        watch.arriving += 1;
        stream.open_waits.fetch_add(1, AcqRel);
        let queued = MutexGuard::unlocked(&mut watch, queue_wait);
        watch.arriving -= 1;
        let ticket = queued.inspect_err(|_| _ = stream.open_waits.fetch_sub(1, AcqRel))?;
        watch.waits.push(Wait { event: event.clone(), record, stream, ticket, since: Instant::now() });
        Ok(())
    }

    fn rescue(&self) {
        let mut empty_rounds = 0;
        loop {
            std::thread::sleep(INTERVAL);
            let mut watch = self.rescuer.0.lock();
            empty_rounds = if watch.waits.is_empty() && watch.arriving == 0 { empty_rounds + 1 } else { 0 };
            if empty_rounds == LINGER {
                watch.running = false;
                return;
            }
            let ended = watch.review(|_| true);
            drop(watch);
            // Dropping the last reference to an event may call the driver, so the reclaimer does it.
            let last: Vec<_> = ended.into_iter().filter_map(|wait| Arc::into_inner(wait.event)).collect();
            if !last.is_empty() {
                self.memory.drop_later(last);
            }
        }
    }

    /// Reports, once, that a process for which `stream` waited has died.
    #[inline]
    pub(crate) fn take_failure(&self, stream: &Stream) -> Result<()> {
        if stream.open_waits.load(Acquire) > 0 {
            let ended = self.rescuer.0.lock().review(|wait| wait.stream.index == stream.index);
            drop(ended);
        }
        if stream.take_failure() { Err(recorder_died()) } else { Ok(()) }
    }
}
