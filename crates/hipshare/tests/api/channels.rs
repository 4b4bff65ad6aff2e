//! Channels.

use std::thread;
use std::time::Duration;

use hipshare::ErrorKind::{AlreadyExists, Closed, Invalid, NotFound, PeerExited, Timeout};
use hipshare::{Buffer, Pool, PoolOptions, Receiver, Sender, WhenFull};

use crate::rig::*;

fn subscribe() -> Receiver {
    Receiver::subscribe(&name(), LONG).unwrap()
}

#[test]
fn every_subscriber_gets_every_frame_and_then_the_end() {
    role("subscriber", |_| {
        let receiver = subscribe();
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
    let (pool, sender) = (pool(), Sender::create(&name(), 3, WhenFull::Wait).unwrap());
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
    let (pool, sender) = (pool(), Sender::create(&name(), 2, WhenFull::Wait).unwrap());
    let subscriber = Peer::ready("subscriber");
    subscriber.stop();
    let send = |timeout| sender.send(&filled(&pool, 100, 1), timeout);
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
    let (sender, receiver) = (Sender::create(&name(), 4, WhenFull::Wait).unwrap(), subscribe());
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
        let receiver = subscribe();
        line.say("");
        let kept = receiver.receive(LONG).unwrap();
        line.pause();
        let frames = [(); 4].map(|()| receiver.receive(LONG).unwrap());
        assert_eq!(frames.each_ref().map(|frame| frame.missed), [196, 0, 0, 0]);
        frames.iter().chain([&kept]).for_each(|frame| assert_all(&frame.tensor, frame.number as u8));
        assert_fails(receiver.receive(SHORT), Timeout, "a frame");
    });
    let (pool, sender) = (pool(), Sender::create(&name(), 4, WhenFull::DropOldest).unwrap());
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
        let (pool, sender) = (pool(), Sender::create(&name(), 4, WhenFull::DropOldest).unwrap());
        sender.wait_for_subscribers(2, LONG).unwrap();
        for _ in 0..2 {
            let frame = filled(&pool, 1 << 20, 1);
            let _gate = fill_later(&frame, 2);
            sender.send(&frame, LONG).unwrap();
            line.pause();
        }
    });
    let mut sender = Peer::start("sender");
    let (receiver, _idle) = (subscribe(), subscribe());
    sender.line.hear();
    assert_fails(receiver.receive(SHORT), Timeout, "the sender's work");
    sender.line.pause();
    let first = receiver.receive(LONG).unwrap();
    let late = subscribe();
    drop(sender);
    assert_fails(receiver.receive(LONG), PeerExited, "has died");
    assert_fails(late.receive(LONG), PeerExited, "has died");
    assert_all(&first.tensor, 2);
}

#[test]
fn a_waiting_channel_takes_no_frame_whose_work_could_be_lost() {
    alone(&[], || {
        let (sender, receiver) = (Sender::create(&name(), 4, WhenFull::Wait).unwrap(), subscribe());
        let frame = filled(&pool(), 100, 1);
        let gate = fill_later(&frame, 2);
        assert_fails(sender.send(&frame, SHORT), Timeout, "the work on a message");
        drop(gate);
        assert_eq!(sender.send(&frame, Duration::ZERO).unwrap(), 0);
        assert_all(&receiver.receive(LONG).unwrap().tensor, 2);
    });
}

#[track_caller]
fn assert_receives(receiver: &Receiver, bytes: std::ops::Range<u8>) {
    for byte in bytes {
        let frame = receiver.receive(LONG).unwrap();
        assert_eq!((frame.number, frame.missed), (byte.into(), 0));
        assert_all(&frame.tensor, byte);
    }
}

#[test]
fn a_stopped_subscriber_gets_every_frame_of_a_killed_sender() {
    role("sender", |line| {
        let (growing, sender) = (pool(), Sender::create(&name(), 8, WhenFull::Wait).unwrap());
        line.pause();
        // From blocks and pools that the subscriber has never seen, of which some are dropped at once.
        for byte in 0..8 {
            let frame = match byte % 2 {
                0 => filled(&growing, (8 << 20) << (byte / 2), byte),
                _ => filled(&pool(), 100, byte),
            };
            sender.send(&frame, LONG).unwrap();
        }
        line.pause();
    });
    role("subscriber", |line| {
        let receiver = subscribe();
        line.pause();
        assert_receives(&receiver, 0..8);
        assert_fails(receiver.receive(LONG), PeerExited, "has died");
    });
    let [mut sender, mut subscriber] = ["sender", "subscriber"].map(Peer::ready);
    subscriber.stop();
    sender.line.pause();
    drop(sender);
    subscriber.resume();
    subscriber.line.say("");
    subscriber.finish();
}

#[test]
fn a_forwarded_frame_is_not_reused_when_its_forwarder_is_killed() {
    role("forwarder", |line| {
        let sender = Sender::create(&name(), 4, WhenFull::Wait).unwrap();
        line.pause();
        (0..4).for_each(|_| _ = sender.send(&line.receive(), LONG).unwrap());
        line.pause();
    });
    role("subscriber", |line| {
        let receiver = subscribe();
        line.pause();
        assert_receives(&receiver, 0..4);
    });
    let (pool, [mut forwarder, mut subscriber]) = (pool(), ["forwarder", "subscriber"].map(Peer::ready));
    subscriber.stop();
    forwarder.line.say("");
    (0..4).for_each(|byte| forwarder.line.send(&filled(&pool, 1 << 20, byte)));
    forwarder.line.hear();
    drop(forwarder);
    eventually("only the frames are held", || pool.usage().unwrap().occupied == 4 << 20);
    thread::sleep(4 * SHORT);
    let _in_their_place = [(); 8].map(|()| filled(&pool, 1 << 20, 9));
    subscriber.resume();
    subscriber.line.say("");
    subscriber.finish();
    eventually("the frames are back", || pool.usage().unwrap().occupied == 8 << 20);
}

#[test]
fn a_closed_channel_keeps_its_frames_past_the_time_of_a_pin() {
    role("sender", |line| {
        let (pool, sender) = (pool(), Sender::create(&name(), 4, WhenFull::Wait).unwrap());
        sender.wait_for_subscribers(1, LONG).unwrap();
        (0..4).for_each(|byte| _ = sender.send(&filled(&pool, 100, byte), LONG).unwrap());
        drop(sender);
        thread::sleep(10 * SHORT);
        drop([(); 8].map(|()| filled(&pool, 100, 9)));
        line.say("");
        eventually_empty(&pool);
    });
    let mut sender = Peer::start_with("sender", &[("HIPSHARE_PIN_SECONDS", "0.01")]);
    let receiver = subscribe();
    sender.line.hear();
    assert_receives(&receiver, 0..4);
    assert_fails(receiver.receive(LONG), Closed, "closed");
    sender.finish();
}

#[test]
fn threads_share_both_ends_and_each_frame_goes_to_one() {
    let (pool, sender, receiver) = (pool(), Sender::create(&name(), 2, WhenFull::Wait).unwrap(), subscribe());
    let send = |byte| (sender.send(&filled(&pool, 100, byte), LONG).unwrap(), byte);
    let receive = || receiver.receive(LONG).map(|it| (it.number, it.tensor.to_vec(LONG).unwrap()[99]));
    let [mut sent, mut received] = thread::scope(|scope| {
        let senders =
            [0, 50, 100].map(|first| scope.spawn(move || Vec::from_iter((first..first + 50).map(send))));
        let receivers =
            [(); 3].map(|()| scope.spawn(|| Vec::from_iter(std::iter::from_fn(|| receive().ok()))));
        let sent = senders.map(|thread| thread.join().unwrap());
        sender.close();
        [sent.concat(), receivers.map(|thread| thread.join().unwrap()).concat()]
    });
    sent.sort();
    received.sort();
    assert!(sent.iter().map(|(number, _)| *number).eq(0..150) && received == sent);
}

#[test]
fn one_threads_wait_holds_up_no_other_and_ends_at_a_close() {
    let (sender, frame) = (Sender::create(&name(), 1, WhenFull::Wait).unwrap(), filled(&pool(), 1, 1));
    let (_idle, waiting) = (subscribe(), subscribe());
    sender.send(&frame, LONG).unwrap();
    waiting.receive(LONG).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_fails(sender.send(&frame, LONG), Invalid, "has been closed"));
        let receiving = scope.spawn(|| assert_fails(waiting.receive(LONG), Invalid, "has been closed"));
        thread::sleep(SHORT);
        assert_eq!(sender.subscribers().unwrap(), 2);
        assert_fails(sender.flush(SHORT), Timeout, "the last frames");
        assert_fails(waiting.receive(SHORT), Timeout, "a frame");
        waiting.close();
        receiving.join().unwrap();
        sender.close();
    });
}

#[test]
fn frames_of_a_dead_owner_are_forwarded_from_blocks_that_come_and_go() {
    role("owner", |line| {
        let pool = pool();
        [(100, 0), (4 << 20, 1)].into_iter().for_each(|(size, byte)| line.send(&filled(&pool, size, byte)));
        line.hear();
    });
    role("forwarder", |line| {
        let sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
        start_device();
        line.say("");
        let mut kept = Vec::new();
        loop {
            // It always holds something of the pool, but only ever one block for long.
            kept.push(line.receive());
            kept.drain(..kept.len() - 1);
            sender.send(&kept[0], LONG).and_then(|_| sender.flush(LONG)).unwrap();
        }
    });
    alone(&[], || {
        let (mut owner, mut forwarder) = (Peer::start("owner"), Peer::ready("forwarder"));
        let (tensors, receiver) = ([(); 2].map(|()| owner.line.receive()), subscribe());
        drop(owner);
        for number in 0..6 {
            forwarder.line.send(&tensors[number % 2]);
            assert_all(&receiver.receive(LONG / 10).unwrap().tensor, number as u8 % 2);
        }
    });
}
