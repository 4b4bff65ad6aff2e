//! The asking itself: `--watch`, bad flags, and either side's silence.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use hipshare_ipc::{Token, TokenKind};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde_json::{Value, json};

use crate::rig::{LONG, filled, pool};
use crate::stage::{Stage, matches, printed};
use crate::support::finish;
use crate::tensors::actor;

fn socket(flags: SocketFlags) -> OwnedFd {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None).unwrap()
}

fn connect(path: &Path, flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    let socket = socket(flags);
    net::connect(&socket, &SocketAddrUnix::new(path)?).map(|()| socket)
}

/// The socket of the stage's one runtime.
fn ps_socket(stage: &Stage) -> PathBuf {
    let mut files = std::fs::read_dir(&stage.0).unwrap().map(Result::unwrap);
    files.find(|file| file.file_name().to_str().unwrap().starts_with("hipshare-ps-")).unwrap().path()
}

/// Its answer is larger than a socket's buffer.
fn publisher() {
    actor("publisher", |line| {
        let tensors = [("", filled(&pool(), 1, 0))];
        let publish =
            |letter: char| hipshare::publish(&letter.to_string().repeat(60_000), &tensors, LONG).unwrap();
        let _sets: Vec<_> = ('a'..='j').map(publish).collect();
        line.send(&tensors[0].1);
        line.hear();
    });
}

#[test]
fn watching_goes_on_past_a_full_backlog_and_ends_with_its_reader() {
    publisher();
    let stage = Stage::new();
    let (mut peer, pid) = stage.cast("publisher");
    peer.line.hear();
    peer.stop();
    let mut watch = stage.ps("--watch --json --interval 0.01").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut listings = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let is = |state, listing: &Value| matches(listing, &json!({"processes": [{"pid": pid, "state": state}]}));
    assert!(listings.by_ref().take(140).all(|listing| is("stopped", &listing)));
    assert_eq!(connect(&ps_socket(&stage), SocketFlags::NONBLOCK).unwrap_err(), rustix::io::Errno::AGAIN);
    peer.resume();
    assert!(listings.take(1000).any(|listing| is("running", &listing)));
    assert!(watch.wait().unwrap().success());

    // It does not wait for its next look to notice, and draws only on a terminal.
    let mut watch = stage.ps("--watch --interval 86400").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(watch.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "Processes");
    assert!(watch.wait().unwrap().success());
}

#[test]
fn askers_that_are_silent_or_slow_hold_up_nobody_and_learn_no_secret() {
    publisher();
    let stage = Stage::new();
    let (mut peer, pid) = stage.cast("publisher");
    let message = peer.line.receive_bytes();
    let ask = |speaks: bool| {
        let asker = connect(&ps_socket(&stage), SocketFlags::empty()).unwrap();
        assert!(!speaks || net::send(&asker, b"?", SendFlags::NOSIGNAL) == Ok(1));
        asker
    };
    let _idlers: Vec<_> = (0..100).map(|count| ask(count % 10 == 0)).collect();
    let slow = ask(true);
    stage.shows(
        json!({"processes": [{"pid": pid, "state": "running"}], "sets": vec![json!({"tensors": 1}); 10]}),
    );

    let (mut answer, mut piece) = (Vec::new(), vec![0; 1 << 16]);
    while let (length @ 1.., _) = net::recv(&slow, &mut piece[..], RecvFlags::empty()).unwrap() {
        answer.extend_from_slice(&piece[..length]);
    }
    assert_eq!(hipshare_runtime::report::Report::decode(&answer).unwrap().sets.len(), 10);
    // The outbox's secret, and the block's in the token.
    type Start<'a> = (u32, u32, [u8; 16], &'a [u8]);
    let ((_, _, outbox, token), _): (Start<'_>, _) = postcard::take_from_bytes(&message[8..]).unwrap();
    for secret in [outbox, Token::decode(token.try_into().unwrap(), TokenKind::Pool).unwrap().key] {
        let secret = &secret[..];
        let digits: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
        assert!(
            [secret, digits.as_bytes()]
                .iter()
                .all(|form| answer.windows(form.len()).all(|part| part != *form))
        );
    }
}

#[test]
fn runtimes_that_give_no_report_are_listed_with_the_reason() {
    let stage = Stage::new();
    let listen = |name: &str| {
        let listener = socket(SocketFlags::empty());
        net::bind(&listener, &SocketAddrUnix::new(stage.0.path().join(name)).unwrap()).unwrap();
        net::listen(&listener, 8).map(|()| listener).unwrap()
    };
    // They are in a pid namespace that does not exist.
    let runtime = |pid| listen(&format!("hipshare-ps-0-1-{pid}-cuda-0"));
    let (_silent, other) = (Vec::from_iter((3..40).map(runtime)), listen("not-ours"));
    for (pid, answer) in [(1, &b"\x81\xa7version\x07"[..]), (2, b"\x82\xa7vers")] {
        let listener = runtime(pid);
        std::thread::spawn(move || {
            while let Ok(asker) = net::accept_with(&listener, SocketFlags::CLOEXEC) {
                let _ = net::recv(&asker, &mut [0; 64], RecvFlags::empty());
                let _ = net::send(&asker, answer, SendFlags::NOSIGNAL);
            }
        });
    }
    let text = printed(&mut stage.ps(""));
    assert_eq!(text.matches("@1  silent  cuda").count(), 39, "{text}");
    assert!(
        text.contains("1@1 (silent): its answer has format version 7 and this command reads version 1"),
        "{text}"
    );
    assert!(text.contains("2@1 (silent): its answer is cut off"), "{text}");
    rustix::io::ioctl_fionbio(&other, true).unwrap();
    assert!(net::accept(&other).is_err(), "it connected to a socket that is not hipshare's");
}

#[test]
fn bad_input_is_refused_and_no_back_end_is_started() {
    let stage = Stage::new();
    assert!(
        printed(stage.ps("").env("HIPSHARE_BACKEND", "none such")).starts_with("no process of this user")
    );
    let mut lost = stage.ps("");
    lost.env("HIPSHARE_DIR", stage.0.path().join("missing"));
    for (mut command, cause) in [
        (lost, "must be an existing folder"),
        (stage.ps("python"), "invalid value 'python'"),
        (stage.ps("--interval 2"), "--watch"),
        (stage.ps("--watch --interval 0"), "from 0.01 to 86400"),
        (stage.ps("--watch --interval nan"), "from 0.01 to 86400"),
    ] {
        let finished = finish(&mut command);
        assert!(!finished.status.success() && finished.output.contains(cause), "{}", finished.output);
    }
}
