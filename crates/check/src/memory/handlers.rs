//! Keeps our handler of signals in front of the program's, and passes on what is not ours.

use std::cell::Cell;
use std::ffi::c_int;
use std::{mem, ptr};

use hipshare_os::sync::Mutex;
use libc::{SIGABRT, SIGSEGV, SIGTRAP, sigaction};

const SIGNALS: [c_int; 3] = [SIGSEGV, SIGTRAP, SIGABRT];

/// For each of [`SIGNALS`], the actions that ours has replaced, each once. A handler that the program
/// installs over ours passes its signal back to ours, which must then go on to the one before.
static REPLACED: Mutex<[Vec<sigaction>; 3]> = Mutex::new([const { Vec::new() }; 3]);

thread_local! {
    static IS_UNBLOCKED: Cell<bool> = const { Cell::new(false) };
}

/// Puts ours in front for one signal, and says whether it was not.
fn claim_one(index: usize) -> bool {
    let ours = super::signals::handle as *const () as usize;
    // SAFETY: all zeros is a valid action, and the handler has the form that SA_SIGINFO calls for.
    unsafe {
        let (mut action, mut before): (sigaction, sigaction) = mem::zeroed();
        if libc::sigaction(SIGNALS[index], ptr::null(), &mut before) != 0 || before.sa_sigaction == ours {
            return false;
        }
        // A handler of stack overflows is reached only if ours has its stack.
        let flags = libc::SA_SIGINFO | libc::SA_RESTART | before.sa_flags & libc::SA_ONSTACK;
        (action.sa_sigaction, action.sa_flags) = (ours, flags);
        // Another signal's handler must not run, and fault, while this one holds locks.
        libc::sigfillset(&mut action.sa_mask);
        let replaced = &mut REPLACED.lock()[index];
        libc::sigaction(SIGNALS[index], &action, ptr::null_mut());
        replaced.retain(|older| older.sa_sigaction != before.sa_sigaction);
        replaced.push(before);
    }
    true
}

/// Makes faults reach us. Test frameworks install their handlers for each test, so every call does this.
pub(crate) fn claim() {
    if claim_one(0) || !IS_UNBLOCKED.get() {
        claim_all();
    }
}

/// [`claim`], even if the program has changed only the rarer handlers, or this thread's mask.
pub(crate) fn claim_all() {
    (0..SIGNALS.len()).for_each(|index| _ = claim_one(index));
    // SAFETY: all zeros is the empty set. A fault that is blocked ends the process, so none is waited for.
    unsafe {
        let mut faults = mem::zeroed();
        [SIGSEGV, SIGTRAP].into_iter().for_each(|signal| _ = libc::sigaddset(&mut faults, signal));
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, ptr::null_mut());
    }
    IS_UNBLOCKED.set(true);
}

/// From our handler: gives a signal to the program's own, or lets it end the process, once ours returns.
/// One that `recurs` is a fault, which comes again by itself.
pub(super) fn pass_on(signal: c_int, recurs: bool) {
    let index = SIGNALS.iter().position(|&known| known == signal).unwrap_or(0);
    let before = REPLACED.try_lock().and_then(|mut replaced| replaced[index].pop());
    // SAFETY: the action is one that the kernel gave us, or all zeros, which is the default.
    unsafe {
        libc::sigaction(signal, &before.unwrap_or(mem::zeroed()), ptr::null_mut());
        if !recurs {
            libc::raise(signal);
        }
    }
}
