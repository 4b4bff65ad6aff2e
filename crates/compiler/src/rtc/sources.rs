//! Gives a compiler that reads files the texts that are in memory.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use hipshare_code::{Program, Text};
use hipshare_os::Context;

use crate::driver::first_line_of;
use crate::{Error, Result, files};

/// The folders under the scratch folder for relative names, and for absolute ones. They lie so deep that no
/// `#include "../name"` finds a stranger's file among the temporary ones.
pub(super) fn folders() -> [String; 2] {
    ["relative/", "absolute/"].map(|name| name.to_owned() + &"_/".repeat(16))
}

/// Writes the source and the headers under `scratch`. Returns the source's path, and the headers' folder.
pub(super) fn write(program: &Program, scratch: &Path) -> Result<(PathBuf, PathBuf)> {
    // Nor does a header's name climb out.
    let climbs =
        |header: &Text| Path::new(&header.name).components().filter(|it| *it == Component::ParentDir).count();
    let depth = program.headers.iter().map(climbs).max().unwrap_or(0);
    let [folder, root] = folders().map(|name| scratch.join(name).join("_/".repeat(depth)));
    let place = |name: &Path| match name.strip_prefix("/") {
        Ok(rest) => root.join(rest),
        Err(_) => folder.join(name),
    };
    let names: HashSet<_> = program.headers.iter().map(|it| Path::new(&it.name)).collect();
    let content = |Text { name, text }: &Text| {
        let mut content = first_line_of(name);
        for line in
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split_inclusive(|&byte| byte == b'\n')
        {
            // No option finds an absolute name elsewhere, or has the user's <math.h> hide the system's only from them.
            match included(line).filter(|(name, _)| names.contains(name)) {
                Some((name, rest)) => {
                    content.extend([b"#include \"", place(name).as_os_str().as_bytes(), b"\"", rest].concat())
                }
                None => content.extend(line),
            }
        }
        content
    };

    fs::create_dir_all(&folder).to_file("create", &folder)?;
    for header in &program.headers {
        let path = place(header.name.as_ref());
        let written =
            fs::create_dir_all(files::folder_of(&path)).and_then(|()| fs::write(&path, content(header)));
        written.map_err(|error| {
            Error::Refused(format!("a header cannot be named {:?}: {error}", header.name))
        })?;
    }
    // Where the source's name has a folder, the headers beside it are found too.
    let home = Path::new(&program.source.name).parent().unwrap_or("".as_ref());
    let has_headers = program.headers.iter().any(|header| Path::new(&header.name).parent() == Some(home));
    let source = if has_headers { place(home) } else { folder.clone() }.join(".hiprtc-source.hip");
    files::write(&source, content(&program.source))?;
    Ok((source, folder))
}

/// The name in a line that includes a file by an absolute name or in angle brackets, and what follows it.
fn included(line: &[u8]) -> Option<(&Path, &[u8])> {
    let operand = line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii_start().strip_prefix(b"include")?;
    let (&open, rest) = operand.trim_ascii_start().split_first()?;
    let end = rest.iter().position(|&byte| byte == if open == b'<' { b'>' } else { b'"' })?;
    let name = Path::new(std::ffi::OsStr::from_bytes(&rest[..end]));
    (open == b'<' || name.is_absolute()).then(|| (name, &rest[end + 1..]))
}
