//! A hipcc command line, sorted by what each argument is for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hipshare_backend::Kind;
use hipshare_vector::Level;

use crate::flags::{Class, classify, is_among};
use crate::{Error, Result, response};

/// How far a command goes. Of several that are asked for, the earliest holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// `-E`, `-M` or `-MM`.
    Preprocess,
    /// `-fsyntax-only`.
    Check,
    /// `-S`.
    Assembly,
    /// `-c`.
    Object,
    /// `--emit-static-lib`.
    Archive,
    /// A program or a shared library.
    #[default]
    Link,
}

impl Stage {
    /// The host compiler's flag for taking one source this far.
    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::Preprocess => "-E",
            Self::Check => "-fsyntax-only",
            Self::Assembly => "-S",
            Self::Object | Self::Archive | Self::Link => "-c",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    /// `-` for standard input.
    pub path: PathBuf,
    /// As `-x` names it.
    pub language: String,
}

impl Source {
    pub fn is_hip(&self) -> bool {
        self.language == "hip"
    }

    pub fn is_cxx(&self) -> bool {
        self.is_hip() || self.language.contains("c++")
    }

    /// Whether it is a file, and not a pipe.
    pub fn is_rereadable(&self) -> bool {
        self.path.as_os_str() != "-" && self.path.is_file()
    }

    /// The file's name, with `extension` in place of its own.
    pub fn renamed(&self, extension: &str) -> PathBuf {
        let mut name = self.path.file_stem().unwrap_or_default().to_owned();
        name.extend([".", extension].map(OsStr::new));
        as_operand(name)
    }
}

/// What the linker reads, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    Source(Source),
    File(PathBuf),
    Flag(OsString),
}

/// What a command line asks for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `--backend`.
    pub backend: Option<Kind>,
    /// `--sdk`: the prefix whose `hipcc` was called.
    pub sdk: Option<PathBuf>,
    /// `-o`.
    pub output: Option<PathBuf>,
    /// How far to go.
    pub stage: Stage,
    /// `--relocatable`.
    pub relocatable: bool,
    /// `--genco`: the output is a code object.
    pub(crate) is_code_object: bool,
    /// `--help`.
    pub help: bool,
    /// `--version`.
    pub version: bool,
    /// `-v`.
    pub verbose: bool,
    pub(crate) inputs: Vec<Input>,
    pub(crate) preprocess: Vec<OsString>,
    /// What is read before even our own headers.
    pub(crate) first_header: Option<PathBuf>,
    pub(crate) depend: Vec<OsString>,
    pub(crate) common: Vec<OsString>,
    pub(crate) clang: Vec<OsString>,
    /// For both of clang's passes.
    pub(crate) hip: Vec<OsString>,
    /// For the amd back end alone. Those after `-Xarch_device` are here too, with that.
    pub(crate) amd: Vec<OsString>,
    /// Those after `-Xarch_host`, which are in the lists above too, and those after `-Xarch_device`.
    pub(crate) host_only: Vec<OsString>,
    pub(crate) device_only: Vec<OsString>,
    /// The levels of x86-64 that were named as architectures.
    pub(crate) levels: Vec<Level>,
    /// The values of `-std=` for C and for C++.
    pub(crate) c_standard: Option<String>,
    pub(crate) cxx_standard: Option<String>,
    /// NVIDIA architectures that were named, such as `90` or `90a`.
    pub(crate) architectures: Vec<String>,
    /// AMD's, such as `gfx90a:xnack-`, and `native`.
    pub(crate) amd_architectures: Vec<String>,
    /// `-fgpu-rdc`: device code may refer to that of other files.
    pub(crate) separate_device_code: bool,
    /// `-fgpu-default-stream=per-thread`.
    pub(crate) per_thread_stream: bool,
    /// `-fgpu-flush-denormals-to-zero`.
    pub(crate) flushes_denormals: bool,
}

impl Request {
    /// Sorts the arguments of `hipshare cc`.
    pub fn parse(arguments: Vec<OsString>) -> Result<Self> {
        let mut request = Self::default();
        let mut language = None;
        let mut rest = response::expand(arguments)?.into_iter().peekable();
        while let Some(argument) = rest.next() {
            if is_among(&argument, "-Xarch_host -Xarch_x86_64") {
                // The next argument is for the host compiler, as it would be without this.
                request.host_only.extend(rest.peek().cloned());
            } else if is_among(&argument, "-Xarch_device -Xarch_amdgcn") {
                request.take_for_device(rest.next().ok_or_else(|| lacks_value("-Xarch_device"))?)?;
            } else if argument == "-Xclang" && rest.peek().is_some_and(|flag| means_the_same_unwrapped(flag))
            {
                continue;
            } else if argument == "-" || !argument.as_bytes().starts_with(b"-") {
                request.inputs.push(input(argument.into(), language.as_deref()));
            } else if let Some(name) = value_of("-x", &argument, &mut rest)? {
                language = Some(name.to_string_lossy().into_owned()).filter(|name| name != "none");
            } else if !request.take_setting(&argument, &mut rest)? && !request.take_switch(&argument) {
                request.take_flag(argument, &mut rest)?;
            }
        }
        if request.output.is_some() && request.stage <= Stage::Object && request.sources().count() > 1 {
            return Err(Error::Refused(
                "-o names one file, but -c, -S or -E makes one for each source: compile them one at a time"
                    .into(),
            ));
        }
        Ok(if request.is_code_object { request.for_code_object() } else { request })
    }

    /// The same, less what would need the program's link or its libraries.
    pub(crate) fn for_code_object(&self) -> Self {
        let hosts = "-flto* -fsanitize* -fprofile-* --coverage -coverage -ftest-coverage -pg -gsplit-dwarf";
        let mut request = Self { is_code_object: true, ..self.clone() };
        request.common.retain(|flag| !is_among(flag, hosts));
        request.clang.retain(|flag| !is_among(flag, "-fprofile-* -fcoverage-mapping"));
        request
    }

    /// Handles the driver's own flags that have a value.
    fn take_setting(&mut self, flag: &OsStr, rest: &mut impl Iterator<Item = OsString>) -> Result<bool> {
        if let Some(name) = value_of("--backend", flag, rest)? {
            let kind = name.to_string_lossy().parse::<Kind>();
            self.backend = Some(kind.map_err(|error| Error::Refused(error.to_string()))?);
        } else if let Some(prefix) = value_of("--sdk", flag, rest)? {
            self.sdk = Some(prefix.into());
        } else if let Some(path) = first_value_of(&["--output", "-o"], flag, rest)? {
            self.output = Some(if path == "-" { path.into() } else { as_operand(path) });
        } else if let Some(name) = first_value_of(&["--std", "-std="], flag, rest)? {
            let name = name.to_string_lossy().into_owned();
            let standard = if name.contains("++") { &mut self.cxx_standard } else { &mut self.c_standard };
            *standard = Some(name);
        } else if let Some(list) =
            first_value_of(&["--offload-arch", "--cuda-gpu-arch", "--amdgpu-target"], flag, rest)?
        {
            for name in list.to_string_lossy().split(',').filter(|name| name.starts_with("x86")) {
                self.levels.push(match name {
                    "x86-64" | "x86_64" | "x86-64-v2" => Level::Baseline,
                    "x86-64-v3" => Level::Avx2,
                    "x86-64-v4" => Level::Avx512,
                    _ => {
                        return Err(Error::Refused(format!(
                            "{name} is not an architecture: use x86-64, x86-64-v3 or x86-64-v4"
                        )));
                    }
                });
            }
            for number in list.to_string_lossy().split(',').filter_map(|name| name.strip_prefix("sm_")) {
                if number.is_empty() || !number.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                    return Err(Error::Refused(format!(
                        "sm_{number} is not an architecture: write it as sm_90"
                    )));
                }
                self.architectures.push(number.into());
            }
            let is_amds = |name: &&str| is_among(name.as_ref(), "gfx* amdgcnspirv native");
            self.amd_architectures
                .extend(list.to_string_lossy().split(',').filter(is_amds).map(String::from));
        } else if let Some(folder) = value_of("-I", flag, rest)? {
            // AMD's own headers must not hide ours, though a Makefile names their folder.
            let amd = Path::new(&folder).join("hip/amd_detail").is_dir();
            self.preprocess.extend([if amd { "-isystem" } else { "-I" }.into(), folder]);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Handles the driver's own flags that have no value.
    fn take_switch(&mut self, flag: &OsStr) -> bool {
        match flag.to_str().unwrap_or_default() {
            "-E" => self.stop_at(Stage::Preprocess),
            "-fsyntax-only" => self.stop_at(Stage::Check),
            "-S" => self.stop_at(Stage::Assembly),
            "-c" => self.stop_at(Stage::Object),
            "--emit-static-lib" | "-emit-static-lib" => self.stop_at(Stage::Archive),
            "--relocatable" => self.relocatable = true,
            "--genco" | "--cuda-device-only" | "--offload-device-only" => self.is_code_object = true,
            "--help" | "-h" => self.help = true,
            "--version" => self.version = true,
            "-v" => self.verbose = true,
            "-fgpu-rdc" | "-fcuda-rdc" => self.separate_device_code = true,
            "-fno-gpu-rdc" | "-fno-cuda-rdc" => self.separate_device_code = false,
            "-fgpu-default-stream=per-thread" => self.per_thread_stream = true,
            "-fgpu-default-stream=legacy" => self.per_thread_stream = false,
            "-fgpu-flush-denormals-to-zero" | "-fcuda-flush-denormals-to-zero" => {
                self.flushes_denormals = true
            }
            "-fno-gpu-flush-denormals-to-zero" | "-fno-cuda-flush-denormals-to-zero" => {
                self.flushes_denormals = false
            }
            "-flto=thin" | "-flto=full" => self.common.push("-flto".into()),
            "-fopenmp=libomp" | "-fopenmp=libgomp" => self.common.push("-fopenmp".into()),
            _ => return false,
        }
        true
    }

    /// Files what follows `-Xarch_device`, which is one word, as for clang.
    fn take_for_device(&mut self, flag: OsString) -> Result<()> {
        self.amd.extend(["-Xarch_device".into(), flag.clone()]);
        // On the other back ends device code is always optimised, and the host's tools cannot see into it.
        let has_no_say = "-O* -g* -m* -flto* -fsanitize* -fno-sanitize* -fprofile-* -fno-profile-*";
        match classify(&flag.to_string_lossy()) {
            (_, true) => {
                let name = flag.display();
                return Err(Error::Refused(format!(
                    "after -Xarch_device, join {name} and its value in one word"
                )));
            }
            (Class::Preprocess | Class::Common, _) if !is_among(&flag, has_no_say) => {
                self.device_only.push(flag)
            }
            (Class::Hip, _) => self.hip.push(flag),
            (Class::Amd, _) => {
                self.take_switch(&flag);
            }
            _ => {}
        }
        Ok(())
    }

    fn stop_at(&mut self, stage: Stage) {
        self.stage = self.stage.min(stage);
    }

    /// Files a flag that the host compiler may get.
    fn take_flag(&mut self, flag: OsString, rest: &mut impl Iterator<Item = OsString>) -> Result<()> {
        let name = flag.to_string_lossy().into_owned();
        let (class, takes_value) = classify(&name);
        let value = takes_value.then(|| rest.next().ok_or_else(|| lacks_value(&name))).transpose()?;
        let words = [flag].into_iter().chain(value);
        match class {
            Class::Preprocess => self.preprocess.extend(words),
            Class::Depend => self.depend.extend(words),
            Class::Link => self.inputs.extend(words.map(Input::Flag)),
            Class::Common => self.common.extend(words),
            Class::Clang => self.clang.extend(words),
            Class::Hip => self.hip.extend(words),
            Class::Amd => self.amd.extend(words),
            Class::Ignored => {}
            Class::Impossible => {
                return Err(Error::Refused(format!(
                    "{name} asks for a kind of GPU code that hipshare does not make: compile the kernels into the \
                     program, or into a code object with --genco"
                )));
            }
        }
        if name == "-M" || name == "-MM" {
            self.stop_at(Stage::Preprocess);
        }
        Ok(())
    }

    /// Whether any file is named as an input.
    pub fn has_files(&self) -> bool {
        self.inputs.iter().any(|input| !matches!(input, Input::Flag(_)))
    }

    /// The first source's name without its folder and extension.
    pub fn name(&self) -> Option<&OsStr> {
        self.sources().next()?.path.file_stem()
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.inputs
            .iter()
            .filter_map(|input| if let Input::Source(source) = input { Some(source) } else { None })
    }

    /// Whether a flag for every step starts with one of `prefixes`.
    pub(crate) fn has_flag(&self, prefixes: &[&str]) -> bool {
        any_starts_with(&self.common, prefixes)
    }
}

pub(crate) fn any_starts_with(flags: &[OsString], prefixes: &[&str]) -> bool {
    flags.iter().any(|flag| prefixes.iter().any(|prefix| flag.as_bytes().starts_with(prefix.as_bytes())))
}

/// A path in a form that no tool takes for a flag or a response file.
pub(crate) fn as_operand(path: OsString) -> PathBuf {
    if matches!(path.as_bytes().first(), Some(b'-' | b'@')) { Path::new(".").join(path) } else { path.into() }
}

fn input(path: PathBuf, language: Option<&str>) -> Input {
    let language = match (language, path.extension().and_then(OsStr::to_str)) {
        // hipcc lets objects and libraries follow `-x hip`.
        (Some("hip"), Some("o" | "a" | "so")) => return Input::File(path),
        (Some("cu" | "cuda"), _) => "hip",
        (Some(language), _) => language,
        (None, Some("hip" | "cu" | "cc" | "cpp" | "cxx" | "c++" | "cp" | "C" | "CPP")) => "hip",
        (None, Some("c")) => "c",
        (None, Some("i")) => "cpp-output",
        (None, Some("ii")) => "c++-cpp-output",
        (None, Some("s")) => "assembler",
        (None, Some("S" | "sx")) => "assembler-with-cpp",
        (None, _) if path.as_os_str() == "-" => "hip",
        (None, _) => return Input::File(path),
    };
    Input::Source(Source { path, language: language.into() })
}

/// The value that `argument` gives to `flag`, if it is that flag: `-fVALUE`, `--flag=VALUE`, or the next one.
fn value_of(
    flag: &str,
    argument: &OsStr,
    rest: &mut impl Iterator<Item = OsString>,
) -> Result<Option<OsString>> {
    let joined = match argument.as_bytes().strip_prefix(flag.as_bytes()) {
        Some([]) => return rest.next().map(Some).ok_or_else(|| lacks_value(flag)),
        Some(tail) if flag.starts_with("--") => tail.strip_prefix(b"="),
        tail => tail,
    };
    Ok(joined.map(|value| OsStr::from_bytes(value).to_owned()))
}

fn first_value_of(
    flags: &[&str],
    argument: &OsStr,
    rest: &mut impl Iterator<Item = OsString>,
) -> Result<Option<OsString>> {
    flags.iter().find_map(|flag| value_of(flag, argument, rest).transpose()).transpose()
}

/// Whether a flag that follows `-Xclang` is one that every compiler takes without it.
fn means_the_same_unwrapped(flag: &OsStr) -> bool {
    is_among(flag, "-std=* -pthread -fopenmp -fwrapv -fno-strict-aliasing -D* -U* -I*")
        && !classify(&flag.to_string_lossy()).1
}

fn lacks_value(flag: &str) -> Error {
    Error::Refused(format!("{flag} needs a value after it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request> {
        Request::parse(line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn a_language_holds_until_the_next() {
        let request = parse("a.cc b.c -x c++ c.hip -xhip d.txt e.o -x none f.S g.a").unwrap();
        let languages: Vec<_> = request.sources().map(|source| source.language.as_str()).collect();
        assert_eq!(languages, ["hip", "c", "c++", "hip", "assembler-with-cpp"]);
    }

    #[test]
    fn libraries_keep_their_place_among_the_files() {
        let request = parse("-l m a.o -O2 -Wl,-z,now b.a").unwrap();
        let (flag, file) = (|text: &str| Input::Flag(text.into()), |text: &str| Input::File(text.into()));
        assert_eq!(request.inputs, [flag("-l"), flag("m"), file("a.o"), flag("-Wl,-z,now"), file("b.a")]);
    }

    #[test]
    fn a_value_is_never_read_as_a_flag_or_a_file() {
        let request = parse("-MT -c -MF x.cc -Xlinker -E -mllvm -S a.cc").unwrap();
        assert_eq!((request.stage, request.sources().count()), (Stage::Link, 1));
    }

    #[test]
    fn architectures_are_sorted_by_vendor() {
        let request = parse("--offload-arch=gfx90a:xnack+,sm_80 --offload-arch sm_90a --offload-arch=native");
        let Request { architectures, amd_architectures, .. } = request.unwrap();
        assert_eq!(architectures, ["80", "90a"]);
        assert_eq!(amd_architectures, ["gfx90a:xnack+", "native"]);
    }

    #[test]
    fn bad_lines_are_refused_with_the_cause() {
        for (line, cause) in [
            ("a.cc -o", "-o needs a value"),
            ("a.cc -MF", "-MF needs a value"),
            ("--backend=rocm a.cc", "use cpu, cuda or amd"),
            ("-c a.cc b.cc -o x.o", "one at a time"),
            ("-emit-llvm a.cc", "does not make"),
            ("--offload-arch=sm_$(x) a.cc", "not an architecture"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
