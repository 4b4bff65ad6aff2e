//! The hardware that runs queues. One thread gives every queue of the process a short turn, again and again, so a
//! queue that waits or spins holds up no other.

mod aql;
mod dispatch;
mod sdma;

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::driver::{Driver, topology};
use crate::isa::{Core, Disassembler};
use crate::worker::{Job, Worker};

/// A doorbell is a plain write that wakes nobody, so idle queues are polled. The pause is an eighth of the time for
/// which they have been idle, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
/// As many as a process has doorbells.
const MOST_QUEUES: u32 = 1024;

/// Why the hardware stopped a queue.
#[derive(Clone, Copy)]
pub enum Fault {
    NotPresent(u64),
    ReadOnly(u64),
    /// One of amdkfd's exception codes for a queue.
    Exception(u32),
}

impl Fault {
    pub const ABORT: Self = Self::Exception(1);
    pub const TRAP: Self = Self::Exception(2);
    pub const ILLEGAL_INSTRUCTION: Self = Self::Exception(4);
    pub const OUTSIDE_APERTURES: Self = Self::Exception(6);
    const BAD_DIMENSIONS: Self = Self::Exception(16);
    const TOO_MUCH_LDS: Self = Self::Exception(17);
    const BAD_GROUP_SIZE: Self = Self::Exception(21);
}

pub type Outcome<T> = std::result::Result<T, Fault>;

/// Where a queue is, by its GPU's addresses.
#[derive(Clone, Copy)]
pub struct Ring {
    pub gpu: usize,
    pub base: u64,
    pub size: u64,
    pub write_pointer: u64,
    pub read_pointer: u64,
    /// Its header says how to report an exception.
    pub save_area: u64,
}

pub enum Kind {
    Aql,
    Sdma,
}

enum Processor {
    Aql(Box<aql::Queue>),
    Sdma(sdma::Queue),
}

struct Queue {
    ring: Ring,
    processor: Processor,
    paused: bool,
    faulted: bool,
}

type Queues = BTreeMap<u32, Queue>;

/// Its jobs run between two turns.
pub struct Engine(Worker<Queues>);

impl Engine {
    pub fn start() -> Result<Self> {
        Worker::start("amd-gpu", run).map(Self)
    }

    pub fn create(&self, ring: Ring, kind: Kind) -> Result<u32> {
        // On this thread, since a library's constructor holds the loader's lock and may wait for a kernel.
        Disassembler::get();
        self.0.run(move |queues| {
            let id = (0..MOST_QUEUES).find(|id| !queues.contains_key(id)).ok_or(Errno::NOMEM)?;
            let processor = match kind {
                Kind::Aql => Processor::Aql(Box::default()),
                Kind::Sdma => Processor::Sdma(sdma::Queue::default()),
            };
            queues.insert(id, Queue { ring, processor, paused: false, faulted: false });
            Ok(id)
        })
    }

    pub fn destroy(&self, id: u32) -> Result<()> {
        self.0.run(move |queues| queues.remove(&id).map(drop).ok_or(Errno::INVAL))
    }

    pub fn pause(&self, id: u32, paused: bool) -> Result<()> {
        self.0.run(move |queues| queues.get_mut(&id).map(|queue| queue.paused = paused).ok_or(Errno::FAULT))
    }

    /// Ends the current pause, since the host is about to wait.
    pub fn wake(&self) {
        self.0.wake();
    }
}

fn run(changes: Receiver<Job<Queues>>) {
    let (mut queues, mut core) = (Queues::new(), Core::default());
    let (mut last_work, mut pause) = (Instant::now(), Duration::MAX);
    loop {
        match changes.recv_timeout(pause) {
            Ok(change) => change(&mut queues),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        for change in changes.try_iter() {
            change(&mut queues);
        }
        pause = if queues.is_empty() {
            Duration::MAX
        } else if Driver::current().is_ok_and(|driver| take_turns(driver, &mut queues, &mut core)) {
            last_work = Instant::now();
            Duration::ZERO
        } else {
            (last_work.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
    }
}

/// Returns whether any queue got on.
fn take_turns(driver: &Driver, queues: &mut Queues, core: &mut Core) -> bool {
    let (mut worked, mut evicted) = (false, None);
    for queue in queues.values_mut().filter(|queue| !queue.paused && !queue.faulted) {
        let (ring, events) = (&queue.ring, &driver.events);
        let memory = driver.page_tables[ring.gpu].memory();
        let outcome = match &mut queue.processor {
            Processor::Aql(aql) => aql.turn(ring, &memory, events, core),
            Processor::Sdma(sdma) => sdma.turn(ring, &memory, events),
        };
        queue.faulted = outcome.is_err();
        match outcome {
            Ok(progress) => worked |= progress,
            Err(Fault::Exception(code)) => drop(aql::report(code, ring, &memory, events)),
            Err(fault @ (Fault::NotPresent(address) | Fault::ReadOnly(address))) => {
                events.memory_fault(ring.gpu, address, matches!(fault, Fault::ReadOnly(_)));
                evicted = Some(ring.gpu);
                break;
            }
        }
    }
    // After a page fault, amdkfd takes all of the process's queues off that GPU.
    for queue in queues.values_mut().filter(|queue| Some(queue.ring.gpu) == evicted) {
        queue.faulted = true;
    }
    worked
}

pub fn nanoseconds() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The GPU's steady clock.
pub fn counter() -> u64 {
    nanoseconds() / u64::from(1_000_000 / topology::COUNTER_KHZ)
}
