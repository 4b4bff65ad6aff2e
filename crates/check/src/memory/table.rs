//! Finds the buffer at an address, also for a good while after its free.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::Address;

use super::buffer::{Buffer, Sort};
use crate::journal;
use crate::record::Record;

/// Each takes up to three of the process's mappings, of which Linux allows 65,530 by default.
const MOST_GUARDED: usize = 16_384;
/// How many freed buffers keep their addresses, and how many addresses they keep.
const MOST_FREED: usize = 8192;
const MOST_FREED_SPAN: usize = 8 << 40;

struct Table {
    /// By the start of their spans.
    all: BTreeMap<Address, Arc<Buffer>>,
    /// The live aliases, by the runtime's address for them.
    aliases: BTreeMap<Address, Arc<Buffer>>,
    freed: VecDeque<Arc<Buffer>>,
    freed_span: usize,
    live: usize,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    all: BTreeMap::new(),
    aliases: BTreeMap::new(),
    freed: VecDeque::new(),
    freed_span: 0,
    live: 0,
});

/// The buffer that has this address, within it or in its guards.
pub(crate) fn find(address: Address) -> Option<Arc<Buffer>> {
    let table = TABLE.lock();
    let (_, buffer) = table.all.range(..=address).next_back()?;
    buffer.span().contains(&address).then(|| buffer.clone())
}

/// The live alias of the runtime's allocation at `original`.
pub(crate) fn alias_of(original: Address) -> Option<Arc<Buffer>> {
    TABLE.lock().aliases.get(&original).cloned()
}

/// The mappings in a range, unmapped ones too.
pub(crate) fn mappings(range: Range<Address>) -> Vec<Arc<Buffer>> {
    let table = TABLE.lock();
    let near = table.all.range(..range.end).rev().map(|(_, buffer)| buffer);
    near.take_while(|it| it.span().end > range.start).filter(|it| it.sort == Sort::Mapping).cloned().collect()
}

/// Enters the guarded buffer that `make` makes, if there is room for one. Otherwise the user is told, once.
pub(crate) fn add_guarded(make: impl FnOnce() -> Option<Buffer>) -> Option<Arc<Buffer>> {
    static TOLD: std::sync::Once = std::sync::Once::new();
    let has_room = TABLE.lock().live < MOST_GUARDED;
    let Some(buffer) = has_room.then(make).flatten().map(Arc::new) else {
        let cause = if has_room {
            "the system would not map them".into()
        } else {
            format!("{MOST_GUARDED} are live")
        };
        let why = format!("some allocations are checked only for leaks and host access, since {cause}");
        TOLD.call_once(|| journal::send(&Record::Limited { why }));
        return None;
    };
    let mut table = TABLE.lock();
    table.live += 1;
    table.all.insert(buffer.span().start, buffer.clone());
    if let Sort::Device { original, .. } = buffer.sort {
        table.aliases.insert(original, buffer.clone());
    }
    Some(buffer)
}

/// Enters a mapping, in place of those that were there before.
pub(crate) fn add_mapping(buffer: Buffer) {
    forget_mappings(buffer.span());
    TABLE.lock().all.insert(buffer.base, Arc::new(buffer));
}

pub(crate) fn forget_mappings(range: Range<Address>) {
    mappings(range).iter().for_each(|old| drop(TABLE.lock().all.remove(&old.base)));
}

/// Says that the runtime may give a buffer's memory to another allocation, or that after all it may not.
pub(crate) fn set_current(buffer: &Arc<Buffer>, is_current: bool) {
    let Sort::Device { original, .. } = buffer.sort else { return };
    let aliases = &mut TABLE.lock().aliases;
    if is_current {
        aliases.insert(original, buffer.clone())
    } else {
        aliases.remove(&original)
    };
}

/// Closes a guarded buffer, and lets the oldest freed ones go.
pub(crate) fn retire(buffer: &Arc<Buffer>) {
    buffer.close();
    let mut table = TABLE.lock();
    table.live -= 1;
    table.freed_span += buffer.span().len();
    table.freed.push_back(buffer.clone());
    while (table.freed.len() > MOST_FREED || table.freed_span > MOST_FREED_SPAN)
        && let Some(oldest) = table.freed.pop_front()
    {
        table.freed_span -= oldest.span().len();
        table.all.remove(&oldest.span().start);
    }
}
