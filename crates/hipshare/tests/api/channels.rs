//! Channels.

use hipshare::ErrorKind::{AlreadyExists, Closed, Invalid, NotFound, PeerExited, Timeout};
use hipshare::{Buffer, Pool, PoolOptions, Receiver, Sender, WhenFull};

use crate::rig::*;

fn subscribe() -> Receiver {
    Receiver::subscribe(&name(), LONG).unwrap()
}

#[test]
fn every_subscriber_gets_every_frame_and_then_the_end() {
    role("subscriber", |_| {
        let mut receiver = subscribe();
        for number in 0..100 {
            let frame = receiver.receive(LONG).unwrap();
            assert_eq!((frame.number, frame.missed, frame.tensor.is_read_only()), (number, 0, true));
            assert_all(&frame.tensor, number as u8);
        }
        assert_fails(receiver.receive(LONG), Closed, "closed");
    });
    assert_fails(Receiver::subscribe(&name(), SHORT), NotFound, "no process");
    assert_fails(Sender::create(&name(), 0, WhenFull::Wait), Invalid, "capacity");
    let subscribers = ["subscriber"; 2].map(Peer::start);
    let (pool, mut sender) = (pool(), Sender::create(&name(), 3, WhenFull::Wait).unwrap());
    assert_fails(Sender::create(&name(), 3, WhenFull::Wait), AlreadyExists, "has a sender");
    sender.wait_for_subscribers(2, LONG).unwrap();
    for number in 0..100 {
        assert_eq!(sender.send(&filled(&pool, 100_000 + number, number as u8), LONG).unwrap(), number as u64);
    }
    drop(sender);
    Sender::create(&name(), 1, WhenFull::Wait).unwrap();
    subscribers.into_iter().for_each(Peer::finish);
    eventually_empty(&pool);
}

#[test]
fn a_stopped_subscriber_stalls_a_waiting_sender_and_a_dead_one_does_not() {
    role("subscriber", |line| {
        let _receiver = subscribe();
        line.pause();
    });
    let (pool, mut sender) = (pool(), Sender::create(&name(), 2, WhenFull::Wait).unwrap());
    let subscriber = Peer::ready("subscriber");
    subscriber.stop();
    let mut send = |timeout| sender.send(&filled(&pool, 100, 1), timeout);
    assert_eq!([send(LONG).unwrap(), send(LONG).unwrap()], [0, 1]);
    assert_fails(send(SHORT), Timeout, "full channel");
    drop(subscriber);
    (2..10).for_each(|number| assert_eq!(send(LONG).unwrap(), number));
    assert_eq!(sender.subscribers().unwrap(), 0);
    eventually_empty(&pool);
}

#[test]
fn an_idle_sender_lets_go_of_frames_that_were_taken() {
    let pool = Pool::with_options(device(), PoolOptions::default().limit(100)).unwrap();
    let (mut sender, mut receiver) = (Sender::create(&name(), 4, WhenFull::Wait).unwrap(), subscribe());
    let frame = filled(&pool, 100, 1);
    sender.send(&frame, LONG).unwrap();
    let pointer = frame.as_ptr();
    drop((frame, receiver.receive(LONG).unwrap()));
    eventually("the frame is dropped", || Buffer::containing(pointer).is_none());
    assert_all(&filled(&pool, 100, 2), 2);
}

#[test]
fn a_slow_subscriber_misses_the_oldest_frames_and_keeps_its_own() {
    role("subscriber", |line| {
        let mut receiver = subscribe();
        line.say("");
        let kept = receiver.receive(LONG).unwrap();
        line.pause();
        let frames = [(); 4].map(|()| receiver.receive(LONG).unwrap());
        assert_eq!(frames.each_ref().map(|frame| frame.missed), [196, 0, 0, 0]);
        frames.iter().chain([&kept]).for_each(|frame| assert_all(&frame.tensor, frame.number as u8));
        assert_fails(receiver.receive(SHORT), Timeout, "a frame");
    });
    let (pool, mut sender) = (pool(), Sender::create(&name(), 4, WhenFull::DropOldest).unwrap());
    let mut subscriber = Peer::ready("subscriber");
    sender.send(&filled(&pool, 4096, 0), LONG).unwrap();
    subscriber.line.hear();
    subscriber.stop();
    (1..=200).for_each(|byte| _ = sender.send(&filled(&pool, 4096, byte), SHORT).unwrap());
    eventually("five frames are held", || pool.usage().unwrap().occupied == 5 * 4096);
    subscriber.resume();
    subscriber.line.say("");
    sender.flush(LONG).unwrap();
    subscriber.finish();
}

#[test]
fn a_frame_comes_after_its_work_or_not_at_all() {
    role("sender", |line| {
        let (pool, mut sender) = (pool(), Sender::create(&name(), 4, WhenFull::Wait).unwrap());
        sender.wait_for_subscribers(2, LONG).unwrap();
        for _ in 0..2 {
            let frame = filled(&pool, 1 << 20, 1);
            let _gate = fill_later(&frame, 2);
            sender.send(&frame, LONG).unwrap();
            line.pause();
        }
    });
    let mut sender = Peer::start("sender");
    let (mut receiver, _idle) = (subscribe(), subscribe());
    sender.line.hear();
    assert_fails(receiver.receive(SHORT), Timeout, "the sender's work");
    sender.line.pause();
    let first = receiver.receive(LONG).unwrap();
    let mut late = subscribe();
    drop(sender);
    assert_fails(receiver.receive(LONG), PeerExited, "has exited");
    assert_fails(late.receive(LONG), PeerExited, "has died");
    assert_all(&first.tensor, 2);
}
