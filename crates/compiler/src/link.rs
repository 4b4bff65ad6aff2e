//! Makes programs, shared libraries and archives.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hipshare_os::Context;

use crate::driver::words;
use crate::request::Input;
use crate::{Driver, Error, LIBRARY, RTC_LIBRARIES, Result, Route, amd, compile_record, files, record_path};

impl Driver<'_> {
    /// Links with the library, and with the object that records the back end.
    pub(crate) fn link(&self, inputs: &[Input]) -> Result<()> {
        let output = self.linked_output();
        let mut flags = self.common_flags();
        let is_joined_by_clang = match self.route {
            Route::Amd(toolchain) if self.request.separate_device_code => {
                flags.extend(self.amd_link_flags(toolchain)?);
                true
            }
            _ => false,
        };
        let own = [flags, inputs.iter().filter_map(Input::word).collect(), words!["-o", output]];
        let has = |flag: &str| inputs.contains(&Input::Flag(flag.into()));
        if has("-r") {
            return self.run_host(own.concat());
        }
        if has("-static") || has("-static-pie") {
            return Err(Error::Refused(format!(
                "{LIBRARY} is a shared library, so -static cannot work: use --relocatable for a program that moves"
            )));
        }

        let root = &self.installation.root;
        let folder = root.join("lib");
        let library = folder.join(LIBRARY);
        let relocatable = self.request.relocatable || self.installation.temporary;
        if !relocatable && folder.as_os_str().as_bytes().iter().any(|byte| b":$".contains(byte)) {
            return Err(Error::Refused(format!(
                "a program cannot find a library in {}, as the path has a : or $ in it: move it, or use --relocatable",
                folder.display()
            )));
        }
        let search: OsString = if relocatable { "$ORIGIN".into() } else { folder.clone().into() };
        let record = match root.join(record_path(self.backend)) {
            prebuilt if prebuilt.exists() => prebuilt,
            _ => compile_record(self.host, self.backend, self.scratch)?,
        };
        // Ours come first, in case the user's flags name a folder with AMD's library in it.
        let before = words!["-L", &folder, "-Xlinker", "-rpath", "-Xlinker", search, record];
        let mut after = words![&library, "-pthread"];
        if self.request.separate_device_code && !is_joined_by_clang {
            // Device code is found in an archive wherever that stands, and on the cpu back end it is host code.
            let archives = static_inputs(inputs).into_iter().filter(|path| is_archive(path));
            after.splice(..0, archives.map(OsString::from));
        }
        if let Route::Amd(amd::Toolchain { conda: Some(libraries), .. }) = self.route {
            after.extend(words!["-Xlinker", "-rpath", "-Xlinker", libraries]);
        }
        self.run_host([before, own.concat(), after].concat())?;

        if relocatable && output.is_file() {
            let copy = files::folder_of(output).join(LIBRARY);
            files::install(&copy, &files::read(&library)?, true)?;
            install_rtc(output)?;
            if !self.request.relocatable {
                eprintln!(
                    "hipshare: note: the program needs {}, since there is no private data folder to keep the \
                     library in; set XDG_DATA_HOME to give it one",
                    copy.display()
                );
            }
        }
        Ok(())
    }

    /// Puts the objects in a new static library.
    pub(crate) fn archive(&self, inputs: &[Input]) -> Result<()> {
        let output = self.linked_output();
        if output.is_file() {
            fs::remove_file(output).to_file("replace", output)?;
        }
        let objects = inputs.iter().filter(|input| matches!(input, Input::File(_))).filter_map(Input::word);
        self.run_tool(Command::new("ar"), words!["qcs", output].into_iter().chain(objects))
    }
}

/// Puts hiprtc's names and the command beside a relocatable output that has a use for them.
fn install_rtc(output: &Path) -> Result<()> {
    let (folder, bytes) = (files::folder_of(output), files::read(output)?);
    if ["hiprtc", "hipLinkComplete"]
        .iter()
        .all(|name| memchr::memmem::find(&bytes, name.as_bytes()).is_none())
    {
        return Ok(());
    }
    RTC_LIBRARIES.iter().try_for_each(|name| files::install_link(&folder.join(name), LIBRARY.as_ref()))?;
    files::install(
        &folder.join(hipshare_code::BESIDE_LIBRARY),
        &files::read("/proc/self/exe".as_ref())?,
        true,
    )
}

pub(crate) fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "a")
}

/// The objects and static libraries among the inputs, those that `-l` finds through `-L` included.
pub(crate) fn static_inputs(inputs: &[Input]) -> Vec<PathBuf> {
    let words: Vec<_> = inputs.iter().filter_map(Input::word).collect();
    let values = |flag: &'static [u8]| {
        words.iter().enumerate().filter_map(|(index, word)| match word.as_bytes().strip_prefix(flag)? {
            [] => words.get(index + 1).map(OsString::as_os_str),
            joined => Some(OsStr::from_bytes(joined)),
        })
    };
    let libraries = values(b"-l").filter_map(|name| {
        let file: OsString = [OsStr::new("lib"), name, OsStr::new(".a")].into_iter().collect();
        values(b"-L").map(|folder| Path::new(folder).join(&file)).find(|path| path.is_file())
    });
    let named = inputs.iter().filter_map(|input| match input {
        Input::File(path) if path.extension().is_some_and(|end| end == "o" || end == "a") => {
            Some(path.clone())
        }
        _ => None,
    });
    named.chain(libraries).collect()
}
