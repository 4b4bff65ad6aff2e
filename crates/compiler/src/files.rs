//! Temporary folders, and files that appear whole or not at all.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hipshare_os::Context;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::{Builder, TempDir};

use crate::{Error, Result, process};

/// Makes a private folder that is removed when dropped, also after an interrupt. Programs can run from
/// it, and its path means nothing to a shell, so it is safe to show to nvcc.
pub fn scratch() -> Result<TempDir> {
    process::defer_signals();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
    let own = [Some(std::env::temp_dir()), std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from)];
    own.into_iter()
        .flatten()
        .chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
        .filter(|parent| parent.is_absolute() && parent.as_os_str().as_bytes().iter().all(plain))
        .filter(|parent| can_execute_in(parent))
        .find_map(|parent| {
            Builder::new()
                .prefix("hipshare-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)
                .ok()
        })
        .ok_or_else(|| {
            Error::Refused(
                "found no folder for temporary files: set TMPDIR to a writable one that is not mounted \
                 noexec, with only letters, digits and ._-+ in its path"
                    .into(),
            )
        })
}

/// Whether `folder` exists on a file system that runs programs and maps libraries.
pub fn can_execute_in(folder: &Path) -> bool {
    statvfs(folder).is_ok_and(|system| !system.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Gives `path` this content unless it has it. The file is replaced by rename, so other processes may
/// be reading it, running it or doing the same.
pub fn install(path: &Path, content: &[u8], executable: bool) -> Result<()> {
    let fits = |found: fs::Metadata| {
        found.is_file()
            && found.len() == content.len() as u64
            && (!executable || found.permissions().mode() & 0o100 != 0)
    };
    if fs::symlink_metadata(path).is_ok_and(fits) && fs::read(path).is_ok_and(|found| found == content) {
        return Ok(());
    }
    let permissions = Permissions::from_mode(if executable { 0o755 } else { 0o644 });
    replace(path, |builder, folder| {
        let mut file = builder.clone().permissions(permissions).tempfile_in(folder)?;
        file.write_all(content)?;
        Ok(file.into_temp_path())
    })
}

/// As [`install`], for a symbolic link.
pub fn install_link(path: &Path, target: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(());
    }
    replace(path, |builder, folder| {
        Ok(builder.make_in(folder, |link| std::os::unix::fs::symlink(target, link))?.into_temp_path())
    })
}

/// Makes `path` another name for this program: if it can, one that outlasts the first.
pub fn install_command(path: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().map(|facts| (facts.dev(), facts.ino())).ok();
    let own = std::env::current_exe().ok().filter(|own| own.exists() && identity(own) != identity(path));
    let Some(own) = own else { return Ok(()) };
    replace(path, |builder, folder| {
        Ok(builder.make_in(folder, |link| fs::hard_link(&own, link))?.into_temp_path())
    })
    .or_else(|_| install_link(path, &own))
}

fn replace(
    path: &Path,
    make: impl FnOnce(&Builder, &Path) -> std::io::Result<tempfile::TempPath>,
) -> Result<()> {
    let folder = folder_of(path);
    fs::create_dir_all(folder).to_file("create", folder)?;
    Ok(make(Builder::new().prefix(".hipshare-"), folder)
        .and_then(|made| Ok(made.persist(path)?))
        .to_file("write", path)?)
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(fs::read(path).to_file("read", path)?)
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    Ok(fs::write(path, content).to_file("write", path)?)
}
