//! What the kernel shows of another process. A pid may have come to name another, so this is only ever a hint.

/// The state of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// By a signal or a debugger.
    Stopped,
    /// It has begun to end, and is still being torn down.
    Exiting,
    /// It runs, sleeps or has ended, or cannot be seen.
    Other,
}

impl Status {
    /// Of a process in this pid namespace.
    pub fn of(pid: u32) -> Self {
        Self::read(pid).unwrap_or(Self::Other)
    }

    fn read(pid: u32) -> Option<Self> {
        const EXITING: u64 = 4;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, flags, threads) =
            (*fields.first()?, fields.get(6)?.parse::<u64>().ok()?, *fields.get(17)?);
        Some(match (state, threads) {
            ("Z", "1") => Self::Other,
            _ if flags & EXITING != 0 => Self::Exiting,
            ("T" | "t", _) => Self::Stopped,
            _ => Self::Other,
        })
    }
}
