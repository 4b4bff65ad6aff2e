//! Response files (`@FILE`), in the syntax that gcc and clang share.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use hipshare_os::Context;

use crate::{Error, Result};

const MAX_FILES: usize = 2000;
const MAX_BYTES: u64 = 64 << 20;
/// Each takes some sixty bytes in every copy of the command line, however short it is.
const MAX_WORDS: usize = 1_000_000;

/// Replaces each `@FILE` by the arguments in it, which may name further files.
pub fn expand(mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let (mut expanded, mut files, mut bytes, mut words) = (Vec::new(), 0, 0, 0);
    arguments.reverse();
    while let Some(argument) = arguments.pop() {
        let named = argument.as_bytes().strip_prefix(b"@").map(|name| Path::new(OsStr::from_bytes(name)));
        // As with gcc, a word that names no file is an ordinary argument.
        let Some(path) = named.filter(|path| path.exists()) else {
            expanded.push(argument);
            continue;
        };
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut text))
            .to_file("read the response file", path)?;
        files += 1;
        bytes += text.len() as u64;
        let found: Vec<_> = split(&text).take(MAX_WORDS + 1).collect();
        words += found.len();
        if files > MAX_FILES || bytes > MAX_BYTES || words > MAX_WORDS {
            return Err(Error::Refused(format!(
                "response files are limited to {MAX_FILES} files, {} MiB and {MAX_WORDS} arguments: does {} \
                 include itself?",
                MAX_BYTES >> 20,
                path.display()
            )));
        }
        arguments.extend(found.into_iter().rev());
    }
    Ok(expanded)
}

fn split(text: &[u8]) -> impl Iterator<Item = OsString> {
    let mut bytes = text.iter().copied();
    std::iter::from_fn(move || next_word(&mut bytes).map(OsString::from_vec))
}

fn next_word(bytes: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.get_or_insert_default().extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            _ if quote.is_some() || !byte.is_ascii_whitespace() => word.get_or_insert_default().push(byte),
            _ if word.is_some() => break,
            _ => {}
        }
    }
    word
}

/// The text of a response file that holds `arguments`.
pub fn join(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let mut text = Vec::new();
    for argument in arguments {
        text.push(b'"');
        for &byte in argument.as_ref().as_bytes() {
            if matches!(byte, b'"' | b'\\') {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_a_response_file() {
        let words = [&b"a b"[..], b"\"'\\", b"", b"line\nbreak", b"\xff$(x)"];
        let words = words.map(|word| OsStr::from_bytes(word).to_owned());
        assert_eq!(Vec::from_iter(split(&join(&words))), words);
    }

    #[test]
    fn quotes_and_escapes_join_words() {
        assert_eq!(Vec::from_iter(split(b" -DA='x y'\r\n b\\ c \"d\"e")), ["-DA=x y", "b c", "de"]);
    }

    #[test]
    fn a_file_that_includes_itself_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let argument = format!("@{}", file.path().display());
        std::fs::write(&file, &argument).unwrap();
        assert!(expand(vec![argument.into()]).unwrap_err().to_string().contains("include itself"));
    }
}
