//! `hipshare bench` runs to its end. What it measures is not judged here.

use crate::sandbox::{Expect, Sandbox, Toolchain};

#[test]
fn the_benchmark_gives_its_times_and_its_memory() {
    let output = Sandbox::with(Toolchain::under_test()).hipshare("bench --runs 1").succeeds();
    for row in ["copy_256M", "handoff_pool", "pool_churn_8_threads", "malloc_idle_cache_MiB"] {
        assert!(output.contains(&format!("| {row} ")), "{output}");
    }
}
