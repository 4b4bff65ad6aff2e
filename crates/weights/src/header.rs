//! The header of a safetensors file: a 64-bit length, and that much JSON which places each tensor.
//!
//! The safetensors crate's reader of headers wants the whole file in memory, takes many times a header's size,
//! and does not say which tensor has which fault.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hipshare::Layout;
use hipshare_os::Context;
use serde_json::value::RawValue;

use crate::error::{AGAIN, Checked, about};
use crate::json::{self, LONGEST_JSON, Object};
use crate::{Result, types};

/// What people pass by mistake, by its first bytes.
const LOOKALIKES: [(&[u8], &str); 6] = [
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"),
    (b"PK\x03\x04", "a zip archive, as torch.save writes; convert it to safetensors"),
    (b"GGUF", "a GGUF file; use the model's safetensors files"),
    (b"\x1f\x8b\x08", "compressed with gzip; unpack it"),
    (b"<!", "a web page; download the file itself"),
    (b"<html", "a web page; download the file itself"),
];

/// One tensor of a file.
pub struct Entry {
    pub name: String,
    pub layout: Layout,
    /// Where its bytes start in the file.
    pub position: u64,
}

impl Entry {
    fn order(&self) -> (u64, usize, &str) {
        (self.position, self.layout.size(), &self.name)
    }
}

/// A safetensors file whose header has been checked against its size.
pub struct Shard {
    pub path: PathBuf,
    /// In the order of their bytes.
    pub entries: Vec<Entry>,
    pub metadata: BTreeMap<String, String>,
    identity: Identity,
}

/// What differs once a file has been written or replaced.
type Identity = (u64, u64, i64, i64);

fn identity(file: &Metadata) -> Identity {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

impl Shard {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut file, status) = open_regular(path)?;
        let mut start = Vec::new();
        file.by_ref().take(32).read_to_end(&mut start).to_file("read", path)?;
        let length = header_length(&start, status.len()).map_err(about(path))?;
        let mut text = Vec::with_capacity(length as usize);
        start[8..].chain(file).take(length).read_to_end(&mut text).to_file("read", path)?;
        let header = str::from_utf8(&text).map_err(|error| error.to_string()).and_then(json::object);
        let mut header = header
            .map_err(|fault| about(path)(format!("its header is not a JSON object ({fault}); {AGAIN}")))?;
        let metadata = header.remove("__metadata__");
        let entries = place(header, 8 + length, status.len()).map_err(about(path))?;
        let metadata = strings_of(metadata).map_err(about(path))?;
        Ok(Self { path: path.into(), entries, metadata, identity: identity(&status) })
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let now = fs::metadata(&self.path).to_file("read", &self.path)?;
        match identity(&now) == self.identity {
            true => Ok(()),
            false => Err(about(&self.path)("it changed while it was read; wait until it is complete".into())),
        }
    }
}

/// The format allows only strings as metadata, and anything else is passed over.
fn strings_of(metadata: Option<&RawValue>) -> Checked<BTreeMap<String, String>> {
    let text = metadata.map(RawValue::get).filter(|text| text.starts_with('{')).unwrap_or("{}");
    let members = json::object(text).map_err(|fault| format!("its metadata cannot be read ({fault})"))?;
    Ok(members.into_iter().filter_map(|(key, value)| Some((key, json::string(value)?))).collect())
}

/// Opens a file, but nothing that could block or go on for ever.
pub fn open_regular(path: &Path) -> Result<(File, Metadata)> {
    let metadata = fs::metadata(path).to_file("open", path)?;
    if !metadata.is_file() {
        return Err(about(path)("it is not a regular file; save it as one".into()));
    }
    Ok((File::open(path).to_file("open", path)?, metadata))
}

fn header_length(start: &[u8], size: u64) -> Checked<u64> {
    let Some((&length, json)) = start.split_first_chunk() else {
        return Err(format!("it is cut off: it has only {size} bytes; {AGAIN}"));
    };
    let length = u64::from_le_bytes(length);
    if length > LONGEST_JSON as u64 || json.trim_ascii_start().first().is_some_and(|&byte| byte != b'{') {
        return Err(match LOOKALIKES.iter().find(|(magic, _)| start.starts_with(magic)) {
            Some((_, what)) => format!("it is {what}"),
            None => "it is not a safetensors file, which starts with a length and a JSON header".into(),
        });
    }
    if size < 8 + length {
        return Err(format!(
            "it is cut off: it has {size} bytes, and its header alone needs {}; {AGAIN}",
            8 + length
        ));
    }
    Ok(length)
}

/// The tensors, which must cover the file from `data` to its end with no gap or overlap.
fn place(header: Object, data: u64, size: u64) -> Checked<Vec<Entry>> {
    let read = |(name, fields)| match describe(fields) {
        Ok((layout, offset)) => Ok(Entry { name, layout, position: data.saturating_add(offset) }),
        Err(fault) => Err(format!("the tensor {name:?} {fault}")),
    };
    let mut entries = header.into_iter().map(read).collect::<Checked<Vec<_>>>()?;
    entries.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
    let end = entries.iter().try_fold(data, |end, Entry { name, layout, position }| {
        if *position == end {
            return Ok(end.saturating_add(layout.size() as u64));
        }
        let fault = if *position < end { "overlaps the one before it" } else { "comes after a gap" };
        Err(format!("the tensor {name:?} {fault}; {AGAIN}"))
    })?;
    match size {
        _ if size < end => {
            Err(format!("it is cut off: it has {size} bytes, and its tensors need {end}; {AGAIN}"))
        }
        _ if size > end => Err(format!("it has {} bytes that belong to no tensor; {AGAIN}", size - end)),
        _ => Ok(entries),
    }
}

/// A tensor's layout and its offset in the data. A fault finishes a sentence about the tensor.
fn describe(fields: &RawValue) -> Checked<(Layout, u64)> {
    let fields = json::object(fields.get()).unwrap_or_default();
    let name = fields.get("dtype").and_then(|name| json::name(name));
    let name = name.ok_or_else(|| format!("has no dtype; {AGAIN}"))?;
    let (numbers, most) = (|field, most| json::numbers(fields.get(field)?, most), Layout::MAX_RANK);
    let shape = numbers("shape", most)
        .ok_or_else(|| format!("needs a list of at most {most} whole numbers as its shape"))?;
    let Some(&[start, end]) = numbers("data_offsets", 2).as_deref() else {
        return Err(format!("needs two whole numbers as its data_offsets; {AGAIN}"));
    };
    let layout = types::layout(&name, &shape)?;
    let size = layout.size();
    if end.checked_sub(start) != Some(size) {
        return Err(format!(
            "has the data_offsets [{start}, {end}], but {name} with shape {shape:?} takes {size} bytes; {AGAIN}"
        ));
    }
    Ok((layout, start as u64))
}
