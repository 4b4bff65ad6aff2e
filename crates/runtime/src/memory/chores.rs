//! What the reclaimer does for memory.
//!
//! It maps pools' new blocks, unmaps those that their owners have released, drops holds when streams get to
//! their frees, and takes back what dead peers held.

use std::mem::take;
use std::sync::Arc;

use hipshare_ipc::{Ledger, TokenKind};
use hipshare_os::Fd;
use slotmap::{Key, KeyData};

use super::share::{Remote, RemoteKey};
use super::{Heap, HeapKey, Locked, MappedBlock, Memory, Role};
use crate::Result;

/// How many things may wait for a quiet moment to be dropped.
const MAX_DROPPED_LATER: usize = 16;

/// The milliseconds until the next round.
#[derive(Clone, Copy)]
pub(crate) enum Interval {
    /// A mapping that nothing uses is waiting to expire.
    Slow = 1000,
    /// Memory is waiting for a peer's release or death.
    Steady = 100,
    /// A hold is waiting for a stream, and a peer may be waiting for that.
    Quick = 10,
}

/// What has been left to the reclaimer.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// Mappings that nothing uses, to be dropped as soon as it wakes.
    to_unmap: Vec<Box<dyn Send>>,
    /// What may block when it is dropped.
    to_drop: Vec<Box<dyn Send>>,
}

impl Locked {
    /// Asks for a round within this time.
    #[inline]
    pub(crate) fn rouse_reclaimer(&mut self, interval: Interval) {
        if self.memory.round.ask(interval as u64) {
            self.after_unlock(|memory| memory.reclaimer.wake(&memory.round));
        }
    }

    /// Leaves mappings to the reclaimer, if these are the last references once the lock is released and
    /// what has been discarded is gone. Unmapping interrupts every core that the process has run on.
    pub(crate) fn unmap_soon(&mut self, mappings: Vec<Arc<MappedBlock>>, ledger: Arc<Ledger>) {
        self.after_unlock(move |memory| {
            let mappings = Box::new((mappings, Arc::into_inner(ledger).map(Ledger::into_mapping)));
            memory.lock().leftovers.to_unmap.push(mappings);
            if memory.unmapping.ask(0) {
                memory.reclaimer.wake(&memory.unmapping);
            }
        });
    }

    /// Discards the mappings that were left to the reclaimer. True if there were any.
    pub(crate) fn unmap_now(&mut self) -> bool {
        let mappings = take(&mut self.leftovers.to_unmap);
        let any = !mappings.is_empty();
        mappings.into_iter().for_each(|mapping| self.discard(mapping));
        any
    }
}

impl Memory {
    pub(super) fn add_chores(&'static self) {
        self.reclaimer.set_listener(|key, hung_up| self.hear(KeyData::from_ffi(key).into(), hung_up));
        self.reclaimer.add(&self.unmapping, || _ = self.lock().unmap_now());
        self.reclaimer.add(&self.round, || self.make_round());
    }

    /// Has the reclaimer listen to the owner of a remote heap.
    pub(super) fn watch_remote(&'static self, remote: RemoteKey, socket: &Fd) -> Result<()> {
        self.reclaimer.watch(socket, remote.data().as_ffi())
    }

    /// Has the reclaimer drop something whose driver calls wait for blocked streams, at a quiet moment.
    pub(crate) fn drop_later(&'static self, thing: impl Send + 'static) {
        let mut tables = self.lock();
        tables.leftovers.to_drop.push(Box::new(thing));
        tables.rouse_reclaimer(Interval::Steady);
    }

    /// Acts on news from the owner of a remote heap. A pool stays importable after its owner's death.
    fn hear(&'static self, key: RemoteKey, hung_up: bool) {
        let mut tables = self.lock();
        let Some(&Remote { kind, is_cache, .. }) = tables.remotes.get(key) else { return };
        if hung_up && kind != TokenKind::Pool {
            return tables.close_remote(key);
        }
        tables.prune(key);
        let wanted = tables.remotes.get_mut(key).filter(|_| !hung_up).and_then(Remote::pool_of_interest);
        drop(tables);
        if let Some(pool) = wanted {
            self.map_ahead(pool);
        }
        if hung_up && is_cache {
            let _growth = self.growth.lock();
            // Without descriptors to spare, the whole pool stays until its last hold has gone.
            let _ = self.leave_mailbox(key);
        }
    }

    fn make_round(&'static self) {
        let heaps: Vec<(HeapKey, bool, usize)> = {
            let tables = self.lock();
            let listed = tables.unsettled.iter().filter_map(|&key| Some((key, tables.heaps.get(key)?)));
            listed.map(|(key, heap)| (key, heap.role != Role::Pool, heap.awaited_from_peers())).collect()
        };
        self.poll_streams(|key| heaps.iter().any(|&(listed, sheds, _)| listed == key && sheds));
        self.evict_dead_peers();
        let is_quiet =
            || self.streams.active().all(|stream| stream.may_be_asked() && stream.is_idle().unwrap_or(true));
        let waiting = self.lock().leftovers.to_drop.len();
        if waiting > MAX_DROPPED_LATER || waiting > 0 && is_quiet() {
            let things = take(&mut self.lock().leftovers.to_drop);
            drop(things);
        }

        let mut tables = self.lock();
        tables.collect();
        // A pool sheds when the program synchronises, and also when peers let go behind its back.
        let returned = |key, now| heaps.iter().any(|&(listed, _, before)| listed == key && now < before);
        tables.shed(|key, heap| heap.role != Role::Pool || returned(key, heap.awaited_from_peers()));
        let owing: Vec<_> =
            tables.heaps.iter().filter(|(_, heap)| heap.owes_notice()).map(|(key, _)| key).collect();
        for key in owing {
            tables.after_unlock(move |memory| memory.give_notice(key));
        }
        let lingering = tables.expire_remotes();
        let is_under_way = |heap: &Heap| {
            heap.awaited_from_peers() > 0 || heap.role != Role::Pool && heap.waiting_lists().next().is_some()
        };
        if !tables.pinned.is_empty() {
            tables.rouse_reclaimer(Interval::Quick);
        } else if tables.heaps.values().any(is_under_way) || !tables.leftovers.to_drop.is_empty() {
            tables.rouse_reclaimer(Interval::Steady);
        } else if lingering {
            tables.rouse_reclaimer(Interval::Slow);
        }
    }
}
