//! Finds the compilers.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hipshare_os::Context;
use hipshare_rewrite::Family;

use crate::{Error, Result};

/// Set for the host compiler, so that one that leads back to hipshare fails instead of recursing.
pub(crate) const NESTED: &str = "_HIPSHARE_IN_HOST_COMPILER";

/// The C++ compiler for host code, and for kernels on the cpu back end.
#[derive(Debug)]
pub struct Host {
    /// The program.
    pub path: PathBuf,
    /// The first line of its `--version`.
    pub version: String,
    pub(crate) family: Family,
}

impl Host {
    /// The compiler that `HIPSHARE_CXX` names.
    pub(crate) fn chosen() -> Result<Option<PathBuf>> {
        if env::var_os(NESTED).is_some() {
            return Err(Error::Refused(
                "the host compiler is hipshare itself: set HIPSHARE_CXX to a real g++ or clang++".into(),
            ));
        }
        chosen("HIPSHARE_CXX")
    }

    /// That one, else g++, else clang++.
    pub fn find() -> Result<Self> {
        let found = Self::chosen()?.or_else(|| on_path("g++")).or_else(|| on_path("clang++"));
        let path = found.ok_or_else(|| {
            Error::Refused(
                "found neither g++ nor clang++ on PATH: install one, or name a C++ compiler in HIPSHARE_CXX"
                    .into(),
            )
        })?;
        let version = ask(&path, "--version")?.lines().next().unwrap_or_default().to_owned();
        let family = if version.contains("clang") { Family::Clang } else { Family::Gcc };
        Ok(Self { path, version, family })
    }

    /// The major version, if it is clang.
    pub(crate) fn clang_major(&self) -> Option<u32> {
        self.version.split_once("clang version ")?.1.split('.').next()?.parse().ok()
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env(NESTED, "1");
        command
    }
}

/// NVIDIA's compiler.
#[derive(Debug)]
pub struct Nvcc {
    /// The program.
    pub path: PathBuf,
}

impl Nvcc {
    /// The one that `HIPSHARE_NVCC` names, else that on `PATH`, else that of a CUDA toolkit.
    pub fn find() -> Result<Self> {
        let in_toolkit = || toolkits().map(|toolkit| toolkit.join("bin/nvcc")).find(|path| is_program(path));
        let path = chosen("HIPSHARE_NVCC")?.or_else(|| on_path("nvcc")).or_else(in_toolkit).ok_or_else(|| {
            Error::Refused(
                "found no nvcc on PATH, in CUDA_HOME or CUDA_PATH, or in /usr/local/cuda: install NVIDIA's CUDA \
                 toolkit, or name its nvcc in HIPSHARE_NVCC"
                    .into(),
            )
        })?;
        // nvcc looks for its toolkit beside the name it was called by, so a link to it must be followed.
        let real = path.canonicalize().ok().filter(|real| real.ends_with("nvcc"));
        Ok(Self { path: real.unwrap_or(path) })
    }

    /// The line of its `--version` that gives the release.
    pub fn version(&self) -> Result<String> {
        let text = ask(&self.path, "--version")?;
        Ok(text.lines().find(|line| line.contains("release")).unwrap_or("unknown release").to_owned())
    }

    /// The architectures that it compiles for, such as 90.
    pub(crate) fn architectures(&self) -> Result<Vec<u32>> {
        let text = ask(&self.path, "--list-gpu-arch")?;
        Ok(text.lines().filter_map(|line| line.strip_prefix("compute_")?.parse().ok()).collect())
    }
}

/// The folders in which a CUDA toolkit may be.
pub(crate) fn toolkits() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    named.chain(["/usr/local/cuda".into()]).filter(|toolkit| !toolkit.is_empty()).map(PathBuf::from)
}

/// The program that `variable` names, if it is set.
fn chosen(variable: &str) -> Result<Option<PathBuf>> {
    let Some(name) = env::var_os(variable).filter(|name| !name.is_empty()) else { return Ok(None) };
    let found = if name.as_bytes().contains(&b'/') {
        Some(PathBuf::from(&name)).filter(|path| is_program(path))
    } else {
        on_path(&name)
    };
    found.map(Some).ok_or_else(|| {
        Error::Refused(format!(
            "{variable} is {name:?}, which is not a program: give a compiler's name or path"
        ))
    })
}

pub(crate) fn on_path(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&folders)
        // An sdk's clang++ is hipshare again.
        .filter(|folder| !folder.join("../../share/hipshare/manifest").exists())
        .map(|folder| Path::new(".").join(folder).join(name.as_ref()))
        .find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub(crate) fn ask(program: &Path, question: &str) -> Result<String> {
    let mut command = Command::new(program);
    command.arg(question).env(NESTED, "1").stdin(Stdio::null());
    let answer = command.output().to_file("run", program)?;
    if !answer.status.success() {
        let said = String::from_utf8_lossy(&answer.stderr);
        return Err(Error::Refused(format!("{} {question} failed: {}", program.display(), said.trim())));
    }
    Ok(String::from_utf8_lossy(&answer.stdout).into_owned())
}
