//! The cuda back end's route: nvcc on the unmodified file.
//!
//! nvcc pastes its arguments into shell commands and splits them at commas, so it is shown none of the
//! user's text. It compiles one placeholder to another, with a script as its host compiler, and the script
//! puts the real source, output and flags in their place through response files. nvcc's later steps read
//! only what the preprocessor wrote, whose line markers name the user's files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hipshare_code::{Content, Object};
use hipshare_os::Context;
use hipshare_rewrite::Family;

use crate::driver::{Unit, words};
use crate::link::{is_archive, static_inputs};
use crate::request::Input;
use crate::tools::NESTED;
use crate::{Compiled, Driver, Nvcc, Result, Stage, files, process, response};

/// The header that renames the hooks which nvcc's objects call.
const PRELUDE: &str = "hip/detail/cuda/prelude.h";
/// With no GPU to go by: the oldest architecture that CUDA 13 compiles for. Newer GPUs run its PTX.
const WIDELY_RUN: u32 = 75;

/// nvcc, and the flags that choose its GPUs.
pub(crate) struct Toolkit {
    nvcc: Nvcc,
    /// The oldest first.
    targets: Vec<String>,
}

impl Toolkit {
    pub fn find(named: &[String], gpus: fn() -> Vec<u32>) -> Result<Self> {
        let nvcc = Nvcc::find()?;
        let mut numbers = named.to_vec();
        if numbers.is_empty() {
            let present = gpus();
            let known = if present.is_empty() { Vec::new() } else { nvcc.architectures()? };
            numbers = nearest(&present, &known).iter().map(u32::to_string).collect();
        }
        numbers.sort_by_key(|number| (number.trim_end_matches(char::is_alphabetic).len(), number.clone()));
        numbers.dedup();
        let target = |number| format!("-gencode=arch=compute_{number},code=[sm_{number},compute_{number}]");
        Ok(Self { nvcc, targets: numbers.iter().map(target).collect() })
    }
}

/// Machine code, and after it the lines of its PTX that have parameters' alignments. Nothing else tells the loader
/// those, so a fat binary's PTX is not compressed.
pub(crate) fn with_parameters<'a>(mut code: Vec<u8>, ptx: impl IntoIterator<Item = &'a [u8]>) -> Object {
    let lines = ptx.into_iter().flat_map(|text| text.split_inclusive(|&byte| byte == b'\n'));
    code.extend(lines.filter(|line| line.trim_ascii_start().starts_with(b".param .align ")).flatten());
    Object { content: Content::Nvidia, code }
}

/// For each GPU, the newest known architecture that it runs.
pub(crate) fn nearest(gpus: &[u32], known: &[u32]) -> Vec<u32> {
    let best = |&gpu: &u32| known.iter().copied().filter(|&number| number <= gpu).max().unwrap_or(gpu);
    if gpus.is_empty() { vec![WIDELY_RUN] } else { gpus.iter().map(best).collect() }
}

/// Makes a placeholder that the host compiler will see as `arguments`.
fn placeholder(path: PathBuf, arguments: &[OsString]) -> Result<PathBuf> {
    let mut beside = path.clone().into_os_string();
    beside.push(".arguments");
    files::write(Path::new(&beside), response::join(arguments))?;
    files::write(&path, "")?;
    Ok(path)
}

impl Driver<'_> {
    /// Makes a code object with nvcc.
    pub(crate) fn nvidia_object(&self, unit: &Unit, toolkit: &Toolkit) -> Result<Compiled> {
        let content = if self.request.separate_device_code { Content::Ptx } else { Content::Nvidia };
        // PTX is for one architecture, and serves the newer ones.
        let targets = if content == Content::Ptx { &toolkit.targets[..1] } else { &toolkit.targets };
        self.compile_for_cuda(
            unit,
            &Toolkit { nvcc: Nvcc { path: toolkit.nvcc.path.clone() }, targets: targets.into() },
        )?;
        let object = Object { content, code: files::read(&unit.output)? };
        Ok(Compiled { object, lowered_names: unit.lowered_names(|_| None)?, files_read: Vec::new() })
    }

    /// Joins the PTX of code objects.
    pub(crate) fn link_ptx(&self, inputs: &[&[u8]], folder: &Path, toolkit: &Toolkit) -> Result<Object> {
        let (mut nvcc, output) = (self.nvcc(toolkit, folder)?, folder.join("linked.fatbin"));
        for (number, input) in (1..).zip(inputs) {
            let file = folder.join(format!("input{number}.ptx"));
            files::write(&file, input.strip_suffix(b"\0").unwrap_or(input))?;
            nvcc.arg(file);
        }
        process::run(nvcc.args(["-dlink", "-fatbin", "-cudadevrt", "none", "-o"]).arg(&output))?;
        Ok(with_parameters(files::read(&output)?, inputs.iter().copied()))
    }

    /// Compiles a HIP source with nvcc.
    pub(crate) fn compile_for_cuda(&self, unit: &Unit, toolkit: &Toolkit) -> Result<()> {
        let request = self.request;
        let mut flags = self.compile_flags(unit.source);
        // These fail on the code that nvcc generates.
        let unfit = ["-pedantic", "-Wpedantic", "-Wold-style-cast", "-flto"];
        flags.retain(|flag| !unfit.iter().any(|name| flag.as_bytes().starts_with(name.as_bytes())));
        let mut reading =
            [flags.clone(), self.preprocess_flags(unit, &[PRELUDE]), unit.rereadable()?].concat();

        let mut nvcc = self.nvcc(toolkit, &unit.folder)?;
        nvcc.args(["-cudart", "none", "--expt-relaxed-constexpr", "--extended-lambda"]);
        // CUDA 13 deprecates `double4` and its kin, which HIP keeps.
        nvcc.arg("-D__NV_NO_VECTOR_DEPRECATION_DIAG");
        nvcc.arg(match self.standard(unit.source) {
            Some(name) if name.ends_with("17") || name.ends_with("1z") => "-std=c++17",
            _ => "-std=c++20",
        });
        let debug = request.common.iter().rfind(|flag| flag.as_bytes().starts_with(b"-g"));
        nvcc.args(debug.is_some_and(|flag| flag != "-g0").then_some("-lineinfo"));
        nvcc.args(request.common.iter().any(|flag| flag == "-w").then_some("-w"));
        nvcc.args(request.nvcc_maths());
        nvcc.args(request.per_thread_stream.then_some("--default-stream=per-thread"));
        nvcc.args(request.separate_device_code.then_some("-rdc=true"));

        if request.stage == Stage::Preprocess {
            reading.extend(words!["-o", &unit.output]);
            nvcc.arg("-E");
        } else if request.is_code_object && request.stage > Stage::Check {
            nvcc.args([if request.separate_device_code { "-ptx" } else { "-fatbin" }, "--no-compress", "-o"])
                .arg(&unit.output);
        } else {
            let mark = unit.folder.join("mark.h");
            files::write(&mark, format!("#pragma GCC system_header\n{}", self.mark()))?;
            let writing = [words![&unit.output, request.stage.flag(), "-include", mark], flags].concat();
            nvcc.args(["-c", "-o"]).arg(placeholder(unit.folder.join("hipshare.o"), &writing)?);
        }
        let device_reading = [request.without_host_only(&reading), request.device_only.clone()].concat();
        files::write(&unit.folder.join("hipshare.cu.device-arguments"), response::join(&device_reading))?;
        process::run(nvcc.arg(placeholder(unit.folder.join("hipshare.cu"), &reading)?))
    }

    /// Joins the device code of objects compiled with `-fgpu-rdc` into one more object.
    pub(crate) fn link_device_code(&self, inputs: &[Input], toolkit: &Toolkit) -> Result<PathBuf> {
        let mut nvcc = self.nvcc(toolkit, self.scratch)?;
        nvcc.args(["-dlink", "-cudadevrt", "none"]);
        for (index, path) in static_inputs(inputs).iter().enumerate() {
            let extension = if is_archive(path) { "a" } else { "o" };
            let link = self.scratch.join(format!("{index}.{extension}"));
            files::install_link(&link, &std::path::absolute(path).to_file("find", path)?)?;
            nvcc.arg(link);
        }
        let object = self.scratch.join("device-code.o");
        let prelude = self.installation.root.join("include").join(PRELUDE);
        let writing = words![&object, "-fPIC", "-include", prelude];
        process::run(nvcc.arg("-o").arg(placeholder(self.scratch.join("hipshare.o"), &writing)?))?;
        Ok(object)
    }

    /// nvcc, set to keep its files in `folder` and to look for placeholders there.
    fn nvcc(&self, toolkit: &Toolkit, folder: &Path) -> Result<Command> {
        let script = folder.join(if self.host.family == Family::Clang { "clang++" } else { "g++" });
        files::install(&script, include_bytes!("nvcc-host.sh"), true)?;
        let mut nvcc = Command::new(&toolkit.nvcc.path);
        nvcc.env("TMPDIR", folder).env("_HIPSHARE_HOST", &self.host.path).env(NESTED, "1");
        nvcc.arg("-ccbin").arg(script).args(&toolkit.targets).arg("-Wno-deprecated-gpu-targets");
        Ok(nvcc)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_newer_than_nvcc_gets_the_newest_ptx() {
        assert_eq!(nearest(&[86, 130], &[75, 86, 120, 90]), [86, 120]);
        assert_eq!(nearest(&[], &[]), [WIDELY_RUN]);
    }
}
