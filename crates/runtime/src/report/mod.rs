//! The answer to `hipshare ps`, which the server makes when it is asked and not before.
//!
//! It is read from the tables that the runtime has anyway, a little at a time, so it is not of one
//! instant. It makes no driver call. What has no table, such as a wait, posts a [`Notice`].

mod encoding;
mod format;
mod heaps;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use format::*;
use hipshare_ipc::{Service, inquiry};
use hipshare_os::fork::Generation;
use hipshare_os::sync::Mutex;
use slotmap::{DefaultKey, SlotMap};

use crate::Runtime;

/// How long a report waits for a lock that is held across driver calls.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_millis(100);
const MOST_ARGUMENTS: usize = 256;

type Describe = Arc<dyn Fn(&mut Report) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Reporter {
    service: OnceLock<Service>,
    notices: Mutex<SlotMap<DefaultKey, Describe>>,
}

/// A part of every report, until it is dropped.
#[must_use]
pub struct Notice(&'static Reporter, DefaultKey, Generation);

impl Drop for Notice {
    fn drop(&mut self) {
        if !self.2.is_inherited() {
            let describe = self.0.notices.lock().remove(self.1);
            drop(describe);
        }
    }
}

impl Runtime {
    /// Lets `hipshare ps` find this runtime, which is in the library that `api` names. If that fails, the
    /// program goes on unseen.
    pub fn answer_inquiries(&'static self, api: &'static str) {
        if let Ok(service) = inquiry::listen(self.backend.kind().name(), move || self.report(api).encode()) {
            self.reporter.service.get_or_init(|| service);
        }
    }

    /// Has `describe` add to each report. It runs on the server, and must not wait.
    pub fn post(&'static self, describe: impl Fn(&mut Report) + Send + Sync + 'static) -> Notice {
        Notice(&self.reporter, self.reporter.notices.lock().insert(Arc::new(describe)), Generation::current())
    }

    /// Says that this thread has been waiting `since` then. Call it only when about to sleep.
    #[cold]
    pub fn post_wait(&'static self, wait: Wait, since: Instant) -> Notice {
        let thread = Some(rustix::thread::gettid().as_raw_pid() as u32);
        self.post(move |report| {
            report.waits.push(Wait { thread, seconds: since.elapsed().as_secs_f64(), ..wait.clone() })
        })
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
        report.memory.virtual_memory = hipshare_os::sync::lock_within(&self.virtual_memory, LOCK_PATIENCE)
            .map(crate::memory::VirtualMemory::report);
        report.memory.graphs = self.report_graph_memory();
        let notices: Vec<_> = self.reporter.notices.lock().values().cloned().collect();
        notices.iter().for_each(|describe| describe(&mut report));
        report
    }
}
