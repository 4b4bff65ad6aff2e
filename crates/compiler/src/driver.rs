//! Takes each source as far as the command line asks.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use hipshare_backend::Kind;
use hipshare_os::Context;
use hipshare_rewrite::Family;
use tempfile::TempPath;

use crate::request::{Input, Source};
use crate::{Error, Host, Request, Result, Route, Stage, files, nvcc, process, response};

/// Past this many bytes, arguments go through a response file.
const LONGEST_COMMAND: usize = 64 << 10;

/// A folder that holds `include/hip` and the library in `lib`.
#[derive(Debug)]
pub struct Installation {
    /// An absolute path.
    pub root: PathBuf,
    /// The folder will be gone before the output is used, so the output must not refer to it.
    pub temporary: bool,
}

/// One run of the compiler.
pub struct Driver<'a> {
    /// The command line.
    pub request: &'a Request,
    /// The back end to compile for.
    pub backend: Kind,
    /// The headers and the library.
    pub installation: &'a Installation,
    /// The host compiler.
    pub host: &'a Host,
    /// How kernels are compiled.
    pub route: &'a Route,
    /// A folder from [`files::scratch`].
    pub scratch: &'a Path,
    /// Lists the compute capabilities of this machine's NVIDIA GPUs, such as 90.
    pub gpus: fn() -> Vec<u32>,
}

/// One source on its way to one output.
pub(crate) struct Unit<'a> {
    pub source: &'a Source,
    /// `-` for standard output.
    pub output: PathBuf,
    /// An empty folder for this unit's intermediate files.
    pub folder: PathBuf,
    /// What a code object's maker wants the linker names of.
    pub name_expressions: &'a [String],
}

impl Driver<'_> {
    /// Does all that the command line asks.
    pub fn run(&self) -> Result<()> {
        let request = self.request;
        if !request.has_files() {
            return self.with(&self.fitted_request(None)?).ask_host();
        }
        self.check_files()?;
        let is_gpu_assembly = self.backend == Kind::Amd && request.stage == Stage::Assembly;
        if request.is_code_object && request.stage > Stage::Check && !is_gpu_assembly {
            return self.make_code_objects();
        }
        let toolkit = OnceCell::new();
        let mut inputs = Vec::new();
        let mut visible_objects = Vec::new();
        for (index, input) in request.inputs.iter().enumerate() {
            let Input::Source(source) = input else {
                inputs.push(input.clone());
                continue;
            };
            let folder = self.scratch.join(index.to_string());
            fs::create_dir(&folder).to_file("create", &folder)?;
            let output = self.output_of(source, &folder, &mut visible_objects);
            let unit = Unit { source, output, folder, name_expressions: &[] };
            self.with(&self.fitted_request(Some(source))?).compile(&unit, &toolkit)?;
            inputs.push(Input::File(unit.output));
        }
        if request.stage < Stage::Archive {
            return Ok(());
        }
        if self.backend == Kind::Cuda && request.separate_device_code {
            inputs.push(Input::File(self.link_device_code(&inputs, self.toolkit(&toolkit)?)?));
        }
        if request.stage == Stage::Archive {
            return self.archive(&inputs);
        }
        self.with(&self.fitted_request(None)?).link(&inputs)
    }

    /// The request in the words of this run's compilers: for one source, or else for the link.
    pub(crate) fn fitted_request(&self, source: Option<&Source>) -> Result<Request> {
        let mut request = self.request.clone();
        if source.is_some_and(Source::is_hip) {
            request.fit_to_device(self.backend, self.route)?;
        }
        if self.host.family == Family::Gcc {
            request.fit_to_gcc(self.host, if source.is_none_or(Source::is_cxx) { "c++" } else { "c" })?;
        }
        Ok(request)
    }

    pub(crate) fn with<'r>(&'r self, request: &'r Request) -> Driver<'r> {
        Driver { request, ..*self }
    }

    fn compile(&self, unit: &Unit, toolkit: &OnceCell<nvcc::Toolkit>) -> Result<()> {
        match (self.backend, self.route) {
            _ if !unit.source.is_hip() => self.compile_plain(unit),
            (Kind::Cuda, _) => self.compile_for_cuda(unit, self.toolkit(toolkit)?),
            (_, Route::Vector(clang)) => self.compile_for_vectors(unit, clang),
            (_, Route::Portable(_)) => self.compile_for_cpu(unit).map(drop),
            (_, Route::Amd(toolchain)) => self.compile_for_amd(unit, toolchain),
        }
    }

    pub(crate) fn toolkit<'t>(&self, found: &'t OnceCell<nvcc::Toolkit>) -> Result<&'t nvcc::Toolkit> {
        if let Some(toolkit) = found.get() {
            return Ok(toolkit);
        }
        let toolkit = nvcc::Toolkit::find(&self.request.architectures, self.gpus)?;
        Ok(found.get_or_init(|| toolkit))
    }

    /// With no file, a command is a question such as `-dumpmachine` or `-Wl,--version`.
    fn ask_host(&self) -> Result<()> {
        let request = self.request;
        if !request.verbose
            && !request.has_flag(&["-dump", "-print-", "--print-"])
            && request.inputs.is_empty()
        {
            return Err(Error::Refused("no input files: name a source, as in `hipshare cc main.hip`".into()));
        }
        self.run_host(self.common_flags().into_iter().chain(request.inputs.iter().filter_map(Input::word)))
    }

    /// The host compiler never sees a source and its final output together, so its own checks are made here.
    fn check_files(&self) -> Result<()> {
        let output = self.request.output.as_ref().and_then(|path| path.canonicalize().ok());
        for input in &self.request.inputs {
            let (Input::Source(Source { path, .. }) | Input::File(path)) = input else { continue };
            if path.as_os_str() == "-" {
                continue;
            }
            let file = path.metadata().to_file("read", path)?;
            if file.is_dir() {
                return Err(Error::Refused(format!("{} is a folder: name the files in it", path.display())));
            }
            if file.is_file() && output.is_some() && path.canonicalize().ok() == output {
                return Err(Error::Refused(format!(
                    "{} is an input too: give -o another name",
                    path.display()
                )));
            }
            if matches!(input, Input::File(_)) && self.request.stage < Stage::Archive {
                eprintln!(
                    "hipshare: warning: {} is unused; if it is a source, put -x hip before it",
                    path.display()
                );
            }
        }
        Ok(())
    }

    fn output_of(&self, source: &Source, folder: &Path, visible: &mut Vec<TempPath>) -> PathBuf {
        let named = self.request.output.clone();
        match self.request.stage {
            Stage::Preprocess => named.unwrap_or_else(|| "-".into()),
            Stage::Assembly => named.unwrap_or_else(|| source.renamed("s")),
            Stage::Object => named.unwrap_or_else(|| source.renamed("o")),
            Stage::Check => folder.join("unused"),
            Stage::Archive | Stage::Link => match self.object_beside_output(source) {
                Some(object) => {
                    let path = object.to_path_buf();
                    visible.push(object);
                    path
                }
                None => folder.join(source.renamed("o")),
            },
        }
    }

    /// Coverage notes and split debug data land beside their object, and must outlast it. So such an object
    /// is made beside the output, under the name that gives those files the names that gcc would.
    fn object_beside_output(&self, source: &Source) -> Option<TempPath> {
        let leaves_files =
            ["--coverage", "-coverage", "-ftest-coverage", "-fprofile-", "-gsplit-dwarf", "-fstack-usage"];
        if !self.request.has_flag(&leaves_files) {
            return None;
        }
        let output = self.linked_output();
        (0..100).find_map(|attempt| {
            let mut name = output.file_name()?.to_owned();
            name.push("-");
            name.push(source.path.file_stem()?);
            if attempt > 0 {
                name.push(format!("-{attempt}"));
            }
            let mut builder = tempfile::Builder::new();
            let file = builder.prefix(&name).rand_bytes(0).suffix(".o").tempfile_in(files::folder_of(output));
            Some(file.ok()?.into_temp_path())
        })
    }

    pub(crate) fn linked_output(&self) -> &Path {
        self.request.output.as_deref().unwrap_or(Path::new("a.out"))
    }

    pub(crate) fn run_host(&self, arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
        self.run_tool(self.host.command(), arguments)
    }

    /// Runs a tool that understands response files.
    pub(crate) fn run_tool(
        &self,
        tool: Command,
        arguments: impl IntoIterator<Item = OsString>,
    ) -> Result<()> {
        process::run(&mut self.with_arguments(tool, arguments.into_iter().collect())?)
    }

    pub(crate) fn with_arguments(&self, mut tool: Command, mut arguments: Vec<OsString>) -> Result<Command> {
        if arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > LONGEST_COMMAND {
            let file = tempfile::Builder::new()
                .disable_cleanup(true)
                .tempfile_in(self.scratch)
                .to_file("write in", self.scratch)?;
            files::write(file.path(), response::join(&arguments))?;
            arguments = vec![format!("@{}", file.path().display()).into()];
        }
        tool.args(arguments).env("TMPDIR", self.scratch);
        Ok(tool)
    }
}

/// The directive that gives a copy its original's name. Compilers take only UTF-8, and some no escape of a number.
pub(crate) fn first_line_of(name: &OsStr) -> Vec<u8> {
    let name = name.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
    format!("#line 1 \"{}\"\n", name.replace(char::is_control, " ")).into_bytes()
}

impl Unit<'_> {
    /// The arguments that name the source, for a compiler that reads it several times. They name a copy if it is a
    /// pipe, or if name expressions must follow it.
    pub(crate) fn rereadable(&self) -> Result<Vec<OsString>> {
        let (path, is_file) = (&self.source.path, self.source.is_rereadable());
        if is_file && self.name_expressions.is_empty() {
            return Ok(words![path]);
        }
        let mut own = Vec::new();
        if path.as_os_str() == "-" {
            io::copy(&mut io::stdin(), &mut own).to("read standard input")?;
        } else {
            own = files::read(path)?;
        }
        let (name, folder) = if is_file {
            (path.as_os_str(), files::folder_of(path))
        } else {
            ("<stdin>".as_ref(), Path::new("."))
        };
        let mut text = first_line_of(name);
        text.extend(own.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&own));
        for (number, expression) in self.name_expressions.iter().enumerate() {
            let head =
                format!("\n\n#include <hip/detail/cpu/names.h>\n#line {} \"<name expression>\"", number + 1);
            text.extend(format!("{head}\nHIPSHARE_NAME_({number}, {expression})\n").bytes());
        }
        let copy = self.folder.join("input");
        files::write(&copy, text)?;
        Ok(words!["-iquote", folder, copy])
    }
}

impl Input {
    /// The argument that stands for a file or a flag.
    pub(crate) fn word(&self) -> Option<OsString> {
        match self {
            Self::Source(_) => None,
            Self::File(path) => Some(path.into()),
            Self::Flag(flag) => Some(flag.clone()),
        }
    }
}

/// Makes a `Vec<OsString>` of arguments of any types.
macro_rules! words {
    ($($word:expr),* $(,)?) => { vec![$(std::ffi::OsString::from($word)),*] };
}
pub(crate) use words;
