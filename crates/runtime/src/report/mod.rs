//! The answer to `hipshare ps`, which the server makes when it is asked and not before.
//!
//! It is read from the tables that the runtime has anyway, a little at a time, so it is not of one
//! instant. It makes no driver call. What has no table, such as a wait, posts a [`Notice`].

mod encoding;
mod format;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use format::*;
use hipshare_ipc::{Service, inquiry};
use hipshare_os::fork::Generation;
use slotmap::{DefaultKey, SlotMap};

use crate::lock::{LEAF, Mutex};

/// How long a report waits for a lock that is held across driver calls.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_millis(100);
const MOST_ARGUMENTS: usize = 256;

type Describe = Arc<dyn Fn(&mut Report) + Send + Sync>;

/// What answers, and the notices that are up.
#[derive(Default)]
pub struct Reporter {
    service: OnceLock<Service>,
    notices: Mutex<LEAF, SlotMap<DefaultKey, Describe>>,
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

impl Reporter {
    /// Answers with what `read_tables` gives, and the notices. If it cannot listen, the program goes on unseen.
    pub(crate) fn listen(
        &'static self,
        (backend, api): (&'static str, &'static str),
        read_tables: impl Fn(&mut Report) + Send + Sync + 'static,
    ) {
        let answer = move || {
            let command =
                std::env::args_os().take(MOST_ARGUMENTS).map(|word| word.to_string_lossy().into_owned());
            let mut report =
                Report { version: VERSION, api: api.into(), command: command.collect(), ..Report::default() };
            read_tables(&mut report);
            let notices: Vec<_> = self.notices.lock().values().cloned().collect();
            notices.iter().for_each(|describe| describe(&mut report));
            report.encode()
        };
        if let Ok(service) = inquiry::listen(backend, answer) {
            self.service.get_or_init(|| service);
        }
    }

    /// Has `describe` add to each report. It runs on the server, and must not wait.
    pub fn post(&'static self, describe: impl Fn(&mut Report) + Send + Sync + 'static) -> Notice {
        Notice(self, self.notices.lock().insert(Arc::new(describe)), Generation::current())
    }

    /// Says that this thread has been waiting `since` then. Call it only when about to sleep.
    #[cold]
    pub fn post_wait(&'static self, wait: Wait, since: Instant) -> Notice {
        let thread = Some(rustix::thread::gettid().as_raw_pid() as u32);
        self.post(move |report| {
            report.waits.push(Wait { thread, seconds: since.elapsed().as_secs_f64(), ..wait.clone() })
        })
    }
}
