//! Who is alive, as the kernel reports it.
//!
//! A seat is a one-byte lock on the ledger's file, owned by an open file description that only one
//! mapping keeps alive. The kernel drops it when that process exits, is killed or execs, in any
//! namespace. A stopped process keeps it, and a forked child never has it.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use hipshare_os::{Fd, Mapping, fail_point, sabotaged};
use rustix::fs::{Mode, OFlags};

use crate::error::Context;
use crate::{Error, Ledger, MAX_PEERS, Result, Who};

/// One for each peer, and the last for the owner.
pub(crate) const SEATS: usize = MAX_PEERS + 1;
/// Whoever evicts a seat's dead tenant locks the byte this far past it. On the seat's own byte, an evictor
/// that was stopped would make the dead look alive.
const EVICTIONS: usize = 1 << Tenant::SEAT_BITS;
/// The longest that a dead process's exit can keep what it held from being reused.
const LONGEST_EXIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(5);

#[repr(C)]
pub(crate) struct SeatRecord {
    /// Odd while the seat is taken or its dead tenant's holds remain. Changed only under one of its locks.
    tenancy: AtomicU32,
    /// Never evidence of life; see [`still_exiting`].
    pid: AtomicU32,
    pid_namespace: AtomicU64,
}

impl SeatRecord {
    /// Writes this process's name.
    pub(crate) fn sign(&self) {
        let Who { pid, namespace } = Who::me();
        self.pid.store(pid, SeqCst);
        self.pid_namespace.store(namespace, SeqCst);
    }

    pub(crate) fn who(&self) -> Who {
        Who { pid: self.pid.load(SeqCst), namespace: self.pid_namespace.load(SeqCst) }
    }
}

/// One process's time in one seat, in `Tenant::BITS` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant(pub(crate) u32);

impl Tenant {
    pub(crate) const BITS: u32 = 24;
    const SEAT_BITS: u32 = 9;

    fn new(seat: usize, tenancy: u32) -> Self {
        Self((tenancy << Self::SEAT_BITS | seat as u32) & ((1 << Self::BITS) - 1))
    }

    /// The last to take a seat, until it has left or been evicted.
    pub(crate) fn in_seat(ledger: &Ledger, seat: usize) -> Option<Self> {
        let tenancy = ledger.seats()[seat].tenancy.load(SeqCst);
        (tenancy % 2 == 1).then(|| Self::new(seat, tenancy))
    }

    /// Who it is, if it is still seated.
    pub fn who(self, ledger: &Ledger) -> Who {
        let who = ledger.seats().get(self.seat()).map(SeatRecord::who);
        who.filter(|_| self.is_seated(ledger)).unwrap_or_default()
    }

    /// The number of its seat.
    #[inline]
    pub fn seat(self) -> usize {
        self.0 as usize & ((1 << Self::SEAT_BITS) - 1)
    }

    fn is_seated(self, ledger: &Ledger) -> bool {
        let record = ledger.seats().get(self.seat());
        record.is_some_and(|record| Self::new(self.seat(), record.tenancy.load(SeqCst)) == self)
    }

    /// Whether the process still sits there. A failed probe counts as life.
    pub(crate) fn is_alive(self, ledger: &Ledger) -> bool {
        let locked =
            || byte_lock(ledger.file(), libc::F_OFD_GETLK, self.seat()).map(|kind| kind != libc::F_UNLCK);
        self.is_seated(ledger) && locked().unwrap_or(true)
    }
}

/// This process's place in a ledger. Release every hold before dropping it.
#[derive(Debug)]
pub struct Seat {
    ledger: Arc<Ledger>,
    tenant: Tenant,
    _lock: Mapping,
}

impl Seat {
    /// Takes a peer's seat. If none is free, it waits out `afterlife` and takes a dead peer's.
    pub fn take(ledger: Arc<Ledger>, afterlife: Duration) -> Result<Self> {
        let mut mourner = Mourner::new(afterlife);
        let deadline = Instant::now() + LONGEST_EXIT + afterlife;
        // A vacant seat stays locked for a moment after its tenant has left.
        let mut patience = 4;
        loop {
            for (index, record) in ledger.seats()[..MAX_PEERS].iter().enumerate() {
                if record.tenancy.load(SeqCst) % 2 == 0
                    && let Some(seat) = Self::take_vacant(&ledger, index)?
                {
                    return Ok(seat);
                }
            }
            patience -= i32::from(!mourner.evict_dead(&ledger)?);
            if patience == 0 || Instant::now() > deadline {
                return Err(Error::TooManyPeers);
            }
            thread::sleep(PAUSE);
        }
    }

    /// Takes the owner's seat, which holds nothing and only shows that the owner lives.
    pub fn take_as_owner(ledger: Arc<Ledger>) -> Result<Self> {
        Self::take_vacant(&ledger, MAX_PEERS)?.ok_or(Error::Malformed("an unused ledger"))
    }

    fn take_vacant(ledger: &Arc<Ledger>, index: usize) -> Result<Option<Self>> {
        let Some(lock) = lock(ledger, index)? else { return Ok(None) };
        fail_point("seat.locked");
        let record = &ledger.seats()[index];
        let vacant = record.tenancy.load(SeqCst);
        if vacant % 2 == 1 {
            return Ok(None);
        }
        record.sign();
        record.tenancy.store(vacant + 1, SeqCst);
        fail_point("seat.taken");
        Ok(Some(Self { ledger: ledger.clone(), tenant: Tenant::new(index, vacant + 1), _lock: lock }))
    }

    /// The ledger that it is in.
    #[inline]
    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// The name under which others can ask whether this process lives.
    pub fn tenant(&self) -> Tenant {
        self.tenant
    }

    /// Holds an allocation, unless it is gone. This peer's seat must not hold the slot already.
    #[inline]
    pub fn hold(&self, slot: u32, generation: u64) -> Result<()> {
        self.ledger.hold(slot, generation, self.tenant.seat())
    }

    /// Undoes [`Self::hold`].
    #[inline]
    pub fn release(&self, slot: u32) {
        self.ledger.release(slot, self.tenant.seat());
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if !hipshare_os::fork::in_child() {
            vacate(&self.ledger.seats()[self.tenant.seat()]);
            fail_point("seat.vacated");
        }
    }
}

fn vacate(record: &SeatRecord) {
    record.tenancy.store((record.tenancy.load(SeqCst) | 1).wrapping_add(1), SeqCst);
}

/// Notices deaths in one ledger, and waits until each dead process's device has stopped writing.
#[derive(Debug)]
pub struct Mourner {
    afterlife: Duration,
    first_seen_dead: Vec<(Tenant, Instant)>,
}

impl Mourner {
    /// `afterlife` is how long a device may write on after its process has lost its locks.
    pub fn new(afterlife: Duration) -> Self {
        Self { afterlife, first_seen_dead: Vec::new() }
    }

    /// Whether `tenant` is dead and can write nothing more. Ask again until it is true.
    pub fn is_at_rest(&mut self, ledger: &Ledger, tenant: Tenant) -> bool {
        self.examine(ledger, tenant) == Some(true)
    }

    /// `None` for the living, else whether the tenant is at rest.
    fn examine(&mut self, ledger: &Ledger, tenant: Tenant) -> Option<bool> {
        if tenant.is_alive(ledger) {
            return None;
        }
        // Nobody is evicted before they are at rest.
        if self.afterlife.is_zero() || !tenant.is_seated(ledger) || sabotaged("skip-afterlife") {
            return Some(true);
        }
        self.first_seen_dead.retain(|(tenant, _)| tenant.is_seated(ledger));
        let Some((_, since)) = self.first_seen_dead.iter().find(|(dead, _)| *dead == tenant) else {
            self.first_seen_dead.push((tenant, Instant::now()));
            return Some(false);
        };
        let waited = since.elapsed();
        Some(
            waited >= self.afterlife
                && (waited >= LONGEST_EXIT || !still_exiting(&ledger.seats()[tenant.seat()])),
        )
    }

    /// Drops the holds of the peers that are at rest, and frees their seats. True if any was dead.
    pub fn evict_dead(&mut self, ledger: &Ledger) -> Result<bool> {
        let mut any = false;
        for (index, record) in ledger.seats()[..MAX_PEERS].iter().enumerate() {
            let tenancy = record.tenancy.load(SeqCst);
            if tenancy % 2 == 0 {
                continue;
            }
            let Some(at_rest) = self.examine(ledger, Tenant::new(index, tenancy)) else { continue };
            any = true;
            if at_rest
                && !sabotaged("keep-dead-holds")
                && let Some(_lock) = lock(ledger, EVICTIONS + index)?
                && record.tenancy.load(SeqCst) == tenancy
            {
                fail_point("seat.evicting");
                ledger.evict(index);
                fail_point("seat.evicted");
                vacate(record);
            }
        }
        Ok(any)
    }
}

/// Locks a byte through a description of our own, and pins that with a mapping. `None` if it is locked.
fn lock(ledger: &Ledger, index: usize) -> Result<Option<Mapping>> {
    let path = format!("/proc/thread-self/fd/{}", ledger.file().as_raw_fd());
    let own = Fd::open(|| rustix::fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()))
        .to("reopen a ledger through /proc, which must be mounted")?;
    match byte_lock(&own, libc::F_OFD_SETLK, index) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => return Ok(None),
        other => other.to("lock a seat in a ledger")?,
    };
    Mapping::shared(&own, 1).map(Some).to("pin a seat in a ledger")
}

/// Takes or probes a write lock on one byte, and returns the lock type that the kernel left there.
fn byte_lock(file: impl AsFd, command: libc::c_int, byte: usize) -> io::Result<libc::c_int> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

/// Whether a dead tenant's process is visibly still being torn down, which includes its device's
/// context. This only ever lengthens the wait, so a pid that names another process does no harm.
fn still_exiting(record: &SeatRecord) -> bool {
    const EXITING: u64 = 4;
    let look = || {
        let stat = fs::read(format!("/proc/{}/stat", record.pid.load(SeqCst))).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, flags, threads) =
            (*fields.first()?, fields.get(6)?.parse::<u64>().ok()?, *fields.get(17)?);
        Some(flags & EXITING != 0 && (state, threads) != ("Z", "1"))
    };
    record.pid_namespace.load(SeqCst) == Who::me().namespace && look().unwrap_or(false)
}
