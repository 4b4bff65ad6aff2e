//! Work queues.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use hipshare::ErrorKind::{Closed, Forked, Invalid, Timeout, Unavailable};
use hipshare::{Backend, Item, Message, Pool, Queue, QueueOptions, Tensor};

use crate::exits::{adopt_orphans, eventually_childless};
use crate::forks::Child;
use crate::rig::*;

fn open() -> Queue {
    open_with(QueueOptions::default())
}

fn open_with(options: QueueOptions) -> Queue {
    Queue::open(&name(), options, LONG).unwrap()
}

fn job(pool: &Pool, byte: u8) -> Message {
    Message::new(&(filled(pool, 1000, byte), byte)).unwrap()
}

/// Checks a [`job`], and gives its byte.
#[track_caller]
fn byte_of(item: &Item) -> u8 {
    let (tensor, byte): (Tensor, u8) = item.message().read().unwrap();
    assert!(tensor.is_read_only());
    assert_all(&tensor, byte);
    byte
}

#[track_caller]
fn do_next(queue: &Queue) -> u8 {
    let item = queue.get(LONG).unwrap();
    let byte = byte_of(&item);
    item.done().map(|()| byte).unwrap()
}

fn depth(queue: &Queue) -> [usize; 3] {
    let depth = queue.depth().unwrap();
    [depth.waiting, depth.in_progress, depth.set_aside]
}

/// A worker that takes an item, tells its attempts, and never finishes it.
fn stall(line: &mut Line) {
    let item = open().get(LONG).unwrap();
    line.say(&item.attempts().to_string());
    line.hear();
}

#[test]
fn each_item_goes_to_one_worker_and_a_producers_go_in_order() {
    role("producer", |line| {
        let (pool, queue, first) = (pool(), open(), line.hear().parse::<u8>().unwrap());
        (first..first + 100).for_each(|byte| _ = queue.put(&job(&pool, byte), LONG).unwrap());
    });
    role("worker", |line| {
        let (queue, mut done) = (open(), Vec::new());
        while done.last() != Some(&255) {
            done.push(do_next(&queue));
        }
        line.send_bytes(&done);
    });
    let (pool, queue) = (pool(), open_with(QueueOptions::default().capacity(5)));
    let mut workers = ["worker"; 3].map(Peer::start);
    let mut producers = ["producer"; 2].map(Peer::start);
    producers.iter_mut().zip(["0", "100"]).for_each(|(producer, first)| producer.line.say(first));
    producers.into_iter().for_each(Peer::finish);
    queue.join(LONG).unwrap();
    (200..203).for_each(|number| assert_eq!(queue.put(&job(&pool, 255), LONG).unwrap(), number));
    let done = workers.each_mut().map(|worker| worker.line.receive_bytes());
    for (bytes, producer) in done.iter().flat_map(|bytes| [(bytes, 0), (bytes, 1)]) {
        assert!(bytes.iter().filter(|&byte| byte / 100 == producer).is_sorted());
    }
    let mut all = done.concat();
    all.sort();
    assert_eq!(all, Vec::from_iter((0..200).chain([255; 3])));
    eventually_empty(&pool);
}

#[test]
fn a_dead_workers_item_goes_to_another_and_a_stopped_ones_does_not() {
    role("worker", stall);
    let (pool, queue) = (pool(), open());
    queue.put(&job(&pool, 1), LONG).unwrap();
    let mut worker = Peer::ready("worker");
    worker.stop();
    assert_fails(queue.get(SHORT), Timeout, "an item");
    assert_fails(queue.join(SHORT), Timeout, "finish");
    queue.put(&job(&pool, 2), LONG).unwrap();
    assert_eq!(depth(&queue), [1, 1, 0]);
    worker.kill();
    assert_eq!(depth(&queue), [2, 0, 0]);
    let item = queue.get(LONG).unwrap();
    assert_eq!((byte_of(&item), item.number(), item.attempts()), (1, 0, 2));
    item.done().unwrap();
    assert_eq!(do_next(&queue), 2);
    eventually_empty(&pool);
}

#[test]
fn an_item_that_kills_its_workers_is_set_aside_and_takes_no_room() {
    role("worker", stall);
    let (pool, queue) = (pool(), open_with(QueueOptions::default().capacity(1).max_attempts(2)));
    queue.put(&job(&pool, 1), LONG).unwrap();
    for attempts in ["1", "2"] {
        assert_fails(queue.put(&job(&pool, 2), SHORT), Timeout, "full queue");
        assert_eq!(Peer::start("worker").line.hear(), attempts);
    }
    queue.join(LONG).unwrap();
    queue.put(&job(&pool, 2), LONG).unwrap();
    drop(queue.get_set_aside(LONG).unwrap());
    assert_eq!(depth(&queue), [1, 0, 1]);
    let item = queue.get_set_aside(LONG).unwrap();
    assert_eq!((byte_of(&item), item.attempts()), (1, 2));
    item.done().unwrap();
    assert_fails(queue.put(&job(&pool, 3), SHORT), Timeout, "full queue");
    assert_eq!(do_next(&queue), 2);
    eventually_empty(&pool);
}

#[test]
fn items_outlive_a_killed_producer_and_every_process_that_knew_it() {
    role("owner", |line| {
        line.send(&filled(&pool(), 1000, 3));
        line.hear();
    });
    role("producer", |line| {
        let (queue, forwarded) = (open(), line.receive());
        queue.put(&job(&pool(), 1), LONG).unwrap();
        queue.put(&Message::new(&(filled(&pool(), 40 << 20, 2), 2)).unwrap(), LONG).unwrap();
        queue.put(&Message::new(&(forwarded, 3)).unwrap(), LONG).unwrap();
        line.pause();
    });
    role("bystander", |line| {
        let _queue = open();
        line.pause();
    });
    with_both_kinds_of_name(|| {
        let (mut owner, mut producer) = (Peer::start("owner"), Peer::start("producer"));
        producer.line.send_bytes(&owner.line.receive_bytes());
        producer.line.hear();
        let first = Peer::ready("bystander");
        drop(producer);
        let second = Peer::ready("bystander");
        drop(first);
        thread::sleep(6 * SHORT);
        let queue = open();
        drop(second);
        assert_eq!([do_next(&queue), do_next(&queue), do_next(&queue)], [1, 2, 3]);
        eventually("the producer's memory has gone", || mapped_bytes() < 40 << 20);
    });
}

#[test]
fn items_outlive_the_last_process_to_exit_and_then_nothing_is_left() {
    role("producer", |line| _ = open().put(&job(&pool(), line.hear().parse().unwrap()), LONG).unwrap());
    with_both_kinds_of_name(|| {
        adopt_orphans();
        for byte in ["1", "2"] {
            let mut producer = Peer::start("producer");
            producer.line.say(byte);
            producer.finish();
        }
        let queue = open();
        assert_eq!([do_next(&queue), do_next(&queue)], [1, 2]);
        drop(queue);
        eventually_childless();
    });
}

#[test]
fn a_queue_that_nobody_has_open_keeps_its_items_until_their_time_is_up() {
    role("producer", |_| _ = open().put(&job(&pool(), 1), LONG).unwrap());
    alone(&[("HIPSHARE_PIN_SECONDS", "1")], || {
        adopt_orphans();
        Peer::start("producer").finish();
        eventually_childless();
        let pool = pool();
        assert_eq!(open().put(&job(&pool, 2), LONG).unwrap(), 0);
        assert_eq!(depth(&open()), [1, 0, 0]);
        eventually_empty(&pool);
        assert_eq!(depth(&open()), [0, 0, 0]);
    });
}

#[test]
fn a_closed_producer_keeps_its_items_for_as_long_as_another_has_the_queue_open() {
    role("producer", |line| {
        open().put(&job(&pool(), 1), LONG).unwrap();
        line.pause();
    });
    role("worker", |line| {
        let _queue = open();
        line.pause();
    });
    let worker = Peer::ready("worker");
    let mut producer = Peer::start_with("producer", &[("HIPSHARE_PIN_SECONDS", "3")]);
    producer.line.hear();
    thread::sleep(Duration::from_millis(3500));
    drop(worker);
    thread::sleep(10 * SHORT);
    assert_eq!(do_next(&open()), 1);
}

#[test]
fn a_join_does_not_end_between_an_item_and_the_one_that_follows_from_it() {
    let (queue, message) = (open_with(QueueOptions::default().capacity(4000)), Message::new(&0).unwrap());
    // With the first and the last slot in use, a look at them all takes a while.
    (0..4000).for_each(|_| _ = queue.put(&message, LONG).unwrap());
    (1..4000).for_each(|_| queue.get(LONG).unwrap().done().unwrap());
    let mut item = queue.get(LONG).unwrap();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let joiner = scope.spawn(|| {
            while !is_over.load(SeqCst) {
                assert_fails(queue.join(Duration::ZERO), Timeout, "finish");
            }
        });
        for _ in 0..2000 {
            queue.put(&message, LONG).unwrap();
            std::mem::replace(&mut item, queue.get(LONG).unwrap()).done().unwrap();
        }
        is_over.store(true, SeqCst);
        joiner.join().unwrap();
    });
    item.done().unwrap();
}

#[test]
fn a_worker_needs_no_device_for_plain_values_and_sets_aside_what_it_cannot_open() {
    role("worker", |_| {
        let queue = open();
        (0..3).for_each(|_| assert_fails(queue.get(LONG), Unavailable, "device"));
        let item = queue.get(LONG).unwrap();
        assert_eq!(item.message().read::<&str>().unwrap(), "long ".repeat(1000));
        item.done().unwrap();
    });
    alone(&[("HIPSHARE_BACKEND", "cpu"), ("HIPSHARE_CPU_DEVICES", "2")], || {
        let queue = open();
        queue.put(&job(&pool(), 1), LONG).unwrap();
        queue.put(&Message::new(&"long ".repeat(1000)).unwrap(), LONG).unwrap();
        Peer::start_with("worker", &[("HIP_VISIBLE_DEVICES", "1")]).finish();
        assert_eq!(depth(&queue), [0, 0, 1]);
        queue.get_set_aside(LONG).unwrap().done().unwrap();
    });
}

#[test]
fn a_put_waits_for_the_work_on_its_tensors() {
    alone(&[], || {
        let (queue, tensor) = (open(), filled(&pool(), 100, 0));
        let gate = fill_later(&tensor, 4);
        thread::scope(|scope| {
            scope.spawn(|| queue.put(&Message::new(&(&tensor, 4)).unwrap(), LONG).unwrap());
            assert_fails(queue.get(SHORT), Timeout, "an item");
            drop(gate);
            assert_eq!(do_next(&queue), 4);
        });
    });
}

#[test]
fn a_stated_setting_holds_for_all_and_a_bad_one_is_refused() {
    let (first, options) = (open(), QueueOptions::default);
    assert_eq!((first.capacity().unwrap(), first.max_attempts().unwrap()), (64, 3));
    let _others = (open_with(options().capacity(2).max_attempts(9)), open());
    assert_eq!((first.capacity().unwrap(), first.max_attempts().unwrap()), (2, 9));
    assert_fails(Queue::open(&name(), options().capacity(65_537), LONG), Invalid, "capacity");
    assert_fails(Queue::open(&name(), options().max_attempts(0), LONG), Invalid, "max_attempts");
}

#[test]
fn closing_ends_the_waits_of_that_handle_only() {
    let (one, other) = (open(), open());
    other.put(&job(&pool(), 1), LONG).unwrap();
    let item = one.get(LONG).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (thread::sleep(SHORT), one.close()));
        assert_fails(one.get(LONG), Closed, "closed here");
    });
    assert_fails(one.put(&job(&pool(), 2), LONG), Closed, "closed here");
    item.done().unwrap();
    other.join(Duration::ZERO).unwrap();
}

#[test]
fn a_forked_child_uses_its_parents_queue_and_leaves_its_parents_item_alone() {
    if device().backend() != Backend::Cpu {
        return hipshare_testing::skip("a forked child cannot use a GPU");
    }
    alone(&[], || {
        let (pool, queue) = (pool(), open());
        (1..=2).for_each(|byte| _ = queue.put(&job(&pool, byte), LONG).unwrap());
        let mut item = Some(queue.get(LONG).unwrap());
        let child = Child::fork(|_| {
            assert_fails(item.take().unwrap().done(), Forked, "item");
            assert_eq!(do_next(&queue), 2);
            queue.put(&job(&pool, 3), LONG).unwrap();
        });
        child.run();
        assert_eq!(depth(&queue), [1, 1, 0]);
        item.unwrap().done().unwrap();
        assert_eq!(do_next(&queue), 3);
    });
}
