//! Messages, on channels.

use std::collections::BTreeMap;
use std::time::Duration;

use hipshare::ErrorKind::{Invalid, OutOfMemory, PeerExited, Timeout};
use hipshare::{Message, Receiver, Sender, Tensor, WhenFull};
use serde::{Deserialize, Serialize};

use crate::rig::*;

#[derive(Serialize, Deserialize)]
struct Shot {
    image: Tensor,
    crops: BTreeMap<String, Tensor>,
    time: f64,
    label: Option<String>,
    scores: Vec<f32>,
}

/// Its tensors are from two pools, and two of them from one buffer.
fn shot(scores: usize) -> Message {
    let (image, mask) = (filled(&pool(), 1000, 1), filled(&pool(), 10, 2));
    let left = image.view(image.layout().slice(0, 100..200, 2).unwrap()).unwrap();
    let crops = [("left".into(), left), ("mask".into(), mask)].into();
    Message::new(&Shot { image, crops, time: 0.5, label: None, scores: vec![0.25; scores] }).unwrap()
}

#[track_caller]
fn assert_is_shot(message: &Message, scores: usize) {
    let shot: Shot = message.read().unwrap();
    assert_eq!((shot.time, shot.label, shot.scores), (0.5, None, vec![0.25; scores]));
    assert_all(&shot.image, 1);
    assert_all(&shot.crops["mask"], 2);
    let left = &shot.crops["left"];
    assert_eq!((left.shape(), left.as_ptr()), (&[50][..], shot.image.as_ptr().wrapping_add(100)));
    assert!(message.tensors().len() == 3 && message.tensors().iter().all(Tensor::is_read_only));
}

fn channel(capacity: usize, when_full: WhenFull) -> (Sender, Receiver) {
    (Sender::create(&name(), capacity, when_full).unwrap(), Receiver::subscribe(&name(), LONG).unwrap())
}

#[test]
fn messages_of_any_length_arrive_whole_after_their_sender_was_killed() {
    const LENGTHS: [usize; 5] = [0, 350, 360, 370, 300_000];
    role("sender", |line| {
        let sender = Sender::create(&name(), 8, WhenFull::Wait).unwrap();
        sender.wait_for_subscribers(1, LONG).unwrap();
        for scores in LENGTHS {
            sender.send_message(&shot(scores), LONG).unwrap();
        }
        sender.send_message(&Message::new(&vec!["no tensor"; 1000]).unwrap(), LONG).unwrap();
        line.pause();
    });
    let mut sender = Peer::start("sender");
    let receiver = Receiver::subscribe(&name(), LONG).unwrap();
    sender.line.hear();
    sender.kill();
    for scores in LENGTHS {
        assert_is_shot(&receiver.receive_message(LONG).unwrap().message, scores);
    }
    assert_eq!(
        receiver.receive_message(LONG).unwrap().message.read::<Vec<&str>>().unwrap(),
        ["no tensor"; 1000]
    );
    assert_fails(receiver.receive_message(LONG), PeerExited, "has died");
}

#[test]
fn a_message_arrives_only_when_all_its_tensors_are_complete() {
    alone(&[], || {
        let (pool, (sender, receiver)) = (pool(), channel(1, WhenFull::DropOldest));
        let (early, late) = (filled(&pool, 100, 1), filled(&pool, 100, 0));
        let gate = fill_later(&late, 2);
        sender.send_message(&Message::new(&(early, late, vec![7u8; 9000])).unwrap(), LONG).unwrap();
        assert_fails(receiver.receive_message(SHORT), Timeout, "work");
        drop(gate);
        let (early, late, _): (Tensor, Tensor, Vec<u8>) =
            receiver.receive_message(LONG).unwrap().message.read().unwrap();
        assert_all(&early, 1);
        assert_all(&late, 2);
    });
}

#[test]
fn a_long_message_that_is_dropped_while_it_is_read_is_missed_and_never_mixed_with_a_later_one() {
    role("sender", |_| {
        let sender = Sender::create(&name(), 1, WhenFull::DropOldest).unwrap();
        sender.wait_for_subscribers(1, LONG).unwrap();
        for number in 0..3000 {
            sender.send_message(&Message::new(&format!("{number:8}").repeat(4000)).unwrap(), LONG).unwrap();
        }
    });
    let _sender = Peer::start("sender");
    let (receiver, mut count) = (Receiver::subscribe(&name(), LONG).unwrap(), 0);
    while let Ok(frame) = receiver.receive_message(LONG) {
        assert!(frame.message.read::<&str>().unwrap() == format!("{:8}", frame.number).repeat(4000));
        count += 1 + frame.missed;
    }
    assert_eq!(count, 3000);
}

#[test]
fn a_lone_tensor_is_a_message_and_any_other_stays_for_the_call_that_can_take_it() {
    let (sender, receiver) = channel(4, WhenFull::Wait);
    let tensor = filled(&pool(), 10, 3);
    sender.send(&tensor, LONG).unwrap();
    sender.send_message(&Message::new(&tensor).unwrap(), LONG).unwrap();
    sender.send_message(&Message::new(&[&tensor]).unwrap(), LONG).unwrap();
    assert_all(&receiver.receive_message(LONG).unwrap().message.read().unwrap(), 3);
    assert_all(&receiver.receive(LONG).unwrap().tensor, 3);
    assert_fails(receiver.receive(LONG), Invalid, "receive_message");
    let frame = receiver.receive_message(Duration::ZERO).unwrap();
    assert_eq!((frame.number, frame.message.as_tensor().is_none()), (2, true));
}

#[test]
fn a_wrong_type_and_a_tensor_outside_a_message_are_errors() {
    let message = shot(1);
    assert_fails(message.read::<u32>(), Invalid, "not of the type");
    assert_fails(Message::new(&5).unwrap().read::<Tensor>(), Invalid, "where a tensor is wanted");
    let outside = hipshare::PublishOptions::default().metadata(&message.tensors()[0]);
    assert_fails(outside, Invalid, "only as a part of a hipshare::Message");
}

#[test]
fn a_message_from_too_many_pools_is_refused_and_leaves_nothing() {
    alone(&[], || {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
        let (pools, (sender, receiver)) = ([(); 251].map(|()| pool()), channel(1, WhenFull::Wait));
        let tensors = pools.each_ref().map(|pool| filled(pool, 1, 1));
        assert_fails(
            sender.send_message(&Message::new(&tensors[..]).unwrap(), LONG),
            OutOfMemory,
            "250 pools",
        );
        drop(tensors);
        pools.iter().for_each(eventually_empty);
        assert_eq!(sender.send_message(&shot(1), LONG).unwrap(), 0);
        assert_is_shot(&receiver.receive_message(LONG).unwrap().message, 1);
    });
}
