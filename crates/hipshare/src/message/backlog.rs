//! The messages that a receiver may still come for, kept so that they outlive their sender.
//!
//! The descriptor of each buffer's pool is parked in a mailbox that every receiver can get. For a buffer that
//! the sender had itself received, so is an [`Escrow`], and for a long message the [`Overflow`].

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hipshare_ipc::{HeapId, Kind, Mailbox, Token, link};
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_os::{Fd, fail_point, sabotaged};

use super::envelope::Envelope;
use super::overflow::{Extent, Overflow};
use super::{Outgoing, entry};
use crate::escrow::Escrow;
use crate::retained::Retained;
use crate::{Buffer, Pool, Result};

/// One message carries 253 descriptors, and another process's pool takes two.
const MOST_POOLS: usize = 250;
/// How long a pool stays parked with nothing in the backlog.
pub(crate) const POOL_LINGER: Duration = Duration::from_millis(300);

/// Messages by their keys, which rise.
pub(crate) struct Backlog<Key> {
    mailbox: Mailbox,
    messages: BTreeMap<Key, KeptMessage>,
    pools: Vec<Parked>,
    overflow: Option<Overflow>,
}

#[derive(Default)]
struct KeptMessage {
    buffers: Vec<Kept>,
    extent: Option<Extent>,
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
    buffers: usize,
    /// When a round first saw it with no buffer.
    idle_since: Option<Instant>,
}

/// Escrows for pools that a backlog has yet to park.
#[derive(Default)]
pub(crate) struct Escrows(Vec<(Pool, Escrow)>);

impl Escrows {
    /// Opens one for each of [`Backlog::lacking_escrows`]. It may have to wait for a seat.
    pub(crate) fn open(pools: Vec<Pool>) -> Result<Self> {
        let open = |pool| Escrow::open(&pool).map(|escrow| (pool, escrow));
        pools.into_iter().map(open).collect::<Result<_>>().map(Self)
    }

    fn take(&mut self, pool: &Pool) -> Option<Escrow> {
        self.0.extract_if(.., |(its, _)| its.is(pool)).next().map(|(_, escrow)| escrow)
    }
}

impl<Key: Ord + Copy> Backlog<Key> {
    pub(crate) fn new() -> Result<Self> {
        let mut backlog =
            Self { mailbox: Mailbox::new()?, messages: BTreeMap::new(), pools: Vec::new(), overflow: None };
        backlog.park().map(|()| backlog)
    }

    /// What receivers give to [`Incoming::open`](super::Incoming::open).
    pub(crate) fn descriptor(&self) -> &Arc<Fd> {
        self.mailbox.descriptor()
    }

    pub(crate) fn len(&self) -> usize {
        self.messages.len()
    }

    /// Oldest first.
    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        self.messages.keys().copied()
    }

    /// The bytes that each message keeps.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = usize> {
        self.messages.values().map(|KeptMessage { buffers, extent }| {
            buffers.iter().map(|kept| kept.retained.size).chain(extent.map(Extent::length)).sum()
        })
    }

    /// Whether a later round has anything to let go of.
    pub(crate) fn has_pools(&self) -> bool {
        !self.pools.is_empty()
    }

    fn park(&mut self) -> Result<()> {
        let heaps: Vec<_> = self.pools.iter().map(|parked| parked.heap).collect();
        let pools = self.pools.iter().map(|parked| parked.pool.descriptor()).collect::<Result<Vec<_>>>()?;
        for (parked, descriptor) in self.pools.iter_mut().zip(&pools) {
            // An abandoned pool's reaches only the blocks in which something is held now.
            if link::has_hung_up(descriptor) {
                let buffers = self
                    .messages
                    .values()
                    .flat_map(|message| &message.buffers)
                    .filter(|kept| kept.pool.is(&parked.pool));
                parked.blocks = buffers.map(|kept| (kept.token.block, kept.token.key)).collect();
            }
        }
        let escrows =
            self.pools.iter().filter_map(|parked| Some(parked.escrow.as_ref()?.descriptor().as_fd()));
        let overflow = self.overflow.iter().map(|overflow| overflow.file.as_fd());
        let descriptors: Vec<_> = overflow.chain(pools.iter().map(AsFd::as_fd)).chain(escrows).collect();
        Ok(self
            .mailbox
            .park_message(Kind::Backlog.encode(&(self.overflow.is_some(), heaps)), &descriptors)?)
    }

    /// The pools for which [`Self::push`] needs an escrow, beyond those that are `opened`.
    pub(crate) fn lacking_escrows(&self, message: &Outgoing, opened: &Escrows) -> Result<Vec<Pool>> {
        let mut lacking = Vec::new();
        for (buffer, _) in &message.buffers {
            let pool = buffer.pool()?;
            let parked = self.pools.iter().map(|parked| &parked.pool);
            let mut known = parked.chain(opened.0.iter().map(|(pool, _)| pool)).chain(&lacking);
            if pool.is_imported()
                && !known.any(|known| known.is(&pool))
                && !sabotaged("forward-without-escrow")
            {
                lacking.push(pool);
            }
        }
        Ok(lacking)
    }

    /// Adds the newest message, and gives the bytes for its entry. On failure nothing is added.
    pub(crate) fn push<'a>(
        &mut self,
        key: Key,
        message: &'a Outgoing,
        escrows: Escrows,
    ) -> Result<Cow<'a, [u8]>> {
        // The message has the buffers too, so none is freed under the caller's lock.
        self.keep_all(key, message, escrows).inspect_err(|_| drop(self.take_out([key])))
    }

    fn keep_all<'a>(
        &mut self,
        key: Key,
        message: &'a Outgoing,
        mut escrows: Escrows,
    ) -> Result<Cow<'a, [u8]>> {
        self.messages.entry(key).or_default();
        for (buffer, token) in &message.buffers {
            let kept = self.keep(buffer, token, message, &mut escrows)?;
            self.messages.entry(key).or_default().buffers.push(kept);
        }
        if message.bytes.len() <= entry::ROOM {
            return Ok(Cow::Borrowed(&message.bytes));
        }
        let extent = self.overflow()?.write(&message.bytes)?;
        self.messages.entry(key).or_default().extent = Some(extent);
        Ok(Kind::Message.encode(&Envelope::Overflowed(extent)).into())
    }

    fn overflow(&mut self) -> Result<&mut Overflow> {
        if self.overflow.is_none() {
            self.overflow = Some(Overflow::new()?);
            self.park().inspect_err(|_| self.overflow = None)?;
        }
        Ok(self.overflow.as_mut().expect("it has been made"))
    }

    fn keep(&mut self, buffer: &Buffer, token: &Token, of: &Outgoing, escrows: &mut Escrows) -> Result<Kept> {
        let pool = buffer.pool()?;
        let place = match self.pools.iter().position(|parked| parked.pool.is(&pool)) {
            Some(place) => place,
            None => self.add_pool(&pool, token.heap, escrows.take(&pool), of)?,
        };
        if !self.pools[place].blocks.contains(&(token.block, token.key)) {
            self.park()?;
            let blocks = &mut self.pools[place].blocks;
            blocks.retain(|&(index, _)| index != token.block);
            blocks.insert((token.block, token.key));
        }
        let parked = &mut self.pools[place];
        if let Some(escrow) = &mut parked.escrow {
            escrow.hold(token)?;
        }
        fail_point("backlog.kept");
        (parked.buffers, parked.idle_since) = (parked.buffers + 1, None);
        Ok(Kept { retained: Retained::new(buffer.clone()), pool, token: *token })
    }

    #[cold]
    fn add_pool(
        &mut self,
        pool: &Pool,
        heap: HeapId,
        escrow: Option<Escrow>,
        of: &Outgoing,
    ) -> Result<usize> {
        let has_room = |pools: &[Parked]| {
            let escrows = pools.iter().map(|parked| &parked.escrow).chain([&escrow]).flatten();
            pools.len() + escrows.count() < MOST_POOLS
        };
        if !has_room(&self.pools) {
            // The rest of the message counts on the escrows of those that are parked.
            let is_wanted = |heap| of.buffers.iter().any(|(_, token)| token.heap == heap);
            self.forget_pools(|parked| parked.buffers == 0 && !is_wanted(parked.heap));
        }
        ensure!(
            has_room(&self.pools),
            OutOfMemory,
            "a sender's waiting messages can be from {MOST_POOLS} pools, of which another process's counts twice; \
             take their tensors from fewer"
        );
        let parked = Parked {
            pool: pool.clone(),
            heap,
            escrow,
            blocks: BTreeSet::new(),
            buffers: 0,
            idle_since: None,
        };
        self.pools.push(parked);
        Ok(self.pools.len() - 1)
    }

    /// Takes messages out. The caller drops their buffers once it has released its lock.
    pub(crate) fn take_out(&mut self, keys: impl IntoIterator<Item = Key>) -> Vec<Retained> {
        let taken = keys.into_iter().filter_map(|key| self.messages.remove(&key)).flat_map(|message| {
            if let Some((overflow, extent)) = self.overflow.as_mut().zip(message.extent) {
                overflow.release(extent);
            }
            message.buffers
        });
        let release = |Kept { retained, pool, token }| {
            if let Some(parked) = self.pools.iter_mut().find(|parked| parked.pool.is(&pool)) {
                parked.buffers -= 1;
                if let Some(escrow) = &mut parked.escrow {
                    escrow.release(token.slot);
                }
            }
            retained
        };
        taken.map(release).collect()
    }

    /// Takes out all but the newest messages.
    pub(crate) fn keep_newest(&mut self, count: usize) -> Vec<Retained> {
        let oldest: Vec<_> = self.keys().take(self.len().saturating_sub(count)).collect();
        self.take_out(oldest)
    }

    /// Takes out the pools that have had no buffer for this long.
    pub(crate) fn forget_idle_pools(&mut self, patience: Duration) -> Vec<Pool> {
        self.forget_pools(|parked| {
            parked.buffers == 0 && parked.idle_since.get_or_insert_with(Instant::now).elapsed() >= patience
        })
    }

    fn forget_pools(&mut self, is_unwanted: impl FnMut(&mut Parked) -> bool) -> Vec<Pool> {
        let unwanted: Vec<_> = self.pools.extract_if(.., is_unwanted).collect();
        if !unwanted.is_empty() {
            // If this fails they stay parked until the next change, which only keeps their memory for longer.
            let _ = self.park();
        }
        let close = |Parked { pool, escrow, .. }| {
            if let Some(escrow) = escrow {
                escrow.close();
            }
            pool
        };
        unwanted.into_iter().map(close).collect()
    }
}

/// A sender or a producer.
pub(crate) trait HasBacklog: Send + Sync {
    /// Lets go of the messages that no receiver will come for.
    fn release_finished(&self);
}

static LATEST: PerProcess<Mutex<Option<Weak<dyn HasBacklog>>>> = PerProcess::new();

/// Has the next allocation look at a backlog first. A stream of frames then reuses the memory of the last, which
/// is still in the caches.
pub(crate) fn release_at_next_allocation(owner: Weak<dyn HasBacklog>) {
    *LATEST.lock() = Some(owner);
}

#[inline]
pub(crate) fn release_before_allocating() {
    let latest = LATEST.lock().take();
    if let Some(owner) = latest.and_then(|owner| owner.upgrade()) {
        owner.release_finished();
    }
}

/// Receiver: the descriptors of a heap that are parked in a backlog's mailbox.
pub(super) fn pools_in(mailbox: &Fd, heap: HeapId) -> Result<Vec<Fd>> {
    let (message, descriptors) = hipshare_ipc::peek_message(mailbox, Kind::Backlog, 1 + MOST_POOLS)?;
    let (has_overflow, heaps): (bool, Vec<HeapId>) = Kind::Backlog.decode(&message)?;
    let pools = heaps.into_iter().zip(descriptors.into_iter().skip(has_overflow.into()));
    Ok(pools.filter(|(listed, _)| *listed == heap).map(|(_, pool)| pool).collect())
}

/// Receiver: the file of its [`Overflow`].
pub(super) fn overflow_in(mailbox: &Fd) -> Result<Option<Fd>> {
    let (message, descriptors) = hipshare_ipc::peek_message(mailbox, Kind::Backlog, 1)?;
    let (has_overflow, _): (bool, Vec<HeapId>) = Kind::Backlog.decode(&message)?;
    Ok(descriptors.into_iter().next().filter(|_| has_overflow))
}
