//! Tensors as bytes.

use hipshare::ErrorKind::{Expired, Invalid, PeerExited, Timeout};
use hipshare::{DType, Tensor};

use crate::rig::*;

#[test]
fn views_arrive_as_views_of_one_buffer() {
    role("receiver", |line| {
        let [column, row, empty] = [(); 3].map(|()| line.receive());
        assert_eq!((column.dtype(), column.shape()), (DType::F8E4M3Fn, &[3][..]));
        assert_eq!([&column, &row].map(|view| view.to_vec(LONG).unwrap()), [[1, 4, 7], [6, 7, 8]]);
        assert!(column.buffer().same_memory(row.buffer()) && column.is_read_only());
        assert_eq!(empty.shape(), [0, 5]);
        row.write(&[9; 3], LONG).unwrap();
    });
    let (pool, mut receiver) = (pool(), Peer::start("receiver"));
    let square = pool.empty(DType::F8E4M3Fn, &[3, 3]).unwrap();
    square.write(&Vec::from_iter(0..9), LONG).unwrap();
    let part = |axis, index| square.view(square.layout().select(axis, index).unwrap()).unwrap();
    for tensor in [part(1, 1).read_only(), part(0, 2), pool.empty(DType::F32, &[0, 5]).unwrap()] {
        receiver.line.send(&tensor);
    }
    receiver.finish();
    assert_eq!(square.to_vec(LONG).unwrap()[5..], [5, 9, 9, 9]);
}

#[test]
fn the_senders_work_comes_first_even_if_it_drops_everything() {
    role("receiver", |line| {
        start_device();
        line.say("");
        let bytes = line.receive_bytes();
        assert_fails(Tensor::from_bytes(&bytes, SHORT), Timeout, "the sender's work");
        line.say("");
        assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 2);
    });
    alone(&[], || {
        let (pool, mut receiver) = (pool(), Peer::ready("receiver"));
        let tensor = filled(&pool, 16 << 20, 1);
        let gate = fill_later(&tensor, 2);
        receiver.line.send(&tensor);
        drop(tensor);
        drop((filled(&pool, 16 << 20, 3), pool));
        receiver.line.hear();
        drop(gate);
        receiver.finish();
    });
}

#[test]
fn memory_returns_when_its_receiver_lets_go_or_is_killed() {
    role("receiver", |line| {
        start_device();
        line.say("");
        drop(line.receive());
        let _kept = line.receive();
        line.pause();
    });
    let (pool, mut receiver) = (pool(), Peer::ready("receiver"));
    receiver.line.send(&filled(&pool, 4 << 20, 1));
    eventually_empty(&pool);
    let buffer = filled(&pool, 4 << 20, 1).buffer().clone();
    receiver.line.send(&buffer.bytes());
    receiver.line.hear();
    assert!(!buffer.is_unique().unwrap());
    drop(buffer);
    let usage = pool.usage().unwrap();
    assert_eq!((usage.used, usage.occupied), (0, 4 << 20));
    drop(receiver);
    eventually_empty(&pool);
}

#[test]
fn a_tensor_is_passed_on_after_its_owner_has_died() {
    role("owner", |line| {
        line.send(&filled(&pool(), 3 << 20, 7));
        line.hear();
    });
    role("third", |line| assert_all(&line.receive(), 7));
    alone(&[], || {
        let (mut owner, mut third) = (Peer::start("owner"), Peer::start("third"));
        let tensor = owner.line.receive();
        drop(owner);
        third.line.send(&tensor);
        drop(tensor);
        third.finish();
        let maps = || std::fs::read_to_string("/proc/self/maps").unwrap();
        eventually("the dead owner's memory is unmapped", || !maps().contains("ledger"));
    });
}

#[test]
fn a_known_sender_need_not_run() {
    role("sender", |line| {
        let pool = pool();
        let tensors = [1, 2, 3].map(|byte| filled(&pool, 100, byte));
        let other = filled(&self::pool(), 100, 4);
        device().synchronize(LONG).unwrap();
        tensors.iter().chain([&other]).for_each(|tensor| line.send(tensor));
        line.hear();
    });
    let mut sender = Peer::start("sender");
    let [first, second, third, other] = [(); 4].map(|()| sender.line.receive_bytes());
    assert_all(&Tensor::from_bytes(&first, LONG).unwrap(), 1);
    sender.stop();
    let kept = Tensor::from_bytes(&second, LONG).unwrap();
    assert_fails(Tensor::from_bytes(&other, SHORT), Timeout, "may be stopped");
    drop(sender);
    // It opens for as long as this process has its sender and its block mapped.
    match Tensor::from_bytes(&third, LONG) {
        Ok(tensor) => assert_all(&tensor, 3),
        refused => assert_fails(refused, PeerExited, "was killed"),
    }
    assert_fails(Tensor::from_bytes(&other, LONG), PeerExited, "has exited");
    assert_all(&kept, 2);
}

#[test]
fn a_sender_that_dies_before_its_work_is_done_gives_no_tensor() {
    role("sender", |line| {
        let tensor = filled(&pool(), 100, 1);
        let _gate = fill_later(&tensor, 2);
        line.send(&tensor);
        line.hear();
    });
    let mut sender = Peer::start("sender");
    let bytes = sender.line.receive_bytes();
    assert_fails(Tensor::from_bytes(&bytes, SHORT), Timeout, "the sender's work");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_fails(Tensor::from_bytes(&bytes, LONG), PeerExited, "has exited"));
        std::thread::sleep(SHORT);
        drop(sender);
    });
}

#[test]
fn unopened_bytes_expire() {
    role("sender", |line| {
        let pool = pool();
        let bytes = filled(&pool, 100, 1).to_bytes().unwrap();
        eventually_empty(&pool);
        let _in_its_place = filled(&pool, 100, 2).to_bytes().unwrap();
        line.send_bytes(&bytes);
        line.hear();
    });
    let mut sender = Peer::start_with("sender", &[("HIPSHARE_PIN_SECONDS", "0.2")]);
    assert_fails(Tensor::from_bytes(&sender.line.receive_bytes(), LONG), Expired, "HIPSHARE_PIN_SECONDS");
}

#[test]
fn damaged_bytes_are_refused() {
    let bytes = pool().zeros(DType::U8, &[1; 16]).unwrap().to_bytes().unwrap();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x40;
        let words = if at == 6 { "version 66" } else { "damaged" };
        assert_fails(Tensor::from_bytes(&damaged, LONG), Invalid, words);
        assert_fails(Tensor::from_bytes(&bytes[..at], LONG), Invalid, "cut off");
    }
    assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 0);
}
