//! The header of a safetensors file: a 64-bit length, and that much JSON which places each tensor.
//!
//! The safetensors crate reads each tensor's entry. Its reader of whole headers wants the whole file in
//! memory, and does not say which tensor has which fault.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hipshare::{DType, Layout};
use hipshare_compiler::{Error, Result};
use hipshare_os::Context;
use safetensors::tensor::{Dtype as Stored, TensorInfo};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::value::RawValue;

/// The format's own limit.
pub const LONGEST_JSON: u64 = 100_000_000;
const AGAIN: &str = "download or write it again";

const DTYPES: [(Stored, DType); 19] = [
    (Stored::BOOL, DType::Bool),
    (Stored::U8, DType::U8),
    (Stored::U16, DType::U16),
    (Stored::U32, DType::U32),
    (Stored::U64, DType::U64),
    (Stored::I8, DType::I8),
    (Stored::I16, DType::I16),
    (Stored::I32, DType::I32),
    (Stored::I64, DType::I64),
    (Stored::F16, DType::F16),
    (Stored::BF16, DType::BF16),
    (Stored::F32, DType::F32),
    (Stored::F64, DType::F64),
    (Stored::C64, DType::Complex64),
    (Stored::F8_E4M3, DType::F8E4M3Fn),
    (Stored::F8_E4M3FNUZ, DType::F8E4M3Fnuz),
    (Stored::F8_E5M2, DType::F8E5M2),
    (Stored::F8_E5M2FNUZ, DType::F8E5M2Fnuz),
    (Stored::F8_E8M0, DType::F8E8M0Fnu),
];

/// What people pass by mistake, by its first bytes.
const LOOKALIKES: [(&[u8], &str); 6] = [
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"),
    (b"PK\x03\x04", "a zip archive, as torch.save writes; convert it to safetensors"),
    (b"GGUF", "a GGUF file; use the model's safetensors files"),
    (b"\x1f\x8b\x08", "compressed with gzip; unpack it"),
    (b"<!", "a web page; download the file itself"),
    (b"<html", "a web page; download the file itself"),
];

/// A JSON object with its values still as text, since a tree of them takes many times the memory.
pub type Object<'a> = BTreeMap<String, &'a RawValue>;

/// The value, if it is a `T`.
pub fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    T::deserialize(value).ok()
}

/// One tensor of a file.
pub struct Entry {
    pub name: String,
    pub layout: Layout,
    /// Where its bytes start in the file.
    pub position: u64,
}

/// A safetensors file whose header has been checked against its size.
pub struct Shard {
    pub path: PathBuf,
    /// In the order of their bytes.
    pub entries: Vec<Entry>,
    /// The names of tied tensors that the writer left out, each with the name that it kept.
    pub aliases: Vec<(String, String)>,
    metadata: Metadata,
}

impl Shard {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut file, metadata) = open_regular(path)?;
        let mut start = Vec::new();
        file.by_ref().take(32).read_to_end(&mut start).to_file("read", path)?;
        let length = header_length(&start, metadata.len()).map_err(about(path))?;
        let mut json = Vec::new();
        start[8..].chain(file).take(length).read_to_end(&mut json).to_file("read", path)?;
        let mut header: Object = serde_json::from_slice(&json)
            .map_err(|error| about(path)(format!("its header is not a JSON object ({error}); {AGAIN}")))?;
        let notes: Object = header.remove("__metadata__").and_then(parse).unwrap_or_default();
        let tied = |(alias, kept)| {
            let kept: String = parse(kept).filter(|kept| alias != "format" && header.contains_key(kept))?;
            Some((alias, kept))
        };
        let aliases = notes.into_iter().filter_map(tied).collect();
        let entries = place(header, 8 + length, metadata.len()).map_err(about(path))?;
        Ok(Self { path: path.into(), entries, aliases, metadata })
    }

    /// Opens it again, so that any number of shards take one descriptor.
    pub fn open(&self) -> Result<File> {
        let (file, _) = open_regular(&self.path)?;
        self.check_unchanged(&file).map(|()| file)
    }

    pub fn check_unchanged(&self, file: &File) -> Result<()> {
        let identity = |file: &Metadata| (file.ino(), file.len(), file.mtime(), file.mtime_nsec());
        let now = file.metadata().to_file("read", &self.path)?;
        match identity(&now) == identity(&self.metadata) {
            true => Ok(()),
            false => Err(about(&self.path)("it changed while it was read; wait until it is complete".into())),
        }
    }
}

/// For `map_err`: says which file has the fault.
pub fn about(path: &Path) -> impl FnOnce(String) -> Error {
    move |fault| Error::Refused(format!("cannot serve {}: {fault}", path.display()))
}

/// Opens a file, but nothing that could block or go on for ever.
pub fn open_regular(path: &Path) -> Result<(File, Metadata)> {
    let metadata = fs::metadata(path).to_file("open", path)?;
    if !metadata.is_file() {
        return Err(about(path)("it is not a regular file; save it as one".into()));
    }
    Ok((File::open(path).to_file("open", path)?, metadata))
}

type Checked<T> = std::result::Result<T, String>;

fn header_length(start: &[u8], size: u64) -> Checked<u64> {
    let Some((&length, json)) = start.split_first_chunk() else {
        return Err(format!("it is cut off: it has only {size} bytes; {AGAIN}"));
    };
    let length = u64::from_le_bytes(length);
    if length > LONGEST_JSON || json.first().is_some_and(|&byte| byte != b'{') {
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
    let read = |(name, fields)| match describe(parse(fields).unwrap_or_default()) {
        Ok((layout, offset)) => Ok(Entry { name, layout, position: data.saturating_add(offset) }),
        Err(fault) => Err(format!("the tensor {name:?} {fault}")),
    };
    let mut entries = header.into_iter().map(read).collect::<Checked<Vec<_>>>()?;
    entries.sort_by_key(|entry| (entry.position, entry.layout.size()));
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
fn describe(fields: Object) -> Checked<(Layout, u64)> {
    let name = fields.get("dtype").copied().and_then(parse::<String>);
    let name = name.ok_or_else(|| format!("has no dtype; {AGAIN}"))?;
    let Some(&(_, dtype)) = DTYPES.iter().find(|(known, _)| known.to_string() == name) else {
        let known = DTYPES.map(|(known, _)| known.to_string()).join(", ");
        return Err(format!("has the dtype {name:?}, which is none of {known}"));
    };
    let TensorInfo { shape, data_offsets: (start, end), .. } =
        TensorInfo::deserialize(fields.into_deserializer()).map_err(|_| {
            format!("needs a list of whole numbers as its shape, and two as its data_offsets; {AGAIN}")
        })?;
    let layout = Layout::contiguous(dtype, &shape).map_err(|error| format!("is impossible: {error}"))?;
    let size = layout.size();
    if end.checked_sub(start) != Some(size) {
        return Err(format!(
            "has the data_offsets [{start}, {end}], but {name} with shape {shape:?} takes {size} bytes; {AGAIN}"
        ));
    }
    Ok((layout, start as u64))
}
