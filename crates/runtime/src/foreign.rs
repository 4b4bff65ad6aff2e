//! What the Rust API needs beyond HIP: order with work that other libraries queue.
//!
//! Such work takes no tickets, so these calls ask the device, and take a ticket for what they find.

use std::sync::atomic::Ordering::Acquire;

use hipshare_backend::{Address, Fence};

use crate::memory::Claim;
use crate::{PoolHandle, Result, Runtime, Stream};

impl Stream {
    /// Its place among the runtime's streams, below 2^16. A later stream may take the same place, and
    /// then the work of the two runs in order.
    pub fn number(&self) -> usize {
        self.index as usize
    }

    /// The driver's handle for it; 0 for a null stream, and on cpu.
    pub fn native(&self) -> usize {
        self.queue.native()
    }
}

impl Runtime {
    /// Whether the stream has unfinished work, whoever queued it. If so, its ticket now covers that.
    pub fn is_busy(&'static self, stream: &'static Stream) -> Result<bool> {
        Ok(!stream.is_idle()? && self.enqueue(stream, |_| Ok(())).is_ok())
    }

    /// Holds `waiter`'s later work back until `other` has done what it has now.
    pub fn follow_stream(&self, waiter: &Stream, other: &Stream) -> Result<()> {
        if waiter.index == other.index { Ok(()) } else { waiter.follow(other) }
    }

    /// Holds the stream's later work back until all that any library has queued on its device is done.
    /// False if that is done already. The stream must be a non-blocking one.
    pub fn follow_device(&'static self, stream: &'static Stream) -> Result<bool> {
        let link = stream.link.lock();
        if link.signal_device()? {
            return self.follow_fence(stream, &**link);
        }
        drop(link);
        let mut busy = self.streams.on(stream.device()).filter(|other| !other.is_idle().unwrap_or(true));
        busy.try_fold(false, |_, other| self.follow_stream(stream, other).map(|()| true))
    }

    /// Holds the stream's later work back until another library's stream has done what it has now.
    ///
    /// # Safety
    /// `native` is the driver's handle for a live stream of the same device.
    pub unsafe fn follow_native(&'static self, stream: &'static Stream, native: usize) -> Result<()> {
        let fence = self.backend.create_fence(stream.device(), false)?;
        // SAFETY: the caller's promise.
        unsafe { fence.signal_native(native)? };
        self.follow_fence(stream, &*fence).map(drop)
    }

    /// [`Self::follow_native`], the other way round.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn hold_back_native(&self, stream: &Stream, native: usize) -> Result<()> {
        let fence = self.backend.create_fence(stream.device(), false)?;
        stream.queue.signal(&*fence)?;
        // SAFETY: the caller's promise.
        unsafe { fence.hold_back_native(native) }.map_err(Into::into)
    }

    /// Even a wait that is over would cost an idle GPU a switch to this process, so none is queued.
    fn follow_fence(&'static self, stream: &'static Stream, fence: &dyn Fence) -> Result<bool> {
        if fence.is_done()? {
            return Ok(false);
        }
        self.enqueue(stream, |queue| queue.wait(fence)).map(|_| true)
    }

    /// Queues a store to a counter that other processes may map.
    ///
    /// # Safety
    /// `counter` is an aligned device address in registered memory, which outlasts the stream's work.
    pub unsafe fn write_counter(
        &'static self,
        stream: &'static Stream,
        counter: Address,
        value: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enqueue(stream, |queue| unsafe { queue.write_counter(counter, value) }).map(drop)
    }

    /// Frees device memory when each of the streams has got to its ticket. It never waits.
    pub fn free_after(&'static self, address: Address, streams: &[&'static Stream]) -> Result<()> {
        let mut points = streams.iter().filter_map(|stream| Some((stream.index, stream.unfinished()?)));
        let first = points.next();
        let mut memory = self.memory();
        memory.check_claim(address, Claim::Owned)?;
        points.for_each(|(stream, ticket)| memory.pin_until(address, stream, ticket));
        memory.release(address, Claim::Owned, first)
    }

    /// Does for memory what a synchronisation would, without waiting. True if more is left to do.
    pub fn catch_up(&'static self) -> bool {
        if self.unsettled.load(Acquire) {
            self.poll_streams(|_| true);
            self.settle();
        }
        self.memory().heaps.values().any(|heap| heap.busy_lanes().next().is_some())
    }

    /// The device that a pool's memory is on.
    pub fn pool_device(&'static self, pool: PoolHandle) -> Result<usize> {
        let memory = self.memory();
        Ok(memory.heaps[memory.pools.get(pool)?.heap].device)
    }

    /// The bytes of a pool that are in use here, or freed and still held by a peer.
    pub fn pool_occupied(&'static self, pool: PoolHandle) -> Result<usize> {
        let mut memory = self.memory();
        memory.collect();
        Ok(memory.heaps[memory.pools.get(pool)?.heap].occupied)
    }
}
