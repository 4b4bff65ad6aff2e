//! Published sets.

use std::time::Duration;

use hipshare::ErrorKind::{Invalid, NotFound, Timeout};
use hipshare::{DType, Tensor, TensorSet, attach, publish};

use crate::rig::*;

fn version(byte: u8) -> TensorSet {
    let weight = filled(&pool(), 3 << 20, byte);
    let tensors = [("weight", weight.clone()), ("tied", weight), ("", filled(&pool(), 10, byte))];
    publish(&name(), &tensors, LONG).unwrap()
}

#[track_caller]
fn check(set: &TensorSet, number: u8) {
    assert_eq!((set.version(), Vec::from_iter(set.names())), (number.into(), vec!["weight", "tied", ""]));
    assert_eq!(set.get("weight").unwrap().as_ptr(), set.get("tied").unwrap().as_ptr());
    set.iter().for_each(|(_, tensor)| assert_all(&tensor, number));
    assert!(set.iter().all(|(_, tensor)| tensor.is_read_only()) && set.get("other").is_none());
}

fn roles() {
    role("publisher", |line| {
        let _set = version(1);
        line.pause();
    });
    // It keeps one tensor, and not the set.
    role("reader", |line| {
        let _weight = attach(&name(), LONG).unwrap().get("weight");
        line.pause();
    });
}

fn outlives_its_publisher() {
    let publisher = Peer::ready("publisher");
    let [first, second] = ["reader"; 2].map(Peer::ready);
    drop(publisher);
    for (stopped, running) in [(&first, &second), (&second, &first)] {
        stopped.stop();
        running.resume();
        check(&attach(&name(), LONG).unwrap(), 1);
    }
    first.stop();
    assert_fails(attach(&name(), SHORT), Timeout, "may be stopped");
    drop((first, second));
    assert_fails(attach(&name(), Duration::ZERO), NotFound, "no process");
}

#[test]
fn a_set_outlives_its_publisher_whoever_is_stopped() {
    roles();
    outlives_its_publisher();
}

#[test]
fn names_live_in_hipshare_dir_and_leave_nothing_there() {
    roles();
    role("main", |_| {
        outlives_its_publisher();
        let _set = version(1);
        // The name's socket, this process's own, and the one for `hipshare ps`.
        assert_eq!(std::fs::read_dir(std::env::var("HIPSHARE_DIR").unwrap()).unwrap().count(), 3);
    });
    let _elsewhere = version(1);
    let folder = std::env::temp_dir().join(format!("hipshare test {}", std::process::id()));
    std::fs::create_dir(&folder).unwrap();
    Peer::start_with("main", &[("HIPSHARE_DIR", folder.to_str().unwrap())]).finish();
    std::fs::remove_dir(folder).unwrap();
}

#[test]
fn a_new_version_appears_while_readers_keep_the_old() {
    roles();
    role("newcomer", |_| check(&attach(&name(), LONG).unwrap(), 2));
    let publisher = Peer::ready("publisher");
    let old = attach(&name(), LONG).unwrap();
    assert!(old.is_latest().unwrap());
    publisher.stop();
    let new = version(2);
    assert!(!old.is_latest().unwrap() && new.is_latest().unwrap());
    Peer::start("newcomer").finish();
    check(&old, 1);
}

#[test]
fn nothing_appears_before_its_work_is_done() {
    alone(&[], || {
        let pool = pool();
        let tensors = [("t", filled(&pool, 100, 1))];
        let gate = fill_later(&tensors[0].1, 2);
        assert_fails(publish(&name(), &tensors, SHORT), Timeout, "work on the device");
        assert_fails(attach(&name(), SHORT), NotFound, "no process");
        drop(gate);
        assert_fails(
            publish(&name(), &[tensors[0].clone(), tensors[0].clone()], LONG),
            Invalid,
            "two tensors",
        );
        let set = publish(&name(), &tensors, LONG).unwrap();
        assert_all(&attach(&name(), LONG).unwrap().get("t").unwrap(), 2);
        drop((set, tensors));
        eventually_empty(&pool);
    });
}

#[test]
fn twenty_thousand_tensors_take_a_few_descriptors() {
    const COUNT: usize = 20_000;
    role("reader", |_| {
        assert_all(&filled(&pool(), 1, 1), 1);
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let (before, began) = (descriptors(), std::time::Instant::now());
        let set = attach(&name(), LONG).unwrap();
        eprintln!("attached {COUNT} tensors in {:?}", began.elapsed());
        assert!(set.len() == COUNT && descriptors() < before + 32);
        assert_eq!(set.get("19000").unwrap().to_vec(LONG).unwrap(), 19_000u32.to_le_bytes());
    });
    let pool = pool();
    let numbered = |number: usize| (number.to_string(), pool.empty(DType::U32, &[]).unwrap());
    let tensors: Vec<(String, Tensor)> = (0..COUNT).map(numbered).collect();
    tensors[19_000].1.write(&19_000u32.to_le_bytes(), LONG).unwrap();
    let _set = publish(&name(), &tensors, LONG).unwrap();
    Peer::start("reader").finish();
}
