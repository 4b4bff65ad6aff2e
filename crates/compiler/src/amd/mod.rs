//! The amd back end's route: clang's ordinary HIP mode, with ROCm's device libraries and our headers.

mod gpus;
mod object;
mod toolchain;

use std::ffi::OsString;
use std::path::Path;

pub use self::toolchain::Toolchain;
use crate::cpu::{RUNTIME, comes_before_runtime};
use crate::driver::{Unit, words};
use crate::flags::is_among;
use crate::vector::{HIP_MODE, HOST_ONLY, PRELUDE, SIGNS, split, unit_id};
use crate::{Driver, Error, Result, Stage, files};

/// With no GPU to go by. An AMD GPU runs only the code that was compiled for its own kind.
const WITHOUT_GPU: &str = "gfx90a";
/// Every ROCm from 6.3 on loads version 5. Compilers' defaults are 4, 5 or 6.
const OBJECT_VERSION: &str = "-mcode-object-version=5";
/// Before version 20, LLVM's early expansion divides an unsigned 64-bit number in 32 bits if it was made of a negative
/// `int`. The later one is right.
const LATE_DIVISION: &str = "-mllvm -amdgpu-codegenprepare-disable-idiv-expansion";
/// A checking `printf` has no format that the device's could read.
const UNFORTIFIED: &str = "-Xarch_device -U_FORTIFY_SOURCE";

impl Toolchain {
    /// The GPUs to compile for, of which `native` or none at all stands for this machine's.
    pub fn targets(&self, named: &[String]) -> Vec<String> {
        let mut targets: Vec<_> = named.iter().filter(|name| *name != "native").cloned().collect();
        if targets.is_empty() || targets.len() < named.len() {
            let mut present = gpus::present();
            // A processor's own GPU may be one that ROCm has left out.
            if present.iter().any(|gpu| self.knows(gpu)) {
                present.retain(|gpu| self.knows(gpu));
            }
            present.retain(|gpu| !targets.iter().any(|name| name.split(':').next() == Some(gpu)));
            targets.extend(present);
        }
        targets.sort();
        targets.dedup();
        if targets.is_empty() { vec![WITHOUT_GPU.into()] } else { targets }
    }
}

impl Driver<'_> {
    /// Compiles a HIP source with clang.
    pub(crate) fn compile_for_amd(&self, unit: &Unit, toolchain: &Toolchain) -> Result<()> {
        let (request, source) = (self.request, &unit.rereadable()?);
        let output = words![request.stage.flag(), "-o", &unit.output];
        if request.stage == Stage::Preprocess {
            let is_for_device = request.is_code_object && request.depend.is_empty();
            let side = words![if is_for_device { "--cuda-device-only" } else { "--cuda-host-only" }];
            let passes = self.amd_passes(unit, toolchain, source, &[PRELUDE]);
            return self.run_host([passes, self.dependency_flags(unit), side, output].concat());
        }
        if request.separate_device_code && request.stage >= Stage::Object {
            toolchain.require_for_rdc("llvm-objcopy")?;
        }
        let (passes, _) = self.survey_for_amd(unit, toolchain, source, "--cuda-host-only")?;
        let mut own = self.dependency_flags(unit);
        own.push(self.mark_flag());
        if request.is_code_object {
            own.push("--cuda-device-only".into());
        } else if request.stage == Stage::Assembly && !request.separate_device_code {
            // clang's own output would be both sides' assembly in one file, which nothing assembles.
            let bundle = unit.folder.join("device.hipfb");
            self.run_host([passes.clone(), bundle_to(&bundle)].concat())?;
            own.extend(words!["--cuda-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", bundle]);
        }
        self.run_host([passes, own, output].concat())
    }

    /// The flags that have a link join the device code of objects compiled with `-fgpu-rdc`.
    pub(crate) fn amd_link_flags(&self, toolchain: &Toolchain) -> Result<Vec<OsString>> {
        if !self.request.is_code_object && self.host.clang_major().is_some_and(|major| major < 20) {
            toolchain.require_for_rdc("llvm-mc")?;
        }
        // Device code is generated in this step, which would otherwise not optimise.
        let level = if self.request.has_flag(&["-O"]) { Vec::new() } else { words!["-O3"] };
        Ok([words!["--hip-link", "-no-hip-rt"], level, self.amd_flags(toolchain)].concat())
    }

    /// What steers the making of GPU code.
    fn amd_flags(&self, toolchain: &Toolchain) -> Vec<OsString> {
        let request = self.request;
        let mut libraries = OsString::from("--rocm-device-lib-path=");
        libraries.push(&toolchain.bitcode);
        let mut flags = words!["--no-offload-new-driver", libraries];
        let targets = toolchain.targets(&request.amd_architectures);
        // Code for a whole family came with version 6.
        let is_for_family = targets.iter().any(|name| name.contains("generic"));
        flags.push(if is_for_family { "-mcode-object-version=6" } else { OBJECT_VERSION }.into());
        flags.extend(targets.iter().map(|name| format!("--offload-arch={name}").into()));
        flags.extend(request.separate_device_code.then(|| "-fgpu-rdc".into()));
        flags.extend(request.flushes_denormals.then(|| "-fgpu-flush-denormals-to-zero".into()));
        if self.host.clang_major().is_some_and(|major| major < 20) {
            flags.extend(split(LATE_DIVISION));
        }
        flags.extend_from_slice(&request.amd);
        flags
    }

    /// The arguments for both passes over `source`, but for the output.
    fn amd_passes(
        &self,
        unit: &Unit,
        toolchain: &Toolchain,
        source: &[OsString],
        headers: &[&str],
    ) -> Vec<OsString> {
        let request = self.request;
        let users = [self.compile_flags(unit.source), request.hip.clone(), self.reading_flags(unit, headers)];
        let (for_x86, mut flags): (Vec<_>, Vec<_>) = request
            .without_host_only(&users.concat())
            .into_iter()
            .partition(|flag| is_among(flag, HOST_ONLY));
        let for_host =
            for_x86.iter().chain(request.host_only.iter().filter(|flag| !is_among(flag, "-flto*")));
        flags.extend(for_host.flat_map(|flag| words!["-Xarch_host", flag]));
        flags.extend(request.per_thread_stream.then(|| "-fgpu-default-stream=per-thread".into()));
        [flags, self.amd_flags(toolchain), split(HIP_MODE), split(UNFORTIFIED), source.to_vec()].concat()
    }

    /// Preprocesses one side of a source. Returns the arguments for compiling it, which read it after the runtime's
    /// header if it needs that, and the text.
    fn survey_for_amd(
        &self,
        unit: &Unit,
        toolchain: &Toolchain,
        source: &[OsString],
        side: &str,
    ) -> Result<(Vec<OsString>, Vec<u8>)> {
        let [text, log] = ["source.ii", "survey.log"].map(|name| unit.folder.join(name));
        let passes = |headers| self.amd_passes(unit, toolchain, source, headers);
        // Whatever is wrong, the passes will say.
        let text = match self.run_logged([passes(&[PRELUDE]), words![side, "-E", "-o", &text]].concat(), &log)
        {
            Err(Error::Failed { .. }) => Vec::new(),
            ended => ended.and_then(|()| files::read(&text))?,
        };
        let headers: &[_] = if comes_before_runtime(&text, SIGNS) { &[PRELUDE, RUNTIME] } else { &[PRELUDE] };
        Ok(([unit_id(unit, &(&text, &self.request.output)), passes(headers)].concat(), text))
    }
}

fn bundle_to(file: &Path) -> Vec<OsString> {
    words!["--cuda-device-only", "--gpu-bundle-output", "-c", "-o", file]
}
