//! What a child that is forked on the cpu back end gets of its parent's tensors.
//!
//! It gets the same memory at the same addresses, and holds of its own on it. The parent takes those just
//! before the fork, in an [`Escrow`] for each pool, so that it can drop anything just after. The child's runtime
//! does not know those addresses. So a call on an inherited buffer goes to a twin: the same memory, imported.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Once};
use std::time::Duration;

use hipshare_os::Fd;
use hipshare_os::fork::{self, PerProcess};
use hipshare_os::sync::{Lazy, Mutex};
use rustix::mm::{MprotectFlags, mprotect, munmap};

use crate::buffer::{self, Census, Origin};
use crate::error::{Context, Lift};
use crate::escrow::Escrow;
use crate::imports::{self, Rights};
use crate::process::runtime;
use crate::wait::Deadline;
use crate::wire::Exported;
use crate::{Buffer, Device, Pool, Result, VirtualRange};

/// How long a fork waits for the work that is queued on the tensors.
const PATIENCE: Duration = Duration::from_secs(5);

/// By the address of each inherited buffer.
static INHERITED: PerProcess<Mutex<BTreeMap<usize, Arc<Inherited>>>> = PerProcess::new();

thread_local! {
    static PREPARED: Cell<Option<Prepared>> = const { Cell::new(None) };
}

struct Inherited {
    source: Result<Source>,
    mapping: Arc<InheritedMapping>,
    twin: Lazy<Buffer>,
}

/// What a twin is made from.
enum Source {
    Pool(Arc<InheritedPool>, Exported, Rights),
    Range(Device, Vec<(Fd, usize)>),
}

struct InheritedPool {
    descriptor: Fd,
    escrow: Mutex<Escrow>,
}

/// A block that came with the fork.
struct InheritedMapping(Range<usize>);

impl Drop for InheritedMapping {
    fn drop(&mut self) {
        // SAFETY: the last buffer in it has gone, and no runtime of this process knows of it.
        let _ = unsafe { munmap(self.0.start as _, self.0.len()) };
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Self::Pool(pool, buffer, _) = self
            && let Ok(token) = buffer.read_token()
        {
            pool.escrow.lock().release(token.slot);
        }
    }
}

/// A buffer of this process over the same memory as the inherited one at `address`.
#[cold]
pub(crate) fn twin(address: usize) -> Result<Buffer> {
    runtime()?;
    let lost = |cause: &dyn std::fmt::Display| {
        error!(Forked, "this tensor could not be passed on when this process was forked: {cause}")
    };
    let inherited = INHERITED.lock().get(&address).cloned().ok_or_else(|| lost(&"no fork handler ran"))?;
    let make = || match inherited.source.as_ref().map_err(|error| lost(error))? {
        Source::Pool(pool, buffer, rights) => {
            imports::hold(buffer, *rights, [&pool.descriptor])?.ok_or_else(|| lost(&"it has been freed"))
        }
        Source::Range(device, segments) => {
            let mut range = VirtualRange::reserve(*device, inherited.mapping.0.len())?;
            segments.iter().try_for_each(|(descriptor, size)| range.import(descriptor.as_fd(), *size))?;
            Ok(range.buffer())
        }
    };
    inherited.twin.get_or_make(make).cloned()
}

/// Lets go of the inherited buffer at `address`.
pub(crate) fn release(address: usize) {
    let inherited = INHERITED.lock().remove(&address);
    drop(inherited);
}

/// Has later forks pass the tensors on.
pub(crate) fn watch() {
    static ONCE: Once = Once::new();
    // The handlers that close our descriptors must run nearer to the fork than these.
    fork::watch();
    // SAFETY: the handlers are plain functions, and glibc drops them if this library is unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(after_in_parent), Some(after_in_child));
    });
}

/// What the parent has made ready. Its descriptors are copies that the child does not close.
struct Prepared {
    /// Keeps other threads from making buffers until the fork is over.
    census: Census,
    pools: Vec<PreparedPool>,
    buffers: Vec<PreparedBuffer>,
    /// The blocks of this process's own runtime, which otherwise no child gets.
    blocks: BTreeSet<(usize, usize)>,
}

struct PreparedPool {
    pool: Pool,
    escrow: Result<Escrow>,
    blocks: BTreeSet<u32>,
    /// Of those blocks, and of the escrow.
    descriptors: Option<Result<[OwnedFd; 2]>>,
}

struct PreparedBuffer {
    address: usize,
    block: Range<usize>,
    source: Result<PreparedSource>,
}

enum PreparedSource {
    /// With its pool's place.
    Pool(usize, Exported, Rights),
    Range(Device, Vec<(OwnedFd, usize)>),
}

extern "C" fn before() {
    let (deadline, mut failures) = (Deadline::after(PATIENCE), BTreeMap::new());
    // This also makes the twins, which cannot be done during the census.
    for buffer in buffer::census().into_buffers() {
        if let Err(error) = buffer.finish(false, deadline) {
            failures.insert(buffer.as_ptr().addr(), error);
        }
    }
    let census = buffer::census();
    let (mut pools, mut buffers, mut blocks) = (Vec::new(), Vec::new(), BTreeSet::new());
    for buffer in census.buffers() {
        let address = buffer.as_ptr().addr();
        let inherited = INHERITED.lock().get(&address).map(|inherited| inherited.mapping.0.clone());
        let Some(block) =
            inherited.or_else(|| own_block(buffer).inspect(|it| _ = blocks.insert((it.start, it.end))))
        else {
            continue;
        };
        let source = failures.remove(&address).map_or_else(|| prepare(buffer, &mut pools), Err);
        buffers.push(PreparedBuffer { address, block, source });
    }
    for pool in &mut pools {
        pool.descriptors = Some(pool.copy_descriptors());
    }
    for &(start, end) in &blocks {
        let _ = fork::set_inherited(&(start..end), true);
    }
    PREPARED.set(Some(Prepared { census, pools, buffers, blocks }));
}

fn own_block(buffer: &Buffer) -> Option<Range<usize>> {
    let address = buffer.as_ptr().addr();
    match buffer.origin() {
        Origin::Pool(_) => runtime().ok()?.block_around(address),
        Origin::Range(reservation) => {
            Some(address..address + reservation.mapped()).filter(|it| !it.is_empty())
        }
    }
}

fn prepare(buffer: &Buffer, pools: &mut Vec<PreparedPool>) -> Result<PreparedSource> {
    let buffer = buffer.here()?;
    let pool = match buffer.origin() {
        Origin::Pool(pool) => pool,
        Origin::Range(reservation) => {
            return Ok(PreparedSource::Range(buffer.device(), reservation.export_all()?));
        }
    };
    let exported = buffer.export()?;
    let place = pools.iter().position(|known| known.pool.is(pool)).unwrap_or_else(|| {
        let escrow = Escrow::open(pool);
        pools.push(PreparedPool { pool: pool.clone(), escrow, blocks: BTreeSet::new(), descriptors: None });
        pools.len() - 1
    });
    let token = exported.read_token()?;
    pools[place].escrow.as_mut().map_err(|error| error.clone())?.hold(&token)?;
    pools[place].blocks.insert(token.block);
    Ok(PreparedSource::Pool(place, exported, buffer.rights()))
}

impl PreparedPool {
    fn copy_descriptors(&self) -> Result<[OwnedFd; 2]> {
        let escrow = self.escrow.as_ref().map_err(Clone::clone)?;
        let blocks = self.pool.descriptor_of_blocks(&self.blocks)?;
        let copy = |descriptor: &Fd| descriptor.give_away().to("pass a pool to a forked child");
        Ok([copy(&blocks)?, copy(escrow.descriptor())?])
    }

    fn inherit(self) -> Result<Arc<InheritedPool>> {
        let (escrow, descriptors) =
            (self.escrow?, self.descriptors.ok_or(hipshare_ipc::Error::Stale).lift()??);
        let [descriptor, seat] = descriptors.map(adopt);
        Ok(Arc::new(InheritedPool { descriptor: descriptor?, escrow: Mutex::new(escrow.inherit(seat?)?) }))
    }
}

fn adopt(descriptor: OwnedFd) -> Result<Fd> {
    Fd::adopt(descriptor, &fork::exclude()).to("keep an inherited descriptor")
}

extern "C" fn after_in_parent() {
    if let Some(prepared) = PREPARED.take() {
        for &(start, end) in &prepared.blocks {
            let _ = fork::set_inherited(&(start..end), false);
        }
    }
}

extern "C" fn after_in_child() {
    let Some(Prepared { census, pools, buffers, .. }) = PREPARED.take() else { return };
    let pools: Vec<_> = pools.into_iter().map(PreparedPool::inherit).collect();
    let mut mappings = BTreeMap::new();
    for PreparedBuffer { address, block, source } in buffers {
        let source = source.and_then(|source| match source {
            PreparedSource::Pool(place, buffer, rights) => {
                Ok(Source::Pool(pools[place].clone()?, buffer, rights))
            }
            PreparedSource::Range(device, segments) => {
                let segments = segments.into_iter().map(|(descriptor, size)| Ok((adopt(descriptor)?, size)));
                Ok(Source::Range(device, segments.collect::<Result<_>>()?))
            }
        });
        let (mapping, is_held) =
            mappings.entry(block.start).or_insert_with(|| (Arc::new(InheritedMapping(block)), false));
        *is_held |= source.is_ok();
        let inherited = Inherited { source, mapping: mapping.clone(), twin: Lazy::default() };
        INHERITED.lock().insert(address, Arc::new(inherited));
    }
    for (mapping, _) in mappings.into_values().filter(|(_, is_held)| !is_held) {
        // SAFETY: nothing keeps these bytes from being reused, so a fault is better than a read.
        let _ = unsafe { mprotect(mapping.0.start as _, mapping.0.len(), MprotectFlags::empty()) };
    }
    census.continue_in_child();
}
