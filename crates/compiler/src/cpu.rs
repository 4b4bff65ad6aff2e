//! The cpu back end's portable route: preprocess, rewrite to plain C++, compile.

use std::ffi::OsString;
use std::path::Path;

use hipshare_rewrite::Family;
use memchr::memmem::find;

use crate::driver::{Unit, words};
use crate::{Driver, Result, Stage, files};

/// What hipcc gives a source that includes nothing. The rest waits for the source's own `#include`, so that
/// macros defined before it count, and a file that never includes it keeps names such as `float3` to itself.
const KEYWORDS: &[&str] = &["hip/detail/cpu/qualifiers.h", "stdint.h", "stdlib.h", "cmath"];
/// What the rewritten form of device code needs.
pub(crate) const RUNTIME: &str = "hip/hip_runtime.h";
/// In preprocessed text, what shows that a source has device code.
const SIGNS: &[&str] = &["__global__", "__device__", "__shared__", "__constant__", "__managed__", "<<<"];

impl Driver<'_> {
    /// Compiles a HIP source with the host compiler.
    pub(crate) fn compile_for_cpu(&self, unit: &Unit) -> Result<()> {
        let stage = self.request.stage;
        let flags = self.compile_flags(unit.source);
        let preprocess = |headers: &[&str], output: &Path| {
            let files = words!["-E", "-x", "c++", &unit.source.path, "-o", output];
            self.run_host([flags.clone(), self.preprocess_flags(unit, headers), files].concat())
        };
        if stage == Stage::Preprocess {
            return preprocess(KEYWORDS, &unit.output);
        }

        let file = unit.folder.join("source.ii");
        let read = |headers: &[&str]| preprocess(headers, &file).and_then(|()| files::read(&file));
        let first = unit.source.is_rereadable().then(|| read(KEYWORDS)).transpose()?;
        let text = first.filter(|text| !comes_before_runtime(text, SIGNS));
        let mut rewritten = hipshare_rewrite::rewrite(&text.map_or_else(|| read(&[RUNTIME]), Ok)?)?;
        rewritten.extend(format!("\n# 1 \"<built-in>\" 3\n{}", self.mark()).bytes());
        files::write(&file, rewritten)?;
        let files = words![stage.flag(), "-x", "c++-cpp-output", &file, "-o", &unit.output];
        // The rewrite's flags come first, so that the user's override them.
        let needed = hipshare_rewrite::flags(self.host.family).into_iter().map(OsString::from).collect();
        self.run_host([self.line_flags(), needed, flags, files].concat())
    }

    /// `hipshare check` needs line tables, in which two kernels that do the same each have their own lines.
    pub(crate) fn line_flags(&self) -> Vec<OsString> {
        let tables = (!self.request.has_flag(&["-g"])).then_some("-g1");
        let apart = (self.host.family == Family::Gcc).then_some("-fno-ipa-icf");
        tables.into_iter().chain(apart).map(OsString::from).collect()
    }
}

/// Whether a source has any of `signs` before it includes the runtime's header, if it ever does.
pub(crate) fn comes_before_runtime(preprocessed: &[u8], signs: &[&str]) -> bool {
    let line_marker = format!("/{RUNTIME}\" 1");
    let before = &preprocessed[..find(preprocessed, line_marker.as_bytes()).unwrap_or(preprocessed.len())];
    signs.iter().any(|sign| find(before, sign.as_bytes()).is_some())
}
