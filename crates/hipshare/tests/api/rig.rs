//! Peers, gates and tensors with known bytes.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use hipshare::{DType, Device, ErrorKind, Pool, Stream, Tensor};
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// For what must happen.
pub const LONG: Duration = Duration::from_secs(60);
/// For what must not.
pub const SHORT: Duration = Duration::from_millis(50);
const ROLE: &str = "TEST_ROLE";

/// One end of a connection that carries lines.
pub struct Line(BufReader<UnixStream>);

impl Line {
    fn new(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(10 * LONG)).unwrap();
        Self(BufReader::new(socket))
    }

    pub fn pair() -> (Self, Self) {
        UnixStream::pair().map(|(one, other)| (Self::new(one), Self::new(other))).unwrap()
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.get_ref().as_raw_fd()
    }

    pub fn say(&mut self, text: &str) {
        writeln!(self.0.get_mut(), "{text}").unwrap();
    }

    pub fn hear(&mut self) -> String {
        let mut text = String::new();
        assert!(self.0.read_line(&mut text).unwrap() > 0, "the other process has gone");
        text.trim_end().into()
    }

    /// Whether this many bytes are waiting, or the other process has gone.
    pub fn has_said(&self, bytes: usize) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        rustix::net::recv(self.0.get_ref(), &mut vec![0; bytes][..], flags)
            .is_ok_and(|(length, _)| length == 0 || length == bytes)
    }

    /// Says that this side is done with a step, and waits for the other's next word.
    pub fn pause(&mut self) {
        self.say("");
        self.hear();
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.say(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    }

    pub fn receive_bytes(&mut self) -> Vec<u8> {
        let text = self.hear();
        (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
    }

    pub fn send(&mut self, tensor: &Tensor) {
        self.send_bytes(&tensor.to_bytes().unwrap());
    }

    pub fn receive(&mut self) -> Tensor {
        Tensor::from_bytes(&self.receive_bytes(), LONG).unwrap()
    }
}

/// A process that runs a role of the same test. It is killed when this is dropped.
pub struct Peer {
    child: Child,
    pub line: Line,
}

impl Peer {
    pub fn start(role: &str) -> Self {
        Self::start_with(role, &[])
    }

    pub fn start_with(role: &str, variables: &[(&str, &str)]) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture", "--include-ignored"]);
        command.env(ROLE, role).env("TEST_NAME", name()).envs(variables.iter().copied());
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        Self { child, line: Line::new(ours) }
    }

    /// Starts one, and waits for its first word.
    pub fn ready(role: &str) -> Self {
        let mut peer = Self::start(role);
        peer.line.hear();
        peer
    }

    pub fn stop(&self) {
        assert!(self.try_stop());
    }

    /// False if it has ended instead.
    pub fn try_stop(&self) -> bool {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
        self.await_stop()
    }

    /// False if it has ended instead.
    pub fn await_stop(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap().unwrap().stopped()
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    /// Does not wait for it to end.
    pub fn begin_to_kill(&mut self) {
        let _ = self.child.kill();
    }

    pub fn kill(&mut self) {
        self.begin_to_kill();
        let _ = self.child.wait();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Waits for it to end well.
    pub fn finish(mut self) {
        let status = self.wait();
        assert!(status.success(), "a peer failed with {status}");
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// In the peer that has this role, runs `body` and exits. Elsewhere it does nothing.
pub fn role(name: &str, body: impl FnOnce(&mut Line)) {
    if env::var(ROLE).is_ok_and(|role| role == name) {
        let socket = std::os::fd::AsFd::as_fd(&std::io::stdin()).try_clone_to_owned().unwrap();
        body(&mut Line::new(socket.into()));
        std::process::exit(0);
    }
}

/// Runs the rest of a test, after its roles, in a process of its own, where no other test has work.
pub fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    role("main", |_| body());
    Peer::start_with("main", variables).finish();
}

/// Runs `body` alone twice: with abstract names, and with a `HIPSHARE_DIR`.
pub fn with_both_kinds_of_name(body: impl FnOnce()) {
    alone(&[], body);
    let folder = tempfile::tempdir().unwrap();
    Peer::start_with("main", &[("HIPSHARE_DIR", folder.path().to_str().unwrap())]).finish();
}

/// The bytes of device memory that this process has mapped, on the cpu back end.
pub fn mapped_bytes() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let length = |line: &str| {
        let ends: Vec<_> =
            line.split([' ', '-']).take(2).flat_map(|end| usize::from_str_radix(end, 16)).collect();
        ends[1] - ends[0]
    };
    maps.lines().filter(|line| line.contains("memfd:hipshare-block")).map(length).sum()
}

/// A name that a test's processes share with no other's.
pub fn name() -> String {
    let own = || format!("../{} ü\n@{}", thread::current().name().unwrap(), std::process::id());
    env::var("TEST_NAME").unwrap_or_else(|_| own())
}

pub fn device() -> Device {
    Device::new(0).unwrap()
}

pub fn pool() -> Pool {
    Pool::new(device()).unwrap()
}

/// A tensor that the default stream fills with one byte.
pub fn filled(pool: &Pool, size: usize, byte: u8) -> Tensor {
    let tensor = pool.empty(DType::U8, &[size]).unwrap();
    tensor.fill(byte, &device().default_stream().unwrap()).unwrap();
    tensor
}

/// Starts the driver, which on a busy GPU can take longer than a test waits.
pub fn start_device() {
    assert_all(&filled(&pool(), 1, 0), 0);
}

#[track_caller]
pub fn assert_all(tensor: &Tensor, byte: u8) {
    let bytes = tensor.to_vec(LONG).unwrap();
    assert!(
        bytes == vec![byte; bytes.len()],
        "wanted {byte}, found {:?}",
        bytes.iter().find(|&&b| b != byte)
    );
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: hipshare::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < LONG / 4, "never true: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn eventually_empty(pool: &Pool) {
    eventually("the pool is empty", || pool.usage().unwrap().occupied == 0);
}

/// Holds a stream up until the result is dropped.
pub fn block(stream: &Stream) -> mpsc::Sender<()> {
    // A driver may wait for every stream when it first fills or copies, so that is done beforehand.
    let [one, other] = [0, 1].map(|byte| filled(&pool(), 1 << 20, byte));
    one.copy_from(&other, &device().default_stream().unwrap()).unwrap();
    assert_all(&one, 1);
    let (gate, opened) = mpsc::channel();
    stream.call(move || _ = opened.recv_timeout(LONG / 4)).unwrap();
    gate
}

/// A new stream that is held up, with a fill of `tensor` queued on it.
pub fn fill_later(tensor: &Tensor, byte: u8) -> mpsc::Sender<()> {
    let stream = Stream::new(device()).unwrap();
    let gate = block(&stream);
    tensor.fill(byte, &stream).unwrap();
    gate
}
