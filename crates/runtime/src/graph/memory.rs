//! Memory that a graph allocates and frees.
//!
//! A graph's allocation has one address for as long as the graph or anything made from it exists.
//! Each launch makes it live, and the graph's own free, or a later one, ends that.

use std::sync::Arc;

use hipshare_backend::{Address, Work};

use super::Exec;
use crate::memory::Claim;
use crate::{Result, Runtime, Stream, ensure};

/// A pin on an allocation.
pub(super) struct GraphMemory {
    runtime: &'static Runtime,
    pub(super) address: Address,
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        self.runtime.memory().unpin(self.address);
    }
}

impl Runtime {
    /// Hands a new allocation to the capture. It stays live until the capture ends, so that the work
    /// on it can be checked.
    pub(crate) fn capture_allocation(
        &'static self,
        stream: &'static Stream,
        address: Address,
    ) -> Result<Address> {
        if address == 0 {
            return Ok(0);
        }
        self.memory().pin(address);
        let allocation = Arc::new(GraphMemory { runtime: self, address });
        let captured = self.capture(stream, Work::Nothing, |graph| {
            graph.allocations.push(allocation.clone());
            Ok(())
        });
        captured.map(|()| address).inspect_err(|_| drop(self.memory().release(address, Claim::Owned, None)))
    }

    pub(crate) fn capture_free(&'static self, stream: &'static Stream, address: Address) -> Result<()> {
        self.capture(stream, Work::Nothing, |graph| {
            let memory = self.memory();
            // Another graph's allocation is pinned, and is not live before that graph's launch.
            if memory.allocations.get(&address).is_none_or(|allocation| allocation.pins == 0) {
                memory.check_claim(address, Claim::Owned)?;
            }
            ensure!(
                !graph.frees.contains(&address),
                InvalidValue,
                "this capture has freed {address:#x} already"
            );
            graph.frees.push(address);
            Ok(())
        })
    }

    /// Ends the life that a capture's allocations had for the capture's sake.
    pub(super) fn suspend(&'static self, allocations: &[Arc<GraphMemory>]) {
        let mut memory = self.memory();
        allocations
            .iter()
            .for_each(|allocation| drop(memory.release(allocation.address, Claim::Owned, None)));
    }

    /// Runs `replay`, with the graph's allocations before it and its frees after it.
    pub(super) fn with_graph_memory(
        &'static self,
        exec: &Exec,
        stream: &'static Stream,
        replay: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let allocated = || exec.allocations.iter().map(|allocation| allocation.address);
        let memory = self.memory();
        let mut foreign = exec.frees.iter().filter(|&&address| allocated().all(|own| own != address));
        foreign.try_for_each(|&address| memory.check_claim(address, Claim::Owned))?;
        drop(memory);
        replay()?;
        let (mut memory, ticket) = (self.memory(), stream.ticket());
        for address in allocated() {
            if memory.check_claim(address, Claim::Owned).is_err() {
                memory.claim_again(address, Claim::Owned)?;
            }
            memory.pin_until(address, stream.index, ticket);
        }
        exec.frees
            .iter()
            .try_for_each(|&address| memory.release(address, Claim::Owned, Some((stream.index, ticket))))
    }
}
