//! The stored form of a code object: a header, and then the code. docs/modules.md has the format.
//!
//! Users keep these files, so a change needs a new [`VERSION`], and the old one must go on loading.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use hipshare_os::MemoryReader;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{amd, foreign};

/// The newest format. An object is stored in the oldest that has its content.
pub const VERSION: u32 = 2;
/// The most bytes of code in one object.
pub const LARGEST: usize = 1 << 31;

/// No text starts like this, and a transfer that changes line ends spoils it.
const MAGIC: [u8; 8] = *b"\x89HSCO\r\n\x1a";

/// Every version starts with the first two fields.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    content: U32,
    size: U64,
    /// The CRC-32 of the code.
    code_sum: U32,
    /// That of the fields before it. An image in memory comes with no length, so `size` must be sure.
    header_sum: U32,
}

impl Header {
    fn sum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, header_sum)])
    }
}

/// What an object's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// For the cpu back end to load: a shared library for x86-64.
    Host = 1,
    /// For the cuda back end to load: a fat binary, a cubin or PTX, with the PTX that declares parameters as text.
    Nvidia = 2,
    /// To be linked on the cpu back end's vector route: LLVM's bitcode of clang's device pass.
    Bitcode = 3,
    /// To be linked on the portable route: an object file for x86-64.
    HostObject = 4,
    /// To be linked for the cuda back end: PTX.
    Ptx = 5,
    /// For the amd back end to load: an offload bundle, which may be compressed, or an ELF code object.
    Amd = 6,
    /// To be linked for the amd back end: an offload bundle of LLVM's bitcode.
    AmdBitcode = 7,
}

impl Content {
    const ALL: [Self; 7] =
        [Self::Host, Self::Nvidia, Self::Bitcode, Self::HostObject, Self::Ptx, Self::Amd, Self::AmdBitcode];

    /// The name of its back end.
    pub fn backend(self) -> &'static str {
        match self {
            Self::Host | Self::Bitcode | Self::HostObject => "cpu",
            Self::Nvidia | Self::Ptx => "cuda",
            Self::Amd | Self::AmdBitcode => "amd",
        }
    }

    /// Whether it can be loaded as it is.
    pub fn is_linked(self) -> bool {
        matches!(self, Self::Host | Self::Nvidia | Self::Amd)
    }

    /// The first format that had it.
    fn version(self) -> u32 {
        if matches!(self, Self::Amd | Self::AmdBitcode) { 2 } else { 1 }
    }
}

/// Why some bytes are no code object that this release can read.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is not a code object; make one with `hipshare cc --genco` or hiprtc")]
    Unknown,
    #[error(
        "it is {0}, which hipshare does not load; compile its source with `hipshare cc --genco` or hiprtc"
    )]
    OtherGpu(&'static str),
    #[error("it is {0}, and no code object; make one with `hipshare cc --genco` or hiprtc")]
    OtherCode(&'static str),
    #[error(
        "it has format {0}, and this release knows formats up to {VERSION}; use the hipshare that made it"
    )]
    Version(u32),
    #[error("it is cut off after {found} of {expected} bytes; copy or compile it again")]
    CutOff { found: usize, expected: usize },
    #[error("it is damaged or cut off, as its {0} does not match its checksum; copy or compile it again")]
    Damaged(&'static str),
    #[error("it starts as code for an AMD GPU, but {0}; copy or compile it again")]
    Malformed(&'static str),
    #[error("it has {0} bytes of code, and the limit is 2 GiB; split it")]
    TooLarge(u64),
}

/// A code object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub content: Content,
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
}

impl Object {
    /// Its stored form.
    pub fn encode(&self) -> Vec<u8> {
        let mut header = Header {
            magic: MAGIC,
            version: self.content.version().into(),
            content: (self.content as u32).into(),
            size: (self.code.len() as u64).into(),
            code_sum: crc32fast::hash(&self.code).into(),
            header_sum: 0.into(),
        };
        header.header_sum = header.sum().into();
        [header.as_bytes(), &self.code].concat()
    }

    /// Reads one, and nothing that follows it. It may also be in one of AMD's own forms.
    pub fn read(mut source: impl Read) -> Result<Self, Refusal> {
        let read = |source: &mut dyn Read, size: usize| {
            let mut bytes = Vec::new();
            source.take(size as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        let start = read(&mut source, size_of::<Header>())?;
        if let Some(form) = amd::Form::of(&start) {
            return form.read(start, &mut source);
        }
        let Ok(header) = Header::read_from_bytes(&start) else {
            let is_ours = !start.is_empty() && start.iter().zip(MAGIC).all(|(&found, ours)| found == ours);
            let cut_off = Refusal::CutOff { found: start.len(), expected: size_of::<Header>() };
            return Err(if is_ours { cut_off } else { foreign::name(&start) });
        };
        if header.magic != MAGIC {
            return Err(foreign::name(&start));
        }
        if header.version.get() > VERSION {
            return Err(Refusal::Version(header.version.get()));
        }
        let content = Content::ALL.into_iter().find(|&content| header.content == content as u32);
        let is_sound =
            |content: &Content| header.version == content.version() && header.header_sum == header.sum();
        let content = content.filter(is_sound).ok_or(Refusal::Damaged("header"))?;
        if header.size.get() > LARGEST as u64 {
            return Err(Refusal::TooLarge(header.size.get()));
        }
        let size = header.size.get() as usize;
        let code = read(&mut source, size)?;
        if code.len() < size {
            return Err(Refusal::CutOff { found: start.len() + code.len(), expected: start.len() + size });
        }
        if header.code_sum != crc32fast::hash(&code) {
            return Err(Refusal::Damaged("code"));
        }
        Ok(Self { content, code })
    }

    /// Reads the one in a file.
    pub fn read_file(path: &Path) -> Result<Self, Refusal> {
        // A named pipe that has no writer reads as empty, and does not block the caller for good.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        rustix::io::ioctl_fionbio(&file, false).map_err(io::Error::from)?;
        Self::read(file)
    }

    /// Reads the one at an address, which may be wild.
    pub fn read_memory(address: usize) -> Result<Self, Refusal> {
        Self::read(MemoryReader::new(address)?)
    }
}
