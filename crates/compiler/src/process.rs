//! Runs children, and lets a signal end this process only after it has tidied up.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::Once;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use hipshare_os::Context;
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, c_void, siginfo_t};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

use crate::{Error, Result};

/// The running children, or zeros. Only clang's two passes run side by side.
static CHILDREN: [AtomicI32; 2] = [const { AtomicI32::new(0) }; 2];
/// The last signal received, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

extern "C" fn pass_on(signal: c_int, details: *mut siginfo_t, _context: *mut c_void) {
    RECEIVED.store(signal, SeqCst);
    for child in CHILDREN.iter().map(|child| child.load(SeqCst)) {
        // SAFETY: the kernel passes valid details, `kill` is safe in a handler, and a child is struck out before
        // it is reaped, so the id is still its own.
        unsafe {
            // The terminal signals the whole group, so the child has that one already.
            if child != 0 && (*details).si_code != libc::SI_KERNEL {
                libc::kill(child, signal);
            }
        }
    }
}

/// From now on a signal that would end this process goes to the running child, and stops the next.
pub(crate) fn defer_signals() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM] {
            // SAFETY: all zeros is a valid `sigaction`, and the handler has the form SA_SIGINFO calls for.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    action.sa_sigaction = pass_on as *const () as usize;
                    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                }
            }
        }
    });
}

pub(crate) fn check_interrupt() -> Result<()> {
    match RECEIVED.load(SeqCst) {
        0 => Ok(()),
        signal => Err(Error::Interrupted(signal)),
    }
}

/// Runs a program to its end. It gets the signals sent to this process, and does not outlive it.
pub fn supervise(command: &mut Command) -> Result<ExitStatus> {
    check_interrupt()?;
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    let run = |command: &mut Command| -> io::Result<ExitStatus> {
        let mut child = command.spawn()?;
        let id = Pid::from_child(&child);
        let place =
            CHILDREN.iter().find(|place| place.compare_exchange(0, id.as_raw_pid(), SeqCst, SeqCst).is_ok());
        if let Some(missed) = Signal::from_named_raw(RECEIVED.load(SeqCst)) {
            rustix::process::kill_process(id, missed)?;
        }
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let ended = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(id), options));
        if let Some(place) = place {
            place.store(0, SeqCst);
        }
        ended?;
        child.wait()
    };
    Ok(run(command).to_file("run", Path::new(command.get_program()))?)
}

/// Runs a tool that must succeed.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = supervise(command)?;
    check_interrupt()?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::Failed { program: command.get_program().into(), status })
    }
}

/// Ends this process as another one ended: with its exit code, or by its signal.
pub fn exit_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { std::process::exit(status.code().unwrap_or(1)) };
    // A core file of this process would overwrite the one that matters. Failing to prevent it is harmless.
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: restoring a signal's default action and raising it touch no memory.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}
