//! Defines a program's macros after the built-in header, which `-DT=float` or `-Dsize=4` would break.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::driver::words;
use crate::{Request, Result, files};

/// How the names start that steer our headers or the system's. Those stay first.
const STEERING: [&str; 4] = ["_", "HIP", "CUDA", "NDEBUG"];

/// Moves `-D` and `-U` flags into `file`, which is read before the program's own `-include`s.
pub(super) fn defer(request: &mut Request, file: &Path) -> Result<()> {
    let mut text = b"#line 1 \"<command line>\"\n".to_vec();
    let mut flags = std::mem::take(&mut request.preprocess).into_iter();
    let mut kept: Vec<OsString> = words!["-include", file];
    while let Some(mut flag) = flags.next() {
        if flag == "-D" || flag == "-U" {
            flag.push(flags.next().unwrap_or_default());
        }
        match directives(flag.as_bytes()).filter(|_| request.host_only.is_empty()) {
            Some(lines) => text.extend(lines),
            None => kept.push(flag),
        }
    }
    request.preprocess = kept;
    files::write(file, text)
}

fn directives(flag: &[u8]) -> Option<Vec<u8>> {
    let (kind, rest) = flag.split(|&byte| byte == b'\n').next()?.split_at_checked(2)?;
    let mut parts = rest.splitn(2, |&byte| byte == b'=');
    let (head, value) = (parts.next()?, parts.next().unwrap_or(b"1"));
    let name = head.split(|&byte| byte == b'(').next()?;
    match kind {
        _ if STEERING.iter().any(|start| name.starts_with(start.as_bytes())) => None,
        // The empty line is for a value that ends with a backslash.
        b"-D" => Some([b"#undef ", name, b"\n#define ", head, b" ", value, b"\n\n"].concat()),
        b"-U" => Some([b"#undef ", name, b"\n"].concat()),
        _ => None,
    }
}
