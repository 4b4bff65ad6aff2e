//! Appends to a trace file with no buffer in between, and stops when it has no room.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering, fence};

use hipshare_os::{Fd, Mapping, file_size};
use rustix::fs::{FlockOperation, Mode, OFlags, flock, fstatfs, open};
use rustix::io::{fcntl_dupfd_cloexec, pwrite, retry_on_intr};

use super::{FILE_HEAD, Head, Kind, MAGIC, RECORD_HEAD, VERSION, encode};

/// The file grows by its own size, within these bounds.
const LEAST_GROWTH: usize = 16 << 10;
const MOST_GROWTH: usize = 1 << 20;
/// Kept free for the record that says why recording has stopped.
const RESERVE: usize = 256;
static ZEROS: [u8; LEAST_GROWTH] = [0; _];

pub(crate) struct Log {
    pub path: PathBuf,
    file: Fd,
    /// Saves a system call for each record. Only the part below `room` is touched.
    mapping: Option<Mapping>,
    end: usize,
    /// How much of the file has been written, if only with zeros.
    room: usize,
    limit: usize,
}

impl Log {
    /// Makes a new file that will hold at most `limit` bytes. It is locked for as long as the process lives.
    pub fn create(path: &Path, limit: usize) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        // Above the standard streams, or a program that has closed one would print into the trace.
        let file = Fd::open(|| fcntl_dupfd_cloexec(open(path, flags, Mode::from(0o666))?, 3))?;
        let _ = flock(&file, FlockOperation::NonBlockingLockExclusive);
        let mapping = overwrites_in_place(&file).then(|| Mapping::shared(&file, limit).ok()).flatten();
        let mut log = Self { path: path.into(), file, mapping, end: FILE_HEAD, room: 0, limit };
        let head = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let written = log.make_room(0).and_then(|()| log.write_at(&head, 0));
        written.inspect_err(|_| drop(std::fs::remove_file(path))).map(|()| log)
    }

    /// Adds whole records.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.make_room(records.len())?;
        self.put(records)
    }

    /// Ends the file with the reason why it takes no more.
    pub fn stop(mut self, time: u64, reason: &str) {
        let mut record = Vec::new();
        encode(&mut record, Head { kind: Kind::Stopped, time, subject: 0, name: reason }, 0, &|_| {});
        if record.len() + RECORD_HEAD <= RESERVE {
            let _ = self.put(&record);
        }
    }

    fn put(&mut self, records: &[u8]) -> io::Result<()> {
        match (&self.mapping, records.split_first_chunk::<RECORD_HEAD>()) {
            // SAFETY: the range is below `room`, and so within both the file and the mapping.
            (Some(mapping), Some((head, rest))) => unsafe {
                let place = (mapping.address() + self.end) as *mut u8;
                place.add(RECORD_HEAD).copy_from_nonoverlapping(rest.as_ptr(), rest.len());
                // The head goes last and in one store, so that a kill leaves no half of a record.
                fence(Ordering::Release);
                place.cast::<u64>().write_unaligned(u64::from_ne_bytes(*head));
            },
            _ => self.write_at(records, self.end)?,
        }
        self.end += records.len();
        Ok(())
    }

    /// A full disk is met here, as an error, and never in the mapping, as a signal.
    fn make_room(&mut self, size: usize) -> io::Result<()> {
        let needed = self.end + size + RESERVE;
        if needed <= self.room {
            return Ok(());
        }
        // Known ahead, so that there is room left to say why recording has stopped.
        let allowed = file_size::limit().map_or(usize::MAX, |bytes| bytes as usize);
        let most = self.limit.min(allowed);
        if needed > most {
            let setting = if most == self.limit { "HIPSHARE_TRACE_LIMIT" } else { "`ulimit -f`" };
            let message = format!("the file has reached its limit of {most} bytes; raise {setting}");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        let wanted = (self.room + self.room.clamp(LEAST_GROWTH, MOST_GROWTH)).clamp(needed, most);
        while self.room < wanted {
            let step = ZEROS.len().min(wanted - self.room);
            self.write_at(&ZEROS[..step], self.room)?;
            self.room += step;
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: usize) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let write = || pwrite(&self.file, &bytes[done..], (offset + done) as u64);
            match file_size::within_limit(|| Ok(retry_on_intr(write)?))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => done += written,
            }
        }
        Ok(())
    }
}

/// Whether writing over a file's bytes needs no new space. On one that copies on write, or over a network,
/// a store to a mapping can fail, and does so with SIGBUS.
fn overwrites_in_place(file: &Fd) -> bool {
    let known = [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::TMPFS_MAGIC];
    fstatfs(file).is_ok_and(|facts| known.contains(&facts.f_type))
}

/// Whether `error` is for lack of room, which is no mistake of the user's.
pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Reader, Value};

    #[test]
    fn a_file_fills_to_its_limit_with_or_without_a_mapping() {
        for mapped in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let (path, limit) = (folder.path().join("log"), 100_000);
            let mut log = Log::create(&path, limit).unwrap();
            log.mapping = mapped.then(|| Mapping::shared(&log.file, limit).unwrap());
            assert!(Reader::open(&path).unwrap().is_live());
            let mut append = |time| {
                let mut record = Vec::new();
                let head = Head { kind: Kind::Enter, time, subject: u64::MAX, name: "ü" };
                encode(&mut record, head, 7, &|fields| fields.signed("less", -(time as i64)));
                log.append(&record)
            };
            let (count, error) = (0..).find_map(|time| Some((time, append(time).err()?))).unwrap();
            log.stop(count, &error.to_string());
            assert_eq!(path.metadata().unwrap().len(), limit as u64);

            let mut reader = Reader::open(&path).unwrap();
            assert!(!reader.is_live() && count > 1000);
            for time in 0..count {
                let record = reader.read().unwrap().unwrap();
                assert_eq!((record.time, record.thread, record.subject), (time, 7, u64::MAX));
                assert_eq!(record.fields, [("less".into(), Value::Signed(-(time as i64)))]);
            }
            let last = reader.read().unwrap().unwrap();
            assert!(last.kind == Kind::Stopped && last.name.contains("100000 bytes"), "{last:?}");
            assert!(reader.read().unwrap().is_none());
        }
    }
}
