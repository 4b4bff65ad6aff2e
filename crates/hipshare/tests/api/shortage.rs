//! Running short of descriptors, seats and a pool's bytes.

use std::fs::File;

use hipshare::ErrorKind::OutOfMemory;
use hipshare::{
    Backend, Pool, PoolOptions, Receiver, Sender, Stream, Tensor, VirtualRange, WhenFull, attach, publish,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::rig::*;

/// Takes all but so many of this process's descriptors, until the result is dropped.
pub fn leave_descriptors(count: usize) -> Vec<File> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(512), ..getrlimit(Resource::Nofile) }).unwrap();
    let mut taken = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
    taken.truncate(taken.len() - count);
    taken
}

fn offer_everything(line: &mut Line) {
    let tensor = filled(&pool(), 100, 1);
    let _set = publish(&name(), &[("t", tensor.clone())], LONG).unwrap();
    let _sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
    line.send(&tensor);
    let mut taken = Vec::new();
    loop {
        match &*line.hear() {
            "run short" => taken = leave_descriptors(0),
            _ => taken.clear(),
        }
        line.say("");
    }
}

#[test]
fn a_process_with_no_descriptors_serves_its_peers_or_tells_them_why_not() {
    role("owner", offer_everything);
    let mut owner = Peer::start("owner");
    let bytes = owner.line.receive_bytes();
    owner.line.say("run short");
    owner.line.hear();
    assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 1);
    assert_all(&attach(&name(), LONG).unwrap().get("t").unwrap(), 1);
    assert_fails(Receiver::subscribe(&name(), LONG), OutOfMemory, "ulimit -n");
    owner.line.pause();
    Receiver::subscribe(&name(), LONG).unwrap();
}

#[test]
fn a_call_that_lacks_descriptors_says_so_and_works_when_it_has_them() {
    role("owner", offer_everything);
    alone(&[], || {
        let (own, mut owner) = (filled(&pool(), 100, 1), Peer::start("owner"));
        let (bytes, other_name) = (owner.line.receive_bytes(), name() + "'");
        assert_all(&own, 1);
        let calls: [&dyn Fn() -> hipshare::Result<()>; 6] = [
            &|| Tensor::from_bytes(&bytes, LONG).map(|tensor| assert_all(&tensor, 1)),
            &|| attach(&name(), LONG).map(|set| assert_all(&set.get("t").unwrap(), 1)),
            &|| Receiver::subscribe(&name(), LONG).map(drop),
            &|| own.to_bytes().map(|bytes| drop(Tensor::from_bytes(&bytes, LONG))),
            &|| publish(&other_name, &[("t", own.clone())], LONG).map(drop),
            &|| Sender::create(&other_name, 1, WhenFull::Wait).map(drop),
        ];
        for call in calls {
            let works_with = |count: &usize| match (leave_descriptors(*count), call()).1 {
                Ok(()) => true,
                refused => (assert_fails(refused, OutOfMemory, "ulimit -n"), false).1,
            };
            (0..64).find(works_with).unwrap();
        }
    });
}

#[test]
fn a_full_pool_takes_back_what_is_on_its_way_before_it_refuses() {
    role("receiver", |line| {
        let receiver = Receiver::subscribe(&name(), LONG).unwrap();
        loop {
            [line.receive(), receiver.receive(LONG).unwrap().tensor].iter().for_each(Tensor::use_anywhere);
            line.say("");
        }
    });
    alone(&[], || {
        let pool = Pool::with_options(device(), PoolOptions::default().limit(2 << 20)).unwrap();
        let (sender, mut receiver) =
            (Sender::create(&name(), 4, WhenFull::Wait).unwrap(), Peer::start("receiver"));
        let stream = Stream::new(device()).unwrap();
        sender.wait_for_subscribers(1, LONG).unwrap();
        for byte in 0..200 {
            let [sent, frame] = [(); 2].map(|()| filled(&pool, 1 << 20, byte));
            sent.fill(byte, &stream).unwrap();
            frame.use_anywhere();
            receiver.line.send(&sent);
            sender.send(&frame, LONG).unwrap();
            receiver.line.hear();
        }
    });
}

#[test]
fn importers_that_hold_nothing_give_up_their_seats() {
    role("importer", |line| {
        assert_all(&line.receive(), 1);
        line.pause();
    });
    if device().backend() != Backend::Cpu {
        return hipshare_testing::skip("a GPU has no room for that many processes");
    }
    alone(&[], || {
        let mut importers = Vec::from_iter((0..hipshare_ipc::MAX_PEERS + 4).map(|_| Peer::start("importer")));
        let tensor = filled(&pool(), 100, 1);
        for importer in &mut importers {
            importer.line.send(&tensor);
            importer.line.hear();
        }
    });
}

#[test]
fn a_range_that_was_dropped_makes_room_for_the_next() {
    if device().backend() != Backend::Cpu {
        return hipshare_testing::skip("only the cpu back end can be made small");
    }
    alone(&[("HIPSHARE_CPU_MEMORY", "64M")], || {
        (0..10).for_each(|_| VirtualRange::reserve(device(), 48 << 20).unwrap().grow(48 << 20).unwrap());
    });
}
