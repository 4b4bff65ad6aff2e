//! What a program can set on an allocation or ask about it, beyond where it is.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::{Located, Memory, Region};
use crate::{Result, error};

const SYNCHRONOUS: u32 = 1 << 31;
const FLAGS_SHIFT: u32 = 28;
const FLAGS: u32 = 0b111 << FLAGS_SHIFT;
const ID: u32 = (1 << FLAGS_SHIFT) - 1;

/// An allocation's id, its flags if it is device memory, and whether it is synchronous. All are rarely
/// used, so they start as zeros and share a word that costs an allocation nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attributes(u32);

impl Attributes {
    pub(crate) fn with_flags(flags: u32) -> Self {
        Self(flags << FLAGS_SHIFT & FLAGS)
    }

    pub(crate) fn flags(self) -> u32 {
        (self.0 & FLAGS) >> FLAGS_SHIFT
    }
}

impl Located {
    /// Whether synchronous copies and fills of it finish before they return, even within a device.
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.attributes.0 & SYNCHRONOUS != 0
    }
}

impl Memory {
    /// A number, not 0, that tells an allocation from earlier and later ones at the same address. Numbers
    /// come round again after 2^28 allocations have been given one.
    pub fn buffer_id(&'static self, located: &Located) -> Result<u32> {
        static GIVEN: AtomicU32 = AtomicU32::new(0);
        self.change_attributes(located, |attributes| {
            if *attributes & ID == 0 {
                *attributes |= GIVEN.fetch_add(1, Relaxed) % ID + 1;
            }
            *attributes & ID
        })
    }

    /// Sets [`Located::is_synchronous`].
    pub fn set_synchronous(&'static self, located: &Located, synchronous: bool) -> Result<()> {
        self.change_attributes(located, |attributes| {
            *attributes = *attributes & !SYNCHRONOUS | if synchronous { SYNCHRONOUS } else { 0 }
        })
    }

    fn change_attributes<T>(&'static self, located: &Located, change: impl Fn(&mut u32) -> T) -> Result<T> {
        let (base, mut changed) = (located.base, None);
        let mut change = |attributes: &mut Attributes| changed = Some(change(&mut attributes.0));
        let mut tables = self.lock();
        if let Some((_, Region::Reserved(reserver))) = tables.region(base) {
            drop(tables);
            reserver.change_attributes(base, &mut change);
        } else if let Some((_, Region::Single(located) | Region::Variable(located))) =
            tables.regions.get_mut(&base)
        {
            change(&mut located.attributes);
        } else if let Some(allocation) = tables.allocations.get_mut(&base) {
            change(&mut allocation.attributes);
        }
        changed
            .ok_or_else(|| error!(NotSupported, "{base:#x} was allocated by another library; ask that one"))
    }
}
