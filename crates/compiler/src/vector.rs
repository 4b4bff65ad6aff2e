//! The cpu back end's vector route: clang's two passes side by side, the vector compiler on the device's, and
//! clang's code generator on the two joined.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};

use hipshare_code::{Content, Object};
use hipshare_os::Context;
use hipshare_vector::{Device, Level, Linkable, Options};
use memchr::memmem::find;
use object::{Object as _, ObjectSymbol};

use crate::cpu::{RUNTIME, comes_before_runtime};
use crate::driver::{Unit, words};
use crate::flags::is_among;
use crate::route::Clang;
use crate::{Compiled, Driver, Error, Request, Result, Stage, files, process};

pub(crate) const PRELUDE: &str = "hip/detail/vector/prelude.h";
/// In preprocessed text, what shows that a source has device code.
pub(crate) const SIGNS: &[&str] = &["((global))", "<<<", "threadIdx", "blockIdx"];
/// The one function of the host's that device code calls.
const ROUNDING: &str = "__hipshare_directed";

/// clang's HIP mode, with our headers in place of its own.
pub(crate) const HIP_MODE: &str = "-x hip -nogpuinc --hip-version=7.1.0 --no-offload-new-driver -fhip-new-launch-api -Wno-unknown-warning-option";
/// Both passes. The GPU is one whose compiler takes most built-in functions, but code is not told of it: the
/// device is not that GPU, and a library that took it to be would choose for one here and another on the host.
const HIP: &str = "--offload-arch=gfx90a -nogpulib -D__HIPSHARE_VECTOR__ -U__gfx90a__ -U__amdgcn_processor__ \
    -U__amdgcn_target_id__ -U__GFX9__ -U__AMDGCN_WAVEFRONT_SIZE -U__AMDGCN_WAVEFRONT_SIZE__";
/// The device pass, whose code must keep all that a GPU would carry out.
const DEVICE: &str = "--cuda-device-only -fno-builtin-printf -fno-strict-aliasing -fno-strict-return -fno-finite-loops \
    -fno-math-errno -Xclang -no-enable-noundef-analysis -Xclang -mno-constructor-aliases";
/// Flags for x86 that clang's device pass would refuse.
pub(crate) const HOST_ONLY: &str = "-fcf-protection* -mfpmath=* -mtls-dialect=*";
/// What these write describes a whole file, so its code is generated in one piece. Our own line tables do not.
const WHOLE_FILE_FLAGS: &[&str] = &["-g", "-fstack-usage", "-ftime-trace", "-save-temps"];

pub(crate) fn split(flags: &str) -> Vec<OsString> {
    flags.split_whitespace().map(OsString::from).collect()
}

fn bitcode_to(file: &Path) -> Vec<OsString> {
    words!["-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm", "-o", file]
}

pub(crate) fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (finish(first), second)
    })
}

fn finish<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The flags that name what is private to a file with this `content`, the same in both passes.
pub(crate) fn unit_id(unit: &Unit, content: &impl Hash) -> Vec<OsString> {
    let identity =
        BuildHasherDefault::<DefaultHasher>::new().hash_one((content, unit.source.path.canonicalize().ok()));
    // clang's driver tells only the device's pass.
    let flag = format!("-cuid={identity:x}");
    words![&flag, "-Xclang", &flag]
}

/// A source, and how both passes read it.
#[derive(Clone, Copy)]
struct Reading<'a> {
    unit: &'a Unit<'a>,
    source: &'a [OsString],
    headers: &'a [&'a str],
    warp_size: u32,
}

/// What preprocessing a source for the device shows.
struct Survey {
    text: Vec<u8>,
    /// Whether the text depends on the warp size.
    knows_warp_size: bool,
    unit_id: Vec<OsString>,
}

impl Driver<'_> {
    /// Compiles a HIP source with clang and the vector compiler.
    pub(crate) fn compile_for_vectors(&self, unit: &Unit, clang: &Clang) -> Result<()> {
        let (stage, source) = (self.request.stage, &unit.rereadable()?);
        let mut reading =
            Reading { unit, source, headers: &[PRELUDE], warp_size: hipshare_backend::cpu_warp_size()? };
        if stage == Stage::Preprocess {
            let is_for_device = self.request.is_code_object && self.request.depend.is_empty();
            let pass = if is_for_device { self.device_pass(reading) } else { self.host_pass(reading) };
            return self.run_host([pass, words!["-E", "-o", &unit.output]].concat());
        }
        let Survey { knows_warp_size, unit_id, .. } = self.survey(&mut reading)?;
        let [host_code, device_code, placeholder, host_log, device_log] =
            ["host.bc", "device.bc", "placeholder", "host.log", "device.log"]
                .map(|name| unit.folder.join(name));
        let run = |pass: Vec<OsString>, code: &Path, log: &Path| {
            let output = match stage {
                Stage::Check => words!["-fsyntax-only"],
                _ => bitcode_to(code),
            };
            self.run_logged([pass, unit_id.clone(), output].concat(), log)?;
            (stage != Stage::Check).then(|| files::read(code)).transpose()
        };
        // Given any file as the device's code, clang writes the calls that register it.
        files::write(&placeholder, "\0")?;
        let registering =
            words![self.mark_flag(), "-Xclang", "-fcuda-include-gpubinary", "-Xclang", placeholder];

        hipshare_vector::load(&clang.llvm)?;
        let host = || -> Result<_> {
            let bitcode = run([self.host_pass(reading), registering].concat(), &host_code, &host_log)?;
            bitcode.map(|bitcode| self.optimise_host(unit, &bitcode, &host_code)).transpose()
        };
        let device = || -> Result<_> {
            let bitcode = run(self.device_pass(reading), &device_code, &device_log)?;
            let options = self.options(clang, reading.warp_size, knows_warp_size)?;
            Ok(bitcode.map(|bitcode| Device::compile(&bitcode, &options)).transpose()?)
        };
        let (host, device) = side_by_side(host, device);
        let said = |log: &Path| std::fs::read(log).unwrap_or_default();
        show_diagnostics(&said(&device_log), &if device.is_ok() { said(&host_log) } else { Vec::new() });
        let Some((device, host)) = device?.zip(host?) else { return Ok(()) };

        self.show_notes(&device);
        let is_object = stage != Stage::Assembly && unit.output.as_os_str() != "-";
        let parts = device.attach(&host, is_object && !self.request.has_flag(WHOLE_FILE_FLAGS))?;
        self.generate(&parts, &unit.folder, &unit.output)
    }

    /// Makes a code object of the device pass alone.
    pub(crate) fn vector_object(&self, unit: &Unit, clang: &Clang) -> Result<Compiled> {
        let (source, bitcode) = (&unit.rereadable()?, unit.folder.join("device.bc"));
        let mut reading =
            Reading { unit, source, headers: &[PRELUDE], warp_size: hipshare_backend::cpu_warp_size()? };
        let Survey { text, knows_warp_size, unit_id } = self.survey(&mut reading)?;
        let pass = [self.device_pass(reading), unit_id, bitcode_to(&bitcode)];
        let (loaded, compiled) =
            side_by_side(|| hipshare_vector::load(&clang.llvm), || self.run_host(pass.concat()));
        compiled?;
        loaded?;
        if !self.request.depend.is_empty() {
            // clang lists dependencies in its host pass alone.
            self.run_host(
                [self.host_pass(reading), words!["-w", "-E", "-o", unit.folder.join("host.ii")]].concat(),
            )?;
        }

        let code = Linkable::read(&files::read(&bitcode)?)?;
        let lowered_names = unit.lowered_names(|number| code.take_name(number))?;
        if knows_warp_size {
            code.set_warp_size(reading.warp_size);
        }
        let object = match self.request.separate_device_code {
            true => Object { content: Content::Bitcode, code: code.bitcode() },
            false => self.make_library(&code, &unit.folder, clang)?,
        };
        Ok(Compiled { object, lowered_names, files_read: unit.files_read(&text) })
    }

    /// Joins device code before it is widened, so that calls between files become vector code too.
    pub(crate) fn link_bitcode(&self, inputs: &[&[u8]], folder: &Path, clang: &Clang) -> Result<Object> {
        hipshare_vector::load(&clang.llvm)?;
        let code = Linkable::read(inputs[0])?;
        for input in &inputs[1..] {
            code.link(Linkable::read(input)?)?;
        }
        self.make_library(&code, folder, clang)
    }

    fn make_library(&self, code: &Linkable, folder: &Path, clang: &Clang) -> Result<Object> {
        let mut request =
            Request { stage: Stage::Object, separate_device_code: false, ..self.request.clone() };
        request.common.push("-fPIC".into());
        let (driver, known) = (self.with(&request), code.warp_size());
        let warp_size = known.map_or_else(hipshare_backend::cpu_warp_size, Ok)?;
        let device = Device::compile(&code.bitcode(), &driver.options(clang, warp_size, known.is_some())?)?;
        driver.show_notes(&device);
        let object = folder.join("device.o");
        driver.generate(&device.into_parts(!request.has_flag(WHOLE_FILE_FLAGS))?, folder, &object)?;
        let object = files::read(&object)?;
        match find(&object, ROUNDING.as_bytes()) {
            Some(_) => driver.link_library(&[&object, &driver.compile_rounding(folder)?], folder),
            None => driver.link_library(&[&object], folder),
        }
    }

    /// An object file with [`ROUNDING`], which a program gets from its host pass.
    fn compile_rounding(&self, folder: &Path) -> Result<Vec<u8>> {
        let [source, object] = ["rounding.cc", "rounding.o"].map(|name| folder.join(name));
        files::write(
            &source,
            format!("#include <hip/detail/library/host_rounding.h>\nauto* kept = {ROUNDING};"),
        )?;
        let headers = self.installation.root.join("include");
        let own = words![
            "-std=gnu++17",
            "-O2",
            "-fno-fast-math",
            "-w",
            "-isystem",
            headers,
            "-c",
            source,
            "-o",
            &object
        ];
        self.run_host([self.common_flags(), own].concat())?;
        files::read(&object)
    }

    fn show_notes(&self, device: &Device) {
        for note in device.notes.iter().filter(|_| self.request.verbose) {
            eprintln!("hipshare: note: {note}");
        }
    }

    /// Generates the code of all parts side by side, and joins their objects.
    fn generate(&self, parts: &[Vec<u8>], folder: &Path, output: &Path) -> Result<()> {
        let file = |number: usize, end: &str| folder.join(format!("part{number}.{end}"));
        let generate = |number: usize, last: Vec<OsString>| {
            files::write(&file(number, "bc"), &parts[number])?;
            let level = if self.is_for_debugger() { "-O0" } else { "-O2" };
            let own = words![level, "-Xclang", "-disable-llvm-passes", "-w", "-x", "ir", file(number, "bc")];
            self.run_host([self.common_flags(), own, last].concat())
        };
        if parts.len() == 1 {
            return generate(0, words![self.request.stage.flag(), "-o", output]);
        }
        // A linker that joins objects spoils their tables of significant addresses.
        let object = |number| generate(number, words!["-c", "-fno-addrsig", "-o", file(number, "o")]);
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..parts.len()).map(|number| scope.spawn(move || object(number))).collect();
            threads.into_iter().try_for_each(finish)
        })?;
        let objects = (0..parts.len()).map(|number| file(number, "o").into()).collect();
        let own = words!["-r", "-nostdlib", "-Wl,--build-id=none", "-w", "-o", output];
        self.run_host([self.common_flags(), own, objects].concat())
    }

    /// Preprocesses a source, and has it read after the runtime's header if it needs that.
    fn survey(&self, reading: &mut Reading) -> Result<Survey> {
        let preprocess = |warp_size: u32| {
            let [text, log] = ["ii", "log"].map(|end| reading.unit.folder.join(format!("{warp_size}.{end}")));
            let pass = self.device_pass(Reading { warp_size, ..*reading });
            // Whatever is wrong, the passes will say.
            match self.run_logged([pass, words!["-E", "-o", &text]].concat(), &log) {
                Err(Error::Failed { .. }) => Ok(Vec::new()),
                ended => ended.and_then(|()| files::read(&text)),
            }
        };
        let other = if reading.warp_size == 64 { 32 } else { 64 };
        let (own, other) = side_by_side(|| preprocess(reading.warp_size), || preprocess(other));
        let text = own?;
        let knows_warp_size = text != other?;
        if comes_before_runtime(&text, SIGNS) {
            reading.headers = &[PRELUDE, RUNTIME];
        }
        Ok(Survey { unit_id: unit_id(reading.unit, &text), text, knows_warp_size })
    }

    fn either_pass(&self, Reading { unit, source, headers, warp_size }: Reading) -> Vec<OsString> {
        let mut own = [split(HIP_MODE), split(HIP)].concat();
        own.extend(["", "__"].map(|end| format!("-D__AMDGCN_WAVEFRONT_SIZE{end}={warp_size}").into()));
        own.extend(self.request.separate_device_code.then(|| "-fgpu-rdc".into()));
        own.extend(self.request.per_thread_stream.then(|| "-fgpu-default-stream=per-thread".into()));
        own.extend(io::stderr().is_terminal().then(|| "-fcolor-diagnostics".into()));
        let users =
            [self.compile_flags(unit.source), self.request.hip.clone(), self.reading_flags(unit, headers)];
        [own, self.line_flags(), users.concat(), source.to_vec()].concat()
    }

    fn host_pass(&self, reading: Reading) -> Vec<OsString> {
        [self.either_pass(reading), self.dependency_flags(reading.unit), words!["--cuda-host-only"]].concat()
    }

    fn device_pass(&self, reading: Reading) -> Vec<OsString> {
        let mut flags = self.request.without_host_only(&self.either_pass(reading));
        flags.retain(|flag| !is_among(flag, HOST_ONLY));
        flags.extend(split(DEVICE));
        // Libraries go by the family for the warp size and for the ways to move data between lanes.
        flags.extend(split(match reading.warp_size {
            64 => "-D__GFX9__ -D__gfx9_generic__",
            _ => "-D__GFX10__ -D__gfx10_3_generic__",
        }));
        flags.extend((!self.is_for_debugger()).then(|| "-O2".into()));
        flags.extend_from_slice(&self.request.device_only);
        flags
    }

    /// Whether the command line has `-O0` and asks for debugging information.
    fn is_for_debugger(&self) -> bool {
        let last =
            |prefix: &[u8]| self.request.common.iter().rfind(|flag| flag.as_bytes().starts_with(prefix));
        last(b"-O").is_some_and(|flag| flag == "-O0") && last(b"-g").is_some_and(|flag| flag != "-g0")
    }

    pub(crate) fn run_logged(&self, arguments: Vec<OsString>, log: &Path) -> Result<()> {
        let log = File::create(log).to_file("create", log)?;
        process::run(self.with_arguments(self.host.command(), arguments)?.stderr(log))
    }

    fn optimise_host(&self, unit: &Unit, bitcode: &[u8], file: &Path) -> Result<Vec<u8>> {
        files::write(file, hipshare_vector::adapt_host(bitcode)?)?;
        self.run_host(
            [self.compile_flags(unit.source), words!["-w", "-c", "-emit-llvm", "-x", "ir", file, "-o", file]]
                .concat(),
        )?;
        files::read(file)
    }

    /// The vector compiler's options. Those for remarks are the whole process's, and are set here.
    fn options(&self, clang: &Clang, warp_size: u32, knows_warp_size: bool) -> Result<Options> {
        let request = self.request;
        for flag in
            request.clang.iter().filter(|flag| is_among(flag, "-Rpass=* -Rpass-missed=* -Rpass-analysis=*"))
        {
            hipshare_vector::report_passes(&flag.as_bytes()["-Rpass".len()..]);
        }
        let mut levels = match &request.levels[..] {
            [] if request.relocatable => vec![Level::Avx512, Level::Avx2, Level::Baseline],
            [] => vec![Level::here()],
            named => named.to_vec(),
        };
        levels.sort_by(|a, b| b.cmp(a));
        levels.dedup();
        Ok(Options {
            levels,
            warp_size,
            knows_warp_size,
            separate: request.separate_device_code,
            is_code_object: request.is_code_object,
            for_debugger: self.is_for_debugger(),
            vector_maths: clang.library("libmvec.so").map_or(Ok(Vec::new()), |library| exports(&library))?,
        })
    }
}

/// The names that a shared library defines.
fn exports(library: &Path) -> Result<Vec<String>> {
    let bytes = files::read(library)?;
    let symbols = object::File::parse(&*bytes).into_iter().flat_map(|file| {
        file.dynamic_symbols()
            .filter(|it| !it.is_undefined())
            .filter_map(|it| it.name().ok().map(String::from))
            .collect::<Vec<_>>()
    });
    Ok(symbols.collect())
}

/// Most warnings come from both passes, which end with a line that counts them.
fn show_diagnostics(device: &[u8], host: &[u8]) {
    let without_count = |text: &[u8]| {
        text.trim_ascii_end().iter().rposition(|&byte| byte == b'\n').map(|end| text[..end].to_vec())
    };
    let is_repeated = without_count(device).is_some_and(|text| Some(text) == without_count(host));
    let _ = io::stderr().write_all(&[if is_repeated { &[] } else { device }, host].concat());
}
