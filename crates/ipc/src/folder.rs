//! Sockets in `HIPSHARE_DIR`, for processes that share a folder and no network namespace.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::{Once, OnceLock};
use std::{env, fs, io};

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::{Mutex, OnceCell};
use hipshare_os::{Context, Fd};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use crate::link::PREFIX;
use crate::{Error, Result, flag, socket};

/// How often a socket is made again because a sweep took it before it was listening.
const ATTEMPTS: usize = 8;

/// The folder that `HIPSHARE_DIR` names.
pub(crate) struct Folder {
    path: &'static PathBuf,
    handle: Fd,
    /// The name of each listener of this process, by its descriptor.
    bound: Mutex<BTreeMap<RawFd, String>>,
    first_sweep: Once,
}

/// What `HIPSHARE_DIR` named at the first call, whatever the process's directory has become.
pub fn socket_folder() -> Option<&'static PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    let read = || {
        let given = env::var_os("HIPSHARE_DIR").filter(|path| !path.is_empty())?;
        Some(std::path::absolute(&given).unwrap_or(given.into()))
    };
    PATH.get_or_init(read).as_ref()
}

impl Folder {
    /// The [`socket_folder`], if there is one.
    pub(crate) fn get() -> Result<Option<&'static Self>> {
        static FOLDER: PerProcess<OnceCell<Folder>> = PerProcess::new();
        let Some(path) = socket_folder() else { return Ok(None) };
        let open = || {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let handle = Fd::open(|| rustix::fs::open(path, flags, Mode::empty()))
                .to(format_args!("use HIPSHARE_DIR={}, which must be an existing folder", path.display()))?;
            Ok(Self { path, handle, bound: Mutex::default(), first_sweep: Once::new() })
        };
        FOLDER.get_or_try_init(open).map(Some)
    }

    /// A path for `name` that fits in a socket address however long the folder's own is.
    fn place(&self, name: &str) -> String {
        format!("/proc/thread-self/fd/{}/{name}", self.handle.as_raw_fd())
    }

    pub(crate) fn address(&self, name: &str) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new(self.place(name))
    }

    /// What has this name, without following a link.
    pub(crate) fn look_at(&self, name: &str) -> rustix::io::Result<Stat> {
        rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    /// Listens under `name` with a socket that `listen` makes, and gives its file's inode. `None` if
    /// something has the name.
    pub(crate) fn bind(
        &self,
        name: &str,
        listen: impl Fn(&SocketAddrUnix) -> rustix::io::Result<Fd>,
    ) -> Result<Option<(Fd, u64)>> {
        self.first_sweep.call_once(|| self.sweep());
        // A socket that is bound and not yet listening looks dead, so it gets its real name last.
        let attempt = || {
            let draft = format!("{name}.{:08x}", u32::from_ne_bytes(hipshare_os::random()?));
            let listener = listen(&self.address(&draft)?)?;
            let named = self.look_at(&draft).and_then(|file| {
                rustix::fs::chmodat(self, &draft, Mode::RUSR | Mode::WUSR, AtFlags::empty())?;
                rustix::fs::linkat(self, &draft, self, name, AtFlags::empty()).map(|()| file.st_ino)
            });
            let _ = rustix::fs::unlinkat(self, &draft, AtFlags::empty());
            io::Result::Ok((listener, named?))
        };
        let was_swept =
            |bound: &io::Result<_>| matches!(bound, Err(it) if it.kind() == io::ErrorKind::NotFound);
        match (1..ATTEMPTS).map(|_| attempt()).find(|bound| !was_swept(bound)).unwrap_or_else(attempt) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            bound => Ok(bound
                .map(Some)
                .to(format_args!("create a socket in HIPSHARE_DIR={}", self.path.display()))?),
        }
    }

    /// Has a listener's file removed when the process exits, unless another process listens too.
    pub(crate) fn remember(&self, listener: &Fd, name: &str) {
        extern "C" fn at_exit() {
            let Ok(Some(folder)) = Folder::get() else { return };
            let mut bound = folder.bound.lock();
            while let Some((listener, name)) = bound.pop_first() {
                // SAFETY: this closes the socket, and leaves its owner a descriptor to close.
                unsafe { libc::dup3(folder.handle.as_raw_fd(), listener, libc::O_CLOEXEC) };
                folder.remove_if_dead(&name);
            }
        }
        static AT_EXIT: Once = Once::new();
        hipshare_os::exit::once_at_exit(&AT_EXIT, at_exit);
        self.bound.lock().insert(listener.as_raw_fd(), name.into());
    }

    /// Runs `call` and holds the exit back meanwhile, unless that has closed the listener.
    pub(crate) fn while_open<T>(&self, listener: &Fd, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let bound = self.bound.lock();
        if bound.contains_key(&listener.as_raw_fd()) { call() } else { Err(Error::Stale) }
    }

    /// Undoes [`Self::remember`] and closes the listener.
    pub(crate) fn close(&self, listener: Fd) {
        let name = self.bound.lock().remove(&listener.as_raw_fd());
        drop(listener);
        if let Some(name) = name {
            self.remove_if_dead(&name);
        }
    }

    /// The names of the files in it.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let entries =
            fs::read_dir(self.place("")).to(format_args!("list HIPSHARE_DIR={}", self.path.display()))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn is_dead(&self, name: &str) -> bool {
        let connect = || rustix::net::connect(socket::open()?, &self.address(name)?);
        self.look_at(name).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Socket)
            && connect() == Err(Errno::CONNREFUSED)
    }

    /// Removes a socket at which nobody listens. The flag keeps a new listener from relying on the name
    /// between the look and the removal.
    pub(crate) fn remove_if_dead(&self, name: &str) -> bool {
        if !self.is_dead(name) {
            return false;
        }
        let Ok(_flag) = flag::raise(name) else { return false };
        self.is_dead(name) && rustix::fs::unlinkat(self, name, AtFlags::empty()).is_ok()
    }

    /// Removes the sockets that killed processes left.
    pub(crate) fn sweep(&self) {
        for name in self.list().unwrap_or_default().iter().filter(|name| name.starts_with(PREFIX)) {
            self.remove_if_dead(name);
        }
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}
