//! Names: their versions, and who can take or hide them.

use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use hipshare::ErrorKind::{AlreadyExists, NotFound, Timeout};
use hipshare::{Receiver, Sender, TensorSet, WhenFull, attach, publish};
use hipshare_ipc::{Kind, Name};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Uid, set_dumpable_behavior};

use crate::forks::Child;
use crate::rig::*;

fn try_publish(byte: u8, timeout: Duration) -> hipshare::Result<TensorSet> {
    let tensor = filled(&pool(), 100, byte);
    device().synchronize(LONG)?;
    publish(&name(), &[("t", tensor)], timeout)
}

fn published(byte: u8) -> TensorSet {
    try_publish(byte, LONG).unwrap()
}

fn socket(flags: SocketFlags) -> OwnedFd {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None).unwrap()
}

/// The usual address of this test's set (`'s'`) or channel (`'c'`).
fn address(kind: char) -> SocketAddrUnix {
    address_of(&Name::new(kind, &name()))
}

pub fn address_of(name: &Name) -> SocketAddrUnix {
    let name = format!("hipshare-{name}");
    match env::var("HIPSHARE_DIR") {
        Ok(folder) => SocketAddrUnix::new(format!("{folder}/{name}")).unwrap(),
        Err(_) => SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap(),
    }
}

/// False if nobody listens there.
pub fn fill_backlog(address: &SocketAddrUnix) -> bool {
    (0..1000).find_map(|_| net::connect(socket(SocketFlags::NONBLOCK), address).err()) == Some(Errno::AGAIN)
}

#[test]
fn a_holder_that_exits_does_not_hand_on_the_socket_that_it_has_closed() {
    /// It runs after hipshare's own handlers, while the server still answers.
    extern "C" fn linger() {
        let stdin = std::io::stdin();
        rustix::io::write(&stdin, b"closed\n").unwrap();
        rustix::io::read(&stdin, &mut [0]).unwrap();
    }
    role("holder", |line| {
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(linger) };
        let _held = published(1);
        line.pause();
        std::process::exit(0);
    });
    let folder = tempfile::tempdir().unwrap();
    alone(&[("HIPSHARE_DIR", folder.path().to_str().unwrap())], || {
        let mut holder = Peer::ready("holder");
        let visits = [(); 2].map(|()| socket(SocketFlags::empty()));
        visits.iter().for_each(|visit| net::connect(visit, &address('s')).unwrap());
        let is_granted = |visit: &OwnedFd| {
            net::send(visit, &Kind::JoinRequest.encode(&()), SendFlags::empty()).unwrap();
            let mut answer = [0; 512];
            let (length, _) = net::recv(visit, &mut answer[..], RecvFlags::empty()).unwrap();
            Kind::JoinAnswer.decode::<usize>(&answer[..length]).is_ok()
        };
        // So the first has been accepted too.
        assert!(is_granted(&visits[1]));
        holder.line.say("");
        assert_eq!(holder.line.hear(), "closed");
        assert!(!is_granted(&visits[0]));
    });
}

#[test]
fn publishers_that_start_together_never_share_a_version() {
    role("publisher", |line| {
        published(0);
        for _ in 0..10 {
            line.pause();
            let sets = [1, 2, 3].map(published);
            sets.iter().for_each(|set| line.say(&set.version().to_string()));
            line.hear();
        }
    });
    with_both_kinds_of_name(|| {
        let mut publishers = ["publisher"; 4].map(Peer::start);
        for _ in 0..10 {
            publishers.iter_mut().for_each(|peer| _ = peer.line.hear());
            publishers.iter_mut().for_each(|peer| peer.line.say(""));
            let versions = |peer: &mut Peer| [(); 3].map(|()| peer.line.hear().parse::<u64>().unwrap());
            let each = publishers.each_mut().map(versions);
            let mut all = each.concat();
            all.sort();
            assert!(each.iter().all(|own| own.is_sorted()) && all.into_iter().eq(1..=12), "{each:?}");
            publishers.iter_mut().for_each(|peer| peer.line.say(""));
        }
        publishers.into_iter().for_each(Peer::finish);
    });
}

#[test]
fn of_senders_that_start_together_one_gets_the_name() {
    role("sender", |line| {
        loop {
            line.pause();
            let sender = Sender::create(&name(), 1, WhenFull::Wait);
            line.say(&format!("{:?}", sender.as_ref().map(|_| ()).map_err(hipshare::Error::kind)));
            line.hear();
        }
    });
    with_both_kinds_of_name(|| {
        let mut senders = ["sender"; 4].map(Peer::start);
        for _ in 0..50 {
            senders.iter_mut().for_each(|peer| _ = peer.line.hear());
            senders.iter_mut().for_each(|peer| peer.line.say(""));
            let mut outcomes = senders.each_mut().map(|peer| peer.line.hear());
            outcomes.sort();
            assert!(outcomes[..3] == ["Err(AlreadyExists)"; 3] && outcomes[3] == "Ok(())", "{outcomes:?}");
            senders.iter_mut().for_each(|peer| peer.line.say(""));
        }
    });
}

#[test]
fn versions_go_on_after_a_restart_while_an_old_one_is_held() {
    role("publisher", |line| {
        let _sets = [1, 2, 3].map(published);
        line.pause();
    });
    role("restarted", |_| assert_eq!(published(5).version(), 5));
    with_both_kinds_of_name(|| {
        let old = published(0);
        drop(Peer::ready("publisher"));
        assert_eq!((attach(&name(), LONG).unwrap().version(), old.is_latest().unwrap()), (1, false));
        Peer::start("restarted").finish();
        assert_eq!(published(6).version(), 6);
        drop(old);
        assert_eq!(published(1).version(), 1);
    });
}

#[test]
fn a_stopped_holder_with_a_full_backlog_is_not_taken_for_dead() {
    role("holder", |line| {
        let _both = (published(1), Sender::create(&name(), 1, WhenFull::Wait).unwrap());
        line.pause();
    });
    with_both_kinds_of_name(|| {
        let holder = Peer::ready("holder");
        holder.stop();
        assert!(['s', 'c'].map(address).iter().all(fill_backlog));
        assert_fails(try_publish(2, 10 * SHORT), Timeout, "may be stopped");
        assert_fails(attach(&name(), SHORT), Timeout, "may be stopped");
        assert_fails(Sender::create(&name(), 1, WhenFull::Wait), AlreadyExists, "has a sender");
        assert_fails(Receiver::subscribe(&name(), SHORT), Timeout, "may be stopped");
        holder.resume();
        Receiver::subscribe(&name(), LONG).unwrap();
        assert_eq!(published(2).version(), 2);
    });
}

#[test]
fn a_standby_is_refused_while_the_sender_is_stopped_and_takes_over_when_it_is_killed() {
    role("sender", |line| {
        let _sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
        line.pause();
    });
    with_both_kinds_of_name(|| {
        let mut sender = Peer::ready("sender");
        sender.stop();
        // More than its socket has room for. If each waited for an answer, the test would be ended as hung.
        for _ in 0..1000 {
            assert_fails(Sender::create(&name(), 1, WhenFull::Wait), AlreadyExists, "has a sender");
        }
        sender.begin_to_kill();
        Sender::create(&name(), 1, WhenFull::Wait).unwrap();
    });
}

#[test]
fn a_dead_senders_name_is_taken_though_a_child_that_it_was_starting_has_the_socket() {
    role("sender", |line| {
        let _sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
        // SAFETY: the child makes only system calls. It is one that has yet to reach its fork handlers or its exec.
        unsafe {
            if libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) == 0 {
                std::thread::sleep(6 * SHORT);
                libc::_exit(0);
            }
        }
        line.pause();
    });
    with_both_kinds_of_name(|| {
        device();
        Peer::ready("sender").kill();
        let sender = Sender::create(&name(), 1, WhenFull::Wait).unwrap();
        let receiver = Receiver::subscribe(&name(), LONG).unwrap();
        sender.send(&filled(&pool(), 100, 1), LONG).unwrap();
        assert_all(&receiver.receive(LONG).unwrap().tensor, 1);
    });
}

#[test]
fn a_name_is_found_at_every_moment_while_its_versions_are_replaced() {
    role("publisher", |line| {
        let mut set = published(1);
        line.say("");
        loop {
            set = published((set.version() + 1) as u8);
        }
    });
    with_both_kinds_of_name(|| {
        let (_publisher, mut last) = (Peer::ready("publisher"), 0);
        for _ in 0..200 {
            let set = match attach(&name(), Duration::ZERO) {
                // The machine may be that busy.
                Err(error) if error.kind() == Timeout => continue,
                attached => attached.unwrap(),
            };
            assert!(set.version() >= last);
            last = set.version();
            assert_all(&set.get("t").unwrap(), last as u8);
        }
        assert!(last > 1);
    });
}

#[test]
fn a_lookup_reads_no_list_of_sockets() {
    let Ok(true) = fs::exists("/proc/thread-self/io") else {
        return hipshare_testing::skip("the kernel does not count what a thread reads");
    };
    let bytes_read = || {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let _others: Vec<_> = (0..200).map(|_| socket(SocketFlags::empty())).collect();
    device();
    let before = bytes_read();
    assert_fails(attach(&name(), Duration::ZERO), NotFound, "no process");
    Sender::create(&name(), 1, WhenFull::Wait).unwrap();
    assert!(bytes_read() - before < fs::read("/proc/net/unix").unwrap().len() / 4);
}

/// Only this thread changes. The C library's call would signal the harness's threads, which may be ending.
fn become_user(user: u32) {
    rustix::thread::set_thread_uid(Uid::from_raw(user)).unwrap();
    set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
}

/// [`with_both_kinds_of_name`], where any user can make a socket in the folder.
fn with_another_user(body: impl FnOnce()) {
    if !rustix::process::geteuid().is_root() {
        return hipshare_testing::skip("only root can be two users");
    }
    with_both_kinds_of_name(|| {
        if let Ok(folder) = env::var("HIPSHARE_DIR") {
            rustix::fs::chmod(folder, rustix::fs::Mode::from(0o1777)).unwrap();
        }
        body();
    });
}

#[test]
fn another_user_who_takes_a_names_address_hides_and_stalls_nothing() {
    role("squatter", |line| {
        let addresses = ['s', 'c'].map(address);
        become_user(61001);
        let listen = |address| {
            let listener = socket(SocketFlags::empty());
            net::bind(&listener, address)
                .and_then(|()| net::listen(&listener, 100))
                .map(|()| listener)
                .unwrap()
        };
        let _listeners = addresses.each_ref().map(listen);
        if line.hear() == "full" {
            assert!(addresses.iter().all(fill_backlog));
        }
        line.pause();
    });
    role("colleague", |line| {
        assert_all(&attach(&name(), LONG).unwrap().get("t").unwrap(), 1);
        assert_fails(Sender::create(&name(), 1, WhenFull::Wait), AlreadyExists, "has a sender");
        Receiver::subscribe(&name(), LONG).unwrap();
        line.say(&published(2).version().to_string());
    });
    with_another_user(|| {
        for backlog in ["empty", "full"] {
            let mut squatter = Peer::start("squatter");
            squatter.line.say(backlog);
            squatter.line.hear();
            assert_fails(attach(&name(), Duration::ZERO), NotFound, "no process");
            let ours = (published(1), Sender::create(&name(), 1, WhenFull::Wait).unwrap());
            for (version, squatter) in [("2", Some(squatter)), ("3", None)] {
                let mut colleague = Peer::start("colleague");
                assert_eq!(colleague.line.hear(), version);
                colleague.finish();
                drop(squatter);
            }
            drop(ours);
        }
    });
}

#[test]
fn another_user_gets_no_answer_at_a_names_address() {
    role("outsider", |_| {
        let (address, asker) = (address('s'), socket(SocketFlags::empty()));
        become_user(61001);
        if net::connect(&asker, &address) != Err(Errno::ACCESS) {
            let _ = net::send(&asker, &Kind::JoinRequest.encode(&()), SendFlags::NOSIGNAL);
            assert!(matches!(
                net::recv(&asker, &mut [0; 64], RecvFlags::empty()),
                Ok((0, _)) | Err(Errno::CONNRESET)
            ));
        }
    });
    with_another_user(|| {
        let _set = published(1);
        Peer::start("outsider").finish();
    });
}

/// Makes this process, which has one thread, `user` outside and `inside` in a namespace of its own.
fn enter_namespace(user: u32, inside: u32) -> bool {
    become_user(user);
    // SAFETY: it takes only a number.
    let has_entered = unsafe { libc::unshare(libc::CLONE_NEWUSER) } == 0;
    let maps = [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{inside} {user} 1")),
        ("gid_map", "0 0 1".into()),
    ];
    has_entered && maps.iter().all(|(file, text)| fs::write(format!("/proc/self/{file}"), text).is_ok())
}

#[test]
fn users_who_have_one_number_in_their_namespaces_each_have_their_own_names() {
    let mut probe = Command::new("setpriv");
    probe.args(["--reuid=61001", "unshare", "--user", "--map-current-user", "true"]);
    if rustix::process::geteuid().is_root() && !probe.status().is_ok_and(|status| status.success()) {
        return hipshare_testing::skip("the kernel refuses namespaces to other users");
    }
    with_another_user(|| {
        for inside in [0, 65534] {
            let start = |user: u32, is_first: bool| {
                let mut child = Child::fork(|line| {
                    assert!(enter_namespace(user, inside));
                    if is_first {
                        assert_fails(attach(&name(), Duration::ZERO), NotFound, "no process");
                    } else {
                        assert_all(&attach(&name(), LONG).unwrap().get("t").unwrap(), user as u8);
                    }
                    let (set, sender) = (published(user as u8), Sender::create(&name(), 1, WhenFull::Wait));
                    assert_eq!((set.version(), sender.is_ok()), (if is_first { 1 } else { 2 }, is_first));
                    line.pause();
                });
                child.begin().hear();
                child
            };
            let children = [(61001, true), (61002, true), (61001, false), (61002, false)]
                .map(|(user, first)| start(user, first));
            children.into_iter().for_each(Child::run);
        }
    });
}

#[test]
fn a_relative_folder_stays_where_it_was_at_the_first_call() {
    role("mover", |line| {
        env::set_current_dir(line.hear()).unwrap();
        device();
        env::set_current_dir("/").unwrap();
        let _set = published(1);
        line.pause();
    });
    role("reader", |_| assert_all(&attach(&name(), Duration::ZERO).unwrap().get("t").unwrap(), 1));
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut mover) =
        (folder.path().to_str().unwrap(), Peer::start_with("mover", &[("HIPSHARE_DIR", ".")]));
    mover.line.say(folder);
    mover.line.hear();
    Peer::start_with("reader", &[("HIPSHARE_DIR", folder)]).finish();
}
