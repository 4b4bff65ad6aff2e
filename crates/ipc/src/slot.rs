//! The protocol by which peers hold one exported allocation.
//!
//! A peer sets its bit and then reads the state; the owner writes the state and then reads the bits.
//! All of it is `SeqCst`, so at least one side sees the other. No step waits for another process,
//! and a process may die between any two.

use hipshare_os::{fail_point, sabotaged};

use crate::MAX_PEERS;
use crate::atomic::AtomicU64;
use crate::atomic::Ordering::SeqCst;

/// The owner has let go. The allocation lasts while a peer holds it, and more peers may join.
const CLOSING: u64 = 1;
/// A peer joined while the slot was closing. Only the owner clears this, before it reads the bits.
const JOINED: u64 = 2;
const FLAG_BITS: u32 = 2;
/// Generation 0 is never issued.
const VACANT: u64 = 0;
/// How often a joining peer looks again when holders keep changing under it.
const JOIN_ATTEMPTS: usize = 64;

/// One cache line of a ledger.
#[repr(C, align(64))]
pub(crate) struct Slot {
    /// The generation, above the two flags.
    state: AtomicU64,
    /// Counts joins, so that a peer can tell "no holder" from "a hold moved while I looked".
    joins: AtomicU64,
    holders: [AtomicU64; MAX_PEERS / 64],
}

impl Slot {
    /// Owner: opens the slot to holders of `generation`, or opens it again.
    #[inline]
    pub(crate) fn open(&self, generation: u64) {
        self.state.store(generation << FLAG_BITS, SeqCst);
    }

    /// Owner: lets go. True if no peer holds the allocation, or ever can again. Otherwise the last
    /// holder's [`Self::release`] asks for another call.
    #[inline]
    pub(crate) fn close(&self, generation: u64) -> bool {
        let closing = generation << FLAG_BITS | CLOSING;
        self.state.store(closing, SeqCst);
        fail_point("slot.marked_closing");
        if self.holders.iter().any(|word| word.load(SeqCst) != 0) && !sabotaged("ignore-holders") {
            return false;
        }
        fail_point("slot.found_no_holder");
        self.state.compare_exchange(closing, VACANT, SeqCst, SeqCst).is_ok()
    }

    /// Peer: tries to hold `generation`. The peer must not hold this slot already, and must call
    /// [`Self::release`] if this fails.
    #[inline]
    pub(crate) fn hold(&self, generation: u64, seat: usize) -> bool {
        self.holders[seat / 64].fetch_or(1 << (seat % 64), SeqCst);
        fail_point("slot.bit_set");
        self.state.load(SeqCst) == generation << FLAG_BITS || self.join(generation, seat)
    }

    /// Joins a closing slot, provided that another peer still holds it.
    #[cold]
    fn join(&self, generation: u64, seat: usize) -> bool {
        for _ in 0..JOIN_ATTEMPTS {
            let joins = self.joins.load(SeqCst);
            let state = self.state.load(SeqCst);
            if state >> FLAG_BITS != generation {
                return false;
            }
            if state & CLOSING == 0 {
                return true;
            }
            if self.has_holder_besides(seat) && !sabotaged("refuse-joins") {
                fail_point("slot.joining");
                if self.state.compare_exchange(state, state | JOINED, SeqCst, SeqCst).is_ok() {
                    self.joins.fetch_add(1, SeqCst);
                    return true;
                }
            } else if self.joins.load(SeqCst) == joins && self.state.load(SeqCst) == state {
                return false;
            }
        }
        false
    }

    pub(crate) fn holders(&self) -> [u64; MAX_PEERS / 64] {
        self.holders.each_ref().map(|word| word.load(SeqCst))
    }

    pub(crate) fn is_held(&self) -> bool {
        self.holders().iter().any(|&word| word != 0)
    }

    fn has_holder_besides(&self, seat: usize) -> bool {
        let own = |index| if index == seat / 64 { 1 << (seat % 64) } else { 0 };
        self.holders.iter().enumerate().any(|(index, word)| word.load(SeqCst) & !own(index) != 0)
    }

    /// Peer: lets go. True if the owner is waiting for that, and must be told.
    #[inline]
    pub(crate) fn release(&self, seat: usize) -> bool {
        self.holders[seat / 64].fetch_and(!(1 << (seat % 64)), SeqCst);
        fail_point("slot.bit_cleared");
        self.is_closing()
    }

    /// Lets go for a dead peer, without writing to slots that it did not hold. It may have died
    /// before it told the owner, so this is true for every closing slot.
    pub(crate) fn evict(&self, seat: usize) -> bool {
        if self.holders[seat / 64].load(SeqCst) & 1 << (seat % 64) == 0 {
            return self.is_closing();
        }
        self.release(seat)
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.state.load(SeqCst) & CLOSING != 0
    }
}
