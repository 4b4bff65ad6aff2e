//! Who is alive, as the kernel reports it.
//!
//! A seat is a one-byte lock on the ledger's file, owned by an open file description that only one
//! mapping keeps alive. The kernel drops it when that process exits, is killed or execs, in any
//! namespace. A stopped process keeps it, and a forked child never has it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use hipshare_os::process::Status;
use hipshare_os::{Context, Fd, Mapping, fail_point, sabotaged};

use crate::{Error, Ledger, MAX_PEERS, Result, Who, byte_lock};

/// One for each peer, and the last for the owner.
pub(crate) const SEATS: usize = MAX_PEERS + 1;
/// Whoever evicts a seat's dead tenant locks the byte this far past it. On the seat's own byte, an evictor
/// that was stopped would make the dead look alive.
const EVICTIONS: usize = 1 << Tenant::SEAT_BITS;
/// The longest that a dead process's exit can keep what it held from being reused.
const LONGEST_EXIT: Duration = Duration::from_secs(5);
/// How long a newcomer waits for an idle importer to make room. Those look once a second.
const ROOM_PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(5);

#[repr(C)]
pub(crate) struct SeatRecord {
    /// Odd while the seat is taken or its dead tenant's holds remain. Changed only under one of its locks.
    tenancy: AtomicU32,
    /// Never evidence of life; see [`still_exiting`].
    pid: AtomicU32,
    pid_namespace: AtomicU64,
    /// Not 0 if the tenant leaves when it holds nothing and a newcomer needs the seat.
    gives_way: AtomicU32,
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
        let byte = self.seat() as u64;
        let locked = || byte_lock::find(ledger.file(), byte..byte + 1).map(|found| found.is_some());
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

/// Takes a peer's seat, and gives the open file that has its lock. If none is free, it waits out `afterlife`
/// and takes a dead peer's, or asks the idle to leave.
fn take_any(ledger: &Ledger, afterlife: Duration) -> Result<(Tenant, Fd)> {
    let (mut death_watch, began) = (DeathWatch::new(afterlife), Instant::now());
    // A vacant seat stays locked for a moment after its tenant has left.
    let mut patience = 4;
    let (mut has_idler, seats) = (None, &ledger.seats()[..MAX_PEERS]);
    loop {
        for (index, record) in seats.iter().enumerate() {
            if record.tenancy.load(SeqCst) % 2 == 0
                && let Some(taken) = take_vacant(ledger, index)?
            {
                if has_idler.is_some() {
                    ledger.want_seat(false);
                }
                return Ok(taken);
            }
        }
        let look = || {
            let busy = ledger.busy_seats();
            (0..MAX_PEERS).any(|index| seats[index].gives_way.load(SeqCst) != 0 && !busy.contains(index))
        };
        let awaits_idler = *has_idler.get_or_insert_with(look) && began.elapsed() < ROOM_PATIENCE;
        ledger.want_seat(awaits_idler);
        patience -= i32::from(!death_watch.evict_dead(ledger)? && !awaits_idler);
        if patience == 0 || began.elapsed() > LONGEST_EXIT + afterlife {
            return Err(Error::TooManyPeers);
        }
        thread::sleep(PAUSE);
    }
}

fn take_vacant(ledger: &Ledger, index: usize) -> Result<Option<(Tenant, Fd)>> {
    let Some(lock) = lock(ledger, index)? else { return Ok(None) };
    fail_point("seat.locked");
    let record = &ledger.seats()[index];
    let vacant = record.tenancy.load(SeqCst);
    if vacant % 2 == 1 {
        return Ok(None);
    }
    record.sign();
    record.gives_way.store(0, SeqCst);
    record.tenancy.store(vacant + 1, SeqCst);
    fail_point("seat.taken");
    Ok(Some((Tenant::new(index, vacant + 1), lock)))
}

impl Seat {
    /// Takes a peer's seat. `afterlife` is as for [`DeathWatch::new`].
    pub fn take(ledger: Arc<Ledger>, afterlife: Duration) -> Result<Self> {
        let taken = take_any(&ledger, afterlife)?;
        Self::pin(ledger, taken)
    }

    /// Takes the owner's seat, which holds nothing and only shows that the owner lives.
    pub fn take_as_owner(ledger: Arc<Ledger>) -> Result<Self> {
        let taken = take_vacant(&ledger, MAX_PEERS)?.ok_or(Error::Malformed("an unused ledger"))?;
        Self::pin(ledger, taken)
    }

    /// Keeps the lock by a mapping, which costs no descriptor and which no spawned child has.
    fn pin(ledger: Arc<Ledger>, (tenant, lock): (Tenant, Fd)) -> Result<Self> {
        let _lock = Mapping::shared(&lock, 1).to("pin a seat in a ledger")?;
        Ok(Self { ledger, tenant, _lock })
    }

    /// Promises to leave within a second or two when it holds nothing and [`Ledger::is_seat_wanted`].
    pub fn give_way_when_idle(&self) {
        self.ledger.seats()[self.tenant.seat()].gives_way.store(1, SeqCst);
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
        vacate(&self.ledger.seats()[self.tenant.seat()]);
        fail_point("seat.vacated");
    }
}

/// A seat whose lock is a descriptor. Its holds last until every process that was given that has closed it.
#[derive(Debug)]
pub struct PortableSeat {
    /// It has the lock, and so never sees it: the seat's own life cannot be asked through this ledger.
    ledger: Ledger,
    number: usize,
}

impl PortableSeat {
    /// Takes a peer's seat. `afterlife` is as for [`DeathWatch::new`].
    pub fn take(ledger: &Ledger, afterlife: Duration) -> Result<Self> {
        let (tenant, lock) = take_any(ledger, afterlife)?;
        Ok(Self { ledger: Ledger::open(lock)?, number: tenant.seat() })
    }

    /// Takes over a seat that another process took, by its descriptor and [`Self::number`].
    pub fn inherit(descriptor: Fd, number: usize) -> Result<Self> {
        let ledger = Ledger::open(descriptor)?;
        ledger.seats()[number].sign();
        Ok(Self { ledger, number })
    }

    /// What keeps it taken.
    pub fn descriptor(&self) -> &Fd {
        self.ledger.file()
    }

    /// Its place in the ledger.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Holds an allocation that the caller holds in another way. This seat must not hold the slot already.
    pub fn hold(&self, slot: u32, generation: u64) -> Result<()> {
        self.ledger.hold(slot, generation, self.number)
    }

    /// Undoes [`Self::hold`].
    pub fn release(&self, slot: u32) {
        self.ledger.release(slot, self.number);
    }

    /// Frees a seat that holds nothing. One that is only dropped is evicted as a dead peer's is.
    pub fn leave(self) {
        vacate(&self.ledger.seats()[self.number]);
    }
}

fn vacate(record: &SeatRecord) {
    record.tenancy.store((record.tenancy.load(SeqCst) | 1).wrapping_add(1), SeqCst);
}

/// Notices deaths in one ledger, and waits until each dead process's device has stopped writing.
#[derive(Debug)]
pub struct DeathWatch {
    afterlife: Duration,
    first_seen_dead: Vec<(Tenant, Instant)>,
}

impl DeathWatch {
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

/// Locks a byte through an open file of its own. `None` if it is locked.
fn lock(ledger: &Ledger, index: usize) -> Result<Option<Fd>> {
    let own = Fd::reopen(ledger.file()).to("reopen a ledger through /proc, which must be mounted")?;
    Ok(byte_lock::take_alone(&own, index as u64).to("lock a seat in a ledger")?.then_some(own))
}

/// Whether a dead tenant's process is visibly still being torn down, which includes its device's
/// context. This only ever lengthens the wait, so a pid that names another process does no harm.
fn still_exiting(record: &SeatRecord) -> bool {
    record.pid_namespace.load(SeqCst) == Who::me().namespace
        && Status::of(record.pid.load(SeqCst)) == Status::Exiting
}
