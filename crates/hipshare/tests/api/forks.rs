//! What a forked child can do.

use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use hipshare::ErrorKind::{Forked, NotFound, PeerExited};
use hipshare::{
    Backend, Buffer, Event, Pool, Receiver, Sender, Stream, Tensor, VirtualRange, WhenFull, attach, publish,
};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::rig::*;

/// A child that waits for a word, and is killed when this is dropped.
pub struct Child(Option<Pid>, Line);

impl Child {
    pub fn fork(body: impl FnOnce(&mut Line)) -> Self {
        let (ours, mut theirs) = Line::pair();
        // SAFETY: the child runs only this crate's calls and the C library's allocator, which allow it.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            drop(ours);
            let outcome = catch_unwind(AssertUnwindSafe(|| (theirs.hear(), body(&mut theirs))));
            hipshare::before_exit();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(outcome.is_err().into()) };
        }
        Self(Pid::from_raw(pid), ours)
    }

    pub fn begin(&mut self) -> &mut Line {
        self.1.say("");
        &mut self.1
    }

    pub fn finish(mut self) {
        let (_, status) = waitpid(self.0.take(), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "{status:?}");
    }

    pub fn run(mut self) {
        self.begin();
        self.finish();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            kill_process(pid, Signal::KILL).and_then(|()| waitpid(Some(pid), WaitOptions::empty())).unwrap();
        }
    }
}

fn alone_on_cpu(body: impl FnOnce()) {
    match device().backend() {
        Backend::Cpu => alone(&[], body),
        _ => hipshare_testing::skip("a forked child cannot use a GPU"),
    }
}

/// Reads it where it was before the fork, and through a call.
#[track_caller]
fn assert_inherited(tensor: &Tensor, byte: u8) {
    // SAFETY: on the cpu back end the address is the host's.
    assert_eq!(unsafe { tensor.as_ptr().read_volatile() }, byte);
    assert_all(tensor, byte);
}

#[test]
fn a_child_reads_what_it_inherited_whatever_the_others_drop() {
    role("owner", |line| {
        let pool = pool();
        let set = publish(&name(), &[("t", filled(&pool, 1 << 20, 1))], LONG).unwrap();
        line.send(&filled(&pool, 1 << 20, 2));
        line.hear();
        drop(set);
        thread::sleep(4 * SHORT);
        let _in_their_place =
            [(); 4].map(|()| publish("", &[("", filled(&pool, 1 << 20, 9))], LONG).unwrap());
        line.pause();
    });
    alone_on_cpu(|| {
        let (pool, mut owner) = (pool(), Peer::start("owner"));
        let (received, attached) = (owner.line.receive(), attach(&name(), LONG).unwrap().get("t").unwrap());
        let mut range = VirtualRange::reserve(device(), 1).unwrap();
        range.grow(1).unwrap();
        let tensors = [attached, received, filled(&pool, 1 << 20, 0), range.buffer().bytes()];
        tensors[3].fill(4, &device().default_stream().unwrap()).unwrap();
        let gate = fill_later(&tensors[2], 3);
        thread::spawn(move || (thread::sleep(SHORT), drop(gate)));
        let check = || tensors.iter().zip(1..).for_each(|(tensor, byte)| assert_inherited(tensor, byte));
        let child = Child::fork(|_| (check(), Child::fork(|_| check()).run()).0);
        drop((tensors, range));
        owner.line.pause();
        drop([(); 4].map(|()| filled(&pool, 1 << 20, 9)));
        child.run();
        eventually_empty(&pool);
    });
}

#[test]
fn a_child_makes_calls_of_its_own_and_sends_what_it_inherited() {
    alone_on_cpu(|| {
        let (pool, sender) = (pool(), Sender::create(&name(), 1, WhenFull::Wait).unwrap());
        let (inherited, set) = (filled(&pool, 100, 1), publish::<&str>(&name(), &[], LONG).unwrap());
        let mut child = Child::fork(|line| {
            assert_fails(sender.send(&inherited, LONG), Forked, "make one here");
            assert_all(&Receiver::subscribe(&name(), LONG).unwrap().receive(LONG).unwrap().tensor, 1);
            assert_eq!(publish(&name(), &[("t", inherited.clone())], LONG).unwrap().version(), 2);
            assert!(!set.is_latest().unwrap());
            inherited.write(&[2; 100], LONG).unwrap();
            line.send(&inherited);
            line.send(&filled(&pool, 100, 3));
        });
        child.begin();
        sender.wait_for_subscribers(1, LONG).and_then(|()| sender.send(&inherited, LONG)).unwrap();
        let sent = [(); 2].map(|()| child.1.receive_bytes());
        child.finish();
        let [back, made] = sent.map(|bytes| Tensor::from_bytes(&bytes, LONG).unwrap());
        assert_eq!(back.as_ptr(), inherited.as_ptr());
        assert_all(&inherited, 2);
        assert_all(&made, 3);
    });
}

#[test]
fn a_child_holds_memory_until_it_drops_it_or_is_killed() {
    alone_on_cpu(|| {
        let pool = pool();
        let mut tensors = vec![filled(&pool, 1 << 20, 1), filled(&pool, 2 << 20, 2)];
        let mut child = Child::fork(|line| {
            tensors.pop();
            line.pause();
        });
        tensors.clear();
        assert_eq!(pool.usage().unwrap().occupied, 3 << 20);
        child.begin().hear();
        eventually("one is back", || pool.usage().unwrap().occupied == 1 << 20);
        drop(child);
        eventually_empty(&pool);
    });
}

#[test]
fn a_child_keeps_none_of_a_dead_parents_holds_or_channels() {
    role("parent", |line| {
        drop(line.receive());
        let _sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
        // It outlives this process, until the test closes its end of the line.
        let mut child = Child::fork(|_| _ = std::io::stdin().read_line(&mut String::new()));
        let _after_the_fork = line.receive();
        child.begin();
        line.say("");
        thread::sleep(LONG);
    });
    let (pool, mut parent) = (pool(), Peer::start("parent"));
    (0..2).for_each(|byte| parent.line.send(&filled(&pool, 100, byte)));
    parent.line.hear();
    let receiver = Receiver::subscribe(&name(), LONG).unwrap();
    parent.kill();
    assert_fails(receiver.receive(LONG), PeerExited, "has died");
    Sender::create(&name(), 1, WhenFull::Wait).unwrap();
    eventually_empty(&pool);
}

#[test]
fn a_child_keeps_nothing_that_was_only_on_its_way_to_others() {
    alone_on_cpu(|| {
        let (pool, sender) = (pool(), Sender::create(&name(), 2, WhenFull::Wait).unwrap());
        let receiver = Receiver::subscribe(&name(), LONG).unwrap();
        let mut also_its_own = Some(filled(&pool, 100, 1));
        let pinned =
            [&filled(&pool, 100, 2), also_its_own.as_ref().unwrap()].map(|it| it.to_bytes().unwrap());
        sender.send(&filled(&pool, 100, 3), LONG).unwrap();
        let mut child = Child::fork(|line| {
            also_its_own = None;
            line.pause();
        });
        drop((also_its_own, pinned.map(|bytes| Tensor::from_bytes(&bytes, LONG).unwrap())));
        assert_all(&receiver.receive(LONG).unwrap().tensor, 3);
        child.begin().hear();
        eventually_empty(&pool);
    });
}

#[test]
fn a_child_and_its_own_child_keep_and_offer_the_version_that_they_inherit() {
    role("newcomer", |_| assert_all(&attach(&name(), LONG).unwrap().get("t").unwrap(), 2));
    alone_on_cpu(|| {
        let version = |byte| publish(&name(), &[("t", filled(&pool(), 100, byte))], LONG).unwrap();
        let mut set = Some((version(1), version(2)).1);
        let mut child = Child::fork(|line| {
            line.pause();
            let grandchild = Child::fork(|_| assert!(!set.take().unwrap().is_latest().unwrap()));
            set = None;
            line.pause();
            grandchild.run();
            line.pause();
        });
        drop(set);
        child.begin().hear();
        Peer::start("newcomer").finish();
        child.1.pause();
        Peer::start("newcomer").finish();
        assert_eq!(version(3).version(), 3);
        child.1.pause();
        assert_fails(attach(&name(), SHORT), NotFound, "no process");
    });
}

#[test]
fn a_child_that_can_be_given_no_holds_reads_copies_and_is_told_why() {
    alone_on_cpu(|| {
        let pool = pool();
        let tensors = [1, 2].map(|byte| filled(&pool, 100, byte));
        // The line to the child takes two.
        let mut taken = crate::shortage::leave_descriptors(2);
        let child = Child::fork(|_| {
            taken.clear();
            for (tensor, byte) in tensors.iter().zip(1..) {
                tensor.synchronize(LONG).unwrap();
                // SAFETY: on the cpu back end the address is the host's.
                assert_eq!(unsafe { tensor.as_ptr().add(99).read_volatile() }, byte);
                assert_fails(tensor.to_bytes(), Forked, "ulimit -n");
            }
        });
        drop((taken, tensors));
        drop([(); 2].map(|()| filled(&pool, 100, 9)));
        child.run();
    });
}

#[test]
fn a_child_that_can_be_given_no_holds_shares_what_its_parent_keeps_for_it() {
    alone_on_cpu(|| {
        let pool = pool();
        let [kept, dropped] = [1, 2].map(|byte| filled(&pool, 100, byte));
        // The line to the child takes two, and the fork finds three.
        let mut taken = crate::shortage::leave_descriptors(5);
        let mut child = Child::fork(|line| {
            taken.clear();
            assert_fails(kept.to_bytes(), Forked, "ulimit -n");
            let grandchild = Child::fork(|_| {
                // SAFETY: on the cpu back end the addresses are the host's.
                unsafe { kept.as_ptr().write_bytes(dropped.as_ptr().read_volatile() + 1, 100) };
            });
            line.pause();
            grandchild.run();
        });
        drop((taken, dropped));
        child.begin().hear();
        drop([(); 2].map(|()| filled(&pool, 100, 9)));
        child.run();
        assert_all(&kept, 3);
        drop(kept);
        eventually_empty(&pool);
    });
}

#[test]
fn a_grandchild_keeps_nothing_that_it_has_dropped() {
    alone_on_cpu(|| {
        let pool = pool();
        let mut tensor = Some(filled(&pool, 100, 1));
        let mut child = Child::fork(|line| {
            let mut grandchild = Child::fork(|line| {
                tensor = None;
                line.pause();
            });
            tensor = None;
            grandchild.begin().hear();
            line.pause();
        });
        drop(tensor);
        child.begin().hear();
        eventually_empty(&pool);
        child.run();
    });
}

#[test]
fn a_daemon_that_reuses_every_descriptor_keeps_its_own_connections() {
    role("newcomer", |_| drop(attach(&name(), LONG).unwrap()));
    alone_on_cpu(|| {
        let (_set, folder) = (publish::<&str>(&name(), &[], LONG).unwrap(), tempfile::tempdir().unwrap());
        let mut child = Child::fork(|line| {
            let path = folder.path().join("socket");
            let listener = UnixListener::bind(&path).unwrap();
            let ours = [listener.as_raw_fd(), line.descriptor()];
            for number in (3..100).filter(|number| !ours.contains(number)) {
                // SAFETY: this process uses nothing else that it has open.
                unsafe { libc::dup2(listener.as_raw_fd(), number) };
            }
            let _caller = UnixStream::connect(path).unwrap();
            line.pause();
            listener.set_nonblocking(true).and_then(|()| listener.accept()).unwrap();
        });
        child.begin().hear();
        (0..20).for_each(|_| Peer::start("newcomer").finish());
        child.run();
    });
}

#[test]
fn forks_while_other_threads_make_calls_give_children_that_work() {
    alone_on_cpu(|| {
        let (pool, is_over) = (pool(), AtomicBool::new(false));
        let kept = filled(&pool, 100, 1);
        let round = |name: &str| {
            let tensor = Tensor::from_bytes(&filled(&pool, 100, 2).to_bytes().unwrap(), LONG).unwrap();
            let _set = publish(name, &[("t", tensor)], LONG).unwrap();
            assert_all(&attach(name, LONG).unwrap().get("t").unwrap(), 2);
        };
        let name = &name();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        round(name);
                    }
                });
            }
            let fork = || Child::fork(|_| (assert_inherited(&kept, 1), round(name)).0).run();
            let forking = scope.spawn(move || (0..40).for_each(|_| fork())).join();
            is_over.store(true, Relaxed);
            forking.unwrap();
        });
    });
}

#[test]
fn a_child_that_is_forked_before_the_first_call_starts_for_itself() {
    alone(&[], || {
        assert!(Buffer::containing(&0).is_none());
        Child::fork(|_| assert_all(&filled(&pool(), 100, 1), 1)).run();
    });
}

#[test]
fn what_a_child_drops_stays_its_parents() {
    alone(&[], || {
        let tensor = filled(&pool(), 100, 2);
        let (bytes, set) =
            (tensor.to_bytes().unwrap(), publish(&name(), &[("t", tensor.clone())], LONG).unwrap());
        let sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
        let (stream, event) = (Stream::new(device()).unwrap(), Event::shared(device()).unwrap());
        let mut all = Some((tensor, set, sender, Receiver::subscribe(&name(), LONG).unwrap(), stream, event));
        Child::fork(|_| all = None).run();
        let (tensor, _set, sender, receiver, stream, event) = all.unwrap();
        event.record(&stream).and_then(|()| sender.send(&tensor, LONG)).unwrap();
        assert_all(&receiver.receive(LONG).unwrap().tensor, 2);
        assert_all(&attach(&name(), LONG).unwrap().get("t").unwrap(), 2);
        assert_all(&Tensor::from_bytes(&bytes, LONG).unwrap(), 2);
    });
}

#[test]
fn on_a_gpu_a_child_is_told_the_remedy() {
    if device().backend() == Backend::Cpu {
        return hipshare_testing::skip("needs a GPU");
    }
    alone(&[], || {
        let (pool, remedy) = (pool(), "start the child with exec");
        let mut tensors = vec![filled(&pool, 100, 1)];
        Child::fork(|_| {
            assert_fails(Pool::new(pool.device()), Forked, remedy);
            assert_fails(attach(&name(), SHORT), Forked, remedy);
            assert_fails(tensors[0].to_vec(LONG), Forked, remedy);
            assert_fails(tensors.pop().unwrap().to_bytes(), Forked, remedy);
        })
        .run();
        assert_all(&tensors[0], 1);
    });
}
