//! An event that processes share: a beacon in host memory, which streams write and wait on.
//!
//! The beacon is an allocation in its creator's heap of events, so it is exported, held and reclaimed
//! like any other memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_backend::Address;
use hipshare_ipc::{Beacon, Outcome, Record, Token, TokenKind, Who};
use hipshare_os::sync::Mutex;

use crate::memory::{Claim, Role};
use crate::report::{Wait, WaitKind};
use crate::share::Membership;
use crate::stream::Submitted;
use crate::{Code, Error, Map, Result, Runtime, Stream, ensure, error};

/// How long a host wait looks without sleeping.
const SPIN: Duration = Duration::from_micros(50);
const CHECKED_NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(20);

pub(super) struct SharedEvent {
    runtime: &'static Runtime,
    address: Address,
    device_address: Address,
    claim: Claim,
    membership: Arc<Membership>,
    /// What each stream has done with it, by the stream's index.
    uses: Mutex<Map<u32, Use>>,
}

#[derive(Clone, Copy, Default)]
struct Use {
    /// The ticket of the stream's last write of, or wait on, a counter.
    ticket: u64,
    record: Option<Record>,
}

#[cold]
pub(super) fn recorder_died() -> Error {
    error!(
        LaunchFailure,
        "a process died before the work that it had recorded in an interprocess event was done; what that work \
         was to write is incomplete"
    )
}

impl SharedEvent {
    pub(super) fn create(runtime: &'static Runtime, device: usize) -> Result<Arc<Self>> {
        let address = runtime
            .allocate(size_of::<Beacon>(), None, |memory| Ok(memory.heap_for(device, Role::Events)))?;
        let event = Self::new(runtime, address, Claim::Owned)?;
        event.beacon().reset();
        Ok(event)
    }

    pub(super) fn open(runtime: &'static Runtime, device: usize, handle: &[u8; 64]) -> Result<Arc<Self>> {
        let token = Token::decode(handle, TokenKind::Event)?;
        ensure!(token.size == size_of::<Beacon>(), InvalidValue, "this IPC event handle is damaged");
        let opened = runtime.open(device, &token, TokenKind::Event, false);
        Self::new(
            runtime,
            opened.map_err(|error| error.recode(Code::InvalidHandle, Code::InvalidValue))?,
            Claim::Opened,
        )
    }

    /// Takes over a claim on a beacon.
    fn new(runtime: &'static Runtime, address: Address, claim: Claim) -> Result<Arc<Self>> {
        let (membership, device_address) = runtime
            .membership(address)
            .inspect_err(|_| drop(runtime.memory().release(address, claim, None)))?;
        Ok(Arc::new(Self { runtime, address, device_address, claim, membership, uses: Mutex::default() }))
    }

    pub(super) fn export(&self) -> Result<[u8; 64]> {
        self.runtime.export(self.address, TokenKind::Event)
    }

    fn beacon(&self) -> &Beacon {
        // SAFETY: our claim keeps this aligned range mapped, and any bytes are a valid beacon.
        unsafe { &*(self.address as *const Beacon) }
    }

    fn counter(&self, record: Record) -> Address {
        self.device_address + self.beacon().counter_offset(record)
    }

    /// Queues a record.
    pub(super) fn record(&self, stream: &'static Stream) -> Result<Submitted> {
        let (beacon, recorder) = (self.beacon(), self.membership.seat.tenant());
        let mut uses = self.uses.lock();
        let used = uses.entry(stream.index).or_default();
        let record = beacon.claim(recorder, used.record).or_else(|_| {
            // Dead recorders may be what fills the lanes.
            beacon.last_claims().for_each(|record| _ = self.examine(record));
            beacon.claim(recorder, None)
        })?;
        // SAFETY: the counter is in registered memory, which `drop` keeps until the stream is past it.
        let write = self
            .runtime
            .enqueue(stream, |queue| unsafe { queue.write_counter(self.counter(record), record.value) });
        let write = write.inspect_err(|_| beacon.abandon(recorder, record))?;
        *used = Use { ticket: write.ticket, record: Some(record) };
        beacon.publish(record);
        Ok(write)
    }

    /// Holds `stream` back until the latest record has landed, or its recorder has died.
    pub(super) fn hold_back(self: &Arc<Self>, stream: &'static Stream) -> Result<()> {
        let Some(record) = self.beacon().latest() else { return Ok(()) };
        if self.beacon().outcome(record) == Outcome::Done {
            return Ok(());
        }
        self.runtime.watch_wait(self, record, stream, || {
            // SAFETY: as in `record`.
            let wait = self
                .runtime
                .enqueue(stream, |queue| unsafe { queue.wait_counter(self.counter(record), record.value) })?;
            let mut uses = self.uses.lock();
            let used = uses.entry(stream.index).or_default();
            used.ticket = used.ticket.max(wait.ticket);
            Ok(())
        })
    }

    /// What has become of a record. One whose recorder is dead is failed here, which frees its waiters.
    /// This makes no call to the device, and takes no lock that is held across one.
    pub(super) fn examine(&self, record: Record) -> Outcome {
        let Membership { seat, mourner } = &*self.membership;
        if let Outcome::Pending(recorder) = self.beacon().outcome(record)
            && recorder != seat.tenant()
            && mourner.lock().is_at_rest(seat.ledger(), recorder)
        {
            self.beacon().fail(record, recorder);
        }
        self.beacon().outcome(record)
    }

    /// The process whose stream has yet to get to a record.
    pub(super) fn recorder(&self, record: Record) -> Option<Who> {
        let Outcome::Pending(recorder) = self.beacon().outcome(record) else { return None };
        Some(recorder.who(self.membership.seat.ledger()))
    }

    pub(super) fn latest_recorder(&self) -> Option<Who> {
        self.recorder(self.beacon().latest()?)
    }

    pub(super) fn query(&self) -> Result<bool> {
        let Some(record) = self.beacon().latest() else { return Ok(true) };
        if self.runtime.settings.checked {
            // The recorder holds its work back until it sees somebody asleep on the counter.
            self.beacon().nap(record, CHECKED_NAP);
        }
        is_done(self.examine(record))
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        let Some(record) = self.beacon().latest() else { return Ok(()) };
        let (began, mut notice) = (Instant::now(), None);
        while !is_done(self.beacon().outcome(record))? {
            let waited = began.elapsed();
            if waited < SPIN {
                std::thread::yield_now();
            } else if !is_done(self.examine(record))? {
                notice.get_or_insert_with(|| {
                    let on = Vec::from_iter(self.recorder(record));
                    self.runtime.post_wait(Wait { kind: WaitKind::Event, on, ..Wait::default() }, began)
                });
                // A GPU's write wakes nobody, so the naps stay short beside the wait so far.
                self.beacon().nap(record, (waited / 8).min(LONGEST_NAP));
            }
        }
        Ok(())
    }
}

fn is_done(outcome: Outcome) -> Result<bool> {
    if outcome == Outcome::Failed { Err(recorder_died()) } else { Ok(outcome == Outcome::Done) }
}

impl Drop for SharedEvent {
    fn drop(&mut self) {
        let mut memory = self.runtime.memory();
        for (&stream, used) in self.uses.get_mut().iter() {
            if used.ticket > self.runtime.streams.at(stream).done() {
                memory.pin_until(self.address, stream, used.ticket);
            }
        }
        let _ = memory.release(self.address, self.claim, None);
    }
}
