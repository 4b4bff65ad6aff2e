//! Two runtimes that act as peers. A runtime lasts as long as its process, so all inputs share them.

use std::os::fd::{AsFd, OwnedFd};

use hipshare_runtime::backend::{self, Address, Kind};
use hipshare_runtime::{PoolHandle, PoolOptions, Runtime, Settings, Stream};

/// Sizes at the edges of the two classes of allocation.
pub const SIZES: [usize; 6] = [1, 256, 1000, 4096, 1 << 20, (1 << 20) + 1];

#[derive(Clone, Copy)]
pub struct Peer {
    pub runtime: &'static Runtime,
    pub stream: &'static Stream,
}

impl Peer {
    pub fn start() -> Self {
        let runtime = Runtime::new(backend::open(Kind::Cpu).unwrap(), Settings::default());
        Self { runtime, stream: runtime.streams.create(0, false, 0).unwrap() }
    }

    /// A new pool, and its descriptor.
    pub fn export_pool(self) -> (PoolHandle, OwnedFd) {
        let pool =
            self.runtime.memory.create_pool(PoolOptions { shareable: true, ..Default::default() }).unwrap();
        (pool, self.runtime.memory.export_pool(pool).unwrap())
    }

    pub fn import_pool(self, descriptor: impl AsFd) -> Option<PoolHandle> {
        self.runtime.memory.import_pool(descriptor.as_fd()).ok()
    }

    pub fn allocate(self, pool: PoolHandle, size: usize) -> Address {
        self.runtime.memory.malloc_async(Some(pool), size, self.stream).unwrap()
    }

    pub fn free(self, address: Address) {
        self.runtime.memory.free_async(address, self.stream).unwrap();
    }

    /// Faults unless the allocation that the runtime says is at `address` is mapped at both ends.
    pub fn touch(self, address: Address) {
        let located = self.runtime.memory.locate(address).unwrap().unwrap();
        assert_eq!(located.base, address);
        for end in [address, address + located.size - 1] {
            // SAFETY: the host can read the cpu back end's memory. A fault here is a finding.
            unsafe { (end as *const u8).read_volatile() };
        }
    }
}
