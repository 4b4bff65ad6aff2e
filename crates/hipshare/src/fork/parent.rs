//! What the parent makes ready, just before a fork.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Duration;

use hipshare_os::fork;

use super::lifeline::Lifeline;
use super::{PAGE, child, pass};
use crate::buffer::{self, Census, Origin};
use crate::escrow::Escrow;
use crate::imports::Rights;
use crate::process::runtime;
use crate::retained::{self, RetainedLock};
use crate::set::{self, PassedSet};
use crate::wait::Deadline;
use crate::wire::Exported;
use crate::{Buffer, Device, Error, Pool, Result, passing};

/// How long a fork waits for the work that is queued on the tensors.
const PATIENCE: Duration = Duration::from_secs(5);

/// The pools of the dead get no more than half of the spare descriptors, at four for each.
const DESCRIPTORS_FOR_A_POOL: u64 = 8;

/// The fields are dropped in this order, so that no buffer goes under the two locks.
pub(super) struct Prepared {
    pub(super) retained: RetainedLock,
    /// Keeps other threads from making buffers until the fork is over.
    pub(super) census: Census,
    pub(super) sets: Vec<PassedSet>,
    pub(super) pools: Vec<PreparedPool>,
    pub(super) blocks: Vec<PreparedBlock>,
    /// If any buffer is [`Way::Unheld`].
    pub(super) lifeline: Option<Lifeline>,
}

pub(super) struct PreparedPool {
    pool: Pool,
    pub(super) escrow: Result<Escrow>,
    blocks: BTreeSet<u32>,
    /// Of those blocks, and of the escrow.
    pub(super) descriptors: Result<[OwnedFd; 2]>,
}

pub(super) struct PreparedBlock {
    pub(super) addresses: Range<usize>,
    /// Whether it is of this process's own runtime, whose blocks otherwise no child gets.
    is_own: bool,
    pub(super) buffers: Vec<PreparedBuffer>,
    /// Why its buffers have no holds.
    pub(super) failure: Option<Error>,
    /// Whether they stay shared all the same. A copy is better for what nobody writes, and a living process
    /// could reuse after the parent's death.
    may_be_unheld: bool,
}

pub(super) struct PreparedBuffer {
    pub(super) addresses: Range<usize>,
    pub(super) way: Way,
    /// Why its bytes may be incomplete.
    pub(super) unfinished: Option<Error>,
}

/// How the child gets a buffer.
pub(super) enum Way {
    /// With its pool's place.
    Pool(usize, Exported, Rights),
    Range(Device, Vec<(OwnedFd, usize)>),
    /// The parent keeps it for the child, which can read and write it, and make no call on it.
    Unheld,
    /// Empty if there was no memory for it.
    Copy(Vec<u8>),
}

impl Prepared {
    pub(super) fn new() -> Self {
        passing::end_opened_pins();
        // Before the pools have used up the descriptors.
        let lifeline = Lifeline::new().ok();
        let mut room_for_abandoned =
            lifeline.as_ref().map_or(u64::MAX, |it| it.spare_descriptors() / DESCRIPTORS_FOR_A_POOL);
        let (deadline, mut unfinished) = (Deadline::after(PATIENCE), BTreeMap::new());
        for buffer in buffer::census().into_buffers() {
            // A twin cannot be made during the census. If this fails, the buffer is copied.
            let _ = buffer.here();
            if let Err(error) = buffer.finish(false, deadline) {
                unfinished.insert(buffer.as_ptr().addr(), error);
            }
        }
        let (sets, census) = (set::pass_all(), buffer::census());
        let (mut pools, mut blocks) = (Vec::new(), BTreeMap::new());
        for buffer in census.buffers() {
            let Some((addresses, is_own)) = block_around(buffer) else { continue };
            let block = blocks.entry(addresses.start);
            let block = block.or_insert(PreparedBlock {
                addresses,
                is_own,
                buffers: Vec::new(),
                failure: None,
                may_be_unheld: lifeline.is_some(),
            });
            block.add(
                buffer,
                unfinished.remove(&buffer.as_ptr().addr()),
                (&mut pools, &mut room_for_abandoned),
            );
        }
        for pool in &mut pools {
            pool.descriptors = pool.pass_descriptors();
        }
        let mut blocks: Vec<_> = blocks.into_values().collect();
        for block in &mut blocks {
            block.settle_what_is_not_held(&pools);
        }
        let lifeline = lifeline.filter(|_| blocks.iter().any(PreparedBlock::is_unheld));
        let prepared = Self { retained: retained::lock(), census, sets, pools, blocks, lifeline };
        prepared.set_inherited(true);
        prepared
    }

    pub(super) fn finish_in_parent(mut self) {
        self.set_inherited(false);
        let Some(lifeline) = self.lifeline.take() else { return };
        let blocks = self.blocks.iter().filter(|block| block.is_unheld());
        let unheld: BTreeSet<_> =
            blocks.flat_map(|block| &block.buffers).map(|it| it.addresses.start).collect();
        let buffers = self.census.buffers().iter().filter(|buffer| unheld.contains(&buffer.as_ptr().addr()));
        let buffers = buffers.cloned().collect();
        drop(self);
        lifeline.keep_in_parent(buffers);
    }

    fn set_inherited(&self, is_inherited: bool) {
        for block in self.blocks.iter().filter(|block| block.is_own) {
            // It fails only for what is not mapped.
            let _ = fork::set_inherited(&block.addresses, is_inherited);
        }
    }
}

/// The mapping that a buffer is in, and whether this process's runtime made that.
fn block_around(buffer: &Buffer) -> Option<(Range<usize>, bool)> {
    let address = buffer.as_ptr().addr();
    let block = match buffer.origin() {
        _ if buffer.is_inherited() => child::block_around(address)?,
        Origin::Pool(_) => runtime().ok()?.memory.block_around(address)?,
        Origin::Range(reservation) => address..address + reservation.mapped(),
    };
    (!block.is_empty()).then_some((block, !buffer.is_inherited()))
}

impl PreparedBlock {
    fn add(&mut self, buffer: &Buffer, unfinished: Option<Error>, pools: Pools<'_>) {
        let start = buffer.as_ptr().addr();
        let addresses = match buffer.origin() {
            Origin::Pool(_) => start..start + buffer.size,
            Origin::Range(_) => self.addresses.clone(),
        };
        self.may_be_unheld = self.may_be_unheld
            && match buffer.origin() {
                Origin::Pool(pool) => !buffer.read_only || !pool.is_imported() || is_abandoned(buffer, pool),
                Origin::Range(_) => false,
            };
        let is_private = buffer.is_private() && (start | addresses.end).is_multiple_of(PAGE);
        let way = if is_private || child::is_copy(start) {
            Ok(Way::Copy(Vec::new()))
        } else {
            share(buffer, pools)
        };
        let way = way.unwrap_or_else(|error| {
            self.failure = Some(error);
            Way::Unheld
        });
        self.buffers.push(PreparedBuffer { addresses, way, unfinished });
    }

    pub(super) fn is_unheld(&self) -> bool {
        self.failure.is_some() && self.may_be_unheld
    }

    /// Buffers may share a page, so after a failure all of them go the same way.
    fn settle_what_is_not_held(&mut self, pools: &[PreparedPool]) {
        for buffer in &self.buffers {
            if let Way::Pool(place, ..) = buffer.way
                && let Err(error) = &pools[place].descriptors
            {
                self.failure = Some(error.clone());
            }
        }
        for PreparedBuffer { addresses, way, .. } in &mut self.buffers {
            let is_private = matches!(way, Way::Copy(_));
            if self.failure.is_some() && self.may_be_unheld && !is_private {
                *way = Way::Unheld;
            } else if self.failure.is_some() || is_private {
                let mut bytes = Vec::<u8>::new();
                if bytes.try_reserve_exact(addresses.len()).is_ok() {
                    // SAFETY: the census keeps the buffer, which on the cpu back end is host memory.
                    unsafe {
                        bytes.as_mut_ptr().copy_from(addresses.start as *const u8, addresses.len());
                        bytes.set_len(addresses.len());
                    }
                }
                *way = Way::Copy(bytes);
            }
        }
    }
}

/// Those so far, and how many more there can be whose owners have gone.
type Pools<'a> = (&'a mut Vec<PreparedPool>, &'a mut u64);

fn is_abandoned(buffer: &Buffer, pool: &Pool) -> bool {
    !buffer.is_inherited() && pool.is_abandoned().unwrap_or(false)
}

fn share(buffer: &Buffer, (pools, room_for_abandoned): Pools<'_>) -> Result<Way> {
    let twin = buffer.is_inherited().then(|| child::twin_for_fork(buffer.as_ptr().addr())).transpose()?;
    let own = twin.as_ref().unwrap_or(buffer);
    let pool = match own.origin() {
        Origin::Pool(pool) => pool,
        Origin::Range(reservation) => return Ok(Way::Range(own.device(), reservation.export_all()?)),
    };
    let exported = own.export()?;
    let place = pools.iter().position(|known| known.pool.is(pool)).unwrap_or_else(|| {
        let descriptors = Err(error!(Forked, "its pool was not passed on"));
        let escrow = match (is_abandoned(own, pool), *room_for_abandoned) {
            (true, 0) => Err(error!(
                OutOfMemory,
                "its parent had tensors from too many ended processes; raise `ulimit -n`"
            )),
            (is_abandoned, _) => {
                *room_for_abandoned -= u64::from(is_abandoned);
                Escrow::open(pool)
            }
        };
        pools.push(PreparedPool { pool: pool.clone(), escrow, blocks: BTreeSet::new(), descriptors });
        pools.len() - 1
    });
    let token = exported.read_token()?;
    pools[place].escrow.as_mut().map_err(|error| error.clone())?.hold(&token)?;
    pools[place].blocks.insert(token.block);
    Ok(Way::Pool(place, exported, own.rights()))
}

impl PreparedPool {
    fn pass_descriptors(&self) -> Result<[OwnedFd; 2]> {
        let escrow = self.escrow.as_ref().map_err(Clone::clone)?;
        Ok([pass(&*self.pool.descriptor_of_blocks(&self.blocks)?)?, pass(escrow.descriptor())?])
    }
}
