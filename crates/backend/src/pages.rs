//! Private anonymous ranges: reservations, and host allocations.

use std::ptr;

use hipshare_os::{Context as _, SystemError};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::{Address, Error, GRANULARITY, Result};

const RESERVED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Addresses that cost no memory, and fault when touched.
pub(crate) fn reserve(size: usize, alignment: usize, hint: Address) -> Result<Address> {
    let failed =
        |error| Error::from(SystemError::new(format_args!("reserve {size} bytes of addresses"), error));
    if hint != 0 && reserve_at(hint, size) {
        return Ok(hint);
    }
    let padded = size.checked_add(alignment).ok_or_else(|| failed(Errno::NOMEM))?;
    let start = take(0, padded).map_err(failed)?;
    let address = start.next_multiple_of(alignment);
    for (from, to) in [(start, address), (address + size, start + padded)] {
        if from < to {
            // SAFETY: the padding was mapped just now. Should it stay, only addresses are lost.
            let _ = unsafe { release(from, to - from) };
        }
    }
    Ok(address)
}

fn take(hint: Address, size: usize) -> rustix::io::Result<Address> {
    // SAFETY: without `MAP_FIXED` the kernel picks a free range.
    unsafe { mmap_anonymous(hint as _, size, ProtFlags::empty(), RESERVED) }.map(|start| start as Address)
}

/// Reserves these very addresses, if they are free.
pub(crate) fn reserve_at(address: Address, size: usize) -> bool {
    let Ok(start) = take(address, size) else { return false };
    if start != address {
        // SAFETY: the range was mapped just now, and nobody knows of it.
        let _ = unsafe { release(start, size) };
    }
    start == address
}

/// Turns a range back into a reservation, in one step so that no other thread can take its addresses.
///
/// # Safety
/// The range is the caller's, and nothing uses its contents.
pub(crate) unsafe fn clear(address: Address, size: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { mmap_anonymous(address as _, size, ProtFlags::empty(), RESERVED | MapFlags::FIXED) }
        .to("unmap a block")?;
    Ok(())
}

/// Zeroed memory for the host.
pub(crate) fn allocate(size: usize) -> Result<Address> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks a free range.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), size, protection, MapFlags::PRIVATE) }
        .to(format_args!("allocate {size} bytes of host memory"))?;
    if size >= GRANULARITY {
        // SAFETY: the range is ours, and the advice leaves its contents alone.
        let _ = unsafe { madvise(start, size, Advice::LinuxHugepage) };
    }
    Ok(start as Address)
}

/// Gives a range back to the kernel.
///
/// # Safety
/// The range is the caller's, and nothing uses it.
pub(crate) unsafe fn release(address: Address, size: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    Ok(unsafe { munmap(address as _, size) }.to("release addresses")?)
}
