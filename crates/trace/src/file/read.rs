//! Reads a trace file, which may be anything at all, and may still be growing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FlockOperation, flock};

use super::{ADDRESS, FILE_HEAD, Kind, LONGEST_RECORD, MAGIC, NUMBER, RECORD_HEAD, SIGNED, TEXT, VERSION};

/// Why a file, or the rest of one, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it is not a hipshare trace")]
    Foreign,
    #[error("it has format version {0}, and this release reads version {VERSION}; use a newer hipshare")]
    Version(u32),
    #[error("it is cut short at byte {0}")]
    Truncated(u64),
    #[error("it is damaged at byte {0}")]
    Damaged(u64),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// One record; [`Kind`] says what its parts mean.
#[derive(Debug)]
pub struct Record {
    pub kind: Kind,
    pub time: u64,
    pub thread: u64,
    pub subject: u64,
    pub name: String,
    pub fields: Vec<(String, Value)>,
}

/// The value of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Signed(i64),
    Address(u64),
    Text(String),
}

impl Record {
    /// Removes a field that is a [`Value::Number`], and returns it.
    pub fn take_number(&mut self, name: &str) -> Option<u64> {
        let position = self.fields.iter().position(|(key, _)| key == name)?;
        if let Value::Number(number) = self.fields.remove(position).1 { Some(number) } else { None }
    }
}

/// Gives a file's records in order.
pub struct Reader {
    file: BufReader<File>,
    live: bool,
    offset: u64,
    buffer: Vec<u8>,
}

impl Reader {
    /// Opens a file, and checks its format.
    pub fn open(path: &Path) -> Result<Self, Flaw> {
        // Opening a pipe would wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(Flaw::Foreign);
        }
        let live = flock(&file, FlockOperation::NonBlockingLockShared) == Err(rustix::io::Errno::WOULDBLOCK);
        let _ = flock(&file, FlockOperation::Unlock);
        let mut reader = Self { file: BufReader::new(file), live, offset: 0, buffer: Vec::new() };
        let head = reader.next_bytes(FILE_HEAD)?;
        let (magic, version) = head.split_at(MAGIC.len().min(head.len()));
        match version.try_into().map(u32::from_le_bytes) {
            _ if !MAGIC.starts_with(magic) => Err(Flaw::Foreign),
            Ok(VERSION) => Ok(reader),
            Ok(other) => Err(Flaw::Version(other)),
            Err(_) => Err(Flaw::Truncated(reader.offset)),
        }
    }

    /// Whether its process was still recording when it was opened.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// The next record. Do not ask again after the end, or after a flaw.
    pub fn read(&mut self) -> Result<Option<Record>, Flaw> {
        match self.read_strictly() {
            // The writer is in the middle of it.
            Err(Flaw::Damaged(_) | Flaw::Truncated(_)) if self.live => Ok(None),
            outcome => outcome,
        }
    }

    fn read_strictly(&mut self) -> Result<Option<Record>, Flaw> {
        loop {
            let start = self.offset;
            // A whole file has zeros after its last record.
            let Ok(head) = self.next_bytes(RECORD_HEAD)?.try_into().map(u64::from_le_bytes) else {
                return Err(Flaw::Truncated(self.offset));
            };
            let (length, checksum) = (head as u32 as usize, (head >> 32) as u32);
            if head == 0 {
                return if self.has_only_zeros_left()? { Ok(None) } else { Err(Flaw::Damaged(start)) };
            }
            if length > LONGEST_RECORD {
                return Err(Flaw::Damaged(start));
            }
            let body = self.next_bytes(length)?;
            if body.len() < length {
                return Err(Flaw::Truncated(self.offset));
            }
            let sound = body.split_first().filter(|_| crc32fast::hash(body) == checksum);
            let (&kind, rest) = sound.ok_or(Flaw::Damaged(start))?;
            if let Some(kind) = Kind::from_byte(kind) {
                return Body(rest).record(kind).map(Some).ok_or(Flaw::Damaged(start));
            }
        }
    }

    /// A kill may have left the body of one more record, with no head.
    fn has_only_zeros_left(&mut self) -> io::Result<bool> {
        if self.live {
            return Ok(true);
        }
        self.next_bytes(LONGEST_RECORD)?;
        loop {
            match self.file.fill_buf()? {
                [] => return Ok(true),
                bytes if bytes.iter().any(|&byte| byte != 0) => return Ok(false),
                bytes => {
                    let count = bytes.len();
                    self.file.consume(count);
                }
            }
        }
    }

    /// Up to `count` bytes; fewer only at the end.
    fn next_bytes(&mut self, count: usize) -> io::Result<&[u8]> {
        self.buffer.clear();
        self.offset += self.file.by_ref().take(count as u64).read_to_end(&mut self.buffer)? as u64;
        Ok(&self.buffer)
    }
}

struct Body<'a>(&'a [u8]);

impl Body<'_> {
    fn record(mut self, kind: Kind) -> Option<Record> {
        let (time, thread, subject, name) = (self.number()?, self.number()?, self.number()?, self.text()?);
        let mut fields = Vec::new();
        while !self.0.is_empty() {
            fields.push((self.text()?, self.value()?));
        }
        Some(Record { kind, time, thread, subject, name, fields })
    }

    fn value(&mut self) -> Option<Value> {
        match self.byte()? {
            NUMBER => self.number().map(Value::Number),
            SIGNED => self.number().map(|bits| Value::Signed(bits as i64)),
            ADDRESS => self.number().map(Value::Address),
            TEXT => self.text().map(Value::Text),
            _ => None,
        }
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u64> {
        leb128::read::unsigned(&mut self.0).ok()
    }

    fn text(&mut self) -> Option<String> {
        let length = u16::from_le_bytes([self.byte()?, self.byte()?]);
        self.0.split_off(..length.into()).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}
