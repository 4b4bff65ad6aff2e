//! Compiling and linking at run time for the cpu and amd back ends, as `hipshare cc --genco` does.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hipshare_backend::Kind;
use hipshare_code::{Compiled, Object, Program};
use hipshare_os::Context;
use hipshare_vector::VERSIONS;

use super::options::NO_BUILTIN_HEADER;
use super::own_names::OwnNames;
use super::supervisor::read_log;
use super::{Job, Outcome, sources};
use crate::driver::words;
use crate::request::{Input, Source};
use crate::{Driver, Error, Host, Request, Result, Route, files};

/// A compiler stops after some errors, so it may take a few tries to learn of every name that clashes.
const MOST_TRIES: usize = 4;

impl Job<'_> {
    pub fn compile_with_driver(&self, program: &Program, backend: Kind) -> Result<Outcome> {
        let (route, host) = &Route::choose(self.request, backend)?;
        let (path, folder) = sources::write(program, self.scratch)?;
        let (folders, mut tools) = self.driver(self.request, route, host).search_path()?;
        tools.extend(tools_of(route, host));

        let mut request = self.request.clone();
        request.inputs.push(Input::Source(Source { path, language: "hip".into() }));
        if request.amd_architectures.iter().all(|name| name == "native") {
            request.amd_architectures = self.target.architecture.iter().cloned().collect();
        }
        let [before, builtin] = ["before.h", "hiprtc_runtime.h"].map(|name| self.scratch.join(name));
        let mut own = words!["-iquote", &folder, "-idirafter", &folder];
        if !program.options.iter().any(|option| option == NO_BUILTIN_HEADER) {
            own.extend(words!["-D__HIPCC_RTC__", "-include", &builtin]);
        }
        request.preprocess.splice(..0, own);
        request.first_header = Some(before.clone());

        let mut names = OwnNames::default();
        let mut tries = 0;
        loop {
            tries += 1;
            let quiet = "#pragma GCC system_header\n";
            files::write(&before, format!("{quiet}{}", names.before()))?;
            files::write(&builtin, format!("{quiet}#include <hip/detail/cpu/rtc.h>\n{}", names.after()))?;
            let error = match self.driver(&request, route, host).compile_object(&program.name_expressions) {
                Ok(crate::Compiled { object, lowered_names, files_read: headers }) => {
                    let compiled = Compiled { object: Some(object), lowered_names, log: String::new() };
                    return Ok(Outcome { compiled, headers, folders, tools });
                }
                Err(error) => error,
            };
            let has_learnt =
                matches!(error, Error::Failed { .. }) && names.learn(&read_log(self.scratch), &folders);
            if !has_learnt || tries == MOST_TRIES {
                return Err(error);
            }
            rustix::fs::ftruncate(std::io::stderr(), 0).to("empty the log")?;
        }
    }

    pub fn link_with_driver(&self, inputs: &[Object], backend: Kind) -> Result<Outcome> {
        let (route, host) = &Route::choose(self.request, backend)?;
        let object = Some(self.driver(self.request, route, host).link_objects(inputs)?);
        let compiled = Compiled { object, ..Compiled::default() };
        Ok(Outcome { compiled, tools: tools_of(route, host), ..Outcome::default() })
    }

    fn driver<'d>(&'d self, request: &'d Request, route: &'d Route, host: &'d Host) -> Driver<'d> {
        let Self { installation, scratch, .. } = *self;
        let backend = if matches!(route, Route::Amd(_)) { Kind::Amd } else { Kind::Cpu };
        Driver { request, backend, installation, host, route, scratch, gpus: Vec::new }
    }
}

impl Driver<'_> {
    /// The folders in which the compiler looks for headers, or would if they existed, and the programs that it runs.
    fn search_path(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let request = self.fitted_request(None)?;
        let own = words!["-v", "-M", "-MG", "-x", "c++", "/dev/null"];
        let flags = [self.with(&request).common_flags(), request.preprocess.clone(), own].concat();
        let said =
            self.with_arguments(self.host.command(), flags)?.output().to_file("run", &self.host.path)?;
        let (mut folders, mut programs, mut is_in_list) = (Vec::new(), Vec::new(), false);
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        for line in said.stderr.split(|&byte| byte == b'\n') {
            is_in_list = line.ends_with(b"search starts here:") || (is_in_list && line.starts_with(b" "));
            if let Some(quoted) = line.strip_prefix(b"ignoring nonexistent directory \"") {
                folders.extend(quoted.strip_suffix(b"\"").map(path));
            } else if let Some(rest) = line.strip_prefix(b" ") {
                match is_in_list {
                    true => folders.push(path(rest)),
                    false => programs
                        .extend(rest.split(|byte| b" \"".contains(byte)).find(|it| !it.is_empty()).map(path)),
                }
            }
        }
        Ok((folders, programs))
    }
}

/// The compiler's files, and the places where another would be found.
fn tools_of(route: &Route, host: &Host) -> Vec<PathBuf> {
    let numbered = VERSIONS.map(|major| format!("clang++-{major}").into());
    let names = ["clang++", "g++", "as", "ld"].map(OsString::from).into_iter().chain(numbered);
    let names: Vec<_> = names.chain(env::var_os("HIPSHARE_CXX")).collect();
    let folders = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let places =
        env::split_paths(&folders).flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let own = match route {
        Route::Vector(clang) => vec![clang.llvm.clone()],
        Route::Amd(toolchain) => toolchain.tried.clone(),
        Route::Portable(_) => Vec::new(),
    };
    places.chain(own).chain([host.path.clone()]).collect()
}
