//! Answers on disk, a file for each. There is no lock: a file appears whole by rename, and is checked when read.

use std::env;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use blake3::Hash;
use hipshare_os::file_size;
use rustix::process::geteuid;

use crate::{Error, Result};

const DEFAULT_LIMIT: usize = 1 << 30;
/// There is a folder for each first digit of a key, with its share of the limit, so a store lists few files.
const PARTS: u64 = 16;
/// An entry that is used gets a new time this often, by which the least used go first.
const REFRESH: Duration = Duration::from_secs(3600);

/// The place of one answer.
pub(crate) struct Entry {
    key: Hash,
    root: PathBuf,
    folder: PathBuf,
    /// The bytes that its folder may hold.
    room: u64,
}

impl Entry {
    /// `None` if the cache is off, or has no place.
    pub fn new(key: Hash) -> Result<Option<Self>> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let limit = variable("HIPSHARE_CACHE_LIMIT").map_or(Ok(DEFAULT_LIMIT), |text| {
            text.to_str().and_then(hipshare_os::parse_size).ok_or_else(|| {
                Error::Input(format!(
                    "HIPSHARE_CACHE_LIMIT is {text:?}; use a size such as 512M, or 0 for no cache"
                ))
            })
        })?;
        let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let root = variable("HIPSHARE_CACHE_DIR").map(PathBuf::from).or_else(|| {
            Some(
                absolute("XDG_CACHE_HOME")
                    .or_else(|| Some(absolute("HOME")?.join(".cache")))?
                    .join("hipshare"),
            )
        });
        Ok(root.filter(|_| limit > 0).map(|root| {
            let folder = root.join(format!("rtc-{}", &key.to_hex()[..1]));
            Self { key, root, folder, room: limit as u64 / PARTS }
        }))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(self.key.to_hex().as_str())
    }

    /// It covers the key, so that a file under another's name is damaged too.
    fn sum(&self, body: &[u8]) -> Hash {
        blake3::keyed_hash(self.key.as_bytes(), body)
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut file = File::options().read(true).custom_flags(flags).open(self.path()).ok()?;
        // The open file is checked too, since a folder above may have been exchanged meanwhile.
        let is_sound = |facts: &Metadata| facts.is_file() && is_private(facts) && facts.len() <= self.room;
        let facts = file.metadata().ok().filter(|facts| is_sound(facts) && self.is_trusted())?;
        let (mut sum, mut body) = ([0; blake3::OUT_LEN], Vec::new());
        file.read_exact(&mut sum).and_then(|()| file.read_to_end(&mut body)).ok()?;
        if facts.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > REFRESH)) {
            let _ = file.set_modified(SystemTime::now());
        }
        (self.sum(&body) == sum).then_some(body)
    }

    pub fn write(&self, body: &[u8]) -> io::Result<()> {
        let bytes = [self.sum(body).as_bytes(), body].concat();
        let room = self.room.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        let create = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        create(&self.root)?;
        if is_closed(&self.root.metadata()?) {
            create(&self.folder)?;
        }
        if !self.is_trusted() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.shrink_to(room)?;
        let mut file =
            tempfile::Builder::new().prefix(self.key.to_hex().as_str()).tempfile_in(&self.folder)?;
        file_size::within_limit(|| file.write_all(&bytes))?;
        file.persist(self.path())?;
        Ok(())
    }

    fn is_trusted(&self) -> bool {
        self.root.metadata().is_ok_and(|facts| is_closed(&facts))
            && self.folder.symlink_metadata().is_ok_and(|facts| facts.is_dir() && is_private(&facts))
    }

    /// Removes the oldest files, among which those of killed writers come in their turn.
    fn shrink_to(&self, room: u64) -> io::Result<()> {
        let facts = |entry: fs::DirEntry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len(), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(facts).collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.iter().rev() {
            total += size;
            if total > room {
                // Another process may have been first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn is_private(facts: &Metadata) -> bool {
    facts.uid() == geteuid().as_raw() && facts.mode() & 0o022 == 0
}

/// For the folder that the user made, perhaps with a umask that lets their own group write.
fn is_closed(facts: &Metadata) -> bool {
    let others = if facts.gid() == rustix::process::getegid().as_raw() { 0o002 } else { 0o022 };
    facts.uid() == geteuid().as_raw() && facts.mode() & others == 0
}
