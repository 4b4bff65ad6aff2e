//! How much memory the machine and this process's control groups allow.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// A control group that limits memory.
#[derive(Debug, PartialEq)]
struct Group {
    limit: usize,
    /// The file that says how much of it is in use.
    usage: PathBuf,
}

static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    limiting_groups(&membership, Path::new("/sys/fs/cgroup"), read_number)
});

/// The most memory that this process could use.
pub(super) fn total_memory() -> usize {
    // SAFETY: `sysconf` only reads.
    let [pages, page] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let machine = meminfo("MemTotal:").unwrap_or(pages.max(0) as usize * page as usize);
    GROUPS.iter().map(|group| group.limit).fold(machine, usize::min)
}

/// The memory that could be committed now, if that is known.
pub(super) fn spare_memory() -> Option<usize> {
    GROUPS.iter().try_fold(meminfo("MemAvailable:")?, |spare, group| {
        Some(spare.min(group.limit.saturating_sub(read_number(&group.usage)?)))
    })
}

fn meminfo(label: &str) -> Option<usize> {
    let text = read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
}

fn read_number(path: &Path) -> Option<usize> {
    read_to_string(path).ok()?.trim().parse().ok()
}

/// The process's groups and their ancestors, where they have a limit. A container may be told its
/// path on the host while its own group is mounted at the root, which is the last ancestor.
fn limiting_groups(membership: &str, root: &Path, read: impl Fn(&Path) -> Option<usize>) -> Vec<Group> {
    let mut groups = Vec::new();
    for line in membership.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, limit, usage) = if controllers.is_empty() {
            (root.to_owned(), "memory.max", "memory.current")
        } else if controllers.split(',').any(|controller| controller == "memory") {
            (root.join("memory"), "memory.limit_in_bytes", "memory.usage_in_bytes")
        } else {
            continue;
        };
        groups.extend(Path::new(path.trim_start_matches('/')).ancestors().filter_map(|ancestor| {
            let folder = mount.join(ancestor);
            Some(Group { limit: read(&folder.join(limit))?, usage: folder.join(usage) })
        }));
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(membership: &str, file: &str) -> Vec<Group> {
        limiting_groups(membership, Path::new("/cg"), |path| (path == Path::new(file)).then_some(7))
    }

    #[test]
    fn a_limit_on_an_ancestor_counts() {
        let found = groups("0::/user/job\n", "/cg/user/memory.max");
        assert_eq!(found, [Group { limit: 7, usage: "/cg/user/memory.current".into() }]);
    }

    #[test]
    fn a_version_1_container_finds_its_limit_at_the_root() {
        let found = groups("5:cpu:/docker/a\n4:memory:/docker/a\n", "/cg/memory/memory.limit_in_bytes");
        assert_eq!(found, [Group { limit: 7, usage: "/cg/memory/memory.usage_in_bytes".into() }]);
    }
}
