//! One exported allocation, its owner and its peers, with the slot and the dirty set joined as a ledger does.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use crate::atomic::{AtomicU64, die_after, spawn, zeroed};
use crate::check;
use crate::dirty::DirtySet;
use crate::slot::Slot;

type Dirty = DirtySet<1, 2>;

/// In `users`: the owner has taken the bytes back.
const REUSED: u64 = 1 << 63;
const GENERATION: u64 = 1;

#[repr(C)]
struct Allocation {
    slot: Slot,
    dirty: Dirty,
    /// The model's own record: a bit for each peer that believes that it holds the bytes.
    users: AtomicU64,
}

impl Allocation {
    fn exported() -> Rc<Self> {
        // SAFETY: it is all atomics.
        let allocation = unsafe { zeroed::<Self>() };
        allocation.slot.open(GENERATION);
        allocation
    }

    fn hold(&self, seat: usize) -> bool {
        let held = self.slot.hold(GENERATION, seat);
        if held {
            assert_eq!(self.users.fetch_or(1 << (seat % 61), SeqCst) & REUSED, 0, "reused while held");
        } else {
            self.release(seat);
        }
        held
    }

    fn release(&self, seat: usize) {
        self.users.fetch_and(!(1 << (seat % 61)), SeqCst);
        if self.slot.release(seat) {
            self.dirty.insert(0);
        }
    }

    fn visit(&self, seat: usize) {
        if self.hold(seat) {
            self.release(seat);
        }
    }

    fn close(&self) -> bool {
        let freed = self.slot.close(GENERATION);
        assert!(!freed || self.users.fetch_or(REUSED, SeqCst) == 0, "reused while held");
        freed
    }

    /// Closes again if a peer has asked for that.
    fn collect(&self) -> bool {
        take_all(&self.dirty) != 0 && self.close()
    }
}

fn take_all(dirty: &Dirty) -> u8 {
    let mut slots = 0;
    if !dirty.is_empty() {
        dirty.drain(|slot| slots |= 1 << slot);
    }
    slots
}

fn an_import_races_the_free() {
    let allocation = Allocation::exported();
    let peer = spawn(&allocation, |allocation| allocation.hold(0));
    let freed = allocation.close();
    assert!(!(peer.join().unwrap() && freed), "reused while held");
}
check!(an_import_races_the_free, needs_sequential_consistency: AcquireRelease => "reused while held");

fn a_release_races_the_free() {
    let allocation = Allocation::exported();
    assert!(allocation.hold(0));
    let peer = spawn(&allocation, |allocation| allocation.release(0));
    let freed = allocation.slot.close(GENERATION);
    peer.join().unwrap();
    assert!(freed || allocation.collect(), "leaked");
}
check!(a_release_races_the_free, needs_sequential_consistency: AcquireRelease => "leaked");

/// The owner reads the joiner's word of holders first, so it can miss both the joiner and the leaver.
fn a_join_races_the_last_release() {
    let allocation = Allocation::exported();
    assert!(allocation.hold(64));
    let joiner = spawn(&allocation, |allocation| allocation.hold(0));
    let leaver = spawn(&allocation, |allocation| allocation.release(64));
    let freed = allocation.close() || allocation.collect();
    leaver.join().unwrap();
    if joiner.join().unwrap() {
        allocation.release(0);
    }
    assert!(freed || allocation.collect(), "leaked");
}
check!(a_join_races_the_last_release, needs_the_joined_flag: BlindExchange => "reused while held");

/// Each may take the other for a holder.
fn two_latecomers_race_the_free() {
    let allocation = Allocation::exported();
    let peers = [0, 64].map(|seat| spawn(&allocation, move |allocation| allocation.visit(seat)));
    let freed = allocation.close();
    peers.into_iter().for_each(|peer| peer.join().unwrap());
    assert!(freed || allocation.collect(), "leaked");
}
check!(two_latecomers_race_the_free, needs_the_joined_flag: BlindExchange => "reused while held");

/// Somebody holds it at every moment, so every import must succeed.
fn an_import_races_a_hold_that_moves() {
    let allocation = Allocation::exported();
    assert!(allocation.hold(64) && allocation.slot.is_held() && !allocation.close());
    let mover = spawn(&allocation, |allocation| {
        assert!(allocation.hold(0), "refused while held");
        allocation.release(64);
    });
    let owner = spawn(&allocation, |allocation| assert!(!allocation.close()));
    assert!(allocation.hold(1), "refused while held");
    [mover, owner].into_iter().for_each(|thread| thread.join().unwrap());
}
check!(an_import_races_a_hold_that_moves, needs_the_count_of_joins: NoCounting => "refused while held");

/// The stale importer's bit may delay the slot's next allocation, but must not strand it.
fn a_stale_import_races_the_next_generation() {
    let allocation = Allocation::exported();
    assert!(allocation.close());
    let peer = spawn(&allocation, |allocation| allocation.visit(0));
    allocation.slot.open(GENERATION + 1);
    let freed = allocation.slot.close(GENERATION + 1);
    peer.join().unwrap();
    assert!(freed || take_all(&allocation.dirty) != 0 && allocation.slot.close(GENERATION + 1), "leaked");
}
check!(a_stale_import_races_the_next_generation, needs_sequential_consistency: AcquireRelease => "leaked");

thread_local!(static LIFETIME: Cell<usize> = const { Cell::new(0) });

fn a_peer_dies_and_is_evicted() {
    let allocation = Allocation::exported();
    let evictor = spawn(&allocation.clone().into(), |allocation: &Rc<Allocation>| {
        let peer = spawn(allocation, |allocation| {
            die_after(LIFETIME.get());
            allocation.visit(0);
        });
        peer.join().unwrap();
        allocation.users.fetch_and(REUSED, SeqCst);
        if allocation.slot.evict(0) {
            allocation.dirty.insert(0);
        }
    });
    let freed = allocation.close() || allocation.collect();
    evictor.join().unwrap();
    assert!(freed || allocation.collect(), "leaked");
}

/// The longest visit is a join that fails, in 13 steps.
#[test]
fn eviction_mends_a_death_at_any_step() {
    for steps in 0..=13 {
        LIFETIME.set(steps);
        crate::atomic::explore(crate::atomic::Weakening::None, a_peer_dies_and_is_evicted);
    }
}

#[test]
#[should_panic = "leaked"]
fn eviction_needs_sequential_consistency() {
    LIFETIME.set(1);
    crate::atomic::explore(crate::atomic::Weakening::AcquireRelease, a_peer_dies_and_is_evicted);
}

/// The slots share a leaf, a middle word, or only the top.
fn releases_race_the_drain() {
    // SAFETY: it is all atomics.
    let dirty = unsafe { zeroed::<Dirty>() };
    dirty.insert(0);
    let peers =
        [[1, 6], [2, 7]].map(|slots| spawn(&dirty, move |dirty| slots.map(|slot| dirty.insert(slot))));
    let early = take_all(&dirty);
    peers.into_iter().for_each(|peer| _ = peer.join().unwrap());
    assert_eq!(early | take_all(&dirty), 0b1100_0111, "a release was lost");
    assert!(dirty.is_empty());
}
check!(releases_race_the_drain, needs_an_atomic_swap: SplitSwap => "a release was lost");
