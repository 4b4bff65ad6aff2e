//! Starts the workers, and stops and kills them.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use hipshare_ipc::{Deadline, Name};
use rustix::io::Errno;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::board::{self, Tally, WORKERS, board};
use super::worker::one_in;
use super::{frames, letters};
use crate::names::{address_of, fill_backlog};
use crate::rig::Peer;

/// How long a trap stays set, and the longest stop.
const MOMENT: Duration = Duration::from_millis(30);

pub struct Run<'a> {
    pub seed: u64,
    pub kills: u64,
    pub patience: Duration,
    pub sabotage: &'a str,
}

/// Fails with a verdict.
type Outcome<T = ()> = Result<T, String>;

struct Supervisor<'a> {
    board_file: &'a Path,
    workers: [Option<Peer>; WORKERS],
    lives: u64,
}

impl Run<'_> {
    /// What went wrong first, if anything did.
    pub fn verdict(&self) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        board::open(file.path());
        board().patience_in_seconds.store(self.patience.as_secs(), SeqCst);
        board().sabotage.set(self.sabotage.as_bytes());
        fastrand::seed(self.seed);
        set_child_subreaper(Some(getpid())).unwrap();
        Supervisor { board_file: file.path(), workers: Default::default(), lives: 0 }.run(self.kills).err()
    }
}

/// Waits until `is_done`, unless a worker gives a verdict.
fn until(verdict: &str, mut is_done: impl FnMut() -> Outcome<bool>) -> Outcome {
    let began = Instant::now();
    loop {
        let is_done = is_done();
        if let Some(verdict) = board().verdict() {
            return Err(verdict);
        }
        if is_done? {
            return Ok(());
        }
        if began.elapsed() > 2 * board().patience() {
            return Err(verdict.into());
        }
        sleep(Duration::from_millis(1));
    }
}

fn set_trap(place: usize, kills: bool) -> bool {
    let keys =
        Vec::from_iter(board().fail_points.iter().map(|it| it.key.load(SeqCst)).filter(|&key| key != 0));
    board().places[place].trap_kills.store(kills, SeqCst);
    fastrand::choice(keys).inspect(|&key| board().places[place].trap.store(key, SeqCst)).is_some()
}

impl Supervisor<'_> {
    fn run(mut self, kills: u64) -> Outcome {
        self.start(0);
        self.await_steps(0)?;
        // The anchor compares its resources after the first tenth with those at the end.
        for goal in [kills / 10, kills] {
            while Tally::Kills.count() < goal {
                self.round()?;
            }
            for place in 1..WORKERS {
                self.kill(place)?;
            }
            let anchor = &board().places[0];
            anchor.must_finish.store(true, SeqCst);
            until("hang: the anchor does not settle", || {
                Ok(!self.has_ended(0)? && !anchor.must_finish.load(SeqCst))
            })?;
        }
        drop(self);
        until("leak: a process is left", || Ok(matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD))))
    }

    fn worker(&mut self, place: usize) -> &mut Peer {
        self.workers[place].as_mut().unwrap()
    }

    fn start(&mut self, place: usize) {
        let own = &board().places[place];
        self.lives += 1;
        own.life.store(self.lives, SeqCst);
        own.steps.iter().chain([&own.trap]).for_each(|word| word.store(0, SeqCst));
        own.must_finish.store(false, SeqCst);
        if place != 0 && one_in(4) {
            set_trap(place, true);
        }
        let (number, seed) = (place.to_string(), fastrand::u64(..).to_string());
        let file = self.board_file.to_str().unwrap();
        let variables = [("CHAOS_BOARD", file), ("CHAOS_PLACE", &number), ("CHAOS_SEED", &seed)];
        self.workers[place] = Some(Peer::start_with("worker", &variables));
    }

    /// Whether the place is empty. If its worker has just ended, this takes note.
    fn has_ended(&mut self, place: usize) -> Outcome<bool> {
        let own = &board().places[place];
        if let Some(mut worker) = self.workers[place].take_if(|worker| worker.has_ended()) {
            match worker.wait() {
                _ if board().is_killed(own.life.load(SeqCst)).load(SeqCst) => Tally::Kills.add(),
                status if status.success() && place != 0 => Tally::Exits.add(),
                status => return Err(board().verdict().unwrap_or(format!("crash: {status}"))),
            }
            own.life.store(0, SeqCst);
            own.is_sending.store(false, SeqCst);
            letters::recover(place);
        }
        Ok(self.workers[place].is_none())
    }

    /// Waits until each of a worker's threads has finished a step, so that no kill hides a hang.
    fn await_steps(&mut self, place: usize) -> Outcome {
        let steps = || board().places[place].steps.each_ref().map(|steps| steps.load(SeqCst));
        let before = steps();
        until("hang: a thread makes no step", || {
            Ok(self.has_ended(place)? || steps().iter().zip(before).all(|(&now, before)| now > before))
        })
    }

    fn kill(&mut self, place: usize) -> Outcome {
        if !self.has_ended(place)? {
            board().is_killed(board().places[place].life.load(SeqCst)).store(true, SeqCst);
            self.worker(place).kill();
        }
        self.has_ended(place).map(drop)
    }

    /// Takes away a worker's trap. False if that has been sprung, and the worker has gone.
    fn disarm(&mut self, place: usize) -> Outcome<bool> {
        board().places[place].trap.store(0, SeqCst);
        Ok(!self.has_ended(place)?)
    }

    /// Does something to one worker, often while another is stopped.
    fn round(&mut self) -> Outcome {
        for place in 1..WORKERS {
            if self.has_ended(place)? {
                self.start(place);
            }
        }
        let has_begun = |place: &usize| board().places[*place].steps[0].load(SeqCst) > 0 || one_in(50);
        let Some(victim) = fastrand::choice(Vec::from_iter((1..WORKERS).filter(has_begun))) else {
            return self.await_steps(0);
        };
        let bystander = (victim + fastrand::usize(1..WORKERS)) % WORKERS;
        self.await_steps(victim)?;
        let is_stopped = one_in(2) && self.disarm(bystander)? && self.worker(bystander).try_stop();
        if is_stopped {
            Tally::Stops.add();
            try_to_take_name(bystander)?;
            sleep(MOMENT.mul_f64(fastrand::f64()));
        }
        let leaves = self.disarm(victim)? && self.strike(victim)?;
        if is_stopped {
            sleep(MOMENT.mul_f64(fastrand::f64()));
            self.worker(bystander).resume();
        }
        until("hang: a worker does not exit", || Ok(!leaves || self.has_ended(victim)?))
    }

    /// True if the worker has been told to exit.
    fn strike(&mut self, place: usize) -> Outcome<bool> {
        let own = &board().places[place];
        match fastrand::u32(..8) {
            0 => own.must_finish.store(true, SeqCst),
            kind @ 1..=4 if set_trap(place, kind != 1) => {
                let began = Instant::now();
                until("", || Ok(own.trap.load(SeqCst) == 0 || began.elapsed() > MOMENT))?;
                let is_sprung = own.trap.swap(0, SeqCst) == 0;
                if is_sprung && kind == 1 && self.worker(place).await_stop() {
                    Tally::Stops.add();
                    sleep(MOMENT);
                    self.worker(place).resume();
                } else {
                    self.kill(place)?;
                }
            }
            _ => self.kill(place)?,
        }
        Ok(own.must_finish.load(SeqCst))
    }
}

/// A stopped sender keeps its channel's name, even when its socket takes no more connections.
fn try_to_take_name(place: usize) -> Outcome {
    let (own, name) = (&board().places[place], Name::new('c', &frames::name_at(place)));
    if own.is_sending.load(SeqCst) && one_in(4) && fill_backlog(&address_of(&name)) {
        let claim = name
            .claim(Deadline::after(board().patience()), MOMENT)
            .map_err(|error| format!("hang: {error}"))?;
        if claim.is_some() {
            return Err("two owners: a stopped sender's name was taken".into());
        }
    }
    Ok(())
}
