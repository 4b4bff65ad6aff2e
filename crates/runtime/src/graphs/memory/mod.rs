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

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use areas::Areas;
pub(super) use areas::Lease;
use hipshare_backend::Address;
pub(super) use launch::Needs;
pub(super) use layout::Layout;

use crate::capture::is_for_later;
use crate::devices::Devices;
use crate::lock::{GRAPH_AREAS, GRAPH_LAUNCH, Mutex, MutexGuard};
use crate::memory::{Cache, Located, Memory, MemoryKind, Relief, Reserver};
use crate::streams::{Stream, Streams};
use crate::{Error, Result, bail, ensure, error, report};

/// The areas of all graphs.
pub struct GraphMemory {
    devices: &'static Devices,
    streams: &'static Streams,
    memory: &'static Memory,
    /// Held from the mapping of a launch's blocks until its work is queued, and to unmap any.
    launching: Mutex<GRAPH_LAUNCH, ()>,
    areas: Mutex<GRAPH_AREAS, Areas>,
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

impl Reserver for GraphMemory {
    fn description(&self) -> &'static str {
        "is a graph's memory, which is freed by its start and cannot be shared"
    }

    fn locate(&self, address: Address) -> Result<Located> {
        let areas = self.areas();
        let found = areas.around(address).and_then(|area| Some((area.device, area.slot_around(address)?)));
        let (device, (base, slot)) = found
            .ok_or_else(|| error!(InvalidValue, "{address:#x} is past the end of a graph's allocation"))?;
        let size =
            if is_for_later() { slot.largest } else { slot.live.ok_or_else(|| not_allocated(address))? };
        ensure!(address - base < size, InvalidValue, "{address:#x} is past the end of a graph's allocation");
        Ok(Located::new(MemoryKind::Device, base, size, device))
    }

    fn free(&self, address: Address, stream: Option<&'static Stream>) -> Option<Result<()>> {
        self.has(address).then(|| {
            if stream.is_none() {
                self.areas().check_live(address)?;
                self.streams.drain_devices()?;
            }
            self.areas().free(self, address, stream)?;
            if stream.is_none() {
                self.memory.settle();
            }
            Ok(())
        })
    }
}

impl Cache for GraphMemory {
    #[inline]
    fn settle(&'static self) {
        if self.unsettled.load(Acquire)
            && let Some(_launching) = self.launching.try_lock()
        {
            self.areas().sweep(self, None);
        }
    }

    fn make_room(&'static self, device: usize) -> Relief {
        let Some(_launching) = self.launching.try_lock() else {
            return Relief { has_freed: false, has_more: true };
        };
        let mut areas = self.areas();
        let before = areas.gauges(device).reserved.now;
        let has_more = areas.sweep(self, Some(device));
        Relief { has_freed: areas.gauges(device).reserved.now < before, has_more }
    }
}

impl GraphMemory {
    pub(super) fn new(devices: &'static Devices, streams: &'static Streams, memory: &'static Memory) -> Self {
        Self {
            devices,
            streams,
            memory,
            launching: Mutex::new(()),
            areas: Mutex::default(),
            unsettled: AtomicBool::new(false),
        }
    }

    fn areas(&self) -> MutexGuard<'_, GRAPH_AREAS, Areas> {
        self.areas.lock()
    }

    /// Whether an allocation node has this address.
    #[cold]
    pub(crate) fn has(&self, address: Address) -> bool {
        self.areas().slot(address).is_some()
    }

    /// Frees all that launches have left allocated on `device`, once every stream is past its work so far.
    pub(crate) fn reset(&self, device: usize) {
        let mut areas = self.areas();
        let slots =
            areas.by_address.values().filter(|area| area.device == device).flat_map(|area| &area.slots);
        let live: Vec<_> =
            slots.filter(|(_, slot)| slot.live.is_some()).map(|(&address, _)| address).collect();
        for address in live {
            areas.set_live(address, None);
            self.streams.active().for_each(|stream| areas.note_use(address, stream));
        }
    }

    fn unsettle(&self) {
        self.unsettled.store(true, Release);
    }

    /// Gives back every block on `device` that no launch or allocation is using.
    pub fn trim(&'static self, device: usize) {
        let _launching = self.launching.lock();
        self.areas().sweep(self, Some(device));
    }

    /// The counters of all devices together, unless they stay locked.
    pub(crate) fn report(&self) -> Option<report::GraphMemory> {
        let mut areas = hipshare_os::sync::lock_within(&self.areas, report::LOCK_PATIENCE)?;
        let mut total = report::GraphMemory::default();
        for device in 0..self.devices.count() {
            total.live_bytes += areas.gauges(device).used.now;
            total.reserved_bytes += areas.gauges(device).reserved.now;
        }
        Some(total)
    }

    /// Reads a counter.
    pub fn counter(&'static self, device: usize, counter: GraphMemoryCounter) -> u64 {
        self.settle();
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
    pub fn reset_counter(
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
