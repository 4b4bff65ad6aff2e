//! Many items, with producers and workers killed along the way. `SOAK_ITEMS=1000000` gives the full length.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use hipshare::{Backend, Item, Message, Pool, Queue, QueueOptions, Tensor};
use hipshare_os::Mapping;

use crate::resources::Resources;
use crate::rig::*;

/// A ticket's word has these bits.
const PUT: u64 = 1;
const DONE: u64 = 2;
/// The words before those of the tickets.
const COUNTERS: usize = 4;

/// What the processes share, apart from the queue.
struct Tickets(Mapping);

impl Tickets {
    fn open(path: &str) -> Self {
        let file = fs::File::options().read(true).write(true).open(path).unwrap();
        file.set_len(1 << 30).unwrap();
        Self(Mapping::shared(&file, 1 << 30).unwrap())
    }

    /// How many tickets have been drawn, put, and taken again; and whether to stop.
    fn counters(&self) -> &[AtomicU64; COUNTERS] {
        self.0.words().first_chunk().unwrap()
    }

    /// Each word has the bits of 32, so that they add little to a process's memory.
    fn mark(&self, ticket: u64, bit: u64) {
        self.0.words()[COUNTERS + ticket as usize / 32].fetch_or(bit << (ticket % 32 * 2), SeqCst);
    }

    fn marks(&self, ticket: u64) -> u64 {
        self.0.words()[COUNTERS + ticket as usize / 32].load(SeqCst) >> (ticket % 32 * 2) & 3
    }
}

fn open() -> Queue {
    Queue::open(&name(), QueueOptions::default().capacity(32).max_attempts(1000), LONG).unwrap()
}

fn produce(queue: &Queue, pool: &Pool, tickets: &Tickets) {
    let [drawn, put, ..] = tickets.counters();
    let ticket = drawn.fetch_add(1, SeqCst);
    let tensors = [4096, 100].map(|size| filled(pool, size, (ticket + size as u64) as u8));
    let echoes = vec![ticket; if ticket.is_multiple_of(100) { 1000 } else { 2 }];
    queue.put(&Message::new(&(tensors, echoes)).unwrap(), LONG).unwrap();
    tickets.mark(ticket, PUT);
    put.fetch_add(1, SeqCst);
}

fn take(queue: &Queue) -> Option<Item> {
    match queue.get(SHORT) {
        Err(error) if error.kind() == hipshare::ErrorKind::Timeout => None,
        item => Some(item.unwrap()),
    }
}

fn work(item: Option<Item>, tickets: &Tickets) {
    let Some(item) = item else { return };
    let (tensors, echoes): ([Tensor; 2], Vec<u64>) = item.message().read().unwrap();
    let ticket = echoes[0];
    assert!(echoes.iter().all(|&echo| echo == ticket));
    tensors.iter().for_each(|tensor| assert_all(tensor, (ticket + tensor.shape()[0] as u64) as u8));
    tickets.counters()[2].fetch_add((item.attempts() > 1).into(), SeqCst);
    tickets.mark(ticket, DONE);
    item.done().unwrap();
}

fn repeat_until(must_stop: &AtomicU64, step: impl Fn()) {
    while must_stop.load(SeqCst) == 0 {
        step();
    }
}

/// The resources of this process, once it has let go of the dead.
fn settled(pool: &Pool) -> Resources {
    thread::sleep(Duration::from_secs(1));
    eventually_empty(pool);
    Resources::of(pool)
}

#[test]
fn no_item_is_torn_or_lost() {
    for (victim, produces) in [("producer", true), ("worker", false)] {
        role(victim, |line| {
            let (pool, queue, tickets) = (pool(), open(), Tickets::open(&env::var("SOAK_TICKETS").unwrap()));
            // A worker takes its next item before it finishes the last, so each kill finds it with one.
            let mut last = (!produces).then(|| queue.get(LONG).unwrap());
            line.say("");
            loop {
                if produces {
                    produce(&queue, &pool, &tickets);
                } else if let Some(next) = take(&queue) {
                    work(last.replace(next), &tickets);
                }
            }
        });
    }
    alone(&[], || {
        let on_cpu = device().backend() == Backend::Cpu;
        let items: u64 =
            env::var("SOAK_ITEMS").map_or(if on_cpu { 5000 } else { 1000 }, |it| it.parse().unwrap());
        let file = tempfile::NamedTempFile::new().unwrap();
        let (path, began) = (file.path().to_str().unwrap(), Instant::now());
        let (pool, queue, tickets) = (pool(), open(), Tickets::open(path));
        let [drawn, put, taken_again, must_stop] = tickets.counters();
        let roles = ["producer", "worker", "producer", "worker"];
        let start = |role| Peer::start_with(role, &[("SOAK_TICKETS", path)]);
        let (mut kills, mut has_failed) = (0, false);
        // This process produces and works too, and is the one whose resources are compared.
        let [early, late] = [items / 4, items].map(|goal| {
            must_stop.store(0, SeqCst);
            thread::scope(|scope| {
                scope.spawn(|| repeat_until(must_stop, || produce(&queue, &pool, &tickets)));
                scope.spawn(|| repeat_until(must_stop, || work(take(&queue), &tickets)));
                let (mut victims, least_kills) = (roles.map(start), kills + 4);
                while put.load(SeqCst) < goal || kills < least_kills {
                    let place = kills % roles.len();
                    let victim = &mut victims[place];
                    eventually("a victim starts", || victim.line.has_said(1));
                    thread::sleep(Duration::from_millis(fastrand::u64(..20)));
                    has_failed |= victim.has_ended();
                    (*victim, kills) = (start(roles[place]), kills + 1);
                }
                drop(victims);
                must_stop.store(1, SeqCst);
                // There may be a put that waits for room.
                work(take(&queue), &tickets);
            });
            while queue.join(Duration::ZERO).is_err() {
                work(take(&queue), &tickets);
            }
            settled(&pool)
        });
        eprintln!("{put:?} items, {kills} kills, {taken_again:?} taken again, {:?}", began.elapsed());
        eprintln!("{early}, and then {late}");
        assert!(!has_failed, "a process failed before it was killed");
        assert!(taken_again.load(SeqCst) > 0);
        assert_eq!((0..drawn.load(SeqCst)).find(|&ticket| tickets.marks(ticket) == PUT), None);
        assert!(late.is_flat_since(early) && queue.depth().unwrap() == Default::default());
    });
}
