//! Memory that graphs allocate and free.
//!
//! An allocation node has one address for as long as its graph, or anything made from that, exists. The
//! address is in an *area*: a reservation that belongs to one graph, and gets a block when that is launched.
//!
//! - Within a graph, an allocation takes the place of one that is freed before it ([`layout`]).
//! - An area in which nothing outlives the launch shares its block with such areas of other graphs, as
//!   long as their launches are in order ([`launch`]).
//! - A graph that has run once gives its blocks back at the next synchronisation. One that has run again,
//!   or was uploaded, keeps them until it is destroyed, the device is trimmed or memory is short.
//!
//! It is in no heap, and so cannot be exported: the next launch would write to bytes that a peer holds.

mod areas;
mod launch;
mod layout;

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use areas::Areas;
pub(super) use areas::Lease;
use hipshare_backend::Address;
use hipshare_os::sync::{Mutex, MutexGuard};
pub(super) use launch::Needs;
pub(super) use layout::Layout;

use crate::{Error, Located, MemoryKind, Result, Runtime, Stream, bail, ensure, error, report};

#[derive(Default)]
pub(super) struct GraphMemory {
    /// Held from the mapping of a launch's blocks until its work is queued, and to unmap any.
    launching: Mutex<()>,
    areas: Mutex<Areas>,
    /// Whether a synchronisation may have something to give back.
    unsettled: AtomicBool,
}

/// What can be asked about a device's graph memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphMemoryCounter {
    /// What launches have allocated and nothing has freed.
    Used,
    UsedHigh,
    /// The blocks behind graphs' addresses.
    Reserved,
    ReservedHigh,
}

thread_local! {
    static DESCRIBING: Cell<bool> = const { Cell::new(false) };
}

/// Runs the checks of work that is for later, to which memory that is not allocated yet looks as if it were.
pub(super) fn describing<T>(check: impl FnOnce() -> T) -> T {
    let before = DESCRIBING.replace(true);
    let outcome = check();
    DESCRIBING.set(before);
    outcome
}

impl Stream {
    /// Runs the check of work for this stream. Captured work may use what a launch has yet to allocate.
    #[inline(always)]
    pub(crate) fn check<T>(&self, check: impl Fn() -> Result<T>) -> Result<T> {
        check().or_else(|error| self.check_for_later(error, &check))
    }

    #[cold]
    fn check_for_later<T>(&self, error: Error, check: &dyn Fn() -> Result<T>) -> Result<T> {
        if self.is_capturing() { describing(check) } else { Err(error) }
    }
}

impl Runtime {
    /// [`Self::locate`] for a question about a pointer. During a capture, a graph's allocations have answers
    /// before their launch too.
    pub fn identify(&'static self, address: Address) -> Result<Option<Located>> {
        let locate = || self.locate(address);
        if self.graphs.capture_count.load(Acquire) > 0 { describing(locate) } else { locate() }
    }

    fn areas(&self) -> MutexGuard<'_, Areas> {
        self.graphs.memory.areas.lock()
    }

    /// Whether an allocation node has this address.
    #[cold]
    pub(crate) fn is_graph_memory(&self, address: Address) -> bool {
        self.areas().slot(address).is_some()
    }

    /// The allocation around an address that is in an area.
    pub(crate) fn locate_graph_memory(&self, address: Address) -> Result<Located> {
        let areas = self.areas();
        let found = areas.around(address).and_then(|area| Some((area.device, area.slot_around(address)?)));
        let (device, (base, slot)) = found
            .ok_or_else(|| error!(InvalidValue, "{address:#x} is past the end of a graph's allocation"))?;
        let size =
            if DESCRIBING.get() { slot.largest } else { slot.live.ok_or_else(|| not_allocated(address))? };
        ensure!(address - base < size, InvalidValue, "{address:#x} is past the end of a graph's allocation");
        Ok(Located::new(MemoryKind::Device, base, size, device))
    }

    /// Frees what a launch left allocated: when `stream` gets here, or else after waiting for the devices.
    pub(crate) fn free_graph_memory(
        &'static self,
        address: Address,
        stream: Option<&'static Stream>,
    ) -> Result<()> {
        if stream.is_none() {
            self.areas().check_live(address)?;
            self.drain_devices()?;
        }
        self.areas().free(self, address, stream)?;
        if stream.is_none() {
            self.settle();
        }
        Ok(())
    }

    /// Frees all that launches have left allocated on `device`, once every stream is past its work so far.
    pub(crate) fn free_graph_memory_on(&'static self, device: usize) {
        let mut areas = self.areas();
        let slots =
            areas.by_address.values().filter(|area| area.device == device).flat_map(|area| &area.slots);
        let live: Vec<_> =
            slots.filter(|(_, slot)| slot.live.is_some()).map(|(&address, _)| address).collect();
        for address in live {
            areas.set_live(address, None);
            self.streams.iter().for_each(|stream| areas.note_use(address, stream));
        }
    }

    /// Gives back what streams are known to have finished with, and no graph should keep.
    #[inline]
    pub(crate) fn settle_graph_memory(&'static self) {
        let memory = &self.graphs.memory;
        if memory.unsettled.load(Acquire)
            && let Some(_launching) = memory.launching.try_lock()
        {
            self.areas().sweep(self, None);
        }
    }

    fn unsettle_graph_memory(&self) {
        self.graphs.memory.unsettled.store(true, Release);
    }

    /// Gives back every block on `device` that no launch or allocation is using.
    pub fn trim_graph_memory(&'static self, device: usize) {
        let _launching = self.graphs.memory.launching.lock();
        self.areas().sweep(self, Some(device));
    }

    /// [`Self::trim_graph_memory`] for an allocation that is about to fail. Returns whether it has freed
    /// any, and whether more will come free without the program's doing.
    pub(crate) fn yield_graph_memory(&'static self, device: usize) -> (bool, bool) {
        let Some(_launching) = self.graphs.memory.launching.try_lock() else { return (false, true) };
        let mut areas = self.areas();
        let before = areas.gauges(device).reserved.now;
        let busy = areas.sweep(self, Some(device));
        (areas.gauges(device).reserved.now < before, busy)
    }

    /// The counters of all devices together, unless they stay locked.
    pub(crate) fn report_graph_memory(&self) -> Option<report::GraphMemory> {
        let mut areas = hipshare_os::sync::lock_within(&self.graphs.memory.areas, report::LOCK_PATIENCE)?;
        let mut total = report::GraphMemory::default();
        for device in 0..self.device_count() {
            total.live_bytes += areas.gauges(device).used.now;
            total.reserved_bytes += areas.gauges(device).reserved.now;
        }
        Some(total)
    }

    /// Reads a counter.
    pub fn graph_memory_counter(&'static self, device: usize, counter: GraphMemoryCounter) -> u64 {
        self.settle_graph_memory();
        let gauges = *self.areas().gauges(device);
        let bytes = match counter {
            GraphMemoryCounter::Used => gauges.used.now,
            GraphMemoryCounter::UsedHigh => gauges.used.high,
            GraphMemoryCounter::Reserved => gauges.reserved.now,
            GraphMemoryCounter::ReservedHigh => gauges.reserved.high,
        };
        bytes as u64
    }

    /// Resets a high-water mark. `value` is asked for only if the counter is one, and must be 0.
    pub fn reset_graph_memory_counter(
        &self,
        device: usize,
        counter: GraphMemoryCounter,
        value: impl FnOnce() -> Result<u64>,
    ) -> Result<()> {
        let mut areas = self.areas();
        let gauge = match counter {
            GraphMemoryCounter::UsedHigh => &mut areas.gauges(device).used,
            GraphMemoryCounter::ReservedHigh => &mut areas.gauges(device).reserved,
            _ => {
                bail!(InvalidValue, "only a high-water mark can be set; the present amount can only be read")
            }
        };
        let value = value()?;
        ensure!(value == 0, InvalidValue, "a high-water mark can only be reset; set it to 0, not {value}");
        gauge.high = gauge.now;
        Ok(())
    }
}

#[cold]
fn not_allocated(address: Address) -> Error {
    error!(
        InvalidValue,
        "{address:#x} is a graph's allocation, and is freed or not made yet; launch that graph first"
    )
}
