//! `hipshare check`, on the programs in tests/check. It always uses the cpu back end.

use std::fs;
use std::process::Command;

use hipshare_testing::skip;

use crate::sandbox::{Expect, FIRST_CALL, Sandbox, Toolchain};
use crate::support::{Finished, checkout, finish};

const NO_KEYS: &str = "the host-access check is off";

/// Builds a file of tests/check as `app`, and returns its text.
fn build(sandbox: &Sandbox, file: &str, flags: &str) -> String {
    let source = checkout().join("tests/check").join(file);
    sandbox.hipshare(&format!("cc {flags} -pthread -o app")).arg(&source).succeeds();
    fs::read_to_string(source).unwrap()
}

fn check(sandbox: &Sandbox, flags: &str, case: &str) -> Command {
    sandbox.hipshare(&format!("check {flags} -- ./app {case}"))
}

/// Each place in a report: its label with no process in it, and its lines.
fn places(report: &str) -> Vec<(String, Vec<&str>)> {
    let mut places: Vec<(String, Vec<&str>)> = Vec::new();
    for line in report.lines().filter_map(|line| line.strip_prefix("    ")) {
        match line.split_once("  ").unwrap_or((line, "")) {
            ("", caller) => places.last_mut().unwrap().1.push(caller),
            (label, place) => {
                let (who, rest) = label.split_once(" in process ").unwrap_or((label, ""));
                places.push((format!("{who}{}", rest.trim_start_matches(char::is_numeric)), vec![place]));
            }
        }
    }
    places
}

/// Every program in a file must be caught at its marked lines, and for nothing else, and its twin must pass.
fn catches_each_mistake(toolchain: Toolchain, file: &str, flags: &str) {
    catches_each_mistake_in(&Sandbox::with(toolchain), file, flags);
}

fn catches_each_mistake_in(sandbox: &Sandbox, file: &str, flags: &str) {
    let text = build(sandbox, file, flags);
    let lines: Vec<_> = (1..).zip(text.lines()).collect();
    let programs: Vec<_> = lines.chunk_by(|_, (_, line)| !line.starts_with("namespace ")).skip(1).collect();
    assert_eq!(programs.len(), text.matches("\nCASE(").count());
    for program in programs {
        let (name, kind) = program[0].1["namespace ".len()..].split_once(" {  // ").unwrap();
        let twin = check(sandbox, "", name).env("FIXED", "1").succeeds();
        assert!(twin.contains("no mistakes"), "{twin}");
        if kind == "host-access" && twin.contains(NO_KEYS) {
            skip(&format!("{name} needs memory protection keys"));
            continue;
        }
        let Finished { status, output } = finish(&mut check(sandbox, "", name));
        let titles: Vec<_> =
            output.lines().filter(|line| line.contains("error: ") || line.contains("warning: ")).collect();
        let is_expected = |title: &&str| title.contains(&format!(": {kind}"));
        assert!(
            status.code() == Some(1) && !titles.is_empty() && titles.iter().all(is_expected),
            "{name}\n{output}"
        );
        assert!(!output.contains("not true"), "{name}\n{output}");
        for (number, label) in
            program.iter().filter_map(|(number, line)| Some((number, line.split_once("// @")?.1)))
        {
            let is_there = |text: &&str| {
                text.split([' ', ',', ';', '\n']).any(|word| word.ends_with(&format!("{file}:{number}")))
            };
            let is_labelled = |(its, lines): &(String, Vec<&str>)| its == label && lines.iter().any(is_there);
            let found =
                if label.is_empty() { is_there(&&*output) } else { places(&output).iter().any(is_labelled) };
            assert!(found, "{name}: line {number} is not given as {label:?}\n{output}");
        }
    }
}

#[test]
fn misused_memory_is_caught_at_its_line() {
    catches_each_mistake(Toolchain::CPU, "memory.cc", "");
}

#[test]
fn misused_memory_is_caught_at_its_line_with_clang_and_no_optimisation() {
    for toolchain in [Toolchain::PORTABLE_CLANG, Toolchain::VECTOR].into_iter().filter(|it| it.is_installed())
    {
        catches_each_mistake(toolchain, "memory.cc", "-O0 -g");
    }
}

#[test]
fn leaks_and_code_that_is_safe_only_here_are_caught_at_their_lines() {
    catches_each_mistake(Toolchain::CPU, "lifetimes.cc", "-O1");
}

#[test]
fn missing_waits_are_caught_at_their_lines() {
    // Each route has its own way to tell which kernels signal.
    for toolchain in [Toolchain::PORTABLE, Toolchain::VECTOR].into_iter().filter(|it| it.is_installed()) {
        catches_each_mistake(toolchain, "races.cc", "-O2");
    }
}

#[test]
fn mistakes_in_code_objects_are_caught_at_their_lines() {
    for toolchain in [Toolchain::PORTABLE, Toolchain::VECTOR].into_iter().filter(|it| it.is_installed()) {
        let sandbox = Sandbox::with(toolchain);
        let source = checkout().join("tests/check/modules.cc");
        sandbox.hipshare("cc --genco -O1 -o kernels.co").arg(source).succeeds();
        catches_each_mistake_in(&sandbox, "modules.cc", "-O0");
    }
}

#[test]
fn sound_programs_pass_and_the_flags_do_what_they_say() {
    let sandbox = Sandbox::new();
    build(&sandbox, "sound.cc", "-O2");
    let cases = sandbox.program("app").arg("--list").succeeds();
    for case in cases.lines().filter(|case| case.starts_with("sound_")) {
        let output = check(&sandbox, "", case).succeeds();
        assert_eq!(output.contains("only for leaks"), case.ends_with("than_guards"), "{case}\n{output}");
        assert!(!case.ends_with("sigsys") || output.contains("the program handles SIGSYS"), "{output}");
        assert!(!case.contains("saves_an_input") || output.contains("were not watched"), "{output}");
        assert!(!case.contains("parts_of_one_page") || !output.contains("were not watched"), "{output}");
        let doubts = output.matches("of 128 threads never reach").count();
        assert_eq!(doubts, if case.ends_with("before_a_barrier") { 2 } else { 0 }, "{case}\n{output}");
    }

    let order = |seed: u32| {
        let output = check(&sandbox, &format!("--seed {seed}"), "prints_its_schedule").succeeds();
        output.lines().find(|line| line.ends_with("in that order")).unwrap().to_owned()
    };
    assert!((0..3).all(|seed| order(seed) == order(seed)) && (1..4).any(|seed| order(seed) != order(0)));

    let failing = |flags| check(&sandbox, flags, "forgets_the_first_if_the_second_fails");
    assert!(failing("--fail-alloc 1").succeeds().contains("allocation 1 was made to fail"));
    failing("--fail-alloc 2").fails_with("1 allocation of 4 bytes has no hipFree");
    failing("--fail-alloc 2 --allow portability,leak").succeeds();
    assert!(failing("--fail-alloc 3").succeeds().contains("the most in one was 2"));

    let leaks = finish(&mut check(&sandbox, "", "leaks_twice_on_one_line")).output;
    assert!(leaks.contains("of 100 bytes") && leaks.contains("of 2000 bytes"), "{leaks}");

    let keyless = finish(&mut check(&sandbox, "", "takes_all_keys_and_overruns")).output;
    assert!(keyless.contains(NO_KEYS) && keyless.contains("kernel fill writes byte 40 "), "{keyless}");
    // A fault that ends the process is explained even if its kind is allowed.
    let handled =
        finish(&mut check(&sandbox, "--allow out-of-bounds", "reports_a_signal_and_raises_it_again")).output;
    assert!(handled.matches("caught").count() == 1 && handled.contains("writes byte 256 "), "{handled}");
    let Finished { status, output } = finish(&mut check(&sandbox, "", "fails_by_itself"));
    assert!(status.code() == Some(3) && !output.contains("no mistakes"), "{output}");
    // A test may mean to kill a child, or to make it crash.
    for (flags, signal, note) in
        [("", libc::SIGKILL, "was killed"), ("--allow crash", libc::SIGBUS, "SIGBUS")]
    {
        let output = check(&sandbox, flags, "loses_a_child").env("SIGNAL", signal.to_string()).succeeds();
        assert!(output.contains(note) && !output.contains("no mistakes"), "{output}");
    }
}

#[test]
fn the_examples_have_no_mistakes() {
    let sandbox = Sandbox::new();
    for example in ["share_ipc_handle", "share_pool", "share_virtual_memory"] {
        sandbox.hipshare("cc -O0 -o app").arg(checkout().join(format!("examples/{example}.cc"))).succeeds();
        assert!(check(&sandbox, "", "").succeeds().contains("no mistakes in 2 processes"));
    }
}

#[test]
fn a_program_that_is_compiled_and_deleted_under_the_check_has_its_lines() {
    let sandbox = Sandbox::new();
    let source =
        "#include <hip/hip_runtime_api.h>\nint main() {\n  void* at;\n  return hipMalloc(&at, 8) * 2;\n}\n";
    sandbox.write("a \u{1b}[2J.hip", source);
    sandbox.shell("\"$0\" check -- \"$0\" run a*.hip").fails_with("a \\u{1b}[2J.hip:4 in main");
    assert_eq!(sandbox.list("../tmp"), [""; 0]);
}

#[test]
fn what_cannot_be_checked_does_not_pass() {
    let sandbox = Sandbox::new();
    sandbox.hipshare("check -- true").fails_with("nothing was checked");
    sandbox.hipshare("check -- ./absent").fails_with("cannot run ./absent");
    sandbox.hipshare("check --allow everything -- true").fails_with("use-after-free");
    sandbox.hipshare("check --fail-alloc 0 -- true").fails_with("--fail-alloc");
    sandbox.write("first.c", FIRST_CALL);
    sandbox.hipshare("cc --backend cuda first.c -o app").succeeds();
    check(&sandbox, "", "").fails_with("was built for the cuda back end");
}

#[test]
fn a_report_that_a_limit_on_file_sizes_loses_fails_the_check() {
    let sandbox = Sandbox::new();
    let source = "#include <hip/hip_runtime_api.h>\n#include <sys/resource.h>\n\
                  int main() { void* at; rlimit none{}; return hipMalloc(&at, 8) || setrlimit(RLIMIT_FSIZE, &none); }";
    sandbox.write("leak.hip", source);
    sandbox.hipshare("cc leak.hip -o app").succeeds();
    let Finished { status, output } = finish(&mut check(&sandbox, "", ""));
    assert!(status.code() == Some(1) && output.contains("raise `ulimit -f`"), "{status}\n{output}");
}
