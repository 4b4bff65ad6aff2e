//! The folder from which programs load the library.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use hipshare_compiler::{Error, Installation, Result, files};
use hipshare_os::Context;

use crate::bundle;

/// The headers and the library, in the user's data folder or, if there is none fit to use, under `scratch`.
pub fn installation(scratch: &Path) -> Result<Installation> {
    if let Ok(root) = unpack_for_good() {
        return Ok(Installation { root, temporary: false });
    }
    // A lasting path under /tmp would not do: once it is cleaned away, anyone may put a library there.
    let root = scratch.join("installation");
    unpack(&root)?;
    Ok(Installation { root, temporary: true })
}

/// A folder with the library. One that is there already is taken on trust, as the programs that load it take it.
pub fn library_folder(scratch: &Path) -> Result<PathBuf> {
    let unpacked = place().and_then(|root| check(&root)).ok().filter(|root| bundle::has_library(root));
    Ok(unpacked.map_or_else(|| installation(scratch).map(|made| made.root), Ok)?.join("lib"))
}

fn place() -> Result<PathBuf> {
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let data = absolute("XDG_DATA_HOME").or_else(|| Some(absolute("HOME")?.join(".local/share")));
    let data =
        data.ok_or_else(|| Error::Refused("neither XDG_DATA_HOME nor HOME is an absolute path".into()))?;
    Ok(data.join("hipshare").join(bundle::name()))
}

/// Unpacks into the user's data folder, or mends what is there, and returns the place.
pub fn unpack_for_good() -> Result<PathBuf> {
    let root = place()?;
    // The first check keeps us from writing in another user's folders, and the second from losing a race.
    check(root.ancestors().find(|folder| folder.exists()).unwrap_or(&root))?;
    DirBuilder::new().recursive(true).mode(0o755).create(&root).to_file("create", &root)?;
    let root = check(&root)?;
    unpack(&root)?;
    Ok(root)
}

fn unpack(root: &Path) -> Result<()> {
    bundle::entries().iter().try_for_each(|entry| entry.install(root))?;
    // The library runs it to compile kernels.
    files::install_command(&root.join(hipshare_code::IN_PREFIX))
}

/// The real path of `folder`, if programs can load a library from it that no other user can replace.
fn check(folder: &Path) -> Result<PathBuf> {
    let refuse = |folder: &Path, why| Err(Error::Refused(format!("{} {why}", folder.display())));
    let real = folder.canonicalize().to_file("find", folder)?;
    if real.as_os_str().as_bytes().iter().any(|byte| b":$".contains(byte)) {
        return refuse(&real, "has a : or $, which a library path cannot");
    }
    if !files::can_execute_in(&real) {
        return refuse(&real, "is mounted noexec");
    }
    let user = rustix::process::geteuid().as_raw();
    for folder in real.ancestors() {
        let facts = folder.metadata().to_file("examine", folder)?;
        let open_to_all = facts.mode() & 0o002 != 0 && facts.mode() & 0o1000 == 0;
        if open_to_all || (facts.uid() != user && facts.uid() != 0) {
            return refuse(folder, "can be changed by another user");
        }
    }
    Ok(real)
}
