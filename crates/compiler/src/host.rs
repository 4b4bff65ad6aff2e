//! The host compiler's flags, and the route of sources that are not HIP.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use hipshare_backend::Kind;
use hipshare_rewrite::Family;

use crate::driver::{Unit, words};
use crate::request::{Source, any_starts_with};
use crate::{Driver, Result, Route, Stage, record};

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
        self.run_host([self.compile_flags(unit.source), self.preprocess_flags(unit, &[]), target].concat())
    }

    /// The text that marks an object with its back end.
    pub(crate) fn mark(&self) -> String {
        record::mark(self.backend, self.request.has_flag(&["-flto"]))
    }

    /// The same for clang's host pass, as a macro that its prelude expands.
    pub(crate) fn mark_flag(&self) -> OsString {
        format!("-D__HIPSHARE_RECORD__={}", record::mark(self.backend, false).replace('\n', " ")).into()
    }

    /// The user's flags for every step, linking included.
    pub(crate) fn common_flags(&self) -> Vec<OsString> {
        let mut flags = self.request.common.clone();
        if matches!(self.route, Route::Vector(_) | Route::Amd(_)) {
            // Device code is optimised as far as is safe, and few linkers can read clang's bitcode.
            flags.retain(|flag| !flag.as_bytes().starts_with(b"-flto"));
        }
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

    /// The flags for preprocessing alone. `headers` are read before anything of the user's.
    pub(crate) fn preprocess_flags(&self, unit: &Unit, headers: &[&str]) -> Vec<OsString> {
        [self.reading_flags(unit, headers), self.dependency_flags(unit)].concat()
    }

    /// Those of them that write no file.
    pub(crate) fn reading_flags(&self, unit: &Unit, headers: &[&str]) -> Vec<OsString> {
        let backend = match self.backend {
            Kind::Cpu => "-D__HIPSHARE_CPU__",
            Kind::Cuda => "-D__HIPSHARE_CUDA__",
            Kind::Amd => "-D__HIPSHARE_AMD__",
        };
        let mut flags =
            words!["-D__HIP_PLATFORM_AMD__", backend, "-isystem", self.installation.root.join("include")];
        if unit.source.is_hip() {
            flags.extend(words!["-D__HIPCC__", "-D__HIP__"]);
        }
        flags.extend(self.request.per_thread_stream.then(|| "-DHIP_API_PER_THREAD_DEFAULT_STREAM".into()));
        flags.extend(self.request.first_header.iter().flat_map(|header| words!["-include", header]));
        flags.extend(headers.iter().flat_map(|header| words!["-include", header]));
        flags.extend_from_slice(&self.request.preprocess);
        flags
    }

    /// The user's `-M` flags, and the names that the compiler would have taken from the real output.
    pub(crate) fn dependency_flags(&self, unit: &Unit) -> Vec<OsString> {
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
