//! Runs the target that `FUZZ_TARGET` names under libFuzzer, for `FUZZ_SECONDS` of processor time.
#![no_main]

use std::sync::LazyLock;

use hipshare_fuzz::{TARGETS, Target};
use rustix::time::{ClockId, clock_gettime};

static JOB: LazyLock<(Target, i64)> = LazyLock::new(|| {
    let variable = |name| std::env::var(name).expect("fuzz/run sets it");
    let target = TARGETS.iter().find(|(name, _)| *name == variable("FUZZ_TARGET"));
    (target.expect("no such target").1, variable("FUZZ_SECONDS").parse().expect("a number of seconds"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (target, seconds) = *JOB;
    target(input);
    if clock_gettime(ClockId::ProcessCPUTime).tv_sec >= seconds {
        // libFuzzer takes this signal as a request to finish.
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::USR1);
    }
});
