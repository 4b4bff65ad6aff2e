//! Events between streams and processes, and the different ways in which they fail.

use hipshare::ErrorKind::{Expired, Invalid, PeerExited, Timeout};
use hipshare::{Event, Stream};

use crate::rig::*;

#[test]
fn events_order_streams_and_processes() {
    role("waiter", |line| {
        let event = Event::from_bytes(device(), &line.receive_bytes()).unwrap();
        assert_fails(event.synchronize(SHORT), Timeout, "an event");
        line.say("");
        event.synchronize(LONG).unwrap();
    });
    alone(&[], || {
        let [first, second] = [(); 2].map(|()| Stream::new(device()).unwrap());
        let [start, stop] = [(); 2].map(|()| Event::new(device()).unwrap());
        let shared = Event::shared(device()).unwrap();
        assert_fails(start.to_bytes(), Invalid, "Event::shared");
        start.record(&first).unwrap();
        start.synchronize(LONG).unwrap();
        let gate = block(&first);
        stop.record(&first).unwrap();
        second.wait_event(&stop).unwrap();
        shared.record(&second).unwrap();
        let mut waiter = Peer::start("waiter");
        waiter.line.send_bytes(&shared.to_bytes().unwrap());
        waiter.line.hear();
        drop(gate);
        second.synchronize(LONG).unwrap();
        assert!(stop.since(&start).unwrap() >= SHORT);
        waiter.finish();
    });
}

#[test]
fn a_dropped_event_a_stopped_creator_and_a_dead_one_are_different_errors() {
    role("creator", |line| {
        let dropped = Event::shared(device()).unwrap().to_bytes().unwrap();
        line.send_bytes(&dropped);
        line.hear();
        let kept = Event::shared(device()).unwrap();
        line.send_bytes(&kept.to_bytes().unwrap());
        line.hear();
    });
    let open = |bytes: &[u8]| Event::from_bytes(device(), bytes).unwrap_err().kind();
    let mut creator = Peer::start("creator");
    assert_eq!(open(&creator.line.receive_bytes()), Expired);

    let mut creator = Peer::start("creator");
    creator.line.hear();
    creator.line.say("");
    let kept = creator.line.receive_bytes();
    creator.stop();
    assert_eq!(open(&kept), Timeout);
    creator.kill();
    assert_eq!(open(&kept), PeerExited);
    assert_eq!(open(&kept[1..]), Invalid);
}

#[test]
fn a_recorder_that_dies_is_a_peer_that_has_exited() {
    role("recorder", |line| {
        let (event, stream) = (Event::shared(device()).unwrap(), Stream::new(device()).unwrap());
        let _gate = block(&stream);
        event.record(&stream).unwrap();
        line.send_bytes(&event.to_bytes().unwrap());
        line.hear();
    });
    alone(&[], || {
        let mut recorder = Peer::start("recorder");
        let event = Event::from_bytes(device(), &recorder.line.receive_bytes()).unwrap();
        let stream = Stream::new(device()).unwrap();
        stream.wait_event(&event).unwrap();
        recorder.kill();
        assert_fails(event.synchronize(LONG), PeerExited, "a process died");
        assert_fails(stream.synchronize(LONG), PeerExited, "a process died");
        stream.synchronize(LONG).unwrap();
    });
}
