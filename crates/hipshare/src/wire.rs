//! The bytes that processes exchange. Every number is 64 bits, and all that is read is checked.

use crate::{DType, Error, Layout, Result};

/// The version of every format of this crate: messages, and the memory whose descriptors they carry.
const VERSION: u8 = 1;
const MAGIC: [u8; 6] = *b"hstens";

/// What a message is. Its first eight bytes say so, in the same way in every version.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Parcel = 1,
    Request = 2,
    Answer = 3,
    Manifest = 4,
}

impl Kind {
    fn description(self) -> &'static str {
        match self {
            Self::Parcel => "the bytes of a hipshare tensor",
            Self::Request => "a hipshare process's request",
            Self::Answer => "a hipshare process's answer",
            Self::Manifest => "the list of a published set's tensors",
        }
    }

    #[cold]
    pub(crate) fn damaged(self) -> Error {
        error!(Invalid, "what should be {} is something else, cut off or damaged", self.description())
    }
}

/// Mixes whole words. Each step is a bijection, so damage to one word always shows.
fn checksum(bytes: &[u8]) -> u64 {
    const ODD: u64 = 0xd6e8_feb8_6659_fd93;
    let words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    words.fold(ODD, |sum, word| (sum ^ word).wrapping_mul(ODD).rotate_left(31))
}

pub(crate) struct Writer(Vec<u8>);

impl Writer {
    pub(crate) fn new(kind: Kind) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.extend(MAGIC.into_iter().chain([VERSION, kind as u8]));
        Self(bytes)
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    pub(crate) fn size(&mut self, size: usize) -> &mut Self {
        self.number(size as u64)
    }

    /// Bytes whose length the reader knows, padded to whole words.
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        self
    }

    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.size(text.len()).bytes(text.as_bytes())
    }

    pub(crate) fn layout(&mut self, layout: &Layout) -> &mut Self {
        self.size(layout.dtype() as usize).size(layout.offset()).size(layout.shape().len());
        layout.shape().iter().chain(layout.strides()).fold(self, |writer, &size| writer.size(size))
    }

    pub(crate) fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.number(checksum(&self.0)).0)
    }
}

pub(crate) struct Reader<'a> {
    kind: Kind,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(crate) fn new(kind: Kind, message: &'a [u8]) -> Result<Self> {
        let Some(&[version, said]) = message.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk) else {
            return Err(kind.damaged());
        };
        ensure!(
            version == VERSION,
            Invalid,
            "found format version {version} in {}, and this process uses version {VERSION}; run both \
             processes on the same hipshare release",
            kind.description()
        );
        let is_sound = |(body, sum): &(&[u8], &[u8; 8])| {
            said == kind as u8 && body.len().is_multiple_of(8) && checksum(body) == u64::from_le_bytes(**sum)
        };
        let rest = message.split_last_chunk().filter(is_sound).and_then(|(body, _)| body.get(8..));
        rest.map(|rest| Self { kind, rest }).ok_or_else(|| kind.damaged())
    }

    fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        let bytes = self.rest.get(..length).ok_or_else(|| self.kind.damaged())?;
        self.rest = &self.rest[length.next_multiple_of(8)..];
        Ok(bytes)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| self.kind.damaged())
    }

    pub(crate) fn number(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A number that must be below `limit`.
    pub(crate) fn below(&mut self, limit: usize) -> Result<usize> {
        usize::try_from(self.number()?).ok().filter(|&size| size < limit).ok_or_else(|| self.kind.damaged())
    }

    pub(crate) fn size(&mut self) -> Result<usize> {
        self.below(usize::MAX)
    }

    pub(crate) fn text(&mut self) -> Result<&'a str> {
        let length = self.size()?;
        str::from_utf8(self.bytes(length)?).map_err(|_| self.kind.damaged())
    }

    pub(crate) fn layout(&mut self) -> Result<Layout> {
        let dtype = DType::ALL.get(self.size()?).ok_or_else(|| {
            error!(Invalid, "a tensor's element type is unknown here; use the sender's hipshare release")
        })?;
        let (offset, rank) = (self.size()?, self.below(Layout::MAX_RANK + 1)?);
        let mut axes = [0; 2 * Layout::MAX_RANK];
        for size in &mut axes[..2 * rank] {
            *size = self.size()?;
        }
        Ok(Layout::strided(*dtype, &axes[..rank], &axes[rank..2 * rank])?.at(offset))
    }
}
