//! Finds the `hipshare` command, and puts a request to it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::LazyLock;

use hipshare_os::{Context, Fd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::protocol::{self, Answer, Request, Stamp};
use crate::{Error, Result, Wanted};

/// Where an sdk and the data folder have the command.
pub const IN_PREFIX: &str = "libexec/hipshare/hipshare";
/// Its name beside the library of a relocatable program.
pub const BESIDE_LIBRARY: &str = "hipshare-rtc";
/// Where pip puts it, from the Python package's folder. The environment need not be on `PATH`.
const FROM_PYTHON: &str = "../../../../bin/hipshare";

/// The starts of the variables that steer a compiler. It is given no others, so the cache's key has them all.
const STEERING: &str = "PATH= LD_LIBRARY_PATH= HOME= CPATH= C_INCLUDE_PATH= CPLUS_INCLUDE_PATH= LIBRARY_PATH= \
    COMPILER_PATH= GCC_EXEC_PREFIX= SOURCE_DATE_EPOCH= CLANG_ CCC_ NIX_ CONDA_BUILD_SYSROOT= CUDA_HOME= CUDA_PATH= \
    CONDA_PREFIX= VIRTUAL_ENV= ROCM_PATH= HSA_OVERRIDE_GFX_VERSION= HIPSHARE_ROCM= \
    HIPSHARE_CXX= HIPSHARE_ROUTE= HIPSHARE_CPU_WARP_SIZE= HIPSHARE_NV";
/// These only say where its temporary files go.
const FOR_SCRATCH: [&str; 2] = ["TMPDIR", "XDG_RUNTIME_DIR"];

const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The library or program that has this code.
static OWN_FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let (maps, address) = (fs::read("/proc/self/maps").ok()?, locate as *const () as usize);
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (numbers, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut range =
            str::from_utf8(numbers).ok()?.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16));
        (range.next()?.ok()?..range.next()?.ok()?).contains(&address).then(|| OsStr::from_bytes(path).into())
    })
});

/// The command, and all that it would inherit.
#[derive(Serialize)]
pub(crate) struct Command {
    #[serde(skip)]
    path: PathBuf,
    stamp: Option<Stamp>,
    variables: Vec<(OsString, OsString)>,
    folder: Option<OsString>,
}

impl Command {
    pub fn find() -> Result<Self> {
        let path = locate()?;
        let steers = |(name, _): &(OsString, OsString)| {
            let name = [name.as_bytes(), b"="].concat();
            STEERING.split(' ').any(|start| name.starts_with(start.as_bytes()))
        };
        let mut variables: Vec<_> = env::vars_os().filter(steers).collect();
        variables.sort();
        let stamp = Stamp::of_command(&path);
        Ok(Self { path, stamp, variables, folder: env::current_dir().ok().map(Into::into) })
    }

    pub fn ask(&self, request: &Request, is_wanted: Wanted) -> Result<Answer> {
        // No `Fd` is kept, as a process that has only compiled may still fork, and start a runtime in the child.
        let pair = UnixStream::pair().and_then(|(ours, theirs)| {
            let copy = || Fd::give_away_copy(&theirs);
            Ok((UnixStream::from(Fd::give_away_copy(ours)?), [copy()?, copy()?, copy()?]))
        });
        let (socket, [input, output, errors]) = pair.to("make a socket for the compiler")?;
        // With these settings the standard library uses posix_spawn. In a group of its own, the command outlives
        // a signal to the caller's, and tidies up.
        let mut child = process::Command::new(&self.path)
            .args(["rtc", &protocol::VERSION.to_string()])
            .env_clear()
            // A compiler finds its linker only on a path.
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .envs(self.variables.iter().cloned())
            .envs(FOR_SCRATCH.into_iter().filter_map(|name| Some((name, env::var_os(name)?))))
            .process_group(0)
            .stdin(input)
            .stdout(output)
            .stderr(errors)
            .spawn()
            .to_file("run", &self.path)?;
        // A command that does not listen says why.
        let _ = protocol::send(&socket, request);
        while poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&GLANCE)).unwrap_or(0) == 0 {
            if !is_wanted() {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
        let answer = protocol::receive(&socket);
        let _ = socket.shutdown(Shutdown::Both);
        // The program may have reaped it.
        let ending = child.wait().map_or(String::new(), |status| format!(" ({status})"));
        answer.map_err(|said| {
            Error::Command(format!(
                "{} gave no answer{ending}; HIPSHARE_COMMAND can name the hipshare command of this library's \
                 release. {said}",
                self.path.display()
            ))
        })
    }
}

fn locate() -> Result<PathBuf> {
    let program = |path: PathBuf| {
        let can_run = path.metadata().is_ok_and(|facts| facts.is_file() && facts.mode() & 0o111 != 0);
        can_run.then(|| Path::new(".").join(path))
    };
    if let Some(path) = env::var_os("HIPSHARE_COMMAND").filter(|path| !path.is_empty()) {
        return program(path.clone().into()).ok_or_else(|| {
            Error::Command(format!(
                "HIPSHARE_COMMAND is {path:?}, which is not a program; give the path of hipshare"
            ))
        });
    }
    let own = OWN_FILE.as_deref().unwrap_or("/".as_ref());
    // Anyone can put a file beside a program in /tmp.
    let owners = [Some(0), Some(rustix::process::geteuid().as_raw()), own.metadata().ok().map(|it| it.uid())];
    let near = [
        own.with_file_name(BESIDE_LIBRARY),
        own.with_file_name("..").join(IN_PREFIX),
        own.with_file_name(FROM_PYTHON),
    ]
    .into_iter()
    .filter(|path| path.symlink_metadata().is_ok_and(|facts| owners.contains(&Some(facts.uid()))));
    let folders = env::var_os("PATH").unwrap_or_default();
    let on_path =
        env::split_paths(&folders).filter(|it| it.is_absolute()).map(|folder| folder.join("hipshare"));
    near.chain(on_path).find_map(program).ok_or_else(|| {
        Error::Command(
            "compiling at run time needs the hipshare command, which is neither beside this library nor on PATH; \
             install it, or give its path in HIPSHARE_COMMAND"
                .into(),
        )
    })
}
