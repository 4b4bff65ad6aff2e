//! The cpu back end's portable route: preprocess, rewrite to plain C++, compile.

use std::ffi::{CStr, OsString};
use std::fs;
use std::path::PathBuf;

use hipshare_code::{Content, Object};
use hipshare_rewrite::{DEVICE_MACROS, Family, Options, files_read, refusal_message};
use memchr::memmem::find;
use object::{Object as _, ObjectSection};

use crate::driver::{Unit, words};
use crate::{Compiled, Driver, Error, Request, Result, Stage, files};

/// What hipcc gives a source that includes nothing. The rest waits for the source's own `#include`, so that
/// macros defined before it count, and a file that never includes it keeps names such as `float3` to itself.
const KEYWORDS: &[&str] = &["hip/detail/cpu/qualifiers.h", "stdint.h", "stdlib.h", "cmath"];
/// What the rewritten form of device code needs.
pub(crate) const RUNTIME: &str = "hip/hip_runtime.h";
/// In preprocessed text, what shows that a source has device code.
const SIGNS: &[&str] = &["__global__", "__device__", "__shared__", "__constant__", "__managed__", "<<<"];
/// With these the linker can drop the host's code, and no thread-local variable needs room that a process runs out of.
const CODE_OBJECT: &[&str] =
    &["-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-ftls-model=local-dynamic"];

impl Driver<'_> {
    /// Makes a code object with the host compiler.
    pub(crate) fn portable_object(&self, unit: &Unit) -> Result<Compiled> {
        let files_read = unit.files_read(&self.compile_for_cpu(unit)?);
        let code = files::read(&unit.output)?;
        let lowered_names = unit.lowered_names(|number| {
            let file = object::File::parse(&*code).ok()?;
            let name = file.section_by_name(&format!(".hipshare_name_{number}"))?.data().ok()?;
            Some(CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into_owned())
        })?;
        let object = match self.request.separate_device_code {
            true => Object { content: Content::HostObject, code },
            false => self.link_library(&[&code], &unit.folder)?,
        };
        Ok(Compiled { object, lowered_names, files_read })
    }

    /// Compiles a HIP source with the host compiler, and returns its text after preprocessing.
    pub(crate) fn compile_for_cpu(&self, unit: &Unit) -> Result<Vec<u8>> {
        let Request { stage, is_code_object, .. } = *self.request;
        let mut flags = self.compile_flags(unit.source);
        if is_code_object {
            flags.extend(CODE_OBJECT.iter().map(OsString::from));
            // Otherwise clang puts the host's constructors in one section with those of `__shared__` variables.
            let is_able = self.host.clang_major().is_some_and(|major| major >= 19);
            flags.extend(is_able.then(|| "-fseparate-named-sections".into()));
        }
        if stage == Stage::Preprocess {
            let files = words!["-E", "-x", "c++", &unit.source.path, "-o", &unit.output];
            return self
                .run_host([flags, self.preprocess_flags(unit, KEYWORDS), files].concat())
                .map(|()| Vec::new());
        }

        let (file, source) = (unit.folder.join("source.ii"), unit.rereadable()?);
        let read = |reading: Vec<OsString>| {
            let files = [words!["-E", "-x", "c++", "-o", &file], source.clone()].concat();
            self.run_host([flags.clone(), reading, files].concat()).and_then(|()| files::read(&file))
        };
        let mut headers = KEYWORDS;
        let mut text = read(self.preprocess_flags(unit, headers))?;
        if comes_before_runtime(&text, SIGNS) {
            headers = &[RUNTIME];
            text = read(self.preprocess_flags(unit, headers))?;
        }
        let read_for_device = || {
            let macros = DEVICE_MACROS.map(|name| format!("-D{name}").into()).to_vec();
            let reading = [self.reading_flags(unit, headers), macros, words!["-w"]];
            read(reading.concat()).map_err(|error| match error {
                Error::Failed { .. } => {
                    let why =
                        format!("{} has an error under {}", unit.source.path.display(), DEVICE_MACROS[0]);
                    Error::Refused(refusal_message(&why))
                }
                other => other,
            })
        };
        let device_text = self.may_differ_on_device(&text).then(read_for_device).transpose()?;
        let options = Options {
            family: self.host.family,
            shares_device_code: self.request.separate_device_code,
            is_code_object,
            device_text: device_text.as_deref(),
        };
        let mut rewritten = hipshare_rewrite::rewrite(&text, options)?;
        if !is_code_object {
            rewritten.text.extend(format!("\n# 1 \"<built-in>\" 3\n{}", self.mark()).bytes());
        }
        files::write(&file, rewritten.text)?;
        let files = words![stage.flag(), "-x", "c++-cpp-output", &file, "-o", &unit.output];
        // The rewrite's flags come first, so that the user's override them.
        let needed = rewritten.flags.into_iter().map(OsString::from).collect();
        // The line markers are the preprocessor's own, which -Wpedantic would blame on the user.
        flags.extend(
            self.host.clang_major().is_some_and(|major| major >= 15).then(|| "-Wno-gnu-line-marker".into()),
        );
        self.run_host([self.line_flags(), needed, flags, files].concat())?;
        Ok(text)
    }

    /// Whether a source has the runtime's header, and any file but ours names a macro of the device pass.
    fn may_differ_on_device(&self, preprocessed: &[u8]) -> bool {
        let (files, ours) = (files_read(preprocessed), self.installation.root.join("include/hip"));
        let names_macro = |path: &PathBuf| {
            // A `#line` may name anything, and a pipe has nothing left to read.
            let has_one =
                |text: Vec<u8>| DEVICE_MACROS.iter().any(|name| find(&text, name.as_bytes()).is_some());
            path.is_file() && fs::read(path).is_ok_and(has_one)
        };
        files.iter().any(|path| path.ends_with(RUNTIME))
            && files.iter().filter(|path| !path.starts_with(&ours)).any(names_macro)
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
