//! What the C library tells the checker of the program's calls. Only a process that is checked uses these.

mod pointers;
mod virtual_memory;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hipshare_runtime::backend::Address;
use hipshare_runtime::{Error, PoolHandle, Refused, Result, Runtime, error};
pub use pointers::{adopt, export, free, import};
pub use virtual_memory::{map, share_physical, unmap};

pub use crate::holdings::Thing;
use crate::memory::misuse::Attempt;
use crate::memory::{handlers, table};
use crate::record::{Finding, Record};
use crate::site::{CALL, Site};
use crate::{holdings, journal, options};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

/// A call begins. This one is also for the calls that come before it is known whether the process is checked.
pub fn enter(name: &'static str) {
    CALL.set(name);
}

/// A call ends. One that refused to use some memory has been asked to misuse it.
pub fn leave(failure: Option<&Error>) {
    handlers::claim();
    if let Some(Refused { address, size, write }) = failure.and_then(Error::refused) {
        let attempt = Attempt::by_call(address, size, write, Site::here());
        let _ = table::find(address)
            .map_or_else(|| attempt.is_in_reservation(), |it| attempt.is_misuse_of(&it, true));
    }
}

/// Counts an allocation that is about to be made, and fails if it is the one that was asked to.
#[cold]
#[inline(never)]
pub fn admit_allocation() -> Result<()> {
    let number = ALLOCATIONS.fetch_add(1, Relaxed) + 1;
    if options().fail_allocation != Some(number) {
        return Ok(());
    }
    let site = Site::here();
    let finding = Finding::new(format!("allocation {number} was made to fail")).at(site.call, site);
    journal::send(&Record::Failed(journal::resolve(finding)));
    Err(error!(OutOfMemory, "allocation {number} fails, as `hipshare check --fail-alloc {number}` asks"))
}

/// The program has been given something of `size` bytes, or of 0 if it has no size.
pub fn gain(thing: Thing, size: usize) {
    holdings::gain(thing, Site::here(), size);
}

/// The program has given something back.
pub fn lose(thing: Thing) {
    holdings::lose(thing);
}

/// A device has been reset, which frees its memory and pools.
pub fn reset(runtime: &'static Runtime) {
    let is_freed = |address: Address| !matches!(runtime.locate(address), Ok(Some(_)));
    holdings::forget(|thing| match thing {
        Thing::Device(address) => match table::find(address) {
            Some(buffer) if is_freed(pointers::original(&buffer, address)) => {
                pointers::withdraw(runtime, &buffer, Some(Site::here()));
                table::retire(&buffer);
                true
            }
            Some(_) => false,
            None => is_freed(address),
        },
        Thing::Pool(pool) => runtime.pool_access(PoolHandle(pool), 0).is_err(),
        _ => false,
    });
}
