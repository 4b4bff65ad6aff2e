//! Makes code objects, which hold device code alone: for `--genco`, and for compiling at run time.

use std::cell::OnceCell;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hipshare_backend::Kind;
use hipshare_code::{Content, Object};
use hipshare_os::Context;

use crate::driver::Unit;
use crate::nvcc::Toolkit;
use crate::request::{Input, Source};
use crate::{Driver, Error, Request, Result, Route, Stage, files};

/// What hipcc adds to a source's name if it is given none for the output.
const ENDING: &str = "-hip-amdgcn-amd-amdhsa.hipfb";

/// What one source gives.
#[derive(Debug)]
pub struct Compiled {
    /// With `-fgpu-rdc` it is yet to be linked.
    pub object: Object,
    /// The linker name for each name expression.
    pub lowered_names: Vec<String>,
    /// The source and its headers, the system's and ours too. Empty on the cuda back end.
    pub files_read: Vec<PathBuf>,
}

impl Driver<'_> {
    /// Compiles the one source of the request, but not for the cuda back end. The compiler's messages go to standard error.
    pub fn compile_object(&self, name_expressions: &[String]) -> Result<Compiled> {
        let request = self.request.for_code_object();
        match &request.sources().collect::<Vec<_>>()[..] {
            [source] => self.with(&request).compile_source(source, name_expressions, &OnceCell::new()),
            _ => Err(Error::Refused("a program has one source, so no option may name another".into())),
        }
    }

    /// Joins linkable objects into one that loads. [`Content::Bitcode`] may also be LLVM's text, or others' bitcode.
    pub fn link_objects(&self, objects: &[Object]) -> Result<Object> {
        self.with(&self.request.for_code_object()).link_with(objects, &OnceCell::new())
    }

    /// Does what `--genco` asks.
    pub(crate) fn make_code_objects(&self) -> Result<()> {
        let (request, toolkit) = (self.request, OnceCell::new());
        if matches!(request.stage, Stage::Assembly | Stage::Archive) {
            return Err(Error::Refused(
                "--genco makes a code object, which has no archive, and assembly only for the amd back end: leave \
                 out -S and --emit-static-lib"
                    .into(),
            ));
        }
        let is_one_output = request.separate_device_code && request.stage > Stage::Object;
        if !is_one_output && request.output.is_some() && request.sources().count() > 1 {
            return Err(Error::Refused(
                "--genco makes a code object of each source: add -fgpu-rdc to join them".into(),
            ));
        }
        // Makefiles give `--genco` the program's libraries too.
        let is_library = |path: &Path| path.extension().is_some_and(|end| end == "a" || end == "so");
        if !request.inputs.iter().any(|input| match input {
            Input::File(path) => !is_library(path),
            input => matches!(input, Input::Source(_)),
        }) {
            return Err(Error::Refused("--genco needs a source, and takes nothing from libraries".into()));
        }
        let (mut objects, mut first_output) = (Vec::new(), None);
        for input in &request.inputs {
            let (Input::Source(Source { path, .. }) | Input::File(path)) = input else { continue };
            let mut name = path.file_name().unwrap_or_default().to_owned();
            name.push(ENDING);
            let output = request.output.clone().unwrap_or_else(|| name.into());
            let object = match input {
                Input::Source(source) => {
                    // Dependency files go by this name. Users store the object, and load it on other machines.
                    let request =
                        Request { output: Some(output.clone()), relocatable: true, ..request.clone() };
                    self.with(&request).compile_source(source, &[], &toolkit)?.object
                }
                _ if is_library(path) => continue,
                _ if is_one_output => Object::read_file(path)
                    .map_err(|why| Error::Refused(format!("cannot link {}: {why}", path.display())))?,
                _ => {
                    return Err(Error::Refused(format!(
                        "{} is no source: put -x hip before it, or link code objects with --genco -fgpu-rdc",
                        path.display()
                    )));
                }
            };
            if is_one_output {
                objects.push(object);
                first_output.get_or_insert(output);
            } else {
                store(&object, &output)?;
            }
        }
        let Some(output) = first_output else { return Ok(()) };
        let request = Request { relocatable: true, ..request.clone() };
        store(&self.with(&request).link_with(&objects, &toolkit)?, &output)
    }

    fn compile_source(
        &self,
        source: &Source,
        names: &[String],
        toolkit: &OnceCell<Toolkit>,
    ) -> Result<Compiled> {
        if !source.is_hip() {
            let path = source.path.display();
            return Err(Error::Refused(format!(
                "{path} is not HIP, and so has no device code: put -x hip before it"
            )));
        }
        let folder = self.new_folder()?;
        let unit = Unit { source, output: folder.join("device.o"), folder, name_expressions: names };
        let request = Request { stage: Stage::Object, ..self.fitted_request(Some(source))? };
        let driver = self.with(&request);
        match (self.backend, self.route) {
            (Kind::Cuda, _) => driver.nvidia_object(&unit, self.toolkit(toolkit)?),
            (_, Route::Vector(clang)) => driver.vector_object(&unit, clang),
            (_, Route::Portable(_)) => driver.portable_object(&unit),
            (_, Route::Amd(toolchain)) => driver.amd_object(&unit, toolchain),
        }
    }

    fn link_with(&self, objects: &[Object], toolkit: &OnceCell<Toolkit>) -> Result<Object> {
        let content = check_inputs(objects, self.backend)?;
        let (request, folder) = (self.fitted_request(None)?, self.new_folder()?);
        let (driver, codes) =
            (self.with(&request), objects.iter().map(|it| &it.code[..]).collect::<Vec<_>>());
        match (content, self.route) {
            (Content::Ptx, _) => driver.link_ptx(&codes, &folder, self.toolkit(toolkit)?),
            (_, Route::Amd(toolchain)) => driver.link_bundles(&codes, &folder, toolchain),
            (Content::Bitcode, Route::Vector(clang)) => driver.link_bitcode(&codes, &folder, clang),
            (Content::Bitcode, Route::Portable(why)) => {
                Err(Error::Refused(format!("LLVM's code needs the vector route, but {why}")))
            }
            _ => driver.link_library(&codes, &folder),
        }
    }

    fn new_folder(&self) -> Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.scratch).to_file("write in", self.scratch)?.keep())
    }
}

impl Unit<'_> {
    /// The lowered names, of which `find` gives each by its number.
    pub(crate) fn lowered_names(&self, find: impl Fn(usize) -> Option<String>) -> Result<Vec<String>> {
        let refusal =
            |name| Error::Refused(format!("the name expression {name} names no kernel or device variable"));
        let names = self.name_expressions.iter().enumerate();
        names.map(|(number, name)| find(number).ok_or_else(|| refusal(name))).collect()
    }

    /// The files behind its preprocessed text.
    pub(crate) fn files_read(&self, preprocessed: &[u8]) -> Vec<PathBuf> {
        let mut paths = hipshare_rewrite::files_read(preprocessed);
        paths.insert(self.source.path.clone());
        // A `#line` may name anything.
        let mut paths: Vec<_> =
            paths.into_iter().filter(|it| it.is_file() && !it.starts_with(&self.folder)).collect();
        paths.sort();
        paths
    }
}

/// The content of the inputs of a link, if they can be linked for `backend`.
pub(crate) fn check_inputs(inputs: &[Object], backend: Kind) -> Result<Content> {
    let first =
        inputs.first().ok_or_else(|| Error::Refused("there is nothing to link: add an input".into()))?;
    for (number, Object { content, .. }) in (1..).zip(inputs) {
        let why = if content.is_linked() {
            "is linked already: compile it with -fgpu-rdc, and with -c after --genco".into()
        } else if content.backend() != backend.name() {
            format!("is not for the {backend} back end: compile it again")
        } else if *content != first.content {
            "and input 1 come from both the vector and the portable route: compile all on one".into()
        } else {
            continue;
        };
        return Err(Error::Refused(format!("input {number} {why}")));
    }
    Ok(first.content)
}

fn store(object: &Object, path: &Path) -> Result<()> {
    if path.as_os_str() == "-" {
        return Ok(io::stdout().write_all(&object.encode()).to("write standard output")?);
    }
    // Half a file would look up to date to make.
    files::write(path, object.encode()).inspect_err(|_| _ = path.is_file().then(|| fs::remove_file(path)))
}
