//! Sockets in `HIPSHARE_DIR`, for processes that share a folder and no network namespace.

use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs, io};

use hipshare_os::{Fd, fork};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use crate::error::Context;
use crate::{HeapId, Result, socket};

pub(crate) const PREFIX: &str = "hipshare-";

/// The sockets to remove when the process exits.
static BOUND: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A heap's socket name, in a folder or in the abstract namespace.
pub(crate) fn socket_name(heap: HeapId) -> String {
    format!("{PREFIX}{heap:016x}")
}

/// The folder that `HIPSHARE_DIR` names.
pub(crate) struct Folder {
    path: PathBuf,
    handle: Fd,
}

impl Folder {
    /// The folder, if the variable is set.
    pub(crate) fn open() -> Result<Option<Self>> {
        let Some(given) = env::var_os("HIPSHARE_DIR").filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        let action =
            format!("use HIPSHARE_DIR={}, which must be an existing folder", Path::new(&given).display());
        let path = std::path::absolute(given).to(&action)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = Fd::open(|| rustix::fs::open(&path, flags, Mode::empty())).to(&action)?;
        Ok(Some(Self { path, handle }))
    }

    /// An address for `name` that fits in a socket address however long the folder's path is.
    pub(crate) fn address(&self, name: &str) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new(format!("/proc/thread-self/fd/{}/{name}", self.handle.as_raw_fd()))
    }

    /// Listens under `name`, with `listen` to make the socket.
    pub(crate) fn bind(
        &self,
        name: &str,
        listen: impl Fn(&SocketAddrUnix) -> io::Result<Fd>,
    ) -> Result<(Fd, SocketFile)> {
        self.sweep();
        // A socket that is bound and not yet listening looks dead to a sweep, so it gets its real
        // name last. If a sweep takes the draft, start again.
        let draft = format!("{name}.new");
        let (from, to) = (self.path.join(&draft), self.path.join(name));
        let attempt = || {
            let listener = listen(&self.address(&draft)?)?;
            fs::set_permissions(&from, fs::Permissions::from_mode(0o600))?;
            fs::rename(&from, &to)?;
            io::Result::Ok(listener)
        };
        let swept =
            |result: &io::Result<Fd>| matches!(result, Err(error) if error.kind() == io::ErrorKind::NotFound);
        let listener = (0..8).map(|_| attempt()).find(|result| !swept(result)).unwrap_or_else(attempt);
        let listener = listener.to(&format!("create a socket in HIPSHARE_DIR={}", self.path.display()))?;
        Ok((listener, SocketFile::new(to)))
    }

    /// The names of the files in it.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.path).to(&format!("list HIPSHARE_DIR={}", self.path.display()))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    /// Removes the sockets that killed processes left.
    pub(crate) fn sweep(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Some(name) = name.to_str().filter(|name| name.starts_with(PREFIX)) else { continue };
            let connect = || rustix::net::connect(socket::open()?, &self.address(name)?);
            if entry.file_type().is_ok_and(|kind| kind.is_socket()) && connect() == Err(Errno::CONNREFUSED) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// A socket's file, removed when this is dropped or the process exits.
#[derive(Debug)]
pub(crate) struct SocketFile(PathBuf);

impl SocketFile {
    fn new(path: PathBuf) -> Self {
        extern "C" fn remove_all() {
            if !fork::in_child() {
                BOUND.lock().drain(..).for_each(|path| drop(fs::remove_file(path)));
            }
        }
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function, which glibc runs before it unloads this library.
        AT_EXIT.call_once(|| unsafe {
            libc::atexit(remove_all);
        });
        BOUND.lock().push(path.clone());
        Self(path)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if !fork::in_child() {
            BOUND.lock().retain(|path| *path != self.0);
            let _ = fs::remove_file(&self.0);
        }
    }
}
