//! Stands between the caller and the worker that compiles, so that whichever of them dies, nothing is left.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use hipshare_code::Compiled;
use hipshare_code::protocol::{self, Answer};
use hipshare_os::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, getppid, waitid, waitpgid};

use super::{ANSWER, LOG, REQUEST};
use crate::{Result, files, process};

const LONGEST_LOG: u64 = 16 << 20;
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// Answers the request on standard input, by way of `worker`, whose last argument will be a scratch folder.
pub fn supervise(mut worker: Command) -> Result<()> {
    let caller = getppid();
    disinherit();
    let request: protocol::Request = protocol::receive(io::stdin()).to("read the request")?;
    let folder = files::scratch()?;
    let scratch = folder.path();
    let file = |name| File::options().create(true).append(true).open(scratch.join(name));
    file(REQUEST).and_then(|file| protocol::send(file, &request)).to_file("write in", scratch)?;
    let log = || file(LOG).to_file("write in", scratch);
    worker.arg(scratch).stdin(Stdio::null()).stdout(log()?).stderr(log()?).process_group(0);
    let status = run(&mut worker, caller).to("run the compiler")?;

    let answer = File::open(scratch.join(ANSWER)).and_then(protocol::receive);
    let mut answer = answer.unwrap_or_else(|_| {
        let log = format!("error: the compiler ended with {status}\n");
        Answer::Compiled(Compiled { log, ..Compiled::default() }, None)
    });
    if let Answer::Compiled(Compiled { log, .. }, _) = &mut answer {
        *log = without_scratch(&(read_log(scratch) + log), scratch);
    }
    drop(folder);
    let mut output = io::stdout().lock();
    Ok(protocol::send(&mut output, &answer).and_then(|()| io::Write::flush(&mut output)).to("answer")?)
}

/// Undoes what the caller has done to its own signals, and closes the files that it left open.
fn disinherit() {
    // SAFETY: all zeros is an empty set of signals, and this process has opened nothing yet.
    unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
    }
}

/// Returns once the worker and all that it started are gone, which is at once if the caller is.
fn run(worker: &mut Command, caller: Option<Pid>) -> io::Result<ExitStatus> {
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
    let mut child = worker.spawn()?;
    let group = Pid::from_child(&child);
    let is_running = || {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(group), options).is_ok_and(|ended| ended.is_none())
    };
    // A child that the caller has forked may keep the socket open.
    let is_wanted = || {
        let has_hung_up = poll(&mut [PollFd::new(&io::stdin(), PollFlags::empty())], Some(&GLANCE)) == Ok(1);
        !has_hung_up && getppid() == caller && process::check_interrupt().is_ok()
    };
    while is_running() && is_wanted() {}
    let _ = rustix::process::kill_process_group(group, Signal::KILL);
    let status = child.wait();
    while waitpgid(group, WaitOptions::empty()).is_ok() {}
    status
}

/// What the worker and its tools have written so far.
pub(super) fn read_log(scratch: &Path) -> String {
    let mut text = Vec::new();
    let _ = File::open(scratch.join(LOG)).and_then(|log| log.take(LONGEST_LOG).read_to_end(&mut text));
    String::from_utf8_lossy(&text).into_owned()
}

fn without_scratch(log: &str, scratch: &Path) -> String {
    let prefixes = super::sources::folders().into_iter().chain(["include/", ""].map(String::from));
    prefixes.fold(log.into(), |log, inner| log.replace(&format!("{}/{inner}", scratch.display()), ""))
}
