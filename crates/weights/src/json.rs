//! JSON in bounded memory. Values stay text until they are wanted, since a tree takes many times their size.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::Path;

use hipshare_os::Context;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Result;
use crate::error::{Checked, about};
use crate::header::open_regular;

/// The format's own limit for a header.
pub const LONGEST_JSON: usize = 100_000_000;
/// Each tensor takes most of a KiB of the host's memory while a set is published.
pub const MOST_MEMBERS: usize = 500_000;
/// For the name of a tensor, a file or a type. Messages quote these.
pub const LONGEST_NAME: usize = 1 << 16;

pub type Object<'a> = BTreeMap<String, &'a RawValue>;

/// The members of an object. A fault can stand in brackets.
pub fn object(text: &str) -> Checked<Object<'_>> {
    // Here and below, serde's own message would quote all of a string that is out of place.
    if !text.trim_start().starts_with('{') {
        return Err("it does not start with a brace".into());
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let members = parser.deserialize_map(Members).and_then(|members| parser.end().map(|()| members));
    members.map_err(|error| error.to_string())
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Object<'a>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> std::result::Result<Object<'a>, A::Error> {
        let mut object = Object::new();
        while let Some((name, value)) = members.next_entry::<String, _>()? {
            if name.len() > LONGEST_NAME {
                return Err(de::Error::custom(format!("a name is past the limit of {LONGEST_NAME} bytes")));
            }
            object.insert(name, value);
            // A header has one member that is no tensor.
            if object.len() > MOST_MEMBERS + 1 {
                return Err(de::Error::custom(format!("it is past the limit of {MOST_MEMBERS} names")));
            }
        }
        Ok(object)
    }
}

/// The value, if it is a string.
pub fn string(value: &RawValue) -> Option<String> {
    value.get().starts_with('"').then(|| serde_json::from_str(value.get()).ok())?
}

/// The value, if it is a string that is short enough for a name.
pub fn name(value: &RawValue) -> Option<String> {
    string(value).filter(|name| name.len() <= LONGEST_NAME)
}

/// The value, if it is a list of at most `most` whole numbers.
pub fn numbers(value: &RawValue, most: usize) -> Option<Vec<usize>> {
    let text = value.get();
    let is_plausible = !text.contains('"') && text.matches(',').count() < most;
    is_plausible.then(|| serde_json::from_str(text).ok())?
}

/// A file's text, or `None` if it is not text.
pub fn read(path: &Path) -> Result<Option<String>> {
    let (file, metadata) = open_regular(path)?;
    let size = metadata.len();
    if size > LONGEST_JSON as u64 {
        return Err(about(path)(format!("it has {size} bytes, which is past the limit of {LONGEST_JSON}")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).to_file("read", path)?;
    // Editors may add a byte order mark, and with one this reads UTF-16 too.
    let (encoding, mark) = encoding_rs::Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    Ok(text.map(|text| without_infinities(text.trim_start_matches('\u{feff}'))))
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. This puts 0 in their place.
fn without_infinities(text: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    let (mut in_string, mut is_escaped) = (false, false);
    while let Some(letter) = rest.chars().next() {
        if !in_string && let Some(after) = rest.strip_prefix("NaN").or_else(|| rest.strip_prefix("Infinity"))
        {
            plain.push('0');
            rest = after;
            continue;
        }
        in_string ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        plain.push(letter);
        rest = &rest[letter.len_utf8()..];
    }
    plain
}
