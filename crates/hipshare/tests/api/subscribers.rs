//! Subscribers in event loops, and across their sender's restarts.

use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use hipshare::ErrorKind::{Invalid, PeerExited, Timeout};
use hipshare::{Receiver, Sender, WhenFull};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::rig::*;

fn is_readable(receiver: &Receiver, within: Duration) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(receiver.descriptor().unwrap(), PollFlags::IN)];
    poll(&mut polled, Some(&Timespec::try_from(within).unwrap())).unwrap() == 1
}

/// What an event loop does.
fn receive_when_readable(receiver: &Receiver) -> hipshare::Result<hipshare::Frame> {
    loop {
        assert!(is_readable(receiver, LONG));
        match receiver.receive(Duration::ZERO) {
            Err(error) if error.kind() == Timeout => {}
            outcome => return outcome,
        }
    }
}

/// Sends as many frames as each line says, filled with their numbers.
fn send_on_request(line: &mut Line) {
    let (pool, sender) = (pool(), Sender::create(&name(), 4, WhenFull::Wait).unwrap());
    let mut sent = 0;
    loop {
        line.say("");
        let Ok(count) = line.hear().parse() else { return };
        for _ in 0..count {
            sent = 1 + sender.send(&filled(&pool, 100, sent as u8), LONG).unwrap();
        }
    }
}

fn have_sent(sender: &mut Peer, count: usize) {
    sender.line.say(&count.to_string());
    sender.line.hear();
}

#[test]
fn the_descriptor_is_readable_just_while_there_is_something_to_receive() {
    role("sender", send_on_request);
    let mut sender = Peer::ready("sender");
    let receiver = Receiver::subscribe(&name(), LONG).unwrap();
    have_sent(&mut sender, 1);
    for (first, count) in [(0, 1), (1, 3), (4, 1)] {
        for number in first..first + count {
            assert!(is_readable(&receiver, Duration::ZERO));
            assert_eq!(receiver.receive(Duration::ZERO).unwrap().number, number);
        }
        assert!(!is_readable(&receiver, 2 * SHORT));
        have_sent(&mut sender, [3, 1, 0][first.min(2) as usize]);
    }
    sender.kill();
    for _ in 0..2 {
        assert_fails(receive_when_readable(&receiver), PeerExited, "has died");
    }
}

#[test]
fn the_descriptor_tells_of_work_that_ends_and_of_a_close() {
    alone(&[], || {
        let sender = Sender::create(&name(), 1, WhenFull::DropOldest).unwrap();
        let (receiver, tensor) = (Receiver::subscribe(&name(), LONG).unwrap(), filled(&pool(), 100, 0));
        let gate = fill_later(&tensor, 5);
        sender.send(&tensor, LONG).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| (thread::sleep(SHORT), drop(gate)));
            assert_all(&receive_when_readable(&receiver).unwrap().tensor, 5);
            scope.spawn(|| (thread::sleep(SHORT), receiver.close()));
            assert_fails(receive_when_readable(&receiver), Invalid, "closed");
        });
    });
}

#[test]
fn watching_the_descriptor_keeps_no_frame_from_being_dropped() {
    let (pool, sender) = (pool(), Sender::create(&name(), 1, WhenFull::DropOldest).unwrap());
    let receiver = Receiver::subscribe(&name(), LONG).unwrap();
    for _ in 0..3 {
        sender.send(&filled(&pool, 100, 0), LONG).unwrap();
        assert!(is_readable(&receiver, LONG));
    }
    assert_eq!(receive_when_readable(&receiver).unwrap().missed, 2);
}

#[test]
fn a_subscriber_rides_out_a_kill_and_a_close_with_the_same_descriptor() {
    role("sender", send_on_request);
    let mut sender = Peer::ready("sender");
    let receiver = Receiver::subscribe(&name(), LONG).unwrap().reconnecting();
    let descriptor = receiver.descriptor().unwrap().as_raw_fd();
    let next = || {
        let frame = receive_when_readable(&receiver).unwrap();
        assert_all(&frame.tensor, frame.number as u8);
        (frame.number, frame.missed, frame.restarted)
    };
    have_sent(&mut sender, 2);
    sender.kill();
    let mut sender = Peer::ready("sender");
    have_sent(&mut sender, 3);
    assert_eq!([next(), next()], [(0, 0, false), (1, 0, false)]);
    assert_fails(receiver.receive(SHORT), Timeout, "a frame");
    have_sent(&mut sender, 2);
    assert_eq!([next(), next()], [(3, 3, true), (4, 0, false)]);

    sender.line.say("close");
    sender.finish();
    assert_fails(receiver.receive(SHORT), Timeout, "a new sender");
    let name = name();
    thread::scope(|scope| {
        scope.spawn(|| {
            let sender = Sender::create(&name, 1, WhenFull::Wait).unwrap();
            sender.wait_for_subscribers(1, LONG).unwrap();
            sender.send(&filled(&pool(), 100, 0), LONG).unwrap();
        });
        assert_eq!(next(), (0, 0, true));
    });
    assert_eq!(receiver.descriptor().unwrap().as_raw_fd(), descriptor);
    thread::scope(|scope| {
        scope.spawn(|| (thread::sleep(SHORT), receiver.close()));
        assert_fails(receiver.receive(LONG), Invalid, "closed");
    });
}
