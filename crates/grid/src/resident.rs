//! Runs a cooperative launch, all of whose blocks are resident at once.
//!
//! Each block has a scheduler of its own, and stays on one host thread. When it waits for other blocks, at the
//! grid's barrier or in a loop, it is *parked* and that thread runs its next block. One thread can run them all,
//! so no launch depends on a worker being free.

use std::time::Duration;

use crate::division::Division;
use crate::pool::{self, Sharing};
use crate::runner::{self, Scheduler};
use crate::team::{Barrier, Cooperation, Wait};
use crate::{Fault, FaultKind, Job, hooks, shared};

/// How long a launch's shares are left for workers to come and take.
const WORKERS_DUE: Duration = Duration::from_millis(2);
/// Blocks take turns with all of their host thread's `__shared__` variables, which include earlier kernels'. A
/// thread that has more bytes of them than this hands its share to a new one.
const MOST_INHERITED: usize = 64 << 10;

/// Returns when all blocks have ended, or the job has a fault.
pub fn run(job: &Job, cooperation: &Cooperation) {
    let fail = |fault| {
        let _ = job.fault.set(fault);
        cooperation.team.fail();
    };
    let host = || {
        hooks::around_blocks(&job.launch, &mut || {
            let _division = job.kernel.compiled.is_none().then(Division::allow_zero);
            Host { job, cooperation, residents: Vec::new(), latest: 0 }.run().unwrap_or_else(fail);
        });
    };
    let on_new_threads = |count| {
        pool::on_new_threads(count, &host, |error| {
            fail(Fault::resources(job.kernel, &format!("no thread for a block ({error}); see `ulimit -u`")));
        });
    };
    if job.kernel.needs_own_threads() {
        return on_new_threads(cooperation.shares);
    }
    pool::share(cooperation.shares, Sharing { alone: job.plain, in_order: true }, &|_| {
        if cooperation.has_shares() {
            if shared::placed_bytes() > MOST_INHERITED { on_new_threads(1) } else { host() }
        }
        job.fault.get().is_none()
    });
}

struct Resident {
    number: u64,
    /// From its start to its end.
    scheduler: Option<Box<Scheduler>>,
    has_ended: bool,
    /// Its `__shared__` memory, while another block has the thread's.
    shared: Vec<u8>,
}

impl Resident {
    fn wait(&self) -> Option<&Wait> {
        self.scheduler.as_ref()?.attendance.wait.as_ref()
    }
}

/// One host thread's part in a launch.
struct Host<'a> {
    job: &'a Job,
    cooperation: &'a Cooperation,
    residents: Vec<Resident>,
    /// The one that ran last.
    latest: usize,
}

impl Host<'_> {
    fn run(mut self) -> Result<(), Fault> {
        let (cooperation @ Cooperation { team, barrier, .. }, job) = (self.cooperation, self.job);
        self.take_share();
        loop {
            // They are counted together, or the cores would spend their time on the counter.
            let mut arrivals = 0;
            for index in 0..self.residents.len() {
                if job.fault.get().is_none() && self.can_run(&self.residents[index]) {
                    arrivals += self.give_turn(index)?;
                }
            }
            team.arrive(barrier, arrivals);
            if self.residents.iter().all(|resident| resident.has_ended) {
                return Ok(());
            }

            let is_left_to_us = cooperation.has_shares() && !job.kernel.needs_own_threads();
            if is_left_to_us && (job.plain || cooperation.began.elapsed() >= WORKERS_DUE) {
                self.take_share();
            } else if self.residents.iter().any(|it| !it.has_ended && it.wait().is_none()) {
                std::thread::yield_now();
            } else {
                let limit = if is_left_to_us { WORKERS_DUE } else { Duration::MAX };
                team.wait(limit, || {
                    self.residents.iter().any(|it| self.can_run(it)) || self.fault().is_some()
                });
            }
            self.fault().map_or(Ok(()), Err)?;
        }
    }

    fn take_share(&mut self) {
        let new = |number| Resident { number, scheduler: None, has_ended: false, shared: Vec::new() };
        self.residents.extend(self.cooperation.take_share().map(new));
    }

    fn barrier(&self, wait: &Wait) -> &Barrier {
        if wait.is_across { &self.cooperation.team.barrier } else { &self.cooperation.barrier }
    }

    fn can_run(&self, resident: &Resident) -> bool {
        !resident.has_ended && resident.wait().is_none_or(|wait| self.barrier(wait).is_open(wait.turn))
    }

    /// Runs a block until it is parked or has ended. Returns how often it has arrived at the grid's barrier meanwhile.
    fn give_turn(&mut self, index: usize) -> Result<u64, Fault> {
        let (Cooperation { team, barrier, .. }, job) = (self.cooperation, self.job);
        let latest = std::mem::replace(&mut self.latest, index);
        if latest != index {
            // Vectors have their dynamic memory with their scheduler.
            let dynamic = if job.variant.is_none() { job.launch.dynamic_shared } else { 0 };
            if !self.residents[latest].has_ended {
                shared::save(dynamic, &mut self.residents[latest].shared);
            }
            shared::restore(dynamic, &self.residents[index].shared);
        }
        let resident = &mut self.residents[index];
        let mut scheduler = resident.scheduler.take().map_or_else(|| runner::prepare(job), Ok)?;
        let before = scheduler.attendance.arrived;
        scheduler.attendance.wait = None;
        let scheduler = runner::run_on(scheduler, job, resident.number..resident.number + 1);
        let (arrived, met) = (scheduler.attendance.arrived, scheduler.attendance.met);
        if scheduler.is_parked() {
            resident.scheduler = Some(scheduler);
        } else {
            runner::finish(scheduler, job)?;
            resident.has_ended = true;
            team.leave(barrier, arrived);
            if resident.number == 0 {
                team.leave(&team.barrier, met);
            }
        }
        Ok(arrived - before)
    }

    /// Why the blocks that are parked cannot go on, if so.
    fn fault(&self) -> Option<Fault> {
        let name = || self.job.kernel.name();
        if self.cooperation.team.has_failed() {
            let message = format!("kernel {} was stopped, since its launch failed on another device", name());
            return Some(Fault { kind: FaultKind::Stopped, message });
        }
        let mut waits = self.residents.iter().filter_map(|it| Some((it.number, it.wait()?)));
        let (number, wait) = waits.find(|(_, wait)| self.barrier(wait).never_opens(wait.turn))?;
        let (place, member) = (wait.place.place(), if wait.is_across { "grid" } else { "block" });
        let message = format!(
            "divergent barrier in kernel {}: block {number} waits at {place}, but another {member} has returned; \
             every {member} must reach the barrier",
            name()
        );
        Some(Fault { kind: FaultKind::Divergence, message })
    }
}
