//! What the test programs share: where things are, and running a program within a time limit.

use std::env;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// Long enough for a compiler on a busy machine: only a hang should meet it.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// The command under test. Packed tests are told where it has gone.
pub fn command_path() -> PathBuf {
    env::var_os("CARGO_BIN_EXE_hipshare").map_or(env!("CARGO_BIN_EXE_hipshare").into(), PathBuf::from)
}

/// The folder that holds `tests` and `examples`.
pub fn checkout() -> PathBuf {
    env::var_os("CARGO_MANIFEST_DIR").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)
}

/// How a program ended, and its standard output and error together.
pub struct Finished {
    pub status: ExitStatus,
    pub output: String,
}

/// Runs a program in a process group of its own, which is killed when the program ends or its time does.
pub fn finish(command: &mut Command) -> Finished {
    // A file, since a pipe would stay open in any process that the program leaves behind.
    let mut log = tempfile::tempfile().unwrap();
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
    let mut child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let id = Pid::from_child(&child);
    let (ended, end) = mpsc::channel();
    let late = std::thread::scope(|scope| {
        // Until the child is reaped, nothing else can get its group's id.
        scope.spawn(move || {
            ended.send(waitid(WaitId::Pid(id), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).is_ok())
        });
        let late = end.recv_timeout(TIME_LIMIT).is_err();
        let _ = kill_process_group(id, Signal::KILL);
        late
    });
    let status = child.wait().unwrap();
    let mut output = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut output)).unwrap();
    if late {
        output.extend(format!("\nkilled after {TIME_LIMIT:?}").bytes());
    }
    Finished { status, output: String::from_utf8_lossy(&output).into_owned() }
}

/// The clang that the vector route would use, whichever route the environment asks for.
#[allow(dead_code, reason = "not every test program needs it")]
pub fn vector_clang() -> Option<&'static Path> {
    static FOUND: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let mut question = Command::new(command_path());
        question.args(["info"]).env("HIPSHARE_ROUTE", "vector").env("CUDA_VISIBLE_DEVICES", "");
        let answer = finish(&mut question).output;
        let host = answer.lines().find_map(|line| line.strip_prefix("  host "))?.trim().split_once(": ")?.0;
        (host != "unavailable").then(|| host.into())
    });
    FOUND.as_deref()
}
