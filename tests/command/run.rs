//! `hipshare run`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Expect, Sandbox};
use crate::support::finish;

#[test]
fn the_program_gets_its_arguments_and_gives_its_status() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.c",
        "#include <stdio.h>\nint main(int n, char** a) { while (*++a) puts(*a); return n + MORE; }",
    );
    let finished = finish(sandbox.hipshare("run --backend cpu a.c -DMORE=10 -- --help -- @a.c").arg("x y"));
    assert_eq!((finished.status.code(), finished.output.as_str()), (Some(15), "--help\n--\n@a.c\nx y\n"));
    assert_eq!((sandbox.list(""), sandbox.list("../tmp").len()), (vec!["a.c".into()], 0));
}

#[test]
fn the_program_can_start_itself_again() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.c",
        "#include <unistd.h>\nint main(int n, char** a) { return n == 1 && execl(*a, *a, \"\", NULL); }",
    );
    sandbox.hipshare("run a.c").succeeds();
}

#[test]
fn a_crash_ends_the_command_by_the_same_signal() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#include <signal.h>\nint main(void) { return raise(SIGKILL); }");
    assert_eq!(finish(&mut sandbox.hipshare("run a.c")).status.signal(), Some(Signal::KILL.as_raw()));
    assert_eq!(sandbox.list("../tmp"), [""; 0]);
}

/// Sends SIGTERM to the command once its child has printed a line, and returns the exit code or the signal.
fn terminate(sandbox: &Sandbox, command: &mut std::process::Command) -> (Option<i32>, Option<i32>) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let status = child.wait().unwrap();
    assert_eq!(sandbox.list("../tmp"), [""; 0]);
    (status.code(), status.signal())
}

#[test]
fn a_signal_to_the_command_reaches_the_program() {
    let sandbox = Sandbox::new();
    let program = r#"
#include <signal.h>
#include <unistd.h>
static void leave(int number) { _exit(number + 1); }
int main(void) { signal(SIGTERM, leave); return write(1, "\n", 1) + sleep(300); }
"#;
    sandbox.write("a.c", program);
    assert_eq!(terminate(&sandbox, &mut sandbox.hipshare("run a.c")), (Some(16), None));
}

#[test]
fn a_signal_during_compilation_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "");
    sandbox
        .shell(r#"printf '#!/bin/sh\necho\n[ $1 = --version ] || exec sleep 300' >slow; chmod +x slow"#)
        .succeeds();
    let ended = terminate(&sandbox, sandbox.hipshare("run a.c").env("HIPSHARE_CXX", "./slow"));
    assert_eq!(ended, (None, Some(Signal::TERM.as_raw())));
}

#[test]
fn what_cannot_run_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "int main(void) { return missing; }");
    sandbox.hipshare("run a.c").fails_with("a.c:1:");
    sandbox.hipshare("run a.c -o kept").fails_with("hipshare cc");
    sandbox.hipshare("run notes.txt").fails_with("no source file");
}
