//! The host compiler's flags, and the two routes that need no other compiler.

use std::ffi::OsString;

use hipshare_backend::Kind;
use hipshare_rewrite::Family;

use crate::driver::{Unit, words};
use crate::request::{Source, any_starts_with};
use crate::{Driver, Result, Stage, files, record};

impl Driver<'_> {
    /// Compiles a source that is not HIP.
    pub(crate) fn compile_plain(&self, unit: &Unit) -> Result<()> {
        let target = words![
            self.request.stage.flag(),
            "-x",
            &unit.source.language,
            &unit.source.path,
            "-o",
            &unit.output
        ];
        self.run_host([self.compile_flags(unit.source), self.preprocess_flags(unit), target].concat())
    }

    /// Preprocesses a HIP source, rewrites it to plain C++, and compiles that.
    pub(crate) fn compile_for_cpu(&self, unit: &Unit) -> Result<()> {
        let stage = self.request.stage;
        let needed = hipshare_rewrite::flags(self.host.family);
        // The rewrite's flags come first, so that the user's override them.
        let flags =
            |own: &[&str]| own.iter().map(OsString::from).chain(self.compile_flags(unit.source)).collect();
        let text = unit.folder.join("source.ii");
        let first_output = if stage == Stage::Preprocess { &unit.output } else { &text };
        let first = words!["-E", "-x", "c++", &unit.source.path, "-o", first_output];
        self.run_host([flags(&needed.preprocess), self.preprocess_flags(unit), first].concat())?;
        if stage == Stage::Preprocess {
            return Ok(());
        }

        let mut rewritten = hipshare_rewrite::rewrite(&files::read(&text)?)?;
        rewritten.extend(format!("\n# 1 \"<built-in>\" 3\n{}", self.mark()).bytes());
        files::write(&text, rewritten)?;
        let second = words![stage.flag(), "-x", "c++-cpp-output", &text, "-o", &unit.output];
        self.run_host([flags(&needed.compile), second].concat())
    }

    /// The text that marks an object with its back end.
    pub(crate) fn mark(&self) -> String {
        record::mark(self.backend, self.request.has_flag(&["-flto"]))
    }

    /// The user's flags for every step, linking included.
    pub(crate) fn common_flags(&self) -> Vec<OsString> {
        let mut flags = self.request.common.clone();
        if self.host.family == Family::Clang {
            flags.push("-Qunused-arguments".into());
            flags.extend_from_slice(&self.request.clang);
        }
        flags.extend(self.request.verbose.then(|| "-v".into()));
        flags
    }

    /// The flags for both preprocessing and compiling `source`.
    pub(crate) fn compile_flags(&self, source: &Source) -> Vec<OsString> {
        let mut flags = Vec::new();
        if source.is_hip() && !self.request.has_flag(&["-O"]) {
            flags.push("-O3".into());
        }
        flags.extend(self.standard(source).map(|name| format!("-std={name}").into()));
        flags.extend(self.common_flags());
        flags
    }

    pub(crate) fn standard(&self, source: &Source) -> Option<&str> {
        match self.request.cxx_standard.as_deref() {
            _ if !source.is_cxx() => self.request.c_standard.as_deref(),
            // The device headers are C++17.
            None if source.is_hip() => Some("gnu++17"),
            Some(old)
                if source.is_hip()
                    && ["98", "03", "0x", "11", "1y", "14"].iter().any(|year| old.ends_with(year)) =>
            {
                Some(if old.starts_with("gnu") { "gnu++17" } else { "c++17" })
            }
            named => named,
        }
    }

    /// The flags for preprocessing alone.
    pub(crate) fn preprocess_flags(&self, unit: &Unit) -> Vec<OsString> {
        let backend = match self.backend {
            Kind::Cpu => "-D__HIPSHARE_CPU__",
            Kind::Cuda => "-D__HIPSHARE_CUDA__",
        };
        let mut flags =
            words!["-D__HIP_PLATFORM_AMD__", backend, "-isystem", self.installation.root.join("include")];
        if unit.source.is_hip() {
            flags.extend(words!["-D__HIPCC__", "-D__HIP__"]);
            if self.backend == Kind::Cuda {
                flags.extend(words!["-D__NV_NO_VECTOR_DEPRECATION_DIAG", "-include", crate::nvcc::PRELUDE]);
            }
            flags.extend(words!["-include", "hip/hip_runtime.h"]);
        }
        flags.extend_from_slice(&self.request.preprocess);
        flags.extend(self.dependency_flags(unit));
        flags
    }

    /// The user's `-M` flags, and the names that the compiler would have taken from the real output.
    fn dependency_flags(&self, unit: &Unit) -> Vec<OsString> {
        let request = self.request;
        let mut flags = request.depend.clone();
        if self.installation.temporary {
            // Our headers are system headers, and a rule must not name files that are about to go.
            flags.iter_mut().filter(|flag| *flag == "-MD").for_each(|flag| *flag = "-MMD".into());
            flags.iter_mut().filter(|flag| *flag == "-M").for_each(|flag| *flag = "-MM".into());
        }
        if request.stage == Stage::Preprocess || !any_starts_with(&flags, &["-MD", "-MMD"]) {
            return flags;
        }
        let target = request.output.clone().unwrap_or_else(|| unit.source.renamed("o"));
        if !any_starts_with(&flags, &["-MF"]) {
            flags.extend(words!["-MF", target.with_extension("d")]);
        }
        if !any_starts_with(&flags, &["-MT", "-MQ"]) {
            flags.extend(words!["-MQ", target]);
        }
        flags
    }
}
