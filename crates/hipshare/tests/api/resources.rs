//! What a process must not gather as it runs.

use std::{fmt, fs};

use hipshare::Pool;

/// Descriptors, mappings, threads, resident KiB and a pool's reserved bytes.
#[derive(Clone, Copy)]
pub struct Resources([usize; 5]);

impl Resources {
    pub fn of(pool: &Pool) -> Self {
        let count = |folder| fs::read_dir(folder).unwrap().count();
        let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        // The kernel evicts the pages of files and reads them again, which could hide a leak or look like one.
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let kib =
            |field| status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>();
        let resident = kib("RssAnon:").unwrap() + kib("RssShmem:").unwrap();
        let reserved = pool.usage().unwrap().reserved;
        Self([count("/proc/self/fd"), mappings, count("/proc/self/task"), resident, reserved])
    }

    pub fn descriptors(self) -> usize {
        self.0[0]
    }

    pub fn is_flat_since(self, Self(early): Self) -> bool {
        // A pool grows by doubling, and one burst of frames in flight is enough. A leak would double it twice.
        let allowed = [8, 24, 3, 4096, early[4].max(2 << 20)];
        (0..5).all(|kind| self.0[kind] <= early[kind] + allowed[kind])
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [descriptors, mappings, threads, resident, reserved] = self.0;
        write!(out, "{descriptors} descriptors, {mappings} mappings, {threads} threads, ")?;
        write!(out, "{resident} KiB resident, {reserved} bytes reserved")
    }
}
