//! Runs each case of `tests/hip/*.cc`, and each of `examples/*.cc`, on the back end that
//! `HIPSHARE_BACKEND` names. A file is compiled once, when the first of its cases is to run.

mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use hipshare_testing::{Test, case_has_skipped, skip};
use support::{Finished, checkout, command_path, finish};

struct Program {
    source: PathBuf,
    /// Where the programs and the library go.
    folder: PathBuf,
    binary: PathBuf,
    /// The cases in the source, some of which the preprocessor may leave out. An example has none.
    written: Vec<String>,
    /// The cases in the binary, once it is built.
    compiled: OnceLock<Result<Vec<String>, String>>,
}

impl Program {
    fn new(source: PathBuf, folder: &Path, name: &str) -> Arc<Self> {
        let text = fs::read_to_string(&source).unwrap();
        let case = |line: &str| Some(line.strip_prefix("CASE(")?.split_once(')')?.0.to_owned());
        let written = text.lines().filter_map(case).collect();
        Arc::new(Self {
            source,
            folder: folder.into(),
            binary: folder.join(name),
            written,
            compiled: OnceLock::new(),
        })
    }

    fn build(&self) -> Result<Vec<String>, String> {
        let mut compiler = Command::new(command_path());
        compiler.env("XDG_DATA_HOME", &self.folder).args(["cc", "-std=c++17", "-O2"]);
        succeed(finish(compiler.arg(&self.source).arg("-o").arg(&self.binary)))?;
        if self.written.is_empty() {
            return Ok(Vec::new());
        }
        let listed = succeed(finish(Command::new(&self.binary).arg("--list")))?;
        match listed.lines().find(|case| !self.written.iter().any(|written| written == case)) {
            Some(case) => Err(format!("CASE({case}) must start a line, or it is never run")),
            None => Ok(listed.lines().map(String::from).collect()),
        }
    }

    fn run(&self, case: Option<&String>) {
        let compiled = self.compiled.get_or_init(|| self.build());
        let compiled = compiled.as_ref().unwrap_or_else(|failure| panic!("{failure}"));
        if case.is_some_and(|case| !compiled.contains(case)) {
            return skip("not compiled for this back end");
        }
        let mut program = Command::new(&self.binary);
        program.args(case).current_dir(&self.folder).env("HIPSHARE_CACHE_DIR", self.folder.join("cache"));
        if let Ok(Ok(machine)) = env::var("AMD_STAND_IN").map(|number| number.parse::<u32>()) {
            // A machine of its own, whose memory no other case takes.
            static CASES: AtomicU32 = AtomicU32::new(1);
            program.env("AMD_STAND_IN", (machine / 2 + CASES.fetch_add(1, Relaxed)).to_string());
        }
        let Finished { status, output } = finish(&mut program);
        assert!(status.success() || case_has_skipped(status, &output), "{status}\n{output}");
    }
}

fn succeed(Finished { status, output }: Finished) -> Result<String, String> {
    if status.success() { Ok(output) } else { Err(format!("{status}\n{output}")) }
}

/// The `.cc` files in a folder of the checkout, each with its name.
fn sources(folder: &str) -> Vec<(String, PathBuf)> {
    let files =
        fs::read_dir(checkout().join(folder)).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut sources: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "cc"))
        .map(|path| (path.file_stem().unwrap().to_string_lossy().into_owned(), path))
        .collect();
    sources.sort();
    sources
}

fn main() -> ExitCode {
    let folder = tempfile::tempdir().unwrap();
    let mut trials = Vec::new();
    for (name, source) in sources("tests/hip") {
        let program = Program::new(source, folder.path(), &name);
        assert!(!program.written.is_empty(), "{} has no CASE", program.source.display());
        for (place, case) in program.written.iter().cloned().enumerate() {
            let program = Arc::clone(&program);
            trials.push((place, Test::new(format!("{name}::{case}"), move || program.run(Some(&case)))));
        }
    }
    for (name, source) in sources("examples") {
        let program = Program::new(source, folder.path(), &format!("example-{name}"));
        trials.push((0, Test::new(format!("examples::{name}"), move || program.run(None))));
    }
    // Every file's first case goes first, so that the threads compile different files at once.
    trials.sort_by_key(|(place, _)| *place);
    hipshare_testing::run(trials.into_iter().map(|(_, trial)| trial))
}
