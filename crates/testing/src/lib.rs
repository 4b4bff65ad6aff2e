//! Runs tests that may find that they cannot run. Internal to hipshare.
//!
//! Rust's own harness would count such a test as passed. A test program that has one sets `harness = false`,
//! replaces `#[test]` by `#[macro_use] extern crate hipshare_testing;`, and has [`main`] as its own.

use std::cell::RefCell;
use std::process::{Command, ExitCode};
use std::{env, panic, thread};

pub use hipshare_testing_macro::test;
#[doc(hidden)]
pub use inventory;
use libtest_mimic::{Arguments, Completion, Trial};

/// The exit status of a C++ case that cannot run here. Its last line says why.
const SKIPPED: i32 = 77;

thread_local! {
    /// Why this thread's test has not run whole; `None` on a thread that is no test's.
    static REASONS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Has the test reported as skipped, unless it fails. It may go on with the parts that can run. This is for
/// what nobody could install, such as a GPU or a right. Call it on the test's own thread, and not in a peer.
pub fn skip(why: &str) {
    REASONS.with_borrow_mut(|reasons| {
        reasons.as_mut().expect("only a test of this harness can skip").push(why.into());
    });
}

/// [`skip`] for want of something that can be installed. Where `CI` is set, that is a failure.
#[track_caller]
pub fn skip_without(tool: &str) {
    let is_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!is_ci, "this test needs {tool}, and CI is set; install it in .ci/run");
    skip(&format!("needs {tool}"));
}

/// Whether a program is installed. If not, this calls [`skip_without`].
#[track_caller]
pub fn has(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    if !found {
        skip_without(tool);
    }
    found
}

/// Whether a C++ case says that it could not run. If so, this calls [`skip`].
pub fn case_has_skipped(status: std::process::ExitStatus, output: &str) -> bool {
    let has_skipped = status.code() == Some(SKIPPED);
    if has_skipped {
        skip(output.lines().last().unwrap_or_default().trim_start_matches("skipped: "));
    }
    has_skipped
}

/// A test, which fails by panicking.
pub struct Test(Trial);

impl Test {
    /// `body` runs on a thread with the test's name, as in Rust's own harness.
    pub fn new(name: String, body: impl FnOnce() + Send + 'static) -> Self {
        let thread = thread::Builder::new().name(name.clone());
        Self(Trial::ignorable_test(name, move || {
            let running = thread.spawn(|| {
                REASONS.set(Some(Vec::new()));
                body();
                REASONS.take().unwrap_or_default()
            })?;
            let reasons = running.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
            Ok(match reasons[..] {
                [] => Completion::Completed,
                _ => Completion::ignored_with(reasons.join("; ")),
            })
        }))
    }
}

/// Runs the tests that the command line chooses.
pub fn run(tests: impl IntoIterator<Item = Test>) -> ExitCode {
    let trials: Vec<_> = tests.into_iter().map(|test| test.0).collect();
    assert!(
        !trials.is_empty(),
        "there are no tests; is `#[macro_use] extern crate hipshare_testing;` missing?"
    );
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A function with the attribute, and its path from the crate's name on.
#[doc(hidden)]
pub struct Listed(pub &'static str, pub fn());

inventory::collect!(Listed);

#[doc(hidden)]
#[macro_export]
macro_rules! list {
    ($function:ident) => {
        $crate::inventory::submit!($crate::Listed(
            concat!(module_path!(), "::", stringify!($function)),
            $function
        ));
    };
}

/// [`run`] for the functions that have the attribute.
pub fn main() -> ExitCode {
    let mut listed: Vec<_> = inventory::iter::<Listed>().collect();
    listed.sort_by_key(|Listed(path, _)| path);
    run(listed.into_iter().map(|&Listed(path, body)| {
        let name = path.split_once("::").map_or(path, |(_crate, name)| name);
        Test::new(name.into(), body)
    }))
}
