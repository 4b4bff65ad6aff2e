//! What an address is.

use hipshare_backend::{Address, HostKind};

use super::{HeapKey, Memory, Note, Place, PoolHandle};
use crate::share::RemoteKey;
use crate::{Result, Runtime, bail, ensure};

/// A range of addresses that the runtime knows.
#[derive(Clone, Copy)]
pub(crate) enum Region {
    Own {
        heap: HeapKey,
        block: u32,
    },
    Imported {
        remote: RemoteKey,
        block: u32,
    },
    /// Reserved for virtual memory, which has its own tables.
    Reservation,
    /// Reserved for the allocations of a graph, which have their own tables.
    Graph,
    /// One allocation or registration.
    Single(Located),
    /// A variable, which only its code can free.
    Variable(Located),
}

/// The kinds of memory that there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Device memory from `hipMalloc`, a pool, a peer or another library.
    Device,
    /// Mapped virtual memory.
    Virtual,
    /// A `__device__` or `__constant__` variable.
    Variable,
    /// From `hipMallocManaged`, or a `__managed__` variable.
    Managed,
    Pinned,
    Registered,
}

/// The allocation around an address.
#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub kind: MemoryKind,
    pub base: Address,
    /// Where devices reach `base`.
    pub device_base: Address,
    pub size: usize,
    pub device: usize,
    /// The flags that it was made with.
    pub flags: u32,
    pub pool: Option<PoolHandle>,
    pub(crate) note: Note,
}

impl Located {
    pub(crate) fn new(kind: MemoryKind, base: Address, size: usize, device: usize) -> Self {
        Self { kind, base, device_base: base, size, device, flags: 0, pool: None, note: Note::default() }
    }

    /// Whether the host has no address for it.
    #[inline]
    pub fn is_device_only(&self) -> bool {
        matches!(self.kind, MemoryKind::Device | MemoryKind::Virtual | MemoryKind::Variable)
    }

    /// Where devices reach an address in it.
    #[inline]
    pub fn on_device(&self, address: Address) -> Address {
        self.device_base + (address - self.base)
    }

    /// Whether a range that starts in it ends in it too.
    #[inline]
    pub(crate) fn holds(&self, address: Address, size: usize) -> bool {
        size <= self.size - (address - self.base)
    }

    pub(crate) fn check_holds(&self, address: Address, size: usize) -> Result<()> {
        let Self { base, size: whole, .. } = self;
        ensure!(
            self.holds(address, size),
            InvalidValue,
            "{size} bytes at {address:#x} run past the end of the {whole} allocated at {base:#x}"
        );
        Ok(())
    }
}

pub(crate) enum Lookup {
    Live(Located),
    /// In a reservation.
    Virtual,
    /// Among a graph's allocations.
    Graph,
    /// In one of our blocks, but in no live allocation.
    Dead,
    Unknown,
}

impl Memory {
    /// The start of the region around `address`, and the region.
    pub(crate) fn region(&self, address: Address) -> Option<(Address, Region)> {
        let (&start, &(size, region)) = self.regions.range(..=address).next_back()?;
        (address - start < size).then_some((start, region))
    }

    pub(crate) fn look_up(&self, address: Address) -> Lookup {
        let (start, starts) = match self.region(address) {
            None => return Lookup::Unknown,
            Some((_, Region::Reservation)) => return Lookup::Virtual,
            Some((_, Region::Graph)) => return Lookup::Graph,
            Some((_, Region::Single(located) | Region::Variable(located))) => return Lookup::Live(located),
            Some((start, Region::Own { heap, block })) => {
                (start, self.heaps[heap].blocks[block as usize].as_ref().map(|block| &block.starts))
            }
            Some((start, Region::Imported { remote, block })) => (start, self.remotes[remote].starts(block)),
        };
        let base =
            starts.and_then(|starts| starts.at_or_before(address - start)).map(|offset| start + offset);
        match base.and_then(|base| Some((base, self.allocations.get(&base)?))) {
            Some((base, allocation)) if allocation.is_live() && address - base < allocation.size => {
                let (device, pool) = match allocation.place {
                    Place::Own { heap, .. } => (self.heaps[heap].device, self.heaps[heap].pool),
                    Place::Imported { remote, .. } => {
                        (self.remotes[remote].device, self.remotes[remote].pool)
                    }
                };
                Lookup::Live(Located {
                    pool,
                    flags: allocation.note.flags(),
                    note: allocation.note,
                    ..Located::new(MemoryKind::Device, base, allocation.size, device)
                })
            }
            _ => Lookup::Dead,
        }
    }

    /// Finishes a sentence about an address that is not the start of a live allocation in a heap.
    pub(crate) fn describe(&self, address: Address) -> String {
        match self.look_up(address) {
            Lookup::Live(Located { kind: MemoryKind::Device, base, .. }) => {
                format!("is {} bytes into an allocation; pass its start, {base:#x}", address - base)
            }
            Lookup::Live(Located { kind, .. }) => {
                let kind = format!("{kind:?}").to_lowercase();
                format!("is {kind} memory; this call takes memory from hipMalloc or a pool")
            }
            Lookup::Virtual => {
                "is virtual memory, which hipMemUnmap frees and hipMemExportToShareableHandle shares".into()
            }
            Lookup::Graph => "is a graph's memory, which is freed by its start and cannot be shared".into(),
            Lookup::Dead => "has been freed already, or is past the end of its allocation".into(),
            Lookup::Unknown => "is not device memory of this process, or has been freed already".into(),
        }
    }
}

impl Runtime {
    /// The allocation around `address`, or `None` if it is ordinary host memory or nothing at all.
    /// An address that is ours but freed or unmapped is an error.
    pub fn locate(&'static self, address: Address) -> Result<Option<Located>> {
        let lookup = self.memory().look_up(address);
        self.resolve(address, lookup)
    }

    pub(crate) fn resolve(&'static self, address: Address, lookup: Lookup) -> Result<Option<Located>> {
        match lookup {
            Lookup::Live(located) => Ok(Some(located)),
            Lookup::Virtual => self.virtual_memory.lock().locate(address).map(Some),
            Lookup::Graph => self.locate_graph_memory(address).map(Some),
            Lookup::Dead => {
                bail!(InvalidValue, "{address:#x} has been freed, or is past the end of its allocation")
            }
            Lookup::Unknown => Ok(self.backend.locate(address).map(|foreign| {
                let kind = match foreign.host {
                    None => MemoryKind::Device,
                    Some(HostKind::Pinned) => MemoryKind::Pinned,
                    Some(HostKind::Managed) => MemoryKind::Managed,
                };
                Located::new(kind, foreign.base, foreign.size, foreign.device)
            })),
        }
    }

    /// Makes a loaded variable known. It is managed if the caller or the back end says so.
    pub(crate) fn add_variable(&'static self, device: usize, address: Address, size: usize, managed: bool) {
        let managed =
            managed || self.backend.locate(address).is_some_and(|it| it.host == Some(HostKind::Managed));
        let kind = if managed { MemoryKind::Managed } else { MemoryKind::Variable };
        let region = Region::Variable(Located::new(kind, address, size, device));
        self.memory().regions.entry(address).or_insert((size, region));
    }

    /// Forgets a variable whose code is being unloaded.
    pub fn remove_variable(&'static self, address: Address) {
        let mut memory = self.memory();
        if let Some((_, Region::Variable(_))) = memory.regions.get(&address) {
            memory.regions.remove(&address);
        }
    }
}
