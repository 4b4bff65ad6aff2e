//! Keeps an unloaded module until the work that was queued before is done. Nothing shows which work uses it: a
//! copy or any kernel may have the address of one of its variables.

use crate::lock::{LEAF, Mutex};
use crate::reclaimer::{Chore, Reclaimer};
use crate::streams::Streams;

/// The milliseconds between two looks at that work.
const INTERVAL: u64 = 10;

/// The ticket of each stream that had work.
pub(super) struct QueuedWork(Vec<(u32, u64)>);

impl QueuedWork {
    pub(super) fn now(streams: &Streams) -> Self {
        Self(streams.active().filter_map(|stream| Some((stream.index, stream.unfinished()?))).collect())
    }

    pub(super) fn tickets(&self) -> &[(u32, u64)] {
        &self.0
    }

    pub(super) fn is_done(&self, streams: &Streams) -> bool {
        // Each stream is polled, since a busy one shows its progress only at the next look.
        self.0.iter().for_each(|&(index, _)| streams.at(index).poll());
        self.0.iter().all(|&(index, ticket)| streams.at(index).done() >= ticket)
    }
}

pub(crate) struct Unloading {
    streams: &'static Streams,
    reclaimer: &'static Reclaimer,
    chore: Chore,
    waiting: Mutex<LEAF, Vec<(QueuedWork, Box<dyn Send>)>>,
}

impl Unloading {
    pub(crate) fn new(streams: &'static Streams, reclaimer: &'static Reclaimer) -> &'static Self {
        let unloading = Self { streams, reclaimer, chore: Chore::default(), waiting: Mutex::default() };
        let unloading: &'static Self = Box::leak(Box::new(unloading));
        reclaimer.add(&unloading.chore, || {
            let waiting = std::mem::take(&mut *unloading.waiting.lock());
            unloading
                .keep(waiting.into_iter().filter(|(work, _)| !work.is_done(unloading.streams)).collect());
        });
        unloading
    }

    /// This asks the device nothing, and so disturbs no capture.
    pub(super) fn drop_after_queued_work(&'static self, module: Box<dyn Send>) {
        let work = QueuedWork::now(self.streams);
        if !work.0.is_empty() {
            self.keep(vec![(work, module)]);
        }
    }

    fn keep(&'static self, modules: Vec<(QueuedWork, Box<dyn Send>)>) {
        if !modules.is_empty() {
            self.waiting.lock().extend(modules);
            if self.chore.ask(INTERVAL) {
                self.reclaimer.wake(&self.chore);
            }
        }
    }
}
