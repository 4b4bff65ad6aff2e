//! The frames that a subscriber may still come for, kept so that they outlive their sender.
//!
//! The descriptor of each frame's pool is parked in a mailbox that every subscriber has. For a frame that the
//! sender had itself received, so is an [`Escrow`].

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hipshare_ipc::{HeapId, Kind, Mailbox, Token, link};
use hipshare_os::{Fd, fail_point, sabotaged};

use crate::escrow::Escrow;
use crate::retained::Retained;
use crate::{Buffer, Pool, Result};

/// One message carries 253 descriptors, and another process's pool takes two.
const MOST_POOLS: usize = 250;

pub(super) struct Backlog {
    mailbox: Mailbox,
    /// Oldest first.
    frames: VecDeque<Kept>,
    pools: Vec<Parked>,
}

struct Kept {
    retained: Retained,
    pool: Pool,
    token: Token,
}

struct Parked {
    pool: Pool,
    heap: HeapId,
    escrow: Option<Escrow>,
    /// The blocks that its parked descriptor is known to reach.
    blocks: BTreeSet<(u32, [u8; 16])>,
    frames: usize,
    /// When a round first saw it with no frame.
    idle_since: Option<Instant>,
}

impl Backlog {
    pub(super) fn new() -> Result<Self> {
        let mut backlog = Self { mailbox: Mailbox::new()?, frames: VecDeque::new(), pools: Vec::new() };
        backlog.park().map(|()| backlog)
    }

    /// What subscribers give to [`pools_in`].
    pub(super) fn descriptor(&self) -> &Arc<Fd> {
        self.mailbox.descriptor()
    }

    pub(super) fn len(&self) -> usize {
        self.frames.len()
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = usize> {
        self.frames.iter().map(|kept| kept.retained.size)
    }

    /// Whether a later round has anything to let go of.
    pub(super) fn has_pools(&self) -> bool {
        !self.pools.is_empty()
    }

    fn park(&mut self) -> Result<()> {
        let heaps: Vec<_> = self.pools.iter().map(|parked| parked.heap).collect();
        let pools = self.pools.iter().map(|parked| parked.pool.descriptor()).collect::<Result<Vec<_>>>()?;
        for (parked, descriptor) in self.pools.iter_mut().zip(&pools) {
            // An abandoned pool's reaches only the blocks in which something is held now.
            if link::has_hung_up(descriptor) {
                let frames = self.frames.iter().filter(|kept| kept.pool.is(&parked.pool));
                parked.blocks = frames.map(|kept| (kept.token.block, kept.token.key)).collect();
            }
        }
        let escrows =
            self.pools.iter().filter_map(|parked| Some(parked.escrow.as_ref()?.descriptor().as_fd()));
        let descriptors: Vec<_> = pools.iter().map(AsFd::as_fd).chain(escrows).collect();
        Ok(self.mailbox.park_message(Kind::Backlog.encode(&heaps), &descriptors)?)
    }

    /// Whether [`Self::push`] needs an escrow for a frame from this pool.
    pub(super) fn lacks_escrow(&self, pool: &Pool) -> bool {
        let is_new = || !self.pools.iter().any(|parked| parked.pool.is(pool));
        pool.is_imported() && is_new() && !sabotaged("forward-without-escrow")
    }

    /// Adds the newest frame. On failure nothing is added.
    pub(super) fn push(&mut self, buffer: &Buffer, token: &Token, escrow: Option<Escrow>) -> Result<()> {
        let pool = buffer.pool()?;
        let place = match self.pools.iter().position(|parked| parked.pool.is(&pool)) {
            Some(place) => place,
            None => self.add_pool(&pool, token.heap, escrow)?,
        };
        if !self.pools[place].blocks.contains(&(token.block, token.key)) {
            self.park()?;
            let blocks = &mut self.pools[place].blocks;
            blocks.retain(|&(index, _)| index != token.block);
            blocks.insert((token.block, token.key));
        }
        let parked = &mut self.pools[place];
        parked.escrow.iter_mut().try_for_each(|escrow| escrow.hold(token))?;
        fail_point("backlog.kept");
        (parked.frames, parked.idle_since) = (parked.frames + 1, None);
        self.frames.push_back(Kept { retained: Retained::new(buffer.clone()), pool, token: *token });
        Ok(())
    }

    #[cold]
    fn add_pool(&mut self, pool: &Pool, heap: HeapId, escrow: Option<Escrow>) -> Result<usize> {
        let has_room = |pools: &[Parked]| {
            let escrows = pools.iter().map(|parked| &parked.escrow).chain([&escrow]).flatten();
            pools.len() + escrows.count() < MOST_POOLS
        };
        if !has_room(&self.pools) {
            self.forget_idle_pools(Duration::ZERO);
        }
        ensure!(
            has_room(&self.pools),
            OutOfMemory,
            "the frames that wait in a channel can be from {MOST_POOLS} pools, of which another process's counts \
             twice; take them from fewer"
        );
        let parked =
            Parked { pool: pool.clone(), heap, escrow, blocks: BTreeSet::new(), frames: 0, idle_since: None };
        self.pools.push(parked);
        Ok(self.pools.len() - 1)
    }

    /// Takes out all but the newest frames. The caller drops them once it has released its lock.
    pub(super) fn keep_newest(&mut self, count: usize) -> Vec<Retained> {
        let taken = self.frames.drain(..self.frames.len().saturating_sub(count));
        let release = |Kept { retained, pool, token }| {
            if let Some(parked) = self.pools.iter_mut().find(|parked| parked.pool.is(&pool)) {
                parked.frames -= 1;
                parked.escrow.iter_mut().for_each(|escrow| escrow.release(token.slot));
            }
            retained
        };
        taken.map(release).collect()
    }

    /// Takes out the pools that have had no frame for this long.
    pub(super) fn forget_idle_pools(&mut self, patience: Duration) -> Vec<Pool> {
        let is_idle = |parked: &mut Parked| {
            parked.frames == 0 && parked.idle_since.get_or_insert_with(Instant::now).elapsed() >= patience
        };
        let idle: Vec<_> = self.pools.extract_if(.., is_idle).collect();
        if !idle.is_empty() {
            // If this fails they stay parked until the next change, which only keeps their memory for longer.
            let _ = self.park();
        }
        let close = |Parked { pool, escrow, .. }| {
            if let Some(escrow) = escrow {
                escrow.close();
            }
            pool
        };
        idle.into_iter().map(close).collect()
    }
}

/// Subscriber: the descriptors of a heap that are parked in a backlog's mailbox.
pub(super) fn pools_in(mailbox: &Fd, heap: HeapId) -> Result<Vec<Fd>> {
    let (message, descriptors) = hipshare_ipc::peek_message(mailbox, Kind::Backlog, MOST_POOLS)?;
    let heaps: Vec<HeapId> = Kind::Backlog.decode(&message)?;
    Ok(heaps.into_iter().zip(descriptors).filter(|(listed, _)| *listed == heap).map(|(_, it)| it).collect())
}
