//! Makes programs, shared libraries and archives.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::driver::words;
use crate::request::Input;
use crate::{Driver, Error, LIBRARY, Result, compile_record, files, record_path};

impl Driver<'_> {
    /// Links with the library, and with the object that records the back end.
    pub(crate) fn link(&self, inputs: &[Input]) -> Result<()> {
        let output = self.linked_output();
        let own =
            [self.common_flags(), inputs.iter().filter_map(Input::word).collect(), words!["-o", output]];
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
        self.run_host([before, own.concat(), words![&library, "-pthread"]].concat())?;

        if relocatable && output.is_file() {
            let copy = files::folder_of(output).join(LIBRARY);
            files::install(&copy, &files::read(&library)?, true)?;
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
            fs::remove_file(output).map_err(Error::file("replace", output))?;
        }
        let objects = inputs.iter().filter(|input| matches!(input, Input::File(_))).filter_map(Input::word);
        self.run_tool(Command::new("ar"), words!["qcs", output].into_iter().chain(objects))
    }
}
