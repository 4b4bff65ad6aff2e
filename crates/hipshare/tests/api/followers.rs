//! Metadata, newer versions, and followers.

use std::collections::BTreeMap;
use std::time::Duration;

use hipshare::ErrorKind::{Closed, Invalid, NotFound, Timeout};
use hipshare::{DType, Follower, Pool, PublishOptions, TensorSet, attach, publish, publish_with};

use crate::rig::*;

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Progress {
    step: u8,
}

fn version(step: u8) -> TensorSet {
    let options = PublishOptions::default().metadata(&Progress { step }).unwrap();
    publish_with(&name(), &[("w", filled(&pool(), 100, step))], options, LONG).unwrap()
}

/// It takes one version each time that it is told to.
fn follower_role() {
    role("follower", |line| {
        let follower = Follower::new(&name(), LONG).unwrap();
        loop {
            line.pause();
            let set = follower.next(LONG).unwrap();
            assert_all(&set.get("w").unwrap(), set.metadata::<Progress>().unwrap().step);
            follower.acknowledge(&set).unwrap();
        }
    });
}

#[test]
fn metadata_goes_with_its_version() {
    role("reader", |_| {
        let set = attach(&name(), LONG).unwrap();
        assert_eq!(set.metadata::<BTreeMap<&str, u8>>().unwrap(), [("step", 7)].into());
        assert_fails(set.metadata::<String>(), Invalid, "not of the type");
    });
    let old = version(7);
    Peer::start("reader").finish();
    let new = publish(&name(), &[("w", filled(&pool(), 1, 1))], LONG).unwrap();
    assert!(new.metadata::<BTreeMap<String, u8>>().unwrap().is_empty());
    assert_eq!(old.metadata::<Progress>().unwrap(), Progress { step: 7 });
}

#[test]
fn a_holder_waits_for_a_newer_version() {
    role("publisher", |line| {
        let _set = version(2);
        line.hear();
    });
    let old = version(1);
    assert_fails(old.wait_for_newer(SHORT), Timeout, "a newer version");
    let _publisher = Peer::start("publisher");
    assert_all(&old.wait_for_newer(LONG).unwrap().get("w").unwrap(), 2);
}

#[test]
fn a_publisher_waits_for_each_living_follower() {
    follower_role();
    let [mut quick, stopped] = ["follower"; 2].map(Peer::ready);
    stopped.stop();
    let _passed_over = version(1);
    let set = version(2);
    quick.line.pause();
    assert_fails(set.wait_for_followers(0, SHORT), Timeout, "to take version 2");
    drop(stopped);
    assert_eq!(set.wait_for_followers(0, LONG).unwrap(), 1);
    assert_fails(set.wait_for_followers(2, SHORT), Timeout, "followers");
}

#[test]
fn a_follower_keeps_the_numbering_and_no_version() {
    let follower = Follower::new(&name(), LONG).unwrap();
    assert_fails(follower.next(Duration::ZERO), NotFound, "no process");
    follower.acknowledge(&version(1)).unwrap();
    assert_fails(attach(&name(), Duration::ZERO), NotFound, "no process");
    drop(version(2));
    assert_fails(follower.next(SHORT), Timeout, "version 2");
    let _set = version(3);
    assert_eq!(follower.next(LONG).unwrap().version(), 3);

    let other = publish(&(name() + "other"), &[("w", filled(&pool(), 1, 1))], LONG).unwrap();
    assert_fails(follower.acknowledge(&other), Invalid, "not of");
    follower.close();
    assert_fails(follower.next(LONG), Closed, "closed");
}

#[test]
fn a_snapshot_of_many_large_tensors_is_whole() {
    let pool = pool();
    let tensor = |byte: u8| (byte.to_string(), filled(&pool, (usize::from(byte) << 18) + 1, byte));
    let set = publish(&name(), &Vec::from_iter((0..12).map(tensor)), LONG).unwrap();
    for (name, tensor) in set.iter() {
        assert_all(&tensor, name.parse().unwrap());
        assert!(tensor.as_ptr().addr().is_multiple_of(256));
    }
}

#[test]
fn a_replaced_versions_memory_goes_back_when_no_successor_comes() {
    const SIZE: usize = 300 << 20;
    alone(&[], || {
        let tensors = [("w", pool().empty(DType::U8, &[SIZE]).unwrap())];
        let reserved = || Pool::common(device()).unwrap().usage().unwrap().reserved;
        let [old, new] = [0; 2].map(|_| publish(&name(), &tensors, LONG).unwrap());
        drop(old);
        eventually("one version is left", || reserved() < SIZE * 3 / 2);
        drop(new);
        eventually("none is left", || reserved() < SIZE);
    });
}
