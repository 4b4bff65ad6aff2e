//! What passes between a caller and `hipshare rtc`: one request and one answer, on the command's standard streams.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Compiled, Object, Program, Target};

/// The command's argument. A change to any type that is sent needs a new one. The cache stores answers.
pub const VERSION: u32 = 1;

/// Starts a message, and so tells one from the complaint of a command that cannot answer.
const MAGIC: [u8; 8] = *b"\x89HSRTC\r\n";
const LONGEST_COMPLAINT: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub struct Request<'a> {
    pub target: Cow<'a, Target>,
    pub task: Task<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Task<'a> {
    Compile(Cow<'a, Program>),
    Link(Cow<'a, [Object]>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// Without evidence it must not be used again.
    Compiled(Compiled, Option<Evidence>),
    BadOption(String),
}

/// The files that a result came from, and the places where there was none. It holds while they stay so.
#[derive(Default, Serialize, Deserialize)]
pub struct Evidence {
    /// The program that answered. The one that was run may be a script that stands for it.
    pub command: Option<(OsString, Stamp)>,
    pub files: Vec<(OsString, Option<Stamp>)>,
    pub gaps: BTreeMap<OsString, Gaps>,
}

/// What a folder must go on lacking. While it has this stamp, it does.
#[derive(Serialize, Deserialize)]
pub struct Gaps {
    pub stamp: Option<Stamp>,
    pub names: Vec<OsString>,
}

impl Evidence {
    pub(crate) fn holds(&self) -> bool {
        let still_lacks = |(folder, gaps): (&OsString, &Gaps)| {
            let folder = Path::new(folder);
            let is_unchanged = folder.metadata().is_ok_and(|facts| Some(Stamp::from(&facts)) == gaps.stamp);
            is_unchanged || gaps.names.iter().all(|name| !folder.join(name).exists())
        };
        self.command.iter().all(|(path, stamp)| Stamp::of_command(path.as_ref()) == Some(*stamp))
            && self.files.iter().all(|(path, stamp)| Stamp::of(path.as_ref()) == *stamp)
            && self.gaps.iter().all(still_lacks)
    }
}

/// What changes when a file is written or replaced. No program can set its time of change.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// In seconds and nanoseconds.
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

impl Stamp {
    /// `None` if there is nothing there, or a folder.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(|facts| !facts.is_dir()).as_ref().map(Self::from)
    }

    /// Without the time of change, which moves whenever a data folder links to the command.
    pub fn of_command(path: &Path) -> Option<Self> {
        Self::of(path).map(|stamp| Self { changed: (0, 0), ..stamp })
    }
}

impl From<&Metadata> for Stamp {
    fn from(facts: &Metadata) -> Self {
        let (modified, changed) = ((facts.mtime(), facts.mtime_nsec()), (facts.ctime(), facts.ctime_nsec()));
        Self { inode: facts.ino(), size: facts.len(), modified, changed }
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("a vector takes any message")
}

pub fn send(mut peer: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = encode(message);
    peer.write_all(&[MAGIC, (body.len() as u64).to_le_bytes()].concat())?;
    peer.write_all(&body)
}

/// Reads one message. Text in its place becomes the error, and a warning before it is passed over.
pub fn receive<T: DeserializeOwned>(mut peer: impl Read) -> io::Result<T> {
    let mut read = |size: u64| {
        let mut bytes = Vec::new();
        // A peer that ends without reading resets the connection, after what it wrote.
        let _ = peer.by_ref().take(size).read_to_end(&mut bytes);
        bytes
    };
    let mut said = Vec::new();
    while !said.ends_with(&MAGIC) {
        match read(1).pop().filter(|_| said.len() < LONGEST_COMPLAINT) {
            Some(byte) => said.push(byte),
            None => return Err(io::Error::other(String::from_utf8_lossy(&said).trim())),
        }
    }
    let size = read(8).try_into().map_or(0, u64::from_le_bytes);
    postcard::from_bytes(&read(size)).map_err(|_| io::Error::other("the message is cut off"))
}
