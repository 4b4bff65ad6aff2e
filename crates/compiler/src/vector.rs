//! The cpu back end's vector route: clang's two passes side by side, the vector compiler on the device's, and
//! clang's code generator on the two joined.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;

use hipshare_os::Context;
use hipshare_vector::{Device, Level, Options};
use memchr::memmem::find;
use object::{Object, ObjectSymbol};

use crate::cpu::{RUNTIME, comes_before_runtime};
use crate::driver::{Unit, words};
use crate::route::Clang;
use crate::{Driver, Result, Stage, files, process};

const PRELUDE: &str = "hip/detail/vector/prelude.h";
/// In preprocessed text, what shows that a source has device code.
const SIGNS: &[&str] = &["((global))", "<<<", "threadIdx", "blockIdx"];

/// Both passes. The GPU is one whose compiler takes most built-in functions, but code is not told of it: the
/// device is not that GPU, and a library that took it to be would choose for one here and another on the host.
const HIP: &str = "-x hip --offload-arch=gfx90a -nogpulib -nogpuinc --hip-version=7.1.0 --no-offload-new-driver \
    -fhip-new-launch-api -Wno-unknown-warning-option -D__HIPSHARE_VECTOR__ -U__gfx90a__ -U__amdgcn_processor__ \
    -U__amdgcn_target_id__ -U__GFX9__ -U__AMDGCN_WAVEFRONT_SIZE -U__AMDGCN_WAVEFRONT_SIZE__";
/// The device pass, whose code must keep all that a GPU would carry out.
const DEVICE: &str = "--cuda-device-only -fno-builtin-printf -fno-strict-aliasing -fno-strict-return -fno-finite-loops \
    -fno-math-errno -Xclang -no-enable-noundef-analysis";
/// The macros from which code learns its warp size.
const WARP_MACROS: &[&str] = &["__AMDGCN_WAVEFRONT_SIZE", "__GFX9__", "__GFX10__"];

fn split(flags: &str) -> Vec<OsString> {
    flags.split_whitespace().map(OsString::from).collect()
}

impl Driver<'_> {
    /// Compiles a HIP source with clang and the vector compiler.
    pub(crate) fn compile_for_vectors(&self, unit: &Unit, clang: &Clang) -> Result<()> {
        let (request, warp_size) = (self.request, hipshare_backend::cpu_warp_size()?);
        let source = unit.rereadable()?;
        let passes = |headers: &[&str]| {
            self.passes(unit, headers, warp_size).map(|pass| [pass, source.clone()].concat())
        };
        let [mut host, mut device] = passes(&[PRELUDE]);
        if request.stage == Stage::Preprocess {
            return self.run_host([host, words!["-E", "-o", &unit.output]].concat());
        }

        // This also lists each macro that is used.
        let preprocessed = unit.folder.join("device.ii");
        self.run_host([device.clone(), words!["-w", "-E", "-dU", "-o", &preprocessed]].concat())?;
        let preprocessed = files::read(&preprocessed)?;
        if comes_before_runtime(&preprocessed, SIGNS) {
            [host, device] = passes(&[PRELUDE, RUNTIME]);
        }

        let [host_code, device_code, joined] =
            ["host.bc", "device.bc", "joined.bc"].map(|name| unit.folder.join(name));
        let output = |code: &Path| match request.stage {
            Stage::Check => words!["-fsyntax-only"],
            _ => words!["-c", "-emit-llvm", "-o", code],
        };
        // Given any file as the device's code, clang writes the calls that register it.
        let placeholder = unit.folder.join("placeholder");
        files::write(&placeholder, "\0")?;
        let record =
            format!("-D__HIPSHARE_RECORD__={}", crate::record::mark(self.backend, false).replace('\n', " "));
        host.extend(
            [
                words![record, "-Xclang", "-fcuda-include-gpubinary", "-Xclang", placeholder],
                output(&host_code),
            ]
            .concat(),
        );
        device.extend([words!["-Xclang", "-disable-llvm-passes"], output(&device_code)].concat());

        let logs = ["host.log", "device.log"].map(|name| unit.folder.join(name));
        let (compiled, host_result) = thread::scope(|scope| {
            let host_pass = scope.spawn(|| self.run_logged(host, &logs[0]));
            let compiled = self.run_logged(device, &logs[1]).and_then(|()| match request.stage {
                Stage::Check => Ok(None),
                _ => self.compile_device(clang, &device_code, &preprocessed, warp_size).map(Some),
            });
            (compiled, host_pass.join().expect("running a program does not panic"))
        });
        show_diagnostics(
            &files::read(&logs[1])?,
            &if compiled.is_ok() { files::read(&logs[0])? } else { Vec::new() },
        );
        let (Some(device), ()) = (compiled?, host_result?) else { return Ok(()) };

        for note in device.notes.iter().filter(|_| request.verbose) {
            eprintln!("hipshare: note: {note}");
        }
        files::write(&joined, device.attach(&files::read(&host_code)?)?)?;
        let level = if self.is_for_debugger() { "-O0" } else { "-O2" };
        let own =
            words![level, "-Xclang", "-disable-llvm-passes", "-w", request.stage.flag(), "-x", "ir", joined];
        self.run_host([self.common_flags(), own, words!["-o", &unit.output]].concat())
    }

    /// The flags of the host's pass and of the device's.
    fn passes(&self, unit: &Unit, headers: &[&str], warp_size: u32) -> [Vec<OsString>; 2] {
        let request = self.request;
        let mut own = split(HIP);
        own.extend(
            ["__AMDGCN_WAVEFRONT_SIZE", "__AMDGCN_WAVEFRONT_SIZE__"]
                .map(|name| format!("-D{name}={warp_size}").into()),
        );
        own.extend(request.separate_device_code.then(|| "-fgpu-rdc".into()));
        own.extend(io::stderr().is_terminal().then(|| "-fcolor-diagnostics".into()));
        // It names what is private to this file, the same in both passes.
        let mut identity = OsString::from("-cuid=");
        identity
            .push(std::path::absolute(request.output.as_ref().unwrap_or(&unit.output)).unwrap_or_default());
        identity.push(&unit.source.path);
        own.push(identity);
        let both = [
            own,
            self.line_flags(),
            self.compile_flags(unit.source),
            request.hip.clone(),
            self.reading_flags(unit, headers),
        ]
        .concat();

        let host = [both.clone(), self.dependency_flags(unit), words!["--cuda-host-only"]].concat();
        let family = if warp_size == 64 { "-D__GFX9__" } else { "-D__GFX10__" };
        let level = (!self.is_for_debugger()).then(|| "-O2".into());
        let device = both.into_iter().filter(|flag| !request.host_only.contains(flag));
        [
            host,
            device
                .chain(split(DEVICE))
                .chain([family.into()])
                .chain(level)
                .chain(request.device_only.clone())
                .collect(),
        ]
    }

    /// Whether the command line has `-O0` and asks for debugging information.
    fn is_for_debugger(&self) -> bool {
        let last =
            |prefix: &[u8]| self.request.common.iter().rfind(|flag| flag.as_bytes().starts_with(prefix));
        last(b"-O").is_some_and(|flag| flag == "-O0") && last(b"-g").is_some_and(|flag| flag != "-g0")
    }

    fn run_logged(&self, arguments: Vec<OsString>, log: &Path) -> Result<()> {
        let log = File::create(log).to_file("create", log)?;
        process::run(self.with_arguments(self.host.command(), arguments)?.stderr(log))
    }

    fn compile_device(
        &self,
        clang: &Clang,
        bitcode: &Path,
        preprocessed: &[u8],
        warp_size: u32,
    ) -> Result<Device> {
        let request = self.request;
        let mut levels = match &request.levels[..] {
            [] if request.relocatable => vec![Level::Avx512, Level::Avx2, Level::Baseline],
            [] => vec![Level::here()],
            named => named.to_vec(),
        };
        levels.sort_by(|a, b| b.cmp(a));
        levels.dedup();
        let is_used = |name: &&str| {
            ["define", "undef"]
                .iter()
                .any(|word| find(preprocessed, format!("\n#{word} {name}").as_bytes()).is_some())
        };
        let options = Options {
            levels,
            warp_size,
            knows_warp_size: WARP_MACROS.iter().any(is_used),
            separate: request.separate_device_code,
            for_debugger: self.is_for_debugger(),
            vector_maths: clang.library("libmvec.so").map_or(Ok(Vec::new()), |library| exports(&library))?,
        };
        hipshare_vector::load(&clang.llvm)?;
        Ok(Device::compile(&files::read(bitcode)?, &options)?)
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
