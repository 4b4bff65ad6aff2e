//! The queue: each worker puts items in it and takes them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::thread;
use std::time::Duration;

use hipshare::ErrorKind::Timeout;
use hipshare::{Item, Queue, QueueOptions};

use super::board::{Tally, board};
use super::parcel::Parcel;
use super::worker::{Worker, expect, one_in};
use crate::rig::name;

const CAPACITY: usize = 12;
const MOMENT: Duration = Duration::from_millis(2);

#[repr(C)]
pub struct Items {
    tickets: AtomicU64,
    /// By ticket. They are small, since they count as the anchor's memory.
    records: [Record; 1 << 20],
}

#[repr(C)]
struct Record {
    /// Its producer's life, once `put` has returned.
    put_by: AtomicU16,
    /// The life of the worker that has it.
    taken_by: AtomicU16,
    is_worked_on: AtomicBool,
    /// Whether a call of `done` has returned.
    is_done: AtomicBool,
}

fn record(ticket: u64) -> &'static Record {
    &board().items.records[ticket as usize]
}

pub fn open() -> Queue {
    let options = QueueOptions::default().capacity(CAPACITY).max_attempts(4);
    expect(Queue::open(&name(), options, board().patience()), "lost name")
}

pub fn step(worker: &Worker) {
    if one_in(2) {
        put(worker);
    } else {
        take(worker, if one_in(20) { worker.queue.get_set_aside(MOMENT) } else { worker.queue.get(MOMENT) });
    }
}

fn put(worker: &Worker) {
    let ticket = board().items.tickets.fetch_add(1, SeqCst);
    match worker.queue.put(&Parcel::pack(worker, ticket, None), MOMENT) {
        Err(error) if error.kind() == Timeout => {}
        outcome => {
            expect(outcome, "failed put");
            record(ticket).put_by.store(worker.life as u16, SeqCst);
        }
    }
}

/// False if there was no item.
fn take(worker: &Worker, outcome: hipshare::Result<Item>) -> bool {
    let item = match outcome {
        Err(error) if error.kind() == Timeout => return false,
        outcome => expect(outcome, "lost item"),
    };
    let record = record(Parcel::unpack(worker, item.message()));
    let earlier = record.taken_by.swap(worker.life as u16, SeqCst);
    assert!(
        earlier == 0 || board().is_killed(earlier.into()).load(SeqCst),
        "two workers: {earlier} has {item:?} too"
    );
    assert!(!record.is_done.load(SeqCst), "two workers: {item:?} has been done");
    assert!(earlier == 0 || item.attempts() > 1, "wrong count: {item:?} has had a worker");
    if earlier != 0 {
        Tally::ItemsOfDeadWorkers.add();
    }
    if board().is_killed(record.put_by.load(SeqCst).into()).load(SeqCst) {
        Tally::ItemsOfDeadProducers.add();
    }
    thread::sleep(MOMENT.mul_f64(fastrand::f64()));
    record.taken_by.store(0, SeqCst);
    if !one_in(20) {
        record.is_worked_on.store(true, SeqCst);
        expect(item.done(), "failed item");
        record.is_done.store(true, SeqCst);
    }
    true
}

/// For the anchor, once it is alone.
pub fn finish_all(worker: &Worker) {
    let queue = &worker.queue;
    while take(worker, queue.get(Duration::ZERO)) || take(worker, queue.get_set_aside(Duration::ZERO)) {}
    for ticket in 0..board().items.tickets.load(SeqCst) {
        let record = record(ticket);
        assert!(
            record.put_by.load(SeqCst) == 0 || record.is_worked_on.load(SeqCst),
            "lost item: ticket {ticket}"
        );
    }
}
