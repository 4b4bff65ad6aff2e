//! The shared library of a code object, opened from memory.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use hipshare_grid::library::{SYMBOL, Table};
use hipshare_os::{Context as _, Fd, memfd, thread};
use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
use rustix::fs::{Mode, OFlags};

use super::kernel::{CpuKernel, check_warp_size, missing, unusable};
use crate::{Error, ErrorKind, Kernel, Module, Result, Variable};

/// The stack of a thread that closes a library.
const STACK: usize = 256 << 10;

/// An open library. It holds no descriptor.
pub(super) struct Library(ManuallyDrop<unix::Library>);

impl Library {
    /// # Safety
    /// The code is as our compiler made it.
    unsafe fn open(code: &[u8]) -> Result<Self> {
        let file = memfd::constant("hipshare-module", code).to("copy a code object")?;
        let (path, _folder) = passing_path(&file).to("find a code object in /proc")?;
        // SAFETY: our compiler's libraries have no constructors.
        let opened = unsafe { unix::Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) };
        opened.map(|library| Self(ManuallyDrop::new(library))).map_err(|error| refusal(&error, &path))
    }
}

/// A path to `file` that no other library has had, and the folder that it leads through.
///
/// The C library takes an equal path for the same library, so this one spells the file's inode in dots and
/// slashes. A debugger may open it long after the descriptor has become a pipe's, and would wait for ever. So the
/// path has the debuggee's id, and leads nowhere once the folder is closed.
fn passing_path(file: &Fd) -> std::io::Result<(String, Fd)> {
    let thread = std::fs::read_link("/proc/thread-self")?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = Fd::open(|| rustix::fs::open("/proc/thread-self/fd", flags, Mode::empty()))?;
    let inode = format!("{:b}", rustix::fs::fstat(file)?.st_ino).replace('0', "/").replace('1', "./");
    Ok((format!("/proc/{}/fd/{}/{inode}{}", thread.display(), folder.as_raw_fd(), file.as_raw_fd()), folder))
}

fn refusal(error: &libloading::Error, path: &str) -> Error {
    let cause = error.to_string().replace(&format!("{path}: "), "").replace(path, "the code object");
    Error::new(ErrorKind::NoCode, format!("the system cannot load this code object: {cause}"))
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let library = unsafe { ManuallyDrop::take(&mut self.0) };
        // A library's constructor or destructor holds the loader's lock, and may be waiting for a queue's thread.
        if thread::is_ours() {
            let _ = thread::spawn("hipshare-unload", STACK, move || drop(library));
        }
    }
}

pub(super) struct LibraryModule {
    /// These two point into the library.
    table: &'static Table,
    kernels: BTreeMap<&'static CStr, hipshare_grid::Kernel>,
    library: Arc<Library>,
}

impl LibraryModule {
    /// # Safety
    /// The code is as our compiler made it.
    pub unsafe fn load(code: &[u8], warp_size: u32) -> Result<Self> {
        // SAFETY: the caller's promise. The module and each of its kernels keep the library.
        let (table, library) = unsafe {
            let library = Library::open(code)?;
            let table = library.0.get::<*mut Table>(SYMBOL.as_bytes());
            let table =
                table.map_err(|_| Error::new(ErrorKind::NoCode, "this library is no code object's"))?;
            (Table::connect(*table).map_err(unusable)?, library)
        };
        if let Some(image) = table.image().map_err(unusable)? {
            check_warp_size(image, warp_size)?;
        }
        Ok(Self { table, kernels: table.kernels().map_err(unusable)?, library: Arc::new(library) })
    }
}

impl Module for LibraryModule {
    fn kernel(&self, _device: usize, name: &CStr) -> Result<Arc<dyn Kernel>> {
        let code = self.kernels.get(name).ok_or_else(|| missing("kernel", name))?;
        Ok(Arc::new(CpuKernel::new(*code, Some(self.library.clone()))))
    }

    fn variable(&self, _device: usize, name: &CStr) -> Result<Variable> {
        let row = self.table.variable(name).ok_or_else(|| missing("variable", name))?;
        hipshare_os::allow_writes(row.address..row.address + row.size);
        Ok(Variable { address: row.address, size: row.size, is_managed: row.is_managed != 0 })
    }

    fn kernel_names(&self, _device: usize) -> Result<Vec<CString>> {
        Ok(self.kernels.keys().map(|&name| name.into()).collect())
    }
}
