//! hiprtc on the cpu back end: its cache, the command that it runs, and the library's names.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::sandbox::{Expect, Sandbox};
use crate::support::command_path;

/// Compiles a source with options, and prints the log and the result's name.
const COMPILE: &str = r#"
#include <hip/hiprtc.h>
#include <stdio.h>
int main(int count, const char** words) {
  static char log[1 << 20];
  hiprtcProgram program;
  hiprtcCreateProgram(&program, words[1], "mine.hip", 0, 0, 0);
  hiprtcResult result = hiprtcCompileProgram(program, count - 2, words + 2);
  hiprtcGetProgramLog(program, log);
  printf("%s%s\n", log, hiprtcGetErrorString(result));
  return result;
}
"#;

fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("compile.c", COMPILE);
    sandbox.hipshare("cc compile.c -lhiprtc -o compile").succeeds();
    sandbox
}

/// Without the built-in header it is quick.
fn compile(sandbox: &Sandbox, source: &str) -> Command {
    let mut command = sandbox.tool(sandbox.path("compile"));
    command.args([source, "--hiprtc-no-builtin-header", "-Ifirst", "-Isecond"]);
    command.env("HIPSHARE_CACHE_DIR", sandbox.path("cache")).env_remove("HIPSHARE_COMMAND");
    command
}

fn script(sandbox: &Sandbox, name: &str, text: &str) -> PathBuf {
    sandbox.write(name, format!("#!/bin/sh\n{text}\n"));
    fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o755)).unwrap();
    sandbox.path(name)
}

fn entries(sandbox: &Sandbox) -> Vec<PathBuf> {
    let files = |part: String| fs::read_dir(sandbox.path("cache").join(part)).unwrap();
    sandbox.list("cache").into_iter().flat_map(files).map(|file| file.unwrap().path()).collect()
}

#[test]
fn the_cache_serves_only_what_still_holds() {
    let sandbox = with_program();
    let counting = format!("echo >>runs; echo a warning >&2; exec '{}' \"$@\"", command_path().display());
    let counting = script(&sandbox, "counting", &counting);
    let source = "#include <part/a.h>\n#if __has_include(\"b.h\")\n#warning tested\n#endif\n";
    let runs = |wanted: &str, variables: &[(&str, &str)]| {
        sandbox.write("runs", "");
        let log =
            compile(&sandbox, source).env("HIPSHARE_COMMAND", &counting).envs(variables.to_vec()).succeeds();
        assert!(log.contains(wanted), "{log}");
        sandbox.read("runs").len()
    };
    sandbox.write("second/part/a.h", "#warning one\n");
    assert_eq!((runs("one", &[]), runs("one", &[("UNRELATED", "1")])), (1, 0));

    let header = sandbox.path("second/part/a.h");
    let time = header.metadata().unwrap().modified().unwrap();
    sandbox.write(&header, "#warning two\n");
    fs::File::open(header).unwrap().set_modified(time).unwrap();
    runs("two", &[]);
    sandbox.write("first/part/a.h", "#warning nearer\n");
    runs("nearer", &[]);
    sandbox.write("second/b.h", "");
    runs("tested", &[]);

    let [entry] = &entries(&sandbox)[..] else { panic!("there is not one entry") };
    let mut bytes = fs::read(entry).unwrap();
    bytes[100] ^= 1;
    fs::write(entry, bytes).unwrap();
    assert_eq!((runs("tested", &[]), runs("tested", &[])), (1, 0));
    assert_eq!(runs("tested", &[("HIPSHARE_CPU_WARP_SIZE", "32"), ("HIPSHARE_CACHE_LIMIT", "1K")]), 1);
    assert_eq!(entries(&sandbox).len(), 1);
    fs::set_permissions(sandbox.path("cache"), Permissions::from_mode(0o777)).unwrap();
    assert_eq!(runs("tested", &[]), 1);
}

#[test]
fn the_time_of_day_is_not_cached() {
    let sandbox = with_program();
    compile(&sandbox, "const char* when = __TIME__;").succeeds();
    compile(&sandbox, "#if 0\n# embed <file>\n#endif").succeeds();
    assert!(!sandbox.path("cache").exists());
}

#[test]
fn headers_that_are_swapped_during_a_compilation_are_not_cached() {
    for swap in ["ln -sfn new second", "rm second; mv new second"] {
        let sandbox = with_program();
        sandbox.write("old/a.h", "#warning old\n");
        sandbox.write("new/a.h", "#warning new\n");
        sandbox.shell("ln -s old second").succeeds();
        // The link is the last step, long after the header was read.
        let text = format!(
            "case \"$*\" in *-shared*) test -e swapped || {{ {swap}; : >swapped; }};; esac; exec g++ \"$@\""
        );
        let compiler = script(&sandbox, "swapping", &text);
        for wanted in ["old", "new"] {
            let mut command = compile(&sandbox, "#include <a.h>");
            let log = command.env("HIPSHARE_CXX", &compiler).env_remove("HIPSHARE_ROUTE").succeeds();
            assert!(log.contains(&format!("#warning {wanted}")), "{log}");
        }
    }
}

#[test]
fn options_and_includes_mean_what_they_say() {
    let sandbox = with_program();
    sandbox.write("x86_64/a/b/empty.h", "");
    sandbox.write("x86_64/shared.h", "static_assert(compute_mode == 7);");
    sandbox.write("../tmp/shared.h", "#error a stranger's file");
    let options = ["-D", "compute_mode=7", "-I", "x86_64/a/b", "-arch", "x86_64"];
    compile(&sandbox, "#include \"../../shared.h\"").args(options).succeeds();
}

#[test]
fn a_crash_is_a_log_and_a_killed_caller_leaves_nothing() {
    let sandbox = with_program();
    let crashing = script(&sandbox, "crashing", "echo last words >&2; kill -KILL $PPID");
    compile(&sandbox, "int x;").env("HIPSHARE_CXX", crashing).fails_with("the compiler ended with signal");

    let slow = script(&sandbox, "slow", "sleep 100 & echo $! >new; mv new started; wait");
    let mut caller = compile(&sandbox, "int x;").env("HIPSHARE_CXX", slow).spawn().unwrap();
    let wait_for = |what: &str, holds: &dyn Fn() -> bool| {
        let came = (0..6000).any(|_| holds() || (std::thread::sleep(Duration::from_millis(10)), false).1);
        assert!(came, "{what}");
    };
    wait_for("the compiler starts", &|| sandbox.path("started").exists());
    caller.kill().and_then(|()| caller.wait()).unwrap();
    wait_for("the files go", &|| sandbox.list("../tmp").is_empty());
    assert!(!fs::exists(format!("/proc/{}", sandbox.read("started").trim())).unwrap());
}

#[test]
fn a_relocatable_program_takes_the_command_along() {
    let sandbox = with_program();
    sandbox.hipshare("cc --relocatable compile.c -o compile").succeeds();
    sandbox.shell("rm -r ../data; test -f libhiprtc.so.7").succeeds();
    compile(&sandbox, "int x;").arg("-E").fails_with("HIPRTC_ERROR_INVALID_OPTION");
    fs::remove_file(sandbox.path("hipshare-rtc")).unwrap();
    compile(&sandbox, "int x;").env("PATH", "/nowhere").fails_with("needs the hipshare command");
    compile(&sandbox, "int x;").env("HIPSHARE_COMMAND", "/bin/false").fails_with("gave no answer");
}

#[test]
fn calls_before_the_runtime_starts_are_traced() {
    let sandbox = Sandbox::new();
    let source = "#include <hip/hip_runtime_api.h>\n#include <hip/hiprtc.h>\n\
                  int main(void) { hiprtcVersion(0, 0); return hipInit(0); }";
    sandbox.write("early.c", source);
    sandbox.hipshare("run early.c").env("HIPSHARE_TRACE", "trace").succeeds();
    sandbox.hipshare("trace trace -o out.json").succeeds();
    let timeline = sandbox.read("out.json");
    assert!(
        timeline.contains("hiprtcVersion") && timeline.contains("HIPRTC_ERROR_INVALID_INPUT"),
        "{timeline}"
    );
}
