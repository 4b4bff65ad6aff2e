//! The answer to `hipshare ps`, which the keeper makes when it is asked and not before.
//!
//! It is read from the tables that the runtime has anyway, a little at a time, so it is not of one
//! instant. It makes no driver call. What has no table, such as a wait, posts a [`Notice`].

mod encoding;
mod format;
mod heaps;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use format::*;
use hipshare_ipc::inquiry::Window;
use parking_lot::Mutex;
use slotmap::{DefaultKey, SlotMap};

use crate::Runtime;

/// How long a report waits for a lock that is held across driver calls.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_millis(100);
const MOST_ARGUMENTS: usize = 256;

type Describe = Arc<dyn Fn(&mut Report) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Reporter {
    /// The library's name, and the socket, which only the keeper locks.
    window: OnceLock<(&'static str, Mutex<Window>)>,
    notices: Mutex<SlotMap<DefaultKey, Describe>>,
}

/// A part of every report, until it is dropped.
#[must_use]
pub struct Notice(&'static Reporter, DefaultKey);

impl Drop for Notice {
    fn drop(&mut self) {
        if !hipshare_os::fork::in_child() {
            let describe = self.0.notices.lock().remove(self.1);
            drop(describe);
        }
    }
}

impl Runtime {
    /// Lets `hipshare ps` find this runtime, which is in the library that `api` names. If that fails, the
    /// program goes on unseen.
    pub fn answer_inquiries(&'static self, api: &'static str) {
        let Ok(window) = Window::open(self.backend.kind().name()) else { return };
        let Ok(keeper) = self.memory().idle_keeper() else { return };
        let (_, window) = self.reporter.window.get_or_init(|| (api, Mutex::new(window)));
        let _ = keeper.watch_inquiries(&*window.lock());
    }

    /// Has `describe` add to each report. It runs on the keeper, and must not wait.
    pub fn post(&'static self, describe: impl Fn(&mut Report) + Send + Sync + 'static) -> Notice {
        Notice(&self.reporter, self.reporter.notices.lock().insert(Arc::new(describe)))
    }

    /// Says that this thread has been waiting `since` then. Call it only when about to sleep.
    #[cold]
    pub fn post_wait(&'static self, wait: Wait, since: Instant) -> Notice {
        let thread = Some(rustix::thread::gettid().as_raw_pid() as u32);
        self.post(move |report| {
            report.waits.push(Wait { thread, seconds: since.elapsed().as_secs_f64(), ..wait.clone() })
        })
    }

    /// The keeper's turn at the socket. True if it needs another.
    pub(crate) fn serve_inquiries(&'static self) -> bool {
        let (Some((api, window)), Some(keeper)) = (self.reporter.window.get(), self.keeper.get()) else {
            return false;
        };
        let answer = || self.report(api).encode();
        window.lock().serve(|asker| keeper.watch_inquiries(asker).is_ok(), answer)
    }

    fn report(&'static self, api: &str) -> Report {
        let command =
            std::env::args_os().take(MOST_ARGUMENTS).map(|word| word.to_string_lossy().into_owned());
        let used = (0..self.device_count()).filter(|&index| self.is_in_use(index));
        let device = |index| {
            let info = self.info(index);
            Device { index, name: info.name.clone(), uuid: info.uuid.to_string() }
        };
        let mut report = Report {
            version: VERSION,
            api: api.into(),
            command: command.collect(),
            devices: used.map(device).collect(),
            waits: self.rescuer.waits(),
            ..Report::default()
        };
        self.report_heaps(&mut report);
        self.report_imports(&mut report);
        self.report_host_memory(&mut report.memory);
        report.memory.virtual_memory =
            self.virtual_memory.try_lock_for(LOCK_PATIENCE).map(crate::memory::VirtualMemory::report);
        report.memory.graphs = self.report_graph_memory();
        let notices: Vec<_> = self.reporter.notices.lock().values().cloned().collect();
        notices.iter().for_each(|describe| describe(&mut report));
        report
    }
}
