//! A `HIPSHARE_DIR` of a test's own, the processes in it, and checks of what the command says of them.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::rig::{LONG, Peer};
use crate::support::{Finished, checkout, command_path, finish};

pub const MIB: usize = 1 << 20;

static SCENES: LazyLock<PathBuf> = LazyLock::new(|| {
    // The program goes beside this one, where the next run replaces it.
    let folder = std::env::current_exe().unwrap().with_extension("files");
    std::fs::create_dir_all(&folder).unwrap();
    let (program, data) = (folder.join("scenes"), tempfile::tempdir().unwrap());
    let mut compiler = Command::new(command_path());
    compiler.args(["cc", "-std=c++17", "--relocatable", "-o"]).arg(&program);
    compiler.arg(checkout().join("tests/ps/scenes.cc")).arg("-ldl");
    printed(compiler.env("XDG_DATA_HOME", data.path()));
    program
});

/// The output of a command that must succeed.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let Finished { status, output } = finish(command);
    assert!(status.success(), "{command:?}: {status}\n{output}");
    output
}

pub fn backend() -> String {
    std::env::var("HIPSHARE_BACKEND").unwrap_or("cpu".into())
}

pub struct Stage(pub TempDir);

impl Stage {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Starts a case of `scenes.cc`, and waits for its first pose, which names its processes.
    pub fn play<const N: usize>(&self, case: &str) -> (Scene, [u32; N]) {
        self.start(Command::new(&*SCENES), case)
    }

    /// [`Self::play`] under `hipshare check`, whose files go with the stage.
    pub fn play_checked<const N: usize>(&self, case: &str) -> (Scene, [u32; N]) {
        let mut command = Command::new(command_path());
        command.args(["check", "--"]).arg(&*SCENES);
        command.env("TMPDIR", self.0.path()).env("XDG_DATA_HOME", self.0.path());
        self.start(command, case)
    }

    fn start<const N: usize>(&self, mut command: Command, case: &str) -> (Scene, [u32; N]) {
        command
            .arg(case)
            .current_dir(&self.0)
            .env("HIPSHARE_DIR", self.0.path())
            .env("HIPSHARE_BACKEND", backend());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut scene = Scene { poses: BufReader::new(child.stdout.take().unwrap()), child };
        let pids: Vec<_> = scene.pose().split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        (scene, pids.try_into().unwrap())
    }

    /// Starts a role of this test, whose first word is its pid.
    pub fn cast(&self, role: &str) -> (Peer, u32) {
        let variables = [("HIPSHARE_DIR", self.0.path().to_str().unwrap()), ("HIPSHARE_BACKEND", &backend())];
        let mut peer = Peer::start_with(role, &variables);
        let pid = peer.line.hear().parse().unwrap();
        (peer, pid)
    }

    /// The command, with the arguments that spaces divide in `line`.
    pub fn ps(&self, line: &str) -> Command {
        let mut command = Command::new(command_path());
        command.arg("ps").args(line.split_whitespace()).env("HIPSHARE_DIR", self.0.path());
        command
    }

    #[track_caller]
    pub fn shows(&self, wanted: Value) -> Value {
        shows(&mut self.ps("--json"), wanted)
    }

    /// Checks that the tables have these rows, however they are spaced. A row may go on.
    #[track_caller]
    pub fn has_rows(&self, arguments: &str, rows: &[String]) {
        let text = printed(&mut self.ps(arguments));
        assert!(text.chars().all(|letter| letter == '\n' || !letter.is_control()), "{text:?}");
        for row in rows {
            let is_it = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(row);
            assert!(text.lines().any(is_it), "no row {row:?} in\n{text}");
        }
    }
}

/// Runs a command until its JSON has all that `wanted` has, and returns that.
#[track_caller]
pub fn shows(command: &mut Command, wanted: Value) -> Value {
    let began = Instant::now();
    loop {
        let found: Value = serde_json::from_str(&printed(command)).unwrap();
        if matches(&found, &wanted) {
            return found;
        }
        assert!(began.elapsed() < LONG / 4, "wanted {wanted}\nfound {found:#}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// An object may have more fields. An array has exactly the wanted elements, in any order.
pub fn matches(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => {
            wanted.iter().all(|(key, wanted)| found.get(key).is_some_and(|found| matches(found, wanted)))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            let mut left: Vec<_> = found.iter().collect();
            let mut take =
                |wanted| left.iter().position(|found| matches(found, wanted)).map(|at| left.remove(at));
            wanted.iter().all(|wanted| take(wanted).is_some()) && left.is_empty()
        }
        _ => found == wanted,
    }
}

/// Its processes end with it.
pub struct Scene {
    child: Child,
    poses: BufReader<ChildStdout>,
}

impl Scene {
    fn pose(&mut self) -> String {
        let mut line = String::new();
        assert!(self.poses.read_line(&mut line).unwrap() > 0, "the scene has failed");
        line
    }

    /// Lets it go on to its next pose.
    pub fn advance(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        self.pose();
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
