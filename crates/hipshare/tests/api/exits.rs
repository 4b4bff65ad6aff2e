//! A tensor's bytes after their sender has gone.

use std::fs;

use hipshare::ErrorKind::PeerExited;
use hipshare::{Backend, Tensor};
use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, getpid, set_child_subreaper, wait, waitid};

use crate::rig::*;

/// Makes this process the parent of what its peers leave behind.
pub fn adopt_orphans() {
    set_child_subreaper(Some(getpid())).unwrap();
}

pub fn eventually_childless() {
    eventually("nothing is left behind", || matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)));
}

/// The bytes that a sender passes before it ends well.
fn left_by<const COUNT: usize>(mut sender: Peer) -> [Vec<u8>; COUNT] {
    let sent = [(); COUNT].map(|()| sender.line.receive_bytes());
    sender.finish();
    sent
}

#[test]
fn bytes_open_after_their_sender_has_exited_and_then_nothing_is_left() {
    role("sender", |line| {
        let (first, slow) = (pool(), filled(&pool(), 100, 0));
        line.send(&filled(&first, 100, 1));
        line.send(&filled(&first, 40 << 20, 2));
        let gate = fill_later(&slow, 3);
        line.send(&slow);
        std::thread::spawn(move || (std::thread::sleep(2 * SHORT), drop(gate)));
    });
    with_both_kinds_of_name(|| {
        adopt_orphans();
        let sent: [_; 3] = left_by(Peer::start("sender"));
        for byte in [3, 1, 2] {
            assert_all(&Tensor::from_bytes(&sent[byte - 1], LONG).unwrap(), byte as u8);
            std::thread::sleep(5 * SHORT);
        }
        eventually_childless();
    });
}

#[test]
fn what_nobody_opens_goes_when_its_time_is_up() {
    role("sender", |line| line.send(&filled(&pool(), 100, 1)));
    alone(&[], || {
        adopt_orphans();
        let [bytes] = left_by(Peer::start_with("sender", &[("HIPSHARE_PIN_SECONDS", "1")]));
        eventually_childless();
        assert_fails(Tensor::from_bytes(&bytes, LONG), PeerExited, "no longer keeps it");
    });
}

#[test]
fn a_sender_whose_bytes_were_opened_leaves_no_process() {
    role("sender", |line| {
        line.send(&filled(&pool(), 100, 1));
        line.hear();
    });
    alone(&[], || {
        adopt_orphans();
        let mut sender = Peer::start("sender");
        let tensor = sender.line.receive();
        sender.line.say("");
        sender.finish();
        assert!(matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)));
        assert_all(&tensor, 1);
    });
}

#[test]
fn what_was_passed_on_is_kept_from_its_owner_until_it_is_opened() {
    role("relay", |line| {
        let tensor = line.receive();
        line.send(&tensor);
    });
    alone(&[], || {
        let (pool, mut relay) = (pool(), Peer::start("relay"));
        relay.line.send(&filled(&pool, 1 << 20, 1));
        let [bytes] = left_by(relay);
        std::thread::sleep(4 * SHORT);
        drop([(); 4].map(|()| filled(&pool, 1 << 20, 2)));
        assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 1);
        eventually_empty(&pool);
    });
}

#[test]
fn an_exit_leaves_the_senders_pipes_closed() {
    role("sender", |line| line.send(&filled(&pool(), 100, 1)));
    let mut sender = Peer::start("sender");
    let bytes = sender.line.receive_bytes();
    assert!(sender.wait().success() && sender.line.has_said(1));
    assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 1);
}

#[test]
fn a_small_tensor_of_a_killed_sender_keeps_only_its_own_block() {
    const LARGE: usize = 512 << 20;
    role("sender", |line| {
        let pool = pool();
        let tensors = [filled(&pool, 100, 1), pool.allocate(LARGE).unwrap().bytes()];
        tensors.iter().for_each(|tensor| line.send(tensor));
        line.hear();
    });
    if device().backend() != Backend::Cpu {
        return hipshare_testing::skip("only the cpu back end shows a process's blocks");
    }
    alone(&[], || {
        let mut sender = Peer::start("sender");
        let (small, _) = (sender.line.receive(), sender.line.receive());
        assert!(mapped_bytes() > LARGE);
        drop(sender);
        let is_large =
            |file: &fs::DirEntry| fs::metadata(file.path()).is_ok_and(|it| it.len() >= LARGE as u64);
        let has_descriptor = || fs::read_dir("/proc/self/fd").unwrap().flatten().any(|file| is_large(&file));
        eventually("the large block has gone", || mapped_bytes() < LARGE && !has_descriptor());
        assert_all(&Tensor::from_bytes(&small.to_bytes().unwrap(), LONG).unwrap(), 1);
    });
}

#[test]
fn a_process_that_adopts_what_its_senders_leave_gathers_no_zombies() {
    role("sender", |line| line.send(&filled(&pool(), 100, 1)));
    alone(&[], || {
        adopt_orphans();
        for _ in 0..3 {
            let [bytes] = left_by(Peer::start("sender"));
            assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 1);
        }
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        eventually("they have been reaped", || matches!(waitid(WaitId::All, look), Err(Errno::CHILD)));
    });
}
