//! What a point in a queue comes after.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// When a piece of work ended.
pub(super) type Ending = Arc<OnceLock<u64>>;

/// A point in a queue, and all the unfinished work that comes before it.
#[derive(Clone, Default)]
pub(super) struct Point {
    pub lane: usize,
    /// How many pieces of work the queue had by then.
    pub ticket: u64,
    past: Arc<Past>,
}

#[derive(Clone, Default)]
struct Past {
    /// For other lanes, the last piece that comes first.
    waits: BTreeMap<usize, (u64, Ending)>,
    /// For each lane, the last piece that waits for something unseen: a peer, a word or host code.
    gates: BTreeMap<usize, (u64, Ending)>,
}

fn merge<'a>(
    into: &mut BTreeMap<usize, (u64, Ending)>,
    from: impl Iterator<Item = (&'a usize, &'a (u64, Ending))>,
) {
    for (&lane, entry) in from {
        if into.get(&lane).is_none_or(|known| known.0 < entry.0) {
            into.insert(lane, entry.clone());
        }
    }
    into.retain(|_, (_, ending)| ending.get().is_none());
}

impl Point {
    pub fn start_of(lane: usize) -> Self {
        Self { lane, ..Self::default() }
    }

    /// Puts it after `other`, whose last piece of work has `ending`.
    pub fn follow(&mut self, other: &Self, ending: &Ending) {
        let (own, past) = (self.lane, Arc::make_mut(&mut self.past));
        let last = (other.ticket, ending.clone());
        let waits = other.past.waits.iter().chain([(&other.lane, &last)]);
        merge(&mut past.waits, waits.filter(|(lane, _)| **lane != own));
        merge(&mut past.gates, other.past.gates.iter());
    }

    /// Says that the piece of work at this point is a gate.
    pub fn add_gate(&mut self, ending: &Ending) {
        merge(
            &mut Arc::make_mut(&mut self.past).gates,
            [(&self.lane, &(self.ticket, ending.clone()))].into_iter(),
        );
    }

    pub fn is_after(&self, other: &Self) -> bool {
        let reached = if self.lane == other.lane {
            Some(self.ticket)
        } else {
            self.past.waits.get(&other.lane).map(|it| it.0)
        };
        reached.is_some_and(|ticket| ticket >= other.ticket)
    }

    /// The other lanes' work that comes first and has not ended, as lanes and tickets.
    pub fn awaited(&self) -> impl Iterator<Item = (usize, u64)> {
        self.past
            .waits
            .iter()
            .filter(|(_, (_, ending))| ending.get().is_none())
            .map(|(&lane, it)| (lane, it.0))
    }

    /// When the last gate before it opened, which is 0 if there is none; `None` while one is shut.
    pub fn let_go(&self) -> Option<u64> {
        self.past.gates.values().try_fold(0, |latest, (_, ending)| Some(latest.max(*ending.get()?)))
    }
}
