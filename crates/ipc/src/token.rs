//! The 64 opaque bytes that name an exported allocation.

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::{Error, FORMAT_VERSION, MAX_BLOCKS, MAX_SLOTS, Result};

/// A heap's random name. It is no secret: it also names the heap's socket.
pub type HeapId = u64;
/// A block's random secret. Whoever knows it may have the block.
pub type BlockKey = [u8; 16];

/// Which call made a token, and so which call takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A pointer into a pool, imported through the pool's descriptor.
    Pool = 1,
    /// Memory that is fetched from its exporter's socket.
    Memory = 2,
    /// An event that is fetched from its exporter's socket.
    Event = 3,
}

impl TokenKind {
    fn description(self) -> &'static str {
        match self {
            Self::Pool => "the export data of a pool pointer",
            Self::Memory => "an IPC memory handle",
            Self::Event => "an IPC event handle",
        }
    }
}

/// An exported allocation: its entry in the ledger, and its place in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub heap: HeapId,
    /// Below [`MAX_SLOTS`].
    pub slot: u32,
    /// Never used twice in one heap, and never 0.
    pub generation: u64,
    /// Below [`MAX_BLOCKS`].
    pub block: u32,
    pub key: BlockKey,
    /// A multiple of [`Token::UNIT`], below 1 TiB.
    pub offset: usize,
    pub size: usize,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Wire {
    magic: [u8; 2],
    version: u8,
    kind: u8,
    slot: u32,
    heap: u64,
    generation: u64,
    size: u64,
    offset_units: u32,
    block: u32,
    key: BlockKey,
    checksum: u64,
}

const MAGIC: [u8; 2] = *b"hs";

impl Token {
    /// Offsets are multiples of this.
    pub const UNIT: usize = 256;
    /// Generations are below this.
    pub const GENERATIONS: u64 = 1 << 62;

    /// The bytes to send. Equal tokens give equal bytes.
    #[inline]
    pub fn encode(&self, kind: TokenKind) -> [u8; 64] {
        let mut words: [u64; 8] = transmute!(Wire {
            magic: MAGIC,
            version: FORMAT_VERSION,
            kind: kind as u8,
            slot: self.slot,
            heap: self.heap,
            generation: self.generation,
            size: self.size as u64,
            offset_units: (self.offset / Self::UNIT) as u32,
            block: self.block,
            key: self.key,
            checksum: 0,
        });
        words[7] = checksum(words[..7].as_bytes());
        transmute!(words)
    }

    /// Checks bytes that should be a token of this kind.
    #[inline]
    pub fn decode(bytes: &[u8; 64], kind: TokenKind) -> Result<Self> {
        let wire: Wire = transmute!(*bytes);
        let what = kind.description();
        if wire.magic == MAGIC && wire.version != FORMAT_VERSION {
            return Err(Error::Version { what, theirs: wire.version });
        }
        let sound = wire.magic == MAGIC
            && wire.kind == kind as u8
            && wire.checksum == checksum(&bytes[..56])
            && (wire.slot as usize) < MAX_SLOTS
            && (wire.block as usize) < MAX_BLOCKS
            && (1..Self::GENERATIONS).contains(&wire.generation)
            && wire.size != 0;
        if !sound {
            return Err(Error::Malformed(what));
        }
        Ok(Self {
            heap: wire.heap,
            slot: wire.slot,
            generation: wire.generation,
            block: wire.block,
            key: wire.key,
            offset: wire.offset_units as usize * Self::UNIT,
            size: wire.size as usize,
        })
    }
}

/// Mixes bytes a word at a time. Each step is a bijection, so damage to one word always shows.
#[inline(always)]
pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |sum: u64, word: u64| (sum ^ word).wrapping_mul(ODD).rotate_left(29);
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().map(|&word| u64::from_ne_bytes(word)).fold(ODD ^ bytes.len() as u64, mix);
    rest.iter().map(|&byte| byte.into()).fold(sum, mix)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: Token =
        Token { heap: 7, slot: 9, generation: 3, block: 2, key: [5; 16], offset: 1 << 39, size: 1000 };

    #[test]
    fn a_token_survives_the_wire() {
        assert_eq!(Token::decode(&TOKEN.encode(TokenKind::Pool), TokenKind::Pool).unwrap(), TOKEN);
    }

    #[test]
    fn every_flipped_bit_is_refused() {
        for bit in 0..512 {
            let mut bytes = TOKEN.encode(TokenKind::Memory);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Token::decode(&bytes, TokenKind::Memory).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn another_kind_is_refused() {
        assert!(Token::decode(&TOKEN.encode(TokenKind::Event), TokenKind::Memory).is_err());
    }

    #[test]
    fn a_version_mismatch_names_both_versions() {
        let mut bytes = TOKEN.encode(TokenKind::Pool);
        bytes[2] = 77;
        let message = Token::decode(&bytes, TokenKind::Pool).unwrap_err().to_string();
        assert!(message.contains("version 77") && message.contains("version 2"), "{message}");
    }
}
