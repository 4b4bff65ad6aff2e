//! The command's side of compiling at run time. `hipshare_code` is the caller's side.

mod cuda;
mod driver;
mod evidence;
mod macros;
mod options;
mod own_names;
mod sources;
mod supervisor;

use std::fs::File;
use std::path::{Path, PathBuf};

use hipshare_backend::Kind;
use hipshare_code::protocol::{self, Answer, Task};
use hipshare_code::{Compiled, Target};
use hipshare_os::Context;

pub use self::supervisor::supervise;
use crate::code_object::check_inputs;
use crate::{Error, Installation, Request, Result};

/// The files in the scratch folder through which the supervisor and the worker talk. The log is the worker's
/// standard output and error.
const REQUEST: &str = "request";
const ANSWER: &str = "answer";
const LOG: &str = "log";

/// One compilation or link.
pub struct Job<'a> {
    pub target: &'a Target,
    /// The program's options, checked and sorted as those of `hipshare cc` are. It has no inputs.
    pub request: &'a Request,
    pub installation: &'a Installation,
    /// A folder from [`crate::files::scratch`].
    pub scratch: &'a Path,
}

/// What a back end made. An `Err` in its place, and whatever is written to standard error, go in the log too.
#[derive(Default)]
pub struct Outcome {
    pub compiled: Compiled,
    /// The headers that were read from disk. The cached result holds while these stay as they are.
    pub headers: Vec<PathBuf>,
    /// The folders in which headers were sought, where a new one could hide one of those.
    pub folders: Vec<PathBuf>,
    /// The compiler's own files, and the places that were tried before them, where there is nothing.
    pub tools: Vec<PathBuf>,
}

/// Answers the request that [`supervise`] has left in `scratch`.
pub fn work(scratch: &Path, installation: &Installation) -> Result<()> {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let request = File::open(scratch.join(REQUEST)).and_then(protocol::receive).to("read the request")?;
    let answer = answer(&request, scratch, installation);
    Ok(File::create(scratch.join(ANSWER))
        .and_then(|file| protocol::send(file, &answer))
        .to("write the answer")?)
}

fn answer(
    protocol::Request { target, task }: &protocol::Request,
    scratch: &Path,
    installation: &Installation,
) -> Answer {
    let program = if let Task::Compile(program) = task { Some(&**program) } else { None };
    let request = &match options::parse(program.map_or(&[], |program| &program.options)) {
        Ok(request) => request,
        Err(error) => return Answer::BadOption(error.to_string()),
    };
    let began = evidence::now();
    let Outcome { compiled, headers, folders, tools } =
        match (Job { target, request, installation, scratch }).run(task) {
            Ok(outcome) => outcome,
            Err(error) => Outcome {
                compiled: Compiled { log: complaint(&error), ..Compiled::default() },
                ..Outcome::default()
            },
        };
    let gather = || evidence::gather(program, &headers, folders, tools, scratch, began);
    let evidence = compiled.object.is_some().then(gather).flatten();
    Answer::Compiled(compiled, evidence)
}

impl Job<'_> {
    fn run(&self, task: &Task) -> Result<Outcome> {
        let backend: Kind = self.target.backend.parse()?;
        match task {
            Task::Compile(program) => {
                let mut request = self.request.clone();
                macros::defer(&mut request, &self.scratch.join("macros.h"))?;
                let job = Job { request: &request, ..*self };
                match backend {
                    Kind::Cpu | Kind::Amd => job.compile_with_driver(program, backend),
                    Kind::Cuda => job.compile_for_cuda(program),
                }
            }
            Task::Link(inputs) => {
                check_inputs(inputs, backend)?;
                match backend {
                    Kind::Cpu | Kind::Amd => self.link_with_driver(inputs, backend),
                    Kind::Cuda => self.link_for_cuda(inputs),
                }
            }
        }
    }
}

/// What the log says of an error.
fn complaint(error: &Error) -> String {
    match error {
        // The compiler has said why.
        Error::Failed { status, .. } if status.code() == Some(1) => String::new(),
        Error::Source(fault) => format!("{fault}\n"),
        Error::Vector(fault) if fault.is_in_source() => format!("{fault}\n"),
        error => format!("error: {error}\n"),
    }
}
