//! A folder to work in, and the toolchains that this machine has.

use std::ffi::OsStr;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use hipshare_compiler::Nvcc;
use hipshare_testing::{skip, skip_without};
use tempfile::TempDir;

use crate::support::{command_path, finish, vector_clang};

/// Defines `int square(int)`, which works on the device.
pub const SQUARE: &str = r#"
#include <hip/hip_runtime.h>
__global__ void multiply(int* value) { *value *= *value; }
extern "C" int square(int value) {
  int* cell;
  if (hipMalloc(&cell, sizeof value) != hipSuccess) return -1;
  (void)hipMemcpy(cell, &value, sizeof value, hipMemcpyHostToDevice);
  multiply<<<1, 1>>>(cell);
  (void)hipMemcpy(&value, cell, sizeof value, hipMemcpyDeviceToHost);
  return hipFree(cell) == hipSuccess ? value : -1;
}
"#;

/// C or C++ that prints 49 with the help of [`SQUARE`].
pub const SQUARE_MAIN: &str = r#"
#include <stdio.h>
#ifdef __cplusplus
extern "C"
#endif
int square(int);
int main(void) { printf("%d\n", square(7)); return 0; }
"#;

/// C that prints the name of the result of its first HIP call.
pub const FIRST_CALL: &str = r#"
#include <hip/hip_runtime_api.h>
#include <stdio.h>
int main(void) { int count; puts(hipGetErrorName(hipGetDeviceCount(&count))); return 0; }
"#;

/// A back end, and how its kernels are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Toolchain {
    pub backend: &'static str,
    /// `HIPSHARE_ROUTE`, unless the environment is to say.
    pub route: Option<&'static str>,
    pub host: Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// The one that the environment leads to.
    Any,
    Gcc,
    Clang,
}

impl Toolchain {
    pub const CPU: Self = Self { backend: "cpu", route: None, host: Host::Any };
    pub const PORTABLE: Self = Self { backend: "cpu", route: Some("portable"), host: Host::Gcc };
    pub const PORTABLE_CLANG: Self = Self { host: Host::Clang, ..Self::PORTABLE };
    pub const VECTOR: Self = Self { backend: "cpu", route: Some("vector"), host: Host::Clang };
    pub const CUDA: Self = Self { backend: "cuda", route: None, host: Host::Gcc };
    pub const AMD: Self = Self { backend: "amd", route: None, host: Host::Any };

    /// Every one that is installed. All compile and link; see [`Self::has_device`]. That for amd has a run of the
    /// suite to itself.
    pub fn all() -> Vec<Self> {
        if Self::AMD.has_device() {
            return vec![Self::AMD];
        }
        [Self::PORTABLE, Self::PORTABLE_CLANG, Self::VECTOR, Self::CUDA]
            .into_iter()
            .filter(|it| it.is_installed())
            .collect()
    }

    /// If it is not, the test counts as skipped.
    pub fn is_installed(self) -> bool {
        if self == Self::AMD && !self.has_device() {
            // Many machines have ROCm's runtime alone, as a dependency of something else.
            let answer = finish(&mut Sandbox::with(self).hipshare("cc --version"));
            if !answer.status.success() {
                skip("needs ROCm, with its compiler");
            }
            return answer.status.success();
        }
        let missing = match self.host {
            Host::Clang if vector_clang().is_none() => Some("a clang for the vector route"),
            _ => (self.backend == "cuda" && Nvcc::find().is_err()).then_some("nvcc"),
        };
        missing.inspect(|tool| skip_without(tool)).is_none()
    }

    /// The one for the back end that `HIPSHARE_BACKEND` names.
    pub fn under_test() -> Self {
        [Self::CUDA, Self::AMD].into_iter().find(|it| it.has_device()).unwrap_or(Self::CPU)
    }

    /// Whether the tests may count on a device.
    pub fn has_device(self) -> bool {
        self.backend == "cpu" || std::env::var("HIPSHARE_BACKEND").is_ok_and(|name| name == self.backend)
    }
}

/// Runs `test` in a new sandbox for each installed toolchain. If one is missing, it counts as skipped.
pub fn with_each_toolchain(test: impl Fn(&Sandbox)) {
    for toolchain in Toolchain::all() {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&Sandbox::with(toolchain))));
        assert!(outcome.is_ok(), "it failed with {toolchain:?}");
    }
}

/// A working folder, with a data folder and a temporary folder of its own beside it.
pub struct Sandbox {
    root: TempDir,
    pub toolchain: Toolchain,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(Toolchain::CPU)
    }

    pub fn with(toolchain: Toolchain) -> Self {
        let root = tempfile::tempdir().unwrap();
        for folder in ["work", "tmp"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        Self { root, toolchain }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, text: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let name =
            |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().to_string_lossy().into_owned();
        let mut names: Vec<_> = fs::read_dir(self.path(folder)).unwrap().map(name).collect();
        names.sort();
        names
    }

    /// A tool that works in the sandbox, with its toolchain.
    pub fn tool(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path(""));
        command
            .env("XDG_DATA_HOME", self.root.path().join("data"))
            .env("HIPSHARE_CACHE_DIR", self.root.path().join("cache"))
            .env("TMPDIR", self.root.path().join("tmp"));
        command.env("HIPSHARE_BACKEND", self.toolchain.backend);
        command.envs(self.toolchain.route.map(|route| ("HIPSHARE_ROUTE", route)));
        let host = match self.toolchain.host {
            Host::Any => None,
            Host::Gcc => Some(Path::new("g++")),
            Host::Clang => vector_clang(),
        };
        command.envs(host.map(|host| ("HIPSHARE_CXX", host)));
        command
    }

    /// The command, with the arguments that spaces divide in `line`.
    pub fn hipshare(&self, line: &str) -> Command {
        let mut command = self.tool(command_path());
        command.args(line.split_whitespace());
        command
    }

    /// A shell script, in which `$0` is the command.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.tool("sh");
        command.args(["-ec", script]).arg(command_path());
        command
    }

    /// A program that was built here, with no variable to guide it.
    pub fn program(&self, name: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.path(name));
        command.current_dir(self.path("")).env_remove("HIPSHARE_BACKEND");
        command.env("HIPSHARE_CACHE_DIR", self.root.path().join("cache"));
        command
    }

    /// Checks a program made of [`SQUARE`] and [`SQUARE_MAIN`]. With no device it must still start.
    #[track_caller]
    pub fn check_square(&self, name: &str) {
        let output = self.program(name).succeeds();
        assert!(output == "49\n" || (!self.toolchain.has_device() && output.ends_with("-1\n")), "{output}");
    }
}

/// Runs a command to its end, and checks how it ended.
pub trait Expect {
    /// Returns what it printed.
    fn succeeds(&mut self) -> String;
    /// It must exit with an error, having printed `cause`.
    fn fails_with(&mut self, cause: &str);
}

impl Expect for Command {
    #[track_caller]
    fn succeeds(&mut self) -> String {
        let finished = finish(self);
        assert!(finished.status.success(), "{self:?}: {}\n{}", finished.status, finished.output);
        finished.output
    }

    #[track_caller]
    fn fails_with(&mut self, cause: &str) {
        let finished = finish(self);
        let failed = finished.status.code().is_some_and(|code| code != 0);
        assert!(
            failed && finished.output.contains(cause),
            "{self:?}: {}\n{}",
            finished.status,
            finished.output
        );
    }
}
