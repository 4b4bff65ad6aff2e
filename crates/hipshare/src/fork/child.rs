//! What a forked child has inherited.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::{Mutex, OnceCell};
use hipshare_os::{Context, Fd, stdio};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use super::adopt;
use super::parent::{Prepared, PreparedBlock, PreparedBuffer, PreparedPool, Way};
use crate::escrow::Escrow;
use crate::imports::{self, Rights};
use crate::process::runtime;
use crate::retained::Retained;
use crate::wire::Exported;
use crate::{Buffer, Device, Error, Result, VirtualRange};

/// By the address of each inherited buffer.
static INHERITED: PerProcess<Mutex<BTreeMap<usize, Arc<Inherited>>>> = PerProcess::new();

struct Inherited {
    source: Source,
    unfinished: Option<Error>,
    block: Arc<InheritedBlock>,
    /// Retained, so that this process's own children do not keep it.
    twin: OnceCell<Retained>,
}

/// What a twin is made from.
enum Source {
    Pool(Arc<InheritedPool>, Exported, Rights),
    Range(Device, Vec<(Fd, usize)>),
    /// There can be none, for this reason. So for the next.
    Unheld(Error),
    Copy(Error),
}

struct InheritedPool {
    descriptor: Arc<Fd>,
    escrow: Mutex<Escrow>,
}

struct InheritedBlock(Range<usize>);

impl Drop for InheritedBlock {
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

fn lost(cause: impl std::fmt::Display) -> Error {
    error!(Forked, "this tensor could not be passed on when this process was forked: {cause}")
}

fn find(address: usize) -> Result<Arc<Inherited>> {
    INHERITED.lock().get(&address).cloned().ok_or_else(|| lost("no fork handler ran"))
}

/// [`find`] for a call on it, which a GPU's child cannot make.
fn find_complete(address: usize) -> Result<Arc<Inherited>> {
    let inherited = runtime().and_then(|_| find(address))?;
    inherited.unfinished.as_ref().map_or(Ok(()), |error| Err(lost(error)))?;
    Ok(inherited)
}

/// A buffer of this process over the same memory as the inherited one at `address`.
#[cold]
pub(crate) fn twin(address: usize) -> Result<Buffer> {
    let inherited = find_complete(address)?;
    let make = || match &inherited.source {
        Source::Pool(pool, buffer, rights) => {
            imports::hold(buffer, *rights, [&*pool.descriptor])?.ok_or_else(|| lost("it has been freed"))
        }
        Source::Range(device, segments) => {
            let mut range = VirtualRange::reserve(*device, inherited.block.0.len())?;
            segments.iter().try_for_each(|(descriptor, size)| range.import(descriptor.as_fd(), *size))?;
            Ok(range.buffer())
        }
        Source::Unheld(cause) | Source::Copy(cause) => Err(lost(cause)),
    };
    inherited.twin.get_or_try_init(|| make().map(Retained::new))?.buffer()
}

/// Until it has a twin, this process has queued no work on it.
#[cold]
pub(crate) fn twin_if_made(address: usize) -> Result<Option<Buffer>> {
    find_complete(address)?.twin.get().map(Retained::buffer).transpose()
}

/// The twin that was made before the census.
pub(super) fn twin_for_fork(address: usize) -> Result<Buffer> {
    twin_if_made(address)?
        .ok_or_else(|| error!(Forked, "its parent could not import what it had itself inherited"))
}

/// Whether the buffer at `address` is a private copy of an ancestor's.
pub(crate) fn is_copy(address: usize) -> bool {
    INHERITED.lock().get(&address).is_some_and(|inherited| matches!(inherited.source, Source::Copy(_)))
}

pub(super) fn block_around(address: usize) -> Option<Range<usize>> {
    Some(find(address).ok()?.block.0.clone())
}

/// A descriptor that reaches all that was inherited of the pool of the buffer at `address`.
pub(crate) fn pool_descriptor(address: usize) -> Option<Arc<Fd>> {
    let Source::Pool(pool, ..) = &find(address).ok()?.source else { return None };
    Some(pool.descriptor.clone())
}

/// Lets go of the inherited buffer at `address`.
pub(crate) fn release(address: usize) {
    let inherited = INHERITED.lock().remove(&address);
    drop(inherited);
}

pub(super) fn inherit(Prepared { retained, census, sets, pools, blocks, lifeline }: Prepared) {
    if let Some(lifeline) = lifeline {
        lifeline.keep_in_child();
    }
    let retained = retained.take_in_child();
    let pools: Vec<_> = pools.into_iter().map(inherit_pool).collect();
    if let Some(cause) =
        blocks.iter().filter(|block| !block.is_unheld()).find_map(|block| block.failure.as_ref())
    {
        stdio::complain(format_args!(
            "hipshare: this forked child has copies of tensors that it should share: {cause}"
        ));
    }
    for block in blocks {
        let mapping = Arc::new(InheritedBlock(block.addresses.clone()));
        if let Err(cause) = inherit_block(block, &mapping, &pools) {
            stdio::complain(format_args!(
                "hipshare: this forked child cannot read tensors that it inherited: {cause}"
            ));
            // SAFETY: nothing keeps these bytes from being reused, so a fault is better than a read.
            let _ = unsafe { mprotect(mapping.0.start as _, mapping.0.len(), MprotectFlags::empty()) };
            std::mem::forget(mapping);
        }
    }
    census.continue_in_child();
    drop((retained, pools));
    for set in sets {
        if let Err(cause) = set.offer_in_child() {
            stdio::complain(format_args!(
                "hipshare: this forked child does not offer a set that it inherited: {cause}"
            ));
        }
    }
}

fn inherit_pool(PreparedPool { escrow, descriptors, .. }: PreparedPool) -> Result<Arc<InheritedPool>> {
    let [descriptor, seat] = descriptors?.map(adopt);
    Ok(Arc::new(InheritedPool {
        descriptor: descriptor?.into(),
        escrow: Mutex::new(escrow?.inherit(seat?)?),
    }))
}

fn inherit_block(
    PreparedBlock { addresses, buffers, failure, .. }: PreparedBlock,
    block: &Arc<InheritedBlock>,
    pools: &[Result<Arc<InheritedPool>>],
) -> Result<()> {
    let cause = || failure.clone().unwrap_or_else(|| error!(Forked, "nothing had shared it"));
    let is_all_copies = buffers.iter().all(|buffer| matches!(buffer.way, Way::Copy(_)));
    if is_all_copies {
        make_private(&addresses)?;
    }
    for PreparedBuffer { addresses, way, unfinished } in buffers {
        let source = match way {
            Way::Pool(place, buffer, rights) => Source::Pool(pools[place].clone()?, buffer, rights),
            Way::Range(device, segments) => {
                let segments = segments.into_iter().map(|(descriptor, size)| Ok((adopt(descriptor)?, size)));
                Source::Range(device, segments.collect::<Result<_>>()?)
            }
            Way::Unheld => Source::Unheld(cause()),
            Way::Copy(bytes) => {
                ensure!(bytes.len() == addresses.len(), OutOfMemory, "its parent had no memory for a copy");
                if !is_all_copies {
                    make_private(&addresses)?;
                }
                // SAFETY: these addresses have just been mapped for this.
                unsafe { bytes.as_ptr().copy_to(addresses.start as *mut u8, bytes.len()) };
                Source::Copy(cause())
            }
        };
        let inherited = Inherited { source, unfinished, block: block.clone(), twin: OnceCell::default() };
        INHERITED.lock().insert(addresses.start, Arc::new(inherited));
    }
    Ok(())
}

/// Puts zeroes of this process's own in the place of whole pages of an inherited block.
fn make_private(addresses: &Range<usize>) -> Result<()> {
    let (rights, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
    // SAFETY: the caller fills in each buffer that lies there, before the program runs again.
    Ok(unsafe { mmap_anonymous(addresses.start as _, addresses.len(), rights, flags) }
        .to("map a copy of a tensor")
        .map(drop)?)
}
