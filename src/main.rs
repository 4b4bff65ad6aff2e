//! The `hipshare` command.

mod bench;
mod bundle;
mod cc;
mod check;
mod data;
mod info;
mod names;
mod ps;
mod release;
mod rtc;
mod run;
mod sdk;
mod serve;
mod trace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use clap::Parser;
use hipshare_backend::Kind;
use hipshare_compiler::process::exit_like;
use hipshare_compiler::{Error, Result};
use hipshare_os::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Compiles and runs HIP C++ on the CPU or on an NVIDIA GPU.
#[derive(Parser)]
#[command(name = "hipshare", version)]
enum Command {
    /// Compile and link, with hipcc's arguments
    #[command(disable_help_flag = true)]
    Cc {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Compile a program and run it
    #[command(override_usage = "hipshare run [--backend cpu|cuda|amd] FILE [COMPILER ARGS] [-- ARGS]")]
    Run {
        /// Arguments as for `hipshare cc`, then `--` and the program's own
        #[arg(value_name = "FILE", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run a program and its children on the CPU, and report their mistakes with memory and streams
    #[command(override_usage = "hipshare check [OPTIONS] -- PROGRAM [ARGS]")]
    Check(check::Options),
    /// List the back ends, devices and compilers, and why one is unavailable
    Info,
    /// Time sharing and allocation; on cuda, beside NVIDIA's own runtime
    Bench {
        /// cpu, cuda or amd [default: HIPSHARE_BACKEND, else the GPU's]
        #[arg(long)]
        backend: Option<Kind>,
        /// How many runs to take the median of
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
        runs: u32,
    },
    /// Load safetensors files, and hold them for workers to attach to
    Serve(serve::Options),
    /// Let go of a model that is served, or kept for workers that restart
    Release {
        /// The name that it was served or shared under
        name: String,
    },
    /// List the processes that use hipshare: who holds what, and who waits on whom
    Ps(ps::Options),
    /// Merge the files that HIPSHARE_TRACE=DIR left into one timeline, for Perfetto
    Trace(trace::Options),
    /// Write a ROCm-shaped prefix, for Makefiles, CMake and pkg-config
    Sdk {
        /// The folder to write
        #[arg(value_name = "DIR")]
        prefix: PathBuf,
        /// cpu, cuda or amd [default: HIPSHARE_BACKEND, else cpu]
        #[arg(long)]
        backend: Option<Kind>,
    },
    #[command(hide = true)]
    Rtc { version: u32, scratch: Option<PathBuf> },
}

/// Makes a write past `ulimit -f` an error. Unlike an ignored signal, a handler does not pass to children.
fn survive_file_size_limit() {
    extern "C" fn carry_on(_signal: libc::c_int) {}
    // SAFETY: the handler does nothing, and a signal that the caller has ignored stays so.
    unsafe {
        if libc::signal(libc::SIGXFSZ, carry_on as *const () as usize) == libc::SIG_IGN {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
}

fn main() -> ExitCode {
    survive_file_size_limit();
    let outcome = match Command::parse() {
        Command::Cc { arguments } => cc::main(arguments),
        Command::Run { arguments } => run::main(arguments).map(|status| exit_like(status)),
        Command::Check(options) => check::main(options).map(|status| exit_like(status)),
        Command::Info => info::main(),
        Command::Bench { backend, runs } => bench::main(backend, runs),
        Command::Serve(options) => serve::main(options),
        Command::Release { name } => release::main(&name),
        Command::Ps(options) => ps::main(options),
        Command::Trace(options) => trace::main(options),
        Command::Sdk { prefix, backend } => sdk::main(&prefix, backend),
        Command::Rtc { version, scratch } => rtc::main(version, scratch),
    };
    match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Interrupted(signal)) => exit_like(ExitStatus::from_raw(signal)),
        Err(Error::Failed { status, .. }) if status.code().is_some() => exit_like(status),
        Err(Error::Source(fault)) => eprintln!("{fault}"),
        Err(Error::Vector(fault)) if fault.is_in_source() => eprintln!("{fault}"),
        Err(error) => eprintln!("hipshare: error: {error}"),
    }
    ExitCode::FAILURE
}

/// The back end to compile for: the flag's, else that in `HIPSHARE_BACKEND`, else cpu.
fn choose_backend(flag: Option<Kind>) -> Result<Kind> {
    match (flag, std::env::var_os("HIPSHARE_BACKEND").filter(|name| !name.is_empty())) {
        (None, Some(name)) => name
            .to_string_lossy()
            .parse()
            .map_err(|error| Error::Refused(format!("HIPSHARE_BACKEND: {error}"))),
        _ => Ok(flag.unwrap_or(Kind::Cpu)),
    }
}

/// For `map_err`: passes on another crate's message, which has the cause and the remedy already.
fn refused(error: impl ToString) -> Error {
    Error::Refused(error.to_string())
}

/// Such as "1 error" or "2 processes".
fn counted(count: usize, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

/// A size as people read it.
fn readable_size(bytes: usize) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(bits, _)| bytes >> bits > 0) {
        Some((bits, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << bits)),
        None => format!("{bytes} bytes"),
    }
}

/// Whether the other end of `file` is closed within `time`. A signal ends the wait too.
fn hangs_up_within(file: impl AsFd, time: Duration) -> bool {
    poll(&mut [PollFd::new(&file, PollFlags::empty())], Timespec::try_from(time).ok().as_ref()) == Ok(1)
}

/// Writes to standard output, whose reader may have had enough.
fn show(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written.to("write standard output")?),
    }
}
