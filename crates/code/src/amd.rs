//! Reads code in AMD's own forms, which users have from hipcc and from AMD's libraries. An image in memory comes with
//! no length, so each is read as far as its headers say, and no further. LLVM's page "ClangOffloadBundler" has the
//! formats of bundles.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use md5::{Digest, Md5};

use crate::foreign::MACHINE;
use crate::{Content, LARGEST, Object, Refusal};

const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
/// Far more than there are GPUs, and than the name of one needs.
const MOST_ENTRIES: u64 = 4096;
const LONGEST_NAME: u64 = 4096;
const UNKNOWN_COMPRESSION: Refusal =
    Refusal::Malformed("it is compressed in a way that this release does not know");
const DAMAGED_COMPRESSION: Refusal = Refusal::Malformed("its compressed data is damaged");

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Elf,
    Bundle,
    Compressed,
}

impl Form {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x7f, b'E', b'L', b'F', ..] if start.get(MACHINE) == Some(&224) => Some(Self::Elf),
            [b'C', b'C', b'O', b'B', ..] => Some(Self::Compressed),
            _ => start.starts_with(BUNDLE).then_some(Self::Bundle),
        }
    }

    /// Reads the image that starts with `start`, and goes on in `rest`.
    pub fn read(self, start: Vec<u8>, rest: &mut dyn Read) -> Result<Object, Refusal> {
        let mut image = Image { bytes: start, rest, end: 0 };
        let content = match self {
            Self::Elf => image.read_elf().map(|()| Content::Amd)?,
            Self::Compressed => image.read_compressed().map(|()| Content::Amd)?,
            Self::Bundle => {
                let has_bitcode = image.read_bundle()?.iter().any(|entry| entry.is_bitcode);
                if has_bitcode { Content::AmdBitcode } else { Content::Amd }
            }
        };
        image.bytes.truncate(image.end);
        Ok(Object { content, code: image.bytes })
    }
}

/// The code that a bundle has for each GPU, such as `gfx90a:xnack-`. Nothing unless it is one, whole and not compressed.
pub fn unbundle(bundle: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let mut rest = bundle.starts_with(BUNDLE).then_some(bundle)?;
    let entries = Image { bytes: Vec::new(), rest: &mut rest, end: 0 }.read_bundle().ok()?;
    let for_gpu = |entry: Entry| {
        Some((entry.name.split_once("-amdhsa-")?.1.trim_start_matches('-').to_owned(), &bundle[entry.place]))
    };
    Some(entries.into_iter().filter_map(for_gpu).collect())
}

/// The same code, with no compression.
pub fn expand(code: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    let Some(Form::Compressed) = Form::of(code) else { return Ok(code.into()) };
    let mut data = code;
    let header = Image { bytes: Vec::new(), rest: &mut data, end: 0 }.read_compression()?;
    if header.expanded_size > LARGEST as u64 {
        return Err(Refusal::TooLarge(header.expanded_size));
    }
    let reader: Box<dyn Read> = if header.is_zstd {
        Box::new(ruzstd::decoding::StreamingDecoder::new(data).or(Err(DAMAGED_COMPRESSION))?)
    } else {
        Box::new(flate2::bufread::ZlibDecoder::new(data))
    };
    let mut expanded = Vec::new();
    let size = reader.take(header.expanded_size).read_to_end(&mut expanded).or(Err(DAMAGED_COMPRESSION))?;
    let is_whole =
        size as u64 == header.expanded_size && Md5::digest(&expanded)[..8] == header.hash.to_le_bytes();
    is_whole.then_some(expanded.into()).ok_or(DAMAGED_COMPRESSION)
}

/// The header of a compressed bundle.
struct Compression {
    /// If not, it is zlib.
    is_zstd: bool,
    /// Where the data starts.
    start: u64,
    /// Version 1 does not say.
    end: Option<u64>,
    expanded_size: u64,
    /// The first half of the expanded code's MD5. clang's zstd frames have no checksum of their own.
    hash: u64,
}

struct Entry {
    /// Such as `hipv4-amdgcn-amd-amdhsa--gfx90a`.
    name: String,
    place: Range<usize>,
    is_bitcode: bool,
}

struct Image<'a> {
    bytes: Vec<u8>,
    rest: &'a mut dyn Read,
    /// The furthest that was asked for.
    end: usize,
}

impl Image<'_> {
    /// Takes in a part, and all before it.
    fn part(&mut self, offset: u64, size: u64) -> Result<&[u8], Refusal> {
        let end = offset.saturating_add(size);
        if end > LARGEST as u64 {
            return Err(Refusal::Malformed("its headers reach past the limit of 2 GiB"));
        }
        self.rest.take(end.saturating_sub(self.bytes.len() as u64)).read_to_end(&mut self.bytes)?;
        self.end = self.end.max(end as usize);
        let cut_off = Refusal::CutOff { found: self.bytes.len(), expected: self.end };
        self.bytes.get(offset as usize..end as usize).ok_or(cut_off)
    }

    fn number(&mut self, offset: u64, size: u64) -> Result<u64, Refusal> {
        Ok(self.part(offset, size)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The header gives the tables of segments and of sections, whose rows give the rest.
    fn read_elf(&mut self) -> Result<(), Refusal> {
        const NO_BITS: u64 = 8;
        if self.part(0, 64)?[4..6] != [2, 1] || self.number(54, 2)? != 56 || self.number(58, 2)? != 64 {
            return Err(Refusal::Malformed("its header is not that of a linked code object"));
        }
        let (segments, sections) = (self.number(32, 8)?, self.number(40, 8)?);
        let (segment_count, section_count) = (self.number(56, 2)?, self.number(60, 2)?);
        self.part(segments, 56 * segment_count)?;
        self.part(sections, 64 * section_count)?;
        for row in (0..segment_count).map(|index| segments + 56 * index) {
            let (offset, size) = (self.number(row + 8, 8)?, self.number(row + 32, 8)?);
            self.part(offset, size)?;
        }
        for row in (0..section_count).map(|index| sections + 64 * index) {
            let (offset, size) = (self.number(row + 24, 8)?, self.number(row + 32, 8)?);
            if self.number(row + 4, 4)? != NO_BITS {
                self.part(offset, size)?;
            }
        }
        Ok(())
    }

    /// After the count, each entry has its code's offset and size, and its name's length and text.
    fn read_bundle(&mut self) -> Result<Vec<Entry>, Refusal> {
        let count = self.number(BUNDLE.len() as u64, 8)?;
        if !(1..=MOST_ENTRIES).contains(&count) {
            return Err(Refusal::Malformed("its bundle has no entries, or over 4,096"));
        }
        let (mut entries, mut row) = (Vec::new(), BUNDLE.len() as u64 + 8);
        for _ in 0..count {
            let (offset, size, length) =
                (self.number(row, 8)?, self.number(row + 8, 8)?, self.number(row + 16, 8)?);
            if !(1..=LONGEST_NAME).contains(&length) {
                return Err(Refusal::Malformed("an entry of its bundle has no proper name"));
            }
            let name = String::from_utf8_lossy(self.part(row + 24, length)?).into_owned();
            let is_bitcode = self.part(offset, size)?.starts_with(b"BC\xc0\xde");
            entries.push(Entry { name, place: offset as usize..(offset + size) as usize, is_bitcode });
            row += 24 + length;
        }
        Ok(entries)
    }

    /// The version and the method are followed by the whole size, from version 2 on, the expanded size and a hash.
    fn read_compression(&mut self) -> Result<Compression, Refusal> {
        let (version, method) = (self.number(4, 2)?, self.number(6, 2)?);
        let (start, end, expanded_size) = match (version, method) {
            (1, 0 | 1) => (20, None, self.number(8, 4)?),
            (2, 0 | 1) => (24, Some(self.number(8, 4)?), self.number(12, 4)?),
            (3, 0 | 1) => (32, Some(self.number(8, 8)?), self.number(16, 8)?),
            _ => return Err(UNKNOWN_COMPRESSION),
        };
        Ok(Compression { is_zstd: method == 1, start, end, expanded_size, hash: self.number(start - 8, 8)? })
    }

    fn read_compressed(&mut self) -> Result<(), Refusal> {
        let header = self.read_compression()?;
        let end = match header.end {
            Some(end) => end,
            None if header.is_zstd => self.end_of_zstd(header.start)?,
            None => return Err(UNKNOWN_COMPRESSION),
        };
        if end <= header.start {
            return Err(Refusal::Malformed("its size leaves no room for code"));
        }
        self.part(0, end).map(drop)
    }

    /// Steps over a frame's header and blocks, as RFC 8878 lays them out.
    fn end_of_zstd(&mut self, start: u64) -> Result<u64, Refusal> {
        const REPEATED_BYTE: u64 = 1;
        if self.number(start, 4)? != 0xfd2f_b528 {
            return Err(DAMAGED_COMPRESSION);
        }
        let flags = self.number(start + 4, 1)?;
        let (is_one_segment, has_checksum) = (flags >> 5 & 1, flags >> 2 & 1);
        let fields = [is_one_segment, 2, 4, 8][flags as usize >> 6] + [0, 1, 2, 4][flags as usize & 3];
        let mut at = start + 6 - is_one_segment + fields;
        loop {
            let block = self.number(at, 3)?;
            at += 3 + if block >> 1 & 3 == REPEATED_BYTE { 1 } else { block >> 3 };
            if block & 1 == 1 {
                return Ok(at + 4 * has_checksum);
            } else if block == 0 {
                return Err(DAMAGED_COMPRESSION);
            }
        }
    }
}
