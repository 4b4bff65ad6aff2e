//! The messages that peers send, and their checks.
//!
//! Each is a header and a body. A body is plain structures in the machine's byte order, or else postcard
//! followed by a checksum.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::link::LONGEST_MESSAGE;
use crate::token::checksum;
use crate::{
    BlockKey, Cause, Error, FORMAT_VERSION, HeapId, MAX_BLOCKS, MAX_DEVICES, MAX_PARKED_BLOCKS, Result,
};

/// Starts every message. Its layout is the same in every format version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 6],
    version: u8,
    kind: u8,
}

const MAGIC: [u8; 6] = *b"hipshr";

/// What a message is. The tensor layer defines the bodies of its own.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Snapshot = 1,
    BlockRequest = 2,
    BlockAnswer = 3,
    Refusal = 4,
    JoinRequest = 5,
    JoinAnswer = 6,
    Tensor = 7,
    TensorRequest = 8,
    TensorAnswer = 9,
    Manifest = 10,
    Backlog = 11,
    Message = 12,
    Producers = 13,
}

impl Kind {
    fn description(self) -> &'static str {
        match self {
            Self::Snapshot => "the descriptor of a hipshare pool",
            Self::BlockRequest => "an importer's request",
            Self::BlockAnswer => "an exporter's answer",
            Self::JoinRequest | Self::TensorRequest => "a hipshare process's request",
            Self::Refusal | Self::JoinAnswer | Self::TensorAnswer => "a hipshare process's answer",
            Self::Tensor => "the bytes of a hipshare tensor",
            Self::Manifest => "the list of a published set's tensors",
            Self::Backlog => "the list of a sender's pools",
            Self::Message => "a hipshare process's message",
            Self::Producers => "the list of a queue's producers",
        }
    }

    /// The error for a message that should be of this kind.
    #[cold]
    pub fn malformed(self) -> Error {
        Error::Malformed(self.description())
    }

    /// A message of this kind, with a body of any shape.
    pub fn encode(self, body: &impl Serialize) -> Vec<u8> {
        let mut message = Vec::with_capacity(256);
        message.extend(Header { magic: MAGIC, version: FORMAT_VERSION, kind: self as u8 }.as_bytes());
        let mut message = postcard::to_extend(body, message).expect("every body has a known length");
        message.extend(checksum(&message).to_ne_bytes());
        message
    }

    /// Undoes [`Self::encode`].
    pub fn decode<'a, T: Deserialize<'a>>(self, message: &'a [u8]) -> Result<T> {
        let ((), rest) = self.unwrap(message)?;
        let (body, sum) = rest.split_last_chunk().ok_or_else(|| self.malformed())?;
        let is_sound = checksum(&message[..message.len() - sum.len()]) == u64::from_ne_bytes(*sum);
        match is_sound.then(|| postcard::take_from_bytes(body)) {
            Some(Ok((body, []))) => Ok(body),
            _ => Err(self.malformed()),
        }
    }

    /// A message of this kind, with a plain body.
    pub(crate) fn wrap(self, body: &(impl IntoBytes + Immutable)) -> Vec<u8> {
        [Header { magic: MAGIC, version: FORMAT_VERSION, kind: self as u8 }.as_bytes(), body.as_bytes()]
            .concat()
    }

    /// The start of the body of a message of this kind, and the rest.
    pub(crate) fn unwrap<T: FromBytes>(self, message: &[u8]) -> Result<(T, &[u8])> {
        match Header::read_from_prefix(message) {
            Ok((Header { magic: MAGIC, version: FORMAT_VERSION, kind }, body)) if kind == self as u8 => {
                T::read_from_prefix(body).map_err(|_| self.malformed())
            }
            Ok((Header { magic: MAGIC, version: theirs, .. }, _)) if theirs != FORMAT_VERSION => {
                Err(Error::Version { what: self.description(), theirs })
            }
            _ => Err(self.malformed()),
        }
    }
}

/// The answer to a request that is not granted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refusal<'a>(Cause, &'a str);

impl Refusal<'_> {
    pub(crate) fn write(error: &Error) -> Vec<u8> {
        let mut text = error.to_string();
        while text.len() > LONGEST_MESSAGE - 32 {
            text.pop();
        }
        Kind::Refusal.encode(&Refusal(error.cause(), &text))
    }

    /// The error that a message tells of, if it is a refusal.
    pub(crate) fn read(message: &[u8]) -> Option<Error> {
        Some(match Kind::Refusal.decode(message).ok()? {
            Refusal(Cause::Gone, _) => Error::Unreachable,
            Refusal(Cause::Stale, _) => Error::Stale,
            Refusal(cause, text) => {
                Error::Refused { cause, message: format!("another process refused: {text}") }
            }
        })
    }
}

/// A block that peers may map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BlockEntry {
    /// Its place in the ledger's table of blocks.
    pub index: u32,
    pub reserved: u32,
    /// What that table holds while the owner has the block.
    pub serial: u64,
    pub size: u64,
    pub key: BlockKey,
}

impl BlockEntry {
    pub(crate) fn is_sound(&self) -> bool {
        (self.index as usize) < MAX_BLOCKS && self.size != 0 && isize::try_from(self.size).is_ok()
    }
}

/// What one device may do with a pool's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DeviceAccess {
    pub device: [u8; 16],
    /// Bit 0 to read, bit 1 to write.
    pub flags: u64,
}

/// What an importer needs to know of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub heap: HeapId,
    /// The UUID of the device that the memory is on.
    pub device: [u8; 16],
    pub access: Vec<DeviceAccess>,
    pub blocks: Vec<BlockEntry>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SnapshotHead {
    heap: HeapId,
    device: [u8; 16],
    devices: u32,
    blocks: u32,
}

impl Snapshot {
    pub(crate) const MAX_BYTES: usize = size_of::<Header>()
        + size_of::<SnapshotHead>()
        + MAX_DEVICES * size_of::<DeviceAccess>()
        + MAX_PARKED_BLOCKS * size_of::<BlockEntry>();

    pub(crate) fn encode(&self) -> Vec<u8> {
        let (devices, blocks) = (self.access.len() as u32, self.blocks.len() as u32);
        let head = SnapshotHead { heap: self.heap, device: self.device, devices, blocks };
        [&Kind::Snapshot.wrap(&head), self.access.as_bytes(), self.blocks.as_bytes()].concat()
    }

    pub(crate) fn decode(message: &[u8]) -> Result<Self> {
        let (head, mut rest) = Kind::Snapshot.unwrap::<SnapshotHead>(message)?;
        let access = read_list(&mut rest, head.devices)?;
        let blocks = read_list(&mut rest, head.blocks)?;
        if !rest.is_empty() || !blocks.iter().all(BlockEntry::is_sound) {
            return Err(Kind::Snapshot.malformed());
        }
        Ok(Self { heap: head.heap, device: head.device, access, blocks })
    }
}

fn read_list<T: FromBytes>(bytes: &mut &[u8], count: u32) -> Result<Vec<T>> {
    let next = |_| {
        let item;
        (item, *bytes) = T::read_from_prefix(bytes).map_err(|_| Kind::Snapshot.malformed())?;
        Ok(item)
    };
    (0..count).map(next).collect()
}

/// Asks an exporter for one block.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct BlockRequest {
    pub(crate) index: u32,
    pub(crate) reserved: u32,
    pub(crate) key: BlockKey,
}

/// Comes with three descriptors: the block, the ledger and the socket for updates.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct BlockAnswer {
    pub(crate) block: BlockEntry,
    pub(crate) device: [u8; 16],
}
