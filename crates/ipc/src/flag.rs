//! A flag for each socket's name, which anyone can raise and nobody can lower or block for another.
//!
//! It is a shared lock on a byte of something that all who see the name can open, and none can open for
//! writing: the folder, or else the network namespace. See [`crate::Name`] for what it means.

use hipshare_os::{Context, Fd};
use rustix::fs::{Mode, OFlags};

use crate::folder::Folder;
use crate::{Result, byte_lock};

const ACTION: &str = "check a name through HIPSHARE_DIR or /proc, which must be readable";

/// FNV-1a, with its halves mixed. It must be the same in every release.
pub(crate) fn hash(bytes: impl IntoIterator<Item = u8>) -> u128 {
    let step = |hash: u128, byte| (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
    let hash = bytes.into_iter().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step);
    hash ^ hash >> 64
}

fn byte(name: &str) -> u64 {
    hash(name.bytes()) as u64 >> 2
}

fn open() -> Result<Fd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    Ok(match Folder::get()? {
        Some(folder) => Fd::open(|| rustix::fs::openat(folder, ".", flags, Mode::empty())),
        None => Fd::open(|| rustix::fs::open("/proc/thread-self/ns/net", flags, Mode::empty())),
    }
    .to(ACTION)?)
}

/// Raises it, for as long as any process has the result.
pub(crate) fn raise(name: &str) -> Result<Fd> {
    let file = open()?;
    Ok(byte_lock::take_shared(&file, byte(name)).map(|()| file).to(ACTION)?)
}

pub(crate) fn is_raised(name: &str) -> Result<bool> {
    Ok(byte_lock::find(open()?, byte(name)..byte(name) + 1).to(ACTION)?.is_some())
}
