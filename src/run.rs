//! `hipshare run`: compiles a program into a temporary folder, and runs it.

use std::ffi::OsString;
use std::fs;
use std::process::{Command, ExitStatus};

use hipshare_compiler::{Error, Request, Result, Stage, files, process};
use hipshare_os::Context;

use crate::{cc, choose_backend};

/// Returns how the program ended, once its files are gone.
pub fn main(mut arguments: Vec<OsString>) -> Result<ExitStatus> {
    let divide = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    let for_program = arguments.split_off(divide);
    let mut request = Request::parse(arguments)?;
    if request.output.is_some() || request.stage != Stage::Link {
        return Err(Error::Refused("run keeps no output: use `hipshare cc` for -o, -c, -S and -E".into()));
    }
    let name = request.name().ok_or_else(|| {
        Error::Refused(
            "no source file: name a .hip, .cu, .cc, .cpp or .c file, or put -x hip before another".into(),
        )
    })?;

    // The program stays on disk while it runs, since it may start itself again by its path.
    let scratch = files::scratch()?;
    let folder = scratch.path().join("program");
    fs::create_dir(&folder).to_file("create", &folder)?;
    let program = folder.join(name);
    request.output = Some(program.clone());
    cc::compile(&request, scratch.path(), true)?;

    let mut command = Command::new(program);
    if std::env::var_os("HIPSHARE_BACKEND").is_some() {
        // The flag overrides the variable, for the program too.
        command.env("HIPSHARE_BACKEND", choose_backend(request.backend)?.name());
    }
    process::supervise(command.args(for_program.iter().skip(1)))
}
