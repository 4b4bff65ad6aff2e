//! The trace file. Users keep these, so what a release has written stays readable.
//!
//! A file is [`MAGIC`], the version in 4 bytes, records, and then perhaps zeros. A record is the length and
//! the CRC-32 of its body, in 4 bytes each, and the body: a [`Kind`], a time, a thread, a subject, a name,
//! and fields to the end. A field is a name, a tag and a value. Numbers in a body are LEB128, and a text has
//! its length in 2 bytes before it. All is little-endian. Readers skip kinds that they do not know.

mod encode;
mod log;
mod read;

pub(crate) use encode::encode;
pub(crate) use log::{Log, is_out_of_space};
pub use read::{Flaw, Reader, Record, Value};

/// How the names of trace files end.
pub const EXTENSION: &str = "hstrace";
const MAGIC: &[u8; 12] = b"hipshare-tr\n";
const VERSION: u32 = 1;
const FILE_HEAD: usize = MAGIC.len() + 4;
const RECORD_HEAD: usize = 8;
const LONGEST_TEXT: usize = 8 << 10;
const LONGEST_RECORD: usize = 64 << 10;

const NUMBER: u8 = 0;
const SIGNED: u8 = 1;
const ADDRESS: u8 = 2;
const TEXT: u8 = 3;

/// What a record says. Times are nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The first record. The subject is the pid. The field `wall` is the same moment since 1970, and files
    /// with the same `clock` count from the same zero.
    Process = 1,
    /// Names a thread.
    Thread = 2,
    /// A call begins. Its fields are its arguments.
    Enter = 3,
    /// The call that began at the time in the subject ends. The name is its result.
    Leave = 4,
    /// The thread's call exports the subject.
    Export = 5,
    /// The thread's call imports the subject.
    Import = 6,
    /// Names the stream whose number is the subject.
    Stream = 7,
    /// Gives the linker's name for a kernel, until the subject is used for another.
    Kernel = 8,
    /// The subject is a new piece of work. It has the field `stream`, and `kernel` if it is one.
    Queued = 9,
    /// The work began.
    Began = 10,
    /// The work ended. Those of one stream come in order.
    Ended = 11,
    /// The work was refused.
    Withdrawn = 12,
    /// Nothing more is recorded. The name is the reason.
    Stopped = 13,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        [
            Process, Thread, Enter, Leave, Export, Import, Stream, Kernel, Queued, Began, Ended, Withdrawn,
            Stopped,
        ]
        .into_iter()
        .find(|&kind| kind as u8 == byte)
    }
}

/// What every record has, but for its thread.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub kind: Kind,
    pub time: u64,
    pub subject: u64,
    pub name: &'a str,
}
