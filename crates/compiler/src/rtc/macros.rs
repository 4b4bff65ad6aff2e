//! Reads a program's `-D` and `-U`, and defines its macros after the built-in header, which `-DT=float` or `-Dsize=4` would break.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::driver::words;
use crate::flags::is_among;
use crate::{Request, Result, files};

/// How the names start that steer our headers or the system's. Those stay first.
const STEERING: [&str; 4] = ["_", "HIP", "CUDA", "NDEBUG"];

/// Moves `-D` and `-U` flags into `file`, which is read before the program's own `-include`s.
pub(super) fn defer(request: &mut Request, file: &Path) -> Result<()> {
    let mut text = b"#line 1 \"<command line>\"\n".to_vec();
    let mut flags = std::mem::take(&mut request.preprocess).into_iter();
    let mut kept: Vec<OsString> = words!["-include", file];
    while let Some(flag) = flags.next() {
        match Macro::read(&flag, &mut flags) {
            Some(it) if request.host_only.is_empty() && !it.steers() => text.extend(it.directives()),
            Some(it) => kept.push(it.flag),
            None => kept.push(flag),
        }
    }
    request.preprocess = kept;
    files::write(file, text)
}

/// A `-D` or a `-U`.
pub(super) struct Macro {
    /// In one word.
    pub flag: OsString,
}

impl Macro {
    /// `flag`, if it is either. Its value may be the next of `rest`.
    pub fn read(flag: &OsStr, rest: &mut impl Iterator<Item = OsString>) -> Option<Self> {
        let mut flag = is_among(flag, "-D* -U*").then(|| flag.to_owned())?;
        if flag.len() == 2 {
            flag.push(rest.next().unwrap_or_default());
        }
        Some(Self { flag })
    }

    /// The name with its parameters, and the value. A compiler reads only the first line.
    fn parts(&self) -> (&[u8], &[u8]) {
        let line = self.flag.as_bytes()[2..].split(|&byte| byte == b'\n').next().unwrap_or_default();
        let mut parts = line.splitn(2, |&byte| byte == b'=');
        (parts.next().unwrap_or_default(), parts.next().unwrap_or(b"1"))
    }

    pub fn name(&self) -> &[u8] {
        self.parts().0.split(|&byte| byte == b'(').next().unwrap_or_default()
    }

    fn steers(&self) -> bool {
        STEERING.iter().any(|start| self.name().starts_with(start.as_bytes()))
    }

    fn directives(&self) -> Vec<u8> {
        let (head, value) = self.parts();
        let mut lines = [b"#undef ", self.name(), b"\n"].concat();
        if is_among(&self.flag, "-D*") {
            // The empty line is for a value that ends with a backslash.
            lines.extend([b"#define ", head, b" ", value, b"\n\n"].concat());
        }
        lines
    }
}
