//! An item that this process has taken.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::member::Member;
use super::table::Slot;
use crate::process::Local;
use crate::{ErrorKind, Message, Result};

/// A message from a [`Queue`](crate::Queue), which no other worker gets while this lives.
///
/// If it is dropped before [`Self::done`], or its process dies, the attempt has failed, and the item goes back.
#[must_use = "an item that is dropped goes back to its queue"]
pub struct Item {
    message: Message,
    number: u64,
    attempts: u32,
    claim: Local<Claim>,
}

/// A slot that this process has taken, and gives back when this is dropped.
pub(super) struct Claim {
    member: Arc<Member>,
    slot: Slot,
    /// Whether the program has had it.
    is_attempted: bool,
    is_done: AtomicBool,
}

impl Claim {
    /// Takes a slot and holds its message. `None` if another member was first.
    pub(super) fn open(member: &Arc<Member>, slot: Slot) -> Result<Option<(Self, Message)>> {
        let Some(slot) = member.table.take(slot, member.id) else { return Ok(None) };
        let mut claim = Self { member: member.clone(), slot, is_attempted: false, is_done: false.into() };
        // One that fails for a reason of its own, such as a hidden device, must not stay first in line for ever.
        let opened = member
            .open(slot)
            .inspect_err(|error| claim.is_attempted = error.kind() != ErrorKind::OutOfMemory);
        let Some(incoming) = opened? else {
            // No worker could ever have it, and it must not stand in the way of the rest.
            let number = member.table.number(slot.index);
            claim.finish();
            return Err(error!(
                Expired,
                "item {number} of the queue {:?} is lost: its memory has been freed", member.name
            ));
        };
        Ok(Some((claim, incoming.accept()?)))
    }

    fn finish(&self) {
        self.is_done.store(true, Relaxed);
        self.member.table.free(self.slot);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !*self.is_done.get_mut() {
            self.member.give_back(self.slot, self.is_attempted);
        }
    }
}

impl Item {
    pub(super) fn new(mut claim: Claim, message: Message) -> Self {
        claim.is_attempted = true;
        let (number, attempts) = (claim.member.table.number(claim.slot.index), claim.slot.state.attempts());
        Self { message, number, attempts, claim: Local::new(claim) }
    }

    /// What was put. Its tensors are complete and mapped read-only, and stay valid for as long as they are kept.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// What [`Queue::put`](crate::Queue::put) returned for it.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// How many times a worker has taken it, counting this one.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Takes it out of the queue for good. It fails only in a forked child.
    pub fn done(self) -> Result<()> {
        self.claim.get("item").map(Claim::finish)
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Item {{ {}, attempt {}, {:?} }}", self.number, self.attempts, self.message)
    }
}
