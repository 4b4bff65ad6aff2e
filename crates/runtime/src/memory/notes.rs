//! What a program can set on an allocation or ask about it, beyond where it is.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hipshare_backend::Address;

use super::{Located, MemoryKind, Region};
use crate::{Result, Runtime, error};

const SYNCHRONOUS: u32 = 1 << 31;
const FLAGS_SHIFT: u32 = 28;
const FLAGS: u32 = 0b111 << FLAGS_SHIFT;
const ID: u32 = (1 << FLAGS_SHIFT) - 1;

/// An allocation's id, its flags if it is device memory, and whether it is synchronous. All are rarely
/// used, so they start as zeros and share a word that costs an allocation nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Note(u32);

impl Note {
    pub(crate) fn flags(self) -> u32 {
        (self.0 & FLAGS) >> FLAGS_SHIFT
    }
}

impl Located {
    /// Whether synchronous copies and fills of it finish before they return, even within a device.
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.note.0 & SYNCHRONOUS != 0
    }
}

impl Runtime {
    /// [`Self::malloc`], with flags below 8 that are only kept.
    pub fn malloc_with_flags(&'static self, device: usize, size: usize, flags: u32) -> Result<Address> {
        let address = self.malloc(device, size)?;
        if let Some(allocation) = self.memory().allocations.get_mut(&address) {
            allocation.note.0 |= flags << FLAGS_SHIFT & FLAGS;
        }
        Ok(address)
    }

    /// A number, not 0, that tells an allocation from earlier and later ones at the same address. Numbers
    /// come round again after 2^28 allocations have been given one.
    pub fn buffer_id(&'static self, located: &Located) -> Result<u32> {
        static GIVEN: AtomicU32 = AtomicU32::new(0);
        self.change_note(located, |note| {
            if *note & ID == 0 {
                *note |= GIVEN.fetch_add(1, Relaxed) % ID + 1;
            }
            *note & ID
        })
    }

    /// Sets [`Located::is_synchronous`].
    pub fn set_synchronous(&'static self, located: &Located, synchronous: bool) -> Result<()> {
        self.change_note(located, |note| {
            *note = *note & !SYNCHRONOUS | if synchronous { SYNCHRONOUS } else { 0 }
        })
    }

    fn change_note<T>(&'static self, located: &Located, change: impl FnOnce(&mut u32) -> T) -> Result<T> {
        let (base, change) = (located.base, |note: &mut Note| change(&mut note.0));
        let changed = if located.kind == MemoryKind::Virtual {
            self.virtual_memory.lock().note(base).map(change)
        } else {
            let memory = &mut *self.memory();
            match memory.regions.get_mut(&base) {
                Some((_, Region::Single(located) | Region::Variable(located))) => {
                    Some(change(&mut located.note))
                }
                _ => memory.allocations.get_mut(&base).map(|it| change(&mut it.note)),
            }
        };
        changed
            .ok_or_else(|| error!(NotSupported, "{base:#x} was allocated by another library; ask that one"))
    }
}
