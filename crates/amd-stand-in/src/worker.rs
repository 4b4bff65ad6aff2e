//! A thread of the stand-in's, to which others give jobs.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{mem, process, thread};

use rustix::io::{Errno, Result};

pub type Job<State> = Box<dyn FnOnce(&mut State) + Send>;

pub struct Worker<State>(Sender<Job<State>>);

impl<State: 'static> Worker<State> {
    /// The thread takes none of the program's signals. `serve` runs the jobs, and returns when the worker is dropped.
    pub fn start(name: &str, serve: fn(Receiver<Job<State>>)) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let body =
            move || catch_unwind(AssertUnwindSafe(|| serve(jobs))).unwrap_or_else(|_| process::abort());
        // SAFETY: a set is plain bits, and sigfillset writes only to it.
        let all = unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            all
        };
        let before = block_signals(all);
        let started = thread::Builder::new().name(name.into()).spawn(body);
        block_signals(before);
        started.map(|_| Self(sender)).map_err(|_| Errno::NOMEM)
    }

    /// Runs a job there, and waits for it.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut State) -> T + Send + 'static) -> T {
        // A channel for each type of answer would make the build far longer.
        let (answer, answered) = mpsc::sync_channel::<Box<dyn Any + Send>>(1);
        let _ = self.0.send(Box::new(move |state| drop(answer.send(Box::new(job(state))))));
        *answered
            .recv()
            .ok()
            .and_then(|answer| answer.downcast().ok())
            .expect("the thread outlives its worker")
    }

    pub fn wake(&self) {
        let _ = self.0.send(Box::new(|_| ()));
    }
}

/// Returns those that were blocked before.
fn block_signals(signals: libc::sigset_t) -> libc::sigset_t {
    let mut before = signals;
    // SAFETY: both sets are ours.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signals, &mut before) };
    before
}
