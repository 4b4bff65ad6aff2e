//! Holds that outlive this process.
//!
//! What a process allocated stays importable after its death. What it only received does not, since its
//! owner evicts it. An escrow is a seat of its own for such memory, which lasts while anyone has its descriptor.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use hipshare_ipc::{PortableSeat, Token};
use hipshare_os::Fd;

use crate::process::runtime;
use crate::{Pool, Result};

pub(crate) struct Escrow {
    seat: PortableSeat,
    /// How often each slot is held.
    counts: HashMap<u32, usize>,
}

impl Escrow {
    /// One for a pool that has had an export.
    pub(crate) fn open(pool: &Pool) -> Result<Self> {
        let seat = PortableSeat::take(&*pool.ledger()?, runtime()?.backend().afterlife())?;
        Ok(Self { seat, counts: HashMap::new() })
    }

    /// The same in a forked child, which has kept a copy of [`Self::descriptor`].
    pub(crate) fn inherit(self, descriptor: Fd) -> Result<Self> {
        Ok(Self { seat: PortableSeat::inherit(descriptor, self.seat.number())?, counts: self.counts })
    }

    pub(crate) fn descriptor(&self) -> &Fd {
        self.seat.descriptor()
    }

    /// Holds what this process has a buffer of.
    pub(crate) fn hold(&mut self, token: &Token) -> Result<()> {
        match self.counts.entry(token.slot) {
            Entry::Occupied(count) => *count.into_mut() += 1,
            Entry::Vacant(count) => {
                self.seat.hold(token.slot, token.generation)?;
                count.insert(1);
            }
        }
        Ok(())
    }

    /// Undoes one [`Self::hold`].
    pub(crate) fn release(&mut self, slot: u32) {
        if let Entry::Occupied(mut count) = self.counts.entry(slot) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.seat.release(slot);
            }
        }
    }

    /// Frees the seat of one that holds nothing.
    pub(crate) fn close(self) {
        if self.counts.is_empty() {
            self.seat.leave();
        }
    }
}
