//! What the Rust API needs beyond HIP: order with work that other libraries queue.
//!
//! Such work takes no tickets, so these calls ask the device, and take a ticket for what they find.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use hipshare_backend::{Address, CaptureRule, Fence};

use crate::memory::Claim;
use crate::{PoolHandle, Result, Runtime, Stream};

impl Stream {
    /// Its place among the runtime's streams. A later stream may take the same place, and
    /// then the work of the two runs in order.
    pub fn number(&self) -> usize {
        self.index as usize
    }

    /// Whether it can be used now without spoiling a capture that another library has begun.
    pub fn may_be_asked(&self) -> bool {
        self.queue.may_be_asked()
    }

    /// The driver's handle for it; 0 for a null stream, and on cpu.
    pub fn native(&self) -> usize {
        self.queue.native()
    }
}

/// See [`Runtime::beside_captures`].
#[must_use]
pub struct BesideCaptures(&'static Runtime, CaptureRule, PhantomData<*const ()>);

impl Drop for BesideCaptures {
    #[inline]
    fn drop(&mut self) {
        self.0.backend.exchange_capture_rule(self.1);
    }
}

impl Runtime {
    /// While the result lives, this thread's questions to the driver spoil no capture that another library has
    /// begun. A fence over the whole device still would, and so would the use of a stream that may not be asked.
    #[inline]
    pub fn beside_captures(&'static self) -> BesideCaptures {
        BesideCaptures(self, self.backend.exchange_capture_rule(CaptureRule::RELAXED), PhantomData)
    }

    /// The addresses of the block that an address of a pool's is in.
    pub fn block_around(&'static self, address: Address) -> Option<Range<Address>> {
        let memory = self.memory();
        let (&start, &(size, _)) = memory.regions.range(..=address).next_back()?;
        Some(start..start + size).filter(|block| block.contains(&address))
    }

    /// Whether the stream has unfinished work, whoever queued it. If so, its ticket now covers that.
    pub fn is_busy(&'static self, stream: &'static Stream) -> Result<bool> {
        if stream.is_idle()? {
            return Ok(false);
        }
        self.enqueue(stream, |_| Ok(())).map(|_| true)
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
        let mut any_is_busy = false;
        for other in self.streams.on(stream.device()) {
            if !other.is_idle()? {
                self.follow_stream(stream, other)?;
                any_is_busy = true;
            }
        }
        Ok(any_is_busy)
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
