//! Returning a device to the state in which the process found it.

use hipshare_backend::Address;

use crate::memory::{Allocation, Claim, Memory, Place, Role};
use crate::{CaptureMode, PoolAttribute, Result, Runtime};

/// What a default pool starts with.
const POOL_DEFAULTS: [(PoolAttribute, u64); 6] = [
    (PoolAttribute::ReuseFollowEventDependencies, 1),
    (PoolAttribute::ReuseAllowOpportunistic, 1),
    (PoolAttribute::ReuseAllowInternalDependencies, 1),
    (PoolAttribute::ReleaseThreshold, 0),
    (PoolAttribute::ReservedMemHigh, 0),
    (PoolAttribute::UsedMemHigh, 0),
];

impl Runtime {
    /// Waits for the device, destroys its streams, events and pools, frees and closes its memory, and
    /// restores its settings. Other processes keep what they hold. Host, managed and virtual memory
    /// belong to no one device, and stay; so does all that other libraries have on it.
    pub fn reset_device(&'static self, device: usize) -> Result<()> {
        // The device's own captures end with their streams, and others must not stop the reset halfway.
        let mode = CaptureMode::Relaxed.exchange();
        let outcome = self.clear_device(device);
        mode.exchange();
        outcome
    }

    fn clear_device(&'static self, device: usize) -> Result<()> {
        // Another thread may destroy any of these first, which is as good.
        self.streams.on(device).for_each(|stream| drop(self.destroy_stream(stream.handle())));
        if self.is_in_use(device) {
            // A fault that is reported twice has spoilt the device for the life of the process.
            self.drain_device(device).or_else(|_| self.drain_device(device))?;
        }
        self.streams.on(device).for_each(|stream| drop(self.take_failure(stream)));
        self.destroy_events_on(device);
        self.release_memory_on(device)?;
        self.free_graph_memory_on(device);
        self.reset_pools(device)?;
        for peer in (0..self.device_count()).filter(|&peer| peer != device) {
            // Each fails if there was no access.
            let _ = (self.set_peer_access(device, peer, false), self.set_peer_access(peer, device, false));
        }
        self.restore_settings(device);
        Ok(())
    }

    fn release_memory_on(&'static self, device: usize) -> Result<()> {
        self.poll_streams(|_| true);
        // Other devices may still use the memory, and are not waited for.
        let busy = self.streams.iter().filter(|stream| stream.unfinished().is_some());
        let busy: Vec<_> = busy.filter(|stream| !stream.is_idle().unwrap_or(true)).collect();
        let mut memory = self.memory();
        let doomed = memory.allocations.iter().filter(|(_, allocation)| memory.is_on(allocation, device));
        for address in doomed.map(|(&address, _)| address).collect::<Vec<Address>>() {
            busy.iter().for_each(|stream| memory.pin_until(address, stream.index, stream.ticket()));
            for claim in [Claim::Owned, Claim::Opened] {
                while memory.check_claim(address, claim).is_ok() {
                    memory.release(address, claim, None)?;
                }
            }
        }
        Ok(())
    }

    fn reset_pools(&'static self, device: usize) -> Result<()> {
        let default = self.default_pool(device);
        let pools: Vec<_> = self
            .memory()
            .heaps
            .values()
            .filter(|heap| heap.device == device)
            .filter_map(|heap| heap.pool)
            .collect();
        pools.into_iter().filter(|&pool| pool != default).for_each(|pool| drop(self.destroy_pool(pool)));
        self.yield_memory(device);
        for peer in (0..self.device_count()).filter(|&peer| peer != device) {
            if self.pool_access(default, peer)? != Default::default() {
                self.set_pool_access(default, &[(peer, Default::default())])?;
            }
        }
        POOL_DEFAULTS
            .into_iter()
            .try_for_each(|(which, value)| self.set_pool_attribute(default, which, value))
    }
}

impl Memory {
    /// Whether it is the program's memory on `device`. An event's goes with the event.
    fn is_on(&self, allocation: &Allocation, device: usize) -> bool {
        allocation.is_live()
            && match allocation.place {
                Place::Own { heap, .. } => {
                    self.heaps[heap].device == device && self.heaps[heap].role != Role::Events
                }
                Place::Imported { remote, .. } => {
                    let remote = &self.remotes[remote];
                    remote.device == device && remote.kind != hipshare_ipc::TokenKind::Event
                }
            }
    }
}
