//! Shared memory that lists a heap's exported allocations and who holds each.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use hipshare_os::{Context, Fd, Mapping, memfd};

use crate::dirty::DirtySet;
use crate::seat::{SEATS, SeatRecord};
use crate::slot::Slot;
use crate::{Error, FORMAT_VERSION, MAX_BLOCKS, MAX_PEERS, MAX_SLOTS, Result, Seats};

const MAGIC: u64 = u64::from_le_bytes(*b"hsledger");
/// How many slots are faulted in at once at the start, so that the first exports need no faults.
const WARM_SLOTS: usize = 128;

/// The file's contents: nothing but atomics, so any bytes are valid. Untouched pages take no memory.
#[repr(C)]
struct Layout {
    magic: AtomicU64,
    version: AtomicU8,
    /// Slots from this index on have never been opened.
    used: AtomicU32,
    /// Not 0 while a newcomer finds every seat taken.
    seat_wanted: AtomicU32,
    seats: [SeatRecord; SEATS],
    slots: [Slot; MAX_SLOTS],
    /// The serial number of the block at each index, or 0.
    blocks: [AtomicU64; MAX_BLOCKS],
    dirty: DirtySet,
}

/// One process's view of a heap's ledger. Slot and block indices must be below their limits.
#[derive(Debug)]
pub struct Ledger {
    mapping: Mapping,
    file: Fd,
}

impl Ledger {
    /// Where the seats, slots, blocks and dirty set start in the file, and where that ends. For tests
    /// that play a faulty peer.
    pub const OFFSETS: [usize; 5] = [
        offset_of!(Layout, seats),
        offset_of!(Layout, slots),
        offset_of!(Layout, blocks),
        offset_of!(Layout, dirty),
        size_of::<Layout>(),
    ];

    /// A new, empty ledger.
    pub fn create() -> Result<Self> {
        let ledger = Self::map(memfd::create("hipshare-ledger", size_of::<Layout>()).to("create a ledger")?)?;
        ledger.layout().magic.store(MAGIC, Relaxed);
        ledger.layout().version.store(FORMAT_VERSION, Relaxed);
        ledger.seats()[MAX_PEERS].sign();
        Ok(ledger)
    }

    /// The ledger in a file that a peer sent.
    pub fn open(file: Fd) -> Result<Self> {
        const WHAT: &str = "the ledger of a hipshare heap";
        if memfd::sealed_size(&file) != Some(size_of::<Layout>()) {
            return Err(Error::Malformed(WHAT));
        }
        let ledger = Self::map(file)?;
        match (ledger.layout().magic.load(Relaxed), ledger.layout().version.load(Relaxed)) {
            (MAGIC, FORMAT_VERSION) => Ok(ledger),
            (MAGIC, theirs) => Err(Error::Version { what: WHAT, theirs }),
            _ => Err(Error::Malformed(WHAT)),
        }
    }

    fn map(file: Fd) -> Result<Self> {
        let mapping = Mapping::shared(&file, size_of::<Layout>()).to("map a ledger")?;
        mapping.populate(offset_of!(Layout, slots) + WARM_SLOTS * size_of::<Slot>());
        Ok(Self { mapping, file })
    }

    #[inline]
    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is aligned, as large as `Layout` and sealed at that size, and a struct
        // of atomics is valid whatever other processes write.
        unsafe { &*(self.mapping.address() as *const Layout) }
    }

    /// The file, to send to peers.
    pub fn file(&self) -> &Fd {
        &self.file
    }

    /// Closes the file, and leaves the slower part of a ledger's end to the caller.
    pub fn into_mapping(self) -> Mapping {
        self.mapping
    }

    pub(crate) fn seats(&self) -> &[SeatRecord; SEATS] {
        &self.layout().seats
    }

    #[inline]
    fn slot(&self, slot: u32) -> &Slot {
        let slots = &self.layout().slots;
        // Slots are mostly issued in runs, and another core wrote the next ones last.
        prefetch(slots.as_ptr().wrapping_add(slot as usize + 2));
        &slots[slot as usize]
    }

    /// Owner: declares that the slots below `count` may be in use, before it opens the last of them.
    pub fn set_used(&self, count: u32) {
        self.layout().used.store(count, SeqCst);
    }

    /// Owner: opens `slot` to the holders of tokens with `generation`, or opens it again.
    #[inline]
    pub fn open_slot(&self, slot: u32, generation: u64) {
        self.slot(slot).open(generation);
    }

    /// Owner: lets go of `slot`. True if nobody holds it, so that it and its bytes can be reused.
    /// Otherwise it shows up in [`Self::drain_released`] when that may have changed.
    #[inline]
    pub fn close_slot(&self, slot: u32, generation: u64) -> bool {
        self.slot(slot).close(generation)
    }

    /// Whether a peer holds `slot` at this moment.
    pub fn is_held(&self, slot: u32) -> bool {
        self.slot(slot).is_held()
    }

    /// The seats that hold `slot` at this moment, with those of the dead that have yet to be evicted.
    pub fn holders(&self, slot: u32) -> Seats {
        Seats(self.layout().slots[slot as usize].holders())
    }

    /// The seats that hold anything.
    pub(crate) fn busy_seats(&self) -> Seats {
        let used = self.layout().slots.iter().take(self.layout().used.load(SeqCst) as usize);
        let add = |all: [u64; 4], holders: [u64; 4]| std::array::from_fn(|word| all[word] | holders[word]);
        Seats(used.map(Slot::holders).fold([0; _], add))
    }

    pub(crate) fn want_seat(&self, is_wanted: bool) {
        self.layout().seat_wanted.store(is_wanted.into(), SeqCst);
    }

    /// Whether an importer that holds nothing should leave, to make room for another.
    pub fn is_seat_wanted(&self) -> bool {
        self.layout().seat_wanted.load(SeqCst) != 0
    }

    /// Owner: whether [`Self::drain_released`] has anything to report.
    #[inline]
    pub fn has_released(&self) -> bool {
        !self.layout().dirty.is_empty()
    }

    /// Owner: reports the slots to close again. They are hints: any slot may be among them.
    pub fn drain_released(&self, mut each: impl FnMut(u32)) {
        self.layout().dirty.drain(|slot| each(slot as u32));
    }

    /// Owner: says which block is at `index`; 0 for none.
    pub fn set_block(&self, index: u32, serial: u64) {
        self.layout().blocks[index as usize].store(serial, SeqCst);
    }

    /// Whether the owner still has this block.
    pub fn has_block(&self, index: u32, serial: u64) -> bool {
        self.layout().blocks[index as usize].load(SeqCst) == serial
    }

    #[inline]
    pub(crate) fn hold(&self, slot: u32, generation: u64, seat: usize) -> Result<()> {
        if slot >= self.layout().used.load(SeqCst) {
            return Err(Error::Stale);
        }
        if self.slot(slot).hold(generation, seat) {
            return Ok(());
        }
        self.release(slot, seat);
        Err(Error::Stale)
    }

    #[inline]
    pub(crate) fn release(&self, slot: u32, seat: usize) {
        if self.slot(slot).release(seat) {
            self.layout().dirty.insert(slot as usize);
        }
    }

    /// Drops every hold of a seat that the caller has locked.
    pub(crate) fn evict(&self, seat: usize) {
        let layout = self.layout();
        for (index, slot) in layout.slots.iter().enumerate().take(layout.used.load(SeqCst) as usize) {
            if slot.evict(seat) {
                layout.dirty.insert(index);
            }
        }
    }
}

/// Asks for a cache line in order to write it.
#[inline(always)]
fn prefetch(_slot: *const Slot) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches nothing and cannot fault. Processors without it treat it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _slot, options(nostack, preserves_flags, readonly));
    }
}
