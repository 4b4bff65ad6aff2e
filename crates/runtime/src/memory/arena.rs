//! Carves ranges out of blocks in constant time, keeping stream order.
//!
//! It is a two-level segregated fit. What sets it apart from the crates that offer one is lanes: a
//! range that was freed on a busy stream waits in that stream's lane, with a ticket, and merges only
//! with its own kind until the stream gets there. It never touches the memory that it manages.

use hipshare_backend::Address;

pub(crate) type RangeId = u32;
/// [`READY`], or a stream's lane.
pub(crate) type LaneId = u32;

/// The lane of ranges that anyone may use.
pub(crate) const READY: LaneId = 0;
const TAKEN: LaneId = LaneId::MAX;
const NONE: RangeId = RangeId::MAX;
/// Each power of two is split into 2^this many bins.
const STEP_BITS: u32 = 4;
/// Sizes are from 2^8 to below 2^48.
const LOWEST_POWER: u32 = 8;
const POWERS: usize = 40;
/// How many ranges of the bin that may or may not fit a quick search tries.
const QUICK_TRIES: usize = 4;

pub(crate) fn lane_of(stream: u32) -> LaneId {
    stream + 1
}

pub(crate) fn stream_of(lane: LaneId) -> u32 {
    lane - 1
}

#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub(crate) address: Address,
    pub(crate) size: usize,
    /// What its lane's stream must have done before others may use it.
    ticket: u64,
    pub(crate) block: u32,
    lane: LaneId,
    /// Its neighbours in the block.
    left: RangeId,
    right: RangeId,
    /// Its neighbours in its bin.
    previous: RangeId,
    next: RangeId,
}

struct Lane {
    /// Which powers, and which steps of each, have a range.
    powers: u64,
    steps: [u16; POWERS],
    heads: [[RangeId; 1 << STEP_BITS]; POWERS],
    /// No range here has an earlier ticket.
    earliest: u64,
}

#[derive(Default)]
pub(crate) struct Arena {
    ranges: Vec<Range>,
    spare: Vec<RangeId>,
    lanes: Vec<Option<Box<Lane>>>,
    /// The streams' lanes that may have ranges.
    busy: Vec<LaneId>,
}

#[inline]
fn bin(size: usize) -> (usize, usize) {
    let power = size.ilog2();
    ((power - LOWEST_POWER) as usize, size >> (power - STEP_BITS) & ((1 << STEP_BITS) - 1))
}

impl Arena {
    #[inline]
    pub(crate) fn range(&self, id: RangeId) -> &Range {
        &self.ranges[id as usize]
    }

    #[inline]
    fn range_mut(&mut self, id: RangeId) -> &mut Range {
        &mut self.ranges[id as usize]
    }

    #[inline]
    fn lane(&self, lane: LaneId) -> Option<&Lane> {
        self.lanes.get(lane as usize)?.as_deref()
    }

    /// Adds a block, all ready. The result names the block's first range for as long as it is here.
    pub(crate) fn add_block(&mut self, block: u32, address: Address, size: usize) -> RangeId {
        let whole = Range {
            address,
            size,
            ticket: 0,
            block,
            lane: READY,
            left: NONE,
            right: NONE,
            previous: NONE,
            next: NONE,
        };
        let id = self.store(whole);
        self.link(id);
        id
    }

    /// Whether the range is a whole block that anyone may use.
    #[inline]
    pub(crate) fn is_idle(&self, id: RangeId) -> bool {
        let range = self.range(id);
        range.lane == READY && range.left == NONE && range.right == NONE
    }

    /// Takes an idle block out.
    pub(crate) fn remove_block(&mut self, first: RangeId) {
        self.unlink(first);
        self.spare.push(first);
    }

    /// Takes `size` bytes from one lane, if a quick search finds them.
    #[inline]
    pub(crate) fn take(&mut self, lane: LaneId, size: usize) -> Option<RangeId> {
        let id = self.find(lane, size, QUICK_TRIES)?;
        self.cut(id, size);
        Some(id)
    }

    #[inline]
    fn find(&self, lane: LaneId, size: usize, tries: usize) -> Option<RangeId> {
        let lane = self.lane(lane).filter(|lane| lane.powers != 0)?;
        let (power, step) = bin(size);
        if let Some(id) =
            self.chain(lane.heads[power][step]).take(tries).find(|&id| self.range(id).size >= size)
        {
            return Some(id);
        }
        let larger_steps = u32::from(lane.steps[power]) >> (step + 1) << (step + 1);
        if larger_steps != 0 {
            return Some(lane.heads[power][larger_steps.trailing_zeros() as usize]);
        }
        let power = (lane.powers >> (power + 1) << (power + 1)).trailing_zeros() as usize;
        Some(lane.heads.get(power)?[lane.steps[power].trailing_zeros() as usize])
    }

    /// Finds any `size` adjacent bytes that are ready or that `usable(lane, ticket)` accepts. The
    /// search takes time in proportion to the waiting ranges.
    pub(crate) fn find_run(&self, size: usize, usable: impl Fn(LaneId, u64) -> bool) -> Option<RangeId> {
        let open = |id: &RangeId| {
            let range = self.ranges.get(*id as usize);
            range.is_some_and(|range| {
                range.lane == READY || range.lane != TAKEN && usable(range.lane, range.ticket)
            })
        };
        let run_from = |id: RangeId| {
            // Ready ranges never adjoin, so a run starts at a waiting range or just before one.
            let left = Some(self.range(id).left).filter(open);
            let start = left.filter(|&left| self.range(left).lane == READY).unwrap_or(id);
            let mut total = 0;
            let reaches = |id| {
                total += self.range(id).size;
                total >= size
            };
            (!open(&self.range(start).left) && self.rightwards(start).take_while(open).any(reaches))
                .then_some(start)
        };
        let waiting = self.busy.iter().flat_map(|&lane| self.members(lane));
        self.find(READY, size, usize::MAX).or_else(|| waiting.filter(open).find_map(run_from))
    }

    /// The streams' lanes in the first `size` bytes of a run.
    pub(crate) fn lanes_in_run(&self, start: RangeId, size: usize) -> impl Iterator<Item = LaneId> {
        let end = self.range(start).address + size;
        let ranges = self.rightwards(start).map(|id| self.range(id));
        ranges
            .take_while(move |range| range.address < end)
            .map(|range| range.lane)
            .filter(|&lane| lane != READY)
    }

    /// Takes the first `size` bytes of a run from [`Self::find_run`].
    pub(crate) fn take_run(&mut self, start: RangeId, size: usize) {
        self.cut(start, size.min(self.range(start).size));
        while self.range(start).size < size {
            let Range { right, size: have, .. } = *self.range(start);
            self.cut(right, (size - have).min(self.range(right).size));
            self.absorb_right(start);
        }
    }

    /// Gives a taken range back. True if its block is now idle.
    #[inline]
    pub(crate) fn put(&mut self, mut id: RangeId, lane: LaneId, ticket: u64) -> bool {
        let range = self.range_mut(id);
        (range.lane, range.ticket) = (lane, ticket);
        let Range { left, right, .. } = *range;
        if right != NONE && self.range(right).lane == lane {
            self.unlink(right);
            self.absorb_right(id);
        }
        if left != NONE && self.range(left).lane == lane {
            self.unlink(left);
            self.absorb_right(left);
            id = left;
        }
        self.link(id);
        self.is_idle(id)
    }

    /// The streams' lanes that may have ranges.
    pub(crate) fn busy_lanes(&self) -> &[LaneId] {
        &self.busy
    }

    /// Makes ready the ranges whose streams have got there; `done(lane)` says how far that is.
    pub(crate) fn settle(&mut self, done: impl Fn(LaneId) -> u64) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&lane| {
            let done = done(lane);
            if self.lane(lane).is_some_and(|lane| lane.earliest > done) {
                return true;
            }
            let mut earliest = u64::MAX;
            for id in self.members(lane).collect::<Vec<_>>() {
                match self.range(id).ticket {
                    ticket if ticket > done => earliest = earliest.min(ticket),
                    _ => {
                        self.unlink(id);
                        self.put(id, READY, 0);
                    }
                }
            }
            self.lane_mut(lane).earliest = earliest;
            earliest != u64::MAX
        });
        self.busy = busy;
    }

    fn members(&self, lane: LaneId) -> impl Iterator<Item = RangeId> {
        let rows = self.lane(lane).into_iter().flat_map(|lane| lane.heads.iter().zip(lane.steps));
        rows.filter(|(_, steps)| *steps != 0).flat_map(|(heads, _)| heads).flat_map(|&head| self.chain(head))
    }

    #[inline]
    fn chain(&self, head: RangeId) -> impl Iterator<Item = RangeId> {
        self.walk(head, |range| range.next)
    }

    fn rightwards(&self, start: RangeId) -> impl Iterator<Item = RangeId> {
        self.walk(start, |range| range.right)
    }

    #[inline]
    fn walk(&self, mut at: RangeId, step: impl Fn(&Range) -> RangeId) -> impl Iterator<Item = RangeId> {
        std::iter::from_fn(move || {
            let next = step(self.ranges.get(at as usize)?);
            Some(std::mem::replace(&mut at, next))
        })
    }

    /// Takes the first `size` bytes of a free range, and leaves the rest in its lane.
    #[inline]
    fn cut(&mut self, id: RangeId, size: usize) {
        self.unlink(id);
        let whole = *self.range(id);
        self.range_mut(id).lane = TAKEN;
        if whole.size > size {
            let rest = self.store(Range {
                address: whole.address + size,
                size: whole.size - size,
                left: id,
                ..whole
            });
            if whole.right != NONE {
                self.range_mut(whole.right).left = rest;
            }
            let range = self.range_mut(id);
            (range.size, range.right) = (size, rest);
            self.link(rest);
        }
    }

    /// Joins a range and its right neighbour, neither of which is in a bin.
    #[inline]
    fn absorb_right(&mut self, id: RangeId) {
        let gone = self.range(id).right;
        let Range { size, ticket, right, .. } = *self.range(gone);
        let range = self.range_mut(id);
        (range.size, range.ticket, range.right) = (range.size + size, range.ticket.max(ticket), right);
        if right != NONE {
            self.range_mut(right).left = id;
        }
        self.spare.push(gone);
    }

    #[inline]
    fn store(&mut self, range: Range) -> RangeId {
        if let Some(id) = self.spare.pop() {
            *self.range_mut(id) = range;
            return id;
        }
        self.ranges.push(range);
        (self.ranges.len() - 1) as RangeId
    }

    #[inline]
    fn lane_mut(&mut self, lane: LaneId) -> &mut Lane {
        #[cold]
        fn empty() -> Box<Lane> {
            Box::new(Lane { powers: 0, steps: [0; _], heads: [[NONE; _]; _], earliest: u64::MAX })
        }
        if self.lanes.len() <= lane as usize {
            self.lanes.resize_with(lane as usize + 1, || None);
        }
        self.lanes[lane as usize].get_or_insert_with(empty)
    }

    #[inline]
    fn link(&mut self, id: RangeId) {
        let Range { size, lane: lane_id, ticket, .. } = *self.range(id);
        let (power, step) = bin(size);
        let lane = self.lane_mut(lane_id);
        let next = std::mem::replace(&mut lane.heads[power][step], id);
        lane.powers |= 1 << power;
        lane.steps[power] |= 1 << step;
        if ticket < lane.earliest
            && std::mem::replace(&mut lane.earliest, ticket) == u64::MAX
            && lane_id != READY
        {
            self.busy.push(lane_id);
        }
        let range = self.range_mut(id);
        (range.previous, range.next) = (NONE, next);
        if next != NONE {
            self.range_mut(next).previous = id;
        }
    }

    #[inline]
    fn unlink(&mut self, id: RangeId) {
        let Range { size, lane, previous, next, .. } = *self.range(id);
        if next != NONE {
            self.range_mut(next).previous = previous;
        }
        if previous != NONE {
            self.range_mut(previous).next = next;
            return;
        }
        let (power, step) = bin(size);
        let lane = self.lane_mut(lane);
        lane.heads[power][step] = next;
        if next == NONE {
            lane.steps[power] &= !(1 << step);
            if lane.steps[power] == 0 {
                lane.powers &= !(1 << power);
            }
        }
    }
}
