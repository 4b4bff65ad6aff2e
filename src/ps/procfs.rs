//! What `/proc` says of a process, which needs no answer from it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use hipshare_ipc::Who;

/// Finds processes by their pids in other namespaces. It looks once.
#[derive(Default)]
pub struct Finder(OnceCell<BTreeMap<Who, u32>>);

impl Finder {
    /// The pid that a process has here, if it has one.
    pub fn pid(&self, who: Who) -> Option<u32> {
        let me = Who::me();
        // A container may have been left with the /proc of another namespace.
        let is_our_proc =
            || fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*me.pid.to_string());
        match who {
            Who { pid: 0, .. } => None,
            _ if who.namespace == me.namespace && is_our_proc() => Some(who.pid),
            _ => self.0.get_or_init(everyone).get(&who).copied(),
        }
    }
}

/// Each process's pid here, by what it calls itself.
fn everyone() -> BTreeMap<Who, u32> {
    let identify = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let namespace = fs::metadata(format!("/proc/{pid}/ns/pid")).ok()?.ino();
        let own = field(&read(pid, "status")?, "NSpid")?.split_whitespace().last()?.parse().ok()?;
        Some((Who { pid: own, namespace }, pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(identify).collect()
}

fn read(pid: u32, file: &str) -> Option<String> {
    fs::read(format!("/proc/{pid}/{file}")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
}

pub struct Status {
    pub name: String,
    /// The kernel's letter: `T` if a signal has stopped it, and `t` if a debugger has.
    pub state: char,
    pub is_ours: bool,
}

/// `None` if there is no such process, or it has ended and waits to be reaped.
pub fn status(pid: u32) -> Option<Status> {
    let status = read(pid, "status")?;
    let state = field(&status, "State")?.chars().next()?;
    if matches!(state, 'Z' | 'X') && field(&status, "Threads") == Some("1") {
        return None;
    }
    let user: u32 = field(&status, "Uid")?.split_whitespace().nth(1)?.parse().ok()?;
    let name = read(pid, "comm")?.strip_suffix('\n')?.into();
    Some(Status { name, state, is_ours: user == rustix::process::geteuid().as_raw() })
}

/// Its arguments as they are now, which a program may have changed.
pub fn command(pid: u32) -> Option<Vec<String>> {
    let line = read(pid, "cmdline").filter(|line| !line.is_empty())?;
    Some(line.trim_end_matches('\0').split('\0').map(String::from).collect())
}

/// The names of the hipshare sockets that it has open, as `hipshare_ipc::link` spells them. To connect to
/// them instead would fill the backlogs of a stopped process.
pub fn sockets(pid: u32) -> Option<BTreeSet<String>> {
    let inode = |entry: fs::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    };
    let open: BTreeSet<_> =
        fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().filter_map(inode).collect();
    let name = |line: &str| {
        let [inode, address] = line.split_whitespace().skip(6).collect::<Vec<_>>()[..] else { return None };
        // One in a folder keeps the name of its draft.
        let name = address.rsplit(['/', '@']).next()?.strip_prefix("hipshare-")?.split('.').next()?;
        open.contains(inode).then(|| name.to_owned())
    };
    Some(read(pid, "net/unix")?.lines().filter_map(name).collect())
}
