//! A short run of `chaos.cc`, and runs that show that it notices a broken protocol.

#[macro_use]
extern crate hipshare_testing;

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use hipshare_testing::{case_has_skipped, main, skip};
use support::{Finished, checkout, command_path, finish};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    // Tests run in the package's folder. The program goes beside this one, where the next run replaces it.
    let folder = std::env::current_exe().unwrap().with_extension("files");
    std::fs::create_dir_all(&folder).unwrap();
    let program = folder.join("chaos");
    let mut compiler = Command::new(command_path());
    compiler.args(["cc", "-O1", "--relocatable"]).arg(checkout().join("tests/chaos/chaos.cc"));
    compiler.args(["-ldl", "-o"]).arg(&program);
    let data = tempfile::tempdir().unwrap();
    let Finished { status, output } = finish(compiler.env("XDG_DATA_HOME", data.path()));
    assert!(status.success(), "{output}");
    program
});

fn chaos(arguments: &str, in_folder: bool) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(&*PROGRAM);
    command.args(arguments.split(' ')).env_remove("HIPSHARE_DIR");
    finish(command.envs(in_folder.then_some(("HIPSHARE_DIR", folder.path()))))
}

fn is_on_gpu() -> bool {
    std::env::var("HIPSHARE_BACKEND").is_ok_and(|name| name != "cpu")
}

/// Each start of a GPU's context takes longer than a whole life on the cpu back end.
fn kills(on_cpu: u32) -> u32 {
    if is_on_gpu() { on_cpu / 10 } else { on_cpu }
}

/// Seconds after which a process counts as hung. Contexts that start together on one GPU take turns.
fn patience() -> u32 {
    if is_on_gpu() { 20 } else { 5 }
}

fn survives(seed: u32, in_folder: bool) {
    let Finished { status, output } = chaos(&format!("--seed {seed} --kills {}", kills(150)), in_folder);
    assert!(status.success(), "{output}");
    for tally in ["pool_imports", "handle_imports", "virtual_imports", "passed_on", "event_waits", "stops"] {
        let count = output.lines().find_map(|line| line.strip_prefix(tally)).unwrap();
        assert_ne!(count.trim(), "0", "{output}");
    }
}

fn notices(rule: &str, arguments: &str, verdict: &str) {
    let Finished { status, output } = chaos(&format!("--sabotage {rule} {arguments}"), false);
    if !case_has_skipped(status, &output) {
        assert!(!status.success() && output.contains(&format!("FAILED: {verdict}")), "{output}");
    }
}

#[test]
fn kills_and_stops_lose_nothing() {
    survives(1, false);
}

#[test]
fn kills_and_stops_leave_nothing_in_a_shared_folder() {
    survives(2, true);
}

#[test]
fn an_owner_that_ignores_holders_gives_a_wrong_byte() {
    notices("ignore-holders", "--kills 10000", "wrong byte");
}

#[test]
fn a_holder_that_cannot_pass_on_loses_a_buffer() {
    notices("refuse-joins", "--kills 10000", "lost buffer");
}

#[test]
fn holds_that_outlive_their_process_leak() {
    notices("keep-dead-holds", &format!("--kills {} --patience {}", kills(60), patience()), "leak");
}

#[test]
fn a_wait_that_outlives_its_recorder_hangs() {
    notices("await-the-dead", &format!("--kills 10000 --patience {}", patience()), "hang");
}

#[test]
fn memory_that_is_reused_as_soon_as_its_holder_dies_gives_a_wrong_byte() {
    if !is_on_gpu() {
        return skip("only a GPU's kernels outlive their process");
    }
    notices("skip-afterlife", "--kills 1", "wrong byte");
}
