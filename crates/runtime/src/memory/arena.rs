//! Carves ranges out of blocks in constant time, keeping stream order.
//!
//! It is a two-level segregated fit. What sets it apart from the crates that offer one is a free list for each stream: a
//! range that was freed on a busy stream waits in that stream's list, with a ticket, and merges only
//! with its own kind until the stream gets there. It never touches the memory that it manages.

use hipshare_backend::Address;

use super::bins::{Bins, NONE, Range, TAKEN, walk};
pub(crate) use super::bins::{ListId, RangeId};

/// The list of ranges that anyone may use. The others are streams'.
pub(crate) const READY: ListId = 0;
/// How many ranges of the bin that may or may not fit a quick search tries.
const QUICK_TRIES: usize = 4;
/// How many times larger than a freed range a ready neighbour may be, and still join it in its list.
const ANNEXED_AT_MOST: usize = 16;

pub(crate) fn list_of(stream: u32) -> ListId {
    stream + 1
}

pub(crate) fn stream_of(list: ListId) -> u32 {
    list - 1
}

pub(crate) struct Arena {
    ranges: Vec<Range>,
    /// The first of the unused elements of `ranges`, which are chained by `next`.
    spare: RangeId,
    lists: Vec<Option<Box<Bins>>>,
    /// The streams' lists that may have ranges.
    busy: Vec<ListId>,
}

impl Default for Arena {
    fn default() -> Self {
        Self { ranges: vec![Range::whole(0, 0, 0)], spare: NONE, lists: Vec::new(), busy: Vec::new() }
    }
}

/// The parts of an arena that work in one list needs, where the compiler can keep them in registers.
struct InList<'a> {
    ranges: &'a mut [Range],
    spare: &'a mut RangeId,
    bins: &'a mut Bins,
}

impl InList<'_> {
    /// Takes the first `size` bytes of a free range, and leaves the rest. There must be a spare element.
    #[inline(always)]
    fn cut(&mut self, id: RangeId, size: usize) {
        self.bins.remove(self.ranges, id);
        let range = &mut self.ranges[id as usize];
        let mut rest = *range;
        range.list = TAKEN;
        if rest.size > size {
            let rest_id = *self.spare;
            (range.size, range.right) = (size, rest_id);
            (rest.address, rest.size, rest.left) = (rest.address + size, rest.size - size, id);
            self.ranges[rest.right as usize].left = rest_id;
            *self.spare = std::mem::replace(&mut self.ranges[rest_id as usize], rest).next;
            self.bins.insert(self.ranges, rest_id);
        }
    }

    /// Joins two neighbours that are in no bin.
    #[inline(always)]
    fn join(&mut self, left: RangeId, right: RangeId) {
        let gone = &mut self.ranges[right as usize];
        gone.next = std::mem::replace(self.spare, right);
        let Range { size, ticket, right: beyond, .. } = *gone;
        let range = &mut self.ranges[left as usize];
        (range.size, range.ticket, range.right) = (range.size + size, range.ticket.max(ticket), beyond);
        self.ranges[beyond as usize].left = left;
    }
}

impl Arena {
    #[inline]
    pub(crate) fn range(&self, id: RangeId) -> &Range {
        &self.ranges[id as usize]
    }

    #[inline(always)]
    fn bins(&self, list: ListId) -> Option<&Bins> {
        self.lists.get(list as usize)?.as_deref()
    }

    #[inline(always)]
    fn in_list(&mut self, list: ListId) -> InList<'_> {
        if self.lists.len() <= list as usize {
            self.add_lists(list);
        }
        let bins = self.lists[list as usize].get_or_insert_with(Bins::new);
        InList { ranges: &mut self.ranges, spare: &mut self.spare, bins }
    }

    #[cold]
    fn add_lists(&mut self, last: ListId) {
        self.lists.resize_with(last as usize + 1, || None);
    }

    #[inline(always)]
    fn ensure_spare(&mut self) {
        if self.spare == NONE {
            self.spare = self.ranges.len() as RangeId;
            self.ranges.push(Range::whole(0, 0, 0));
        }
    }

    /// Adds a block, all ready. The result names the block's first range for as long as it is here.
    pub(crate) fn add_block(&mut self, block: u32, address: Address, size: usize) -> RangeId {
        self.ensure_spare();
        let id = self.spare;
        self.spare =
            std::mem::replace(&mut self.ranges[id as usize], Range::whole(block, address, size)).next;
        self.put(id, READY, 0);
        id
    }

    /// Whether the range is a whole block that anyone may use.
    #[inline(always)]
    pub(crate) fn is_idle(&self, id: RangeId) -> bool {
        let range = self.range(id);
        range.list == READY && range.left == NONE && range.right == NONE
    }

    /// Takes an idle block out.
    pub(crate) fn remove_block(&mut self, first: RangeId) {
        let InList { ranges, spare, bins } = self.in_list(READY);
        bins.remove(ranges, first);
        ranges[first as usize].next = std::mem::replace(spare, first);
    }

    /// Takes `size` bytes that are ready or in `list`, if a quick search finds them. The closer fit
    /// wins: always preferring the list would chop up every large range as soon as it is freed.
    #[inline]
    pub(crate) fn take(&mut self, list: ListId, size: usize) -> Option<RangeId> {
        let own = if list == READY { None } else { self.find_quickly(list, size) };
        let (list, id) = match (own, self.find_quickly(READY, size)) {
            (Some(own), Some(ready)) if self.range(ready).size < self.range(own).size => (READY, ready),
            (Some(own), _) => (list, own),
            (None, ready) => (READY, ready?),
        };
        self.ensure_spare();
        self.in_list(list).cut(id, size);
        Some(id)
    }

    #[inline(always)]
    fn find_quickly(&self, list: ListId, size: usize) -> Option<RangeId> {
        self.bins(list).filter(|bins| !bins.is_empty())?.find(&self.ranges, size, QUICK_TRIES)
    }

    /// Finds any `size` adjacent bytes that are ready or that `usable(list, ticket)` accepts. The
    /// search takes time in proportion to the waiting ranges.
    pub(crate) fn find_run(&self, size: usize, usable: impl Fn(ListId, u64) -> bool) -> Option<RangeId> {
        let open = |&id: &RangeId| {
            let Range { list, ticket, .. } = *self.range(id);
            list == READY || list != TAKEN && usable(list, ticket)
        };
        let run_from = |id: RangeId| {
            // Ready ranges never adjoin, so a run starts at a waiting range or just before one.
            let start =
                Some(self.range(id).left).filter(|&left| self.range(left).list == READY).unwrap_or(id);
            let mut total = 0;
            let reaches = |id| {
                total += self.range(id).size;
                total >= size
            };
            (!open(&self.range(start).left) && self.rightwards(start).take_while(open).any(reaches))
                .then_some(start)
        };
        let ready = self.bins(READY).and_then(|bins| bins.find(&self.ranges, size, usize::MAX));
        ready
            .or_else(|| self.busy.iter().flat_map(|&list| self.members(list)).filter(open).find_map(run_from))
    }

    /// The streams' lists in the first `size` bytes of a run.
    pub(crate) fn lists_in_run(&self, start: RangeId, size: usize) -> impl Iterator<Item = ListId> {
        let end = self.range(start).address + size;
        let ranges = self.rightwards(start).map(|id| self.range(id));
        ranges
            .take_while(move |range| range.address < end)
            .map(|range| range.list)
            .filter(|&list| list != READY)
    }

    /// Takes the first `size` bytes of a run from [`Self::find_run`].
    pub(crate) fn take_run(&mut self, start: RangeId, size: usize) {
        let (mut next, mut missing) = (start, size);
        while missing > 0 {
            self.ensure_spare();
            let Range { list, size, .. } = *self.range(next);
            let mut list = self.in_list(list);
            list.cut(next, size.min(missing));
            if next != start {
                list.join(start, next);
            }
            (next, missing) = (self.range(start).right, missing.saturating_sub(size));
        }
    }

    /// Gives a taken range back. True if its block is now idle.
    #[inline]
    pub(crate) fn put(&mut self, id: RangeId, list: ListId, ticket: u64) -> bool {
        if list != READY {
            self.annex_neighbours(id, list);
            let earliest = &mut self.in_list(list).bins.earliest;
            if ticket < *earliest && std::mem::replace(earliest, ticket) == u64::MAX {
                self.busy.push(list);
            }
        }
        let merged = self.merge_into(id, list, ticket);
        self.is_idle(merged)
    }

    /// Puts a range that is in no bin into a list, merged with its neighbours there.
    #[inline(always)]
    fn merge_into(&mut self, mut id: RangeId, list: ListId, ticket: u64) -> RangeId {
        let mut own = self.in_list(list);
        let range = &mut own.ranges[id as usize];
        (range.list, range.ticket) = (list, ticket);
        let Range { left, right, .. } = *range;
        if own.ranges[right as usize].list == list {
            own.bins.remove(own.ranges, right);
            own.join(id, right);
        }
        if own.ranges[left as usize].list == list {
            own.bins.remove(own.ranges, left);
            own.join(left, id);
            id = left;
        }
        own.bins.insert(own.ranges, id);
        id
    }

    /// Moves the ready holes beside a range that is being freed into its list, so that they merge. Kept
    /// apart they would be carved up piecemeal. One far larger than the range stays for other streams.
    fn annex_neighbours(&mut self, id: RangeId, list: ListId) {
        let Range { left, right, size, .. } = *self.range(id);
        for neighbour in [left, right] {
            let hole = *self.range(neighbour);
            if hole.list == READY && hole.size / ANNEXED_AT_MOST <= size {
                let InList { ranges, bins, .. } = self.in_list(READY);
                bins.remove(ranges, neighbour);
                self.merge_into(neighbour, list, 0);
            }
        }
    }

    /// The streams' lists that may have ranges.
    pub(crate) fn waiting_lists(&self) -> &[ListId] {
        &self.busy
    }

    /// Makes ready the ranges whose streams have got there; `done(list)` says how far that is.
    pub(crate) fn settle(&mut self, done: impl Fn(ListId) -> u64) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&list| {
            let done = done(list);
            if self.in_list(list).bins.earliest > done {
                return true;
            }
            let mut earliest = u64::MAX;
            for id in self.members(list).collect::<Vec<_>>() {
                match self.range(id).ticket {
                    ticket if ticket > done => earliest = earliest.min(ticket),
                    _ => {
                        let InList { ranges, bins, .. } = self.in_list(list);
                        bins.remove(ranges, id);
                        self.put(id, READY, 0);
                    }
                }
            }
            self.in_list(list).bins.earliest = earliest;
            earliest != u64::MAX
        });
        self.busy = busy;
    }

    fn members(&self, list: ListId) -> impl Iterator<Item = RangeId> {
        self.bins(list).into_iter().flat_map(|bins| bins.members(&self.ranges))
    }

    fn rightwards(&self, start: RangeId) -> impl Iterator<Item = RangeId> {
        walk(&self.ranges, start, |range| range.right)
    }
}
