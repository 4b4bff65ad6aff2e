//! The pools that tokens name: this process's own, and those that it has imported.
//!
//! A pool is imported once for writing, and once more for what must not be written, since the rights belong
//! to a mapping. A process imports its own pools too, for the second purpose.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hipshare_ipc::{HeapId, link};
use hipshare_os::Fd;
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;

use crate::chores::{self, DroppedElsewhere};
use crate::pool::Inner;
use crate::wire::Exported;
use crate::{Buffer, Pool, Result};

/// How long another process's pool stays mapped with nothing held in it, while its owner lives.
const LINGER: Duration = Duration::from_secs(10);

/// The newest last. No pool is dropped under this lock.
static KNOWN: PerProcess<Mutex<BTreeMap<HeapId, Vec<Known>>>> = PerProcess::new();

struct Known {
    pool: Weak<Inner>,
    is_protected: bool,
    /// An imported pool is kept for a while, from when a round first saw it idle.
    kept: Option<(Pool, Option<Instant>)>,
}

/// What a receiver may do with a buffer.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Rights {
    Write,
    /// This crate refuses to write it.
    Read,
    /// It is mapped so that any write faults.
    Protected,
}

/// Enters one of this process's own pools, at its first export.
pub(crate) fn add_own(heap: HeapId, pool: &Pool) {
    let known = Known { pool: Arc::downgrade(&pool.0), is_protected: false, kept: None };
    KNOWN.lock().entry(heap).or_default().push(known);
}

fn find(heap: HeapId, is_protected: bool) -> Option<Pool> {
    let mut all = KNOWN.lock();
    let known = all.get_mut(&heap)?.iter_mut().rfind(|known| known.is_protected == is_protected)?;
    if let Some((_, idle_since)) = &mut known.kept {
        *idle_since = None;
    }
    known.pool.upgrade().map(Pool)
}

/// The pool behind a peer's descriptor, which is imported unless this process has it.
pub(crate) fn open(heap: HeapId, descriptor: &Fd, rights: Rights) -> Result<Pool> {
    let is_protected = rights == Rights::Protected;
    // What a forked child inherits is a part of a pool, and gives way to the whole.
    let old = find(heap, is_protected);
    if let Some(pool) = &old
        && (!pool.is_abandoned()? || link::has_hung_up(descriptor))
    {
        return Ok(pool.clone());
    }
    let pool = Pool::import(heap, descriptor, is_protected)?;
    let mut all = KNOWN.lock();
    let known = all.entry(heap).or_default();
    let newest = known.iter().rfind(|known| known.is_protected == is_protected);
    let rival = newest.filter(|it| old.as_ref().is_none_or(|old| it.pool.as_ptr() != Arc::as_ptr(&old.0)));
    if let Some(rival) = rival.and_then(|known| known.pool.upgrade()) {
        drop(all);
        return Ok(Pool(rival));
    }
    known.push(Known { pool: Arc::downgrade(&pool.0), is_protected, kept: Some((pool.clone(), None)) });
    drop(all);
    chores::rouse(chores::LATER);
    Ok(pool)
}

/// Holds a buffer, if this process has its pool and block. `None` if not, or if it has been freed.
#[inline]
pub(crate) fn hold_known(buffer: &Exported, rights: Rights) -> Result<Option<Buffer>> {
    let pool = find(buffer.read_token()?.heap, rights == Rights::Protected);
    pool.map_or(Ok(None), |pool| pool.hold(buffer, rights, None))
}

/// Holds a buffer through any of these descriptors of its heap. `None` if it has been freed.
pub(crate) fn hold<'a>(
    buffer: &Exported,
    rights: Rights,
    descriptors: impl IntoIterator<Item = &'a Fd>,
) -> Result<Option<Buffer>> {
    let heap = buffer.read_token()?.heap;
    for descriptor in descriptors {
        if let Some(held) = open(heap, descriptor, rights)?.hold(buffer, rights, Some(descriptor))? {
            return Ok(Some(held));
        }
    }
    Ok(None)
}

/// Descriptors that together reach all that this process has of a heap. This calls no driver.
pub(crate) fn descriptors(heap: HeapId) -> Result<Vec<Arc<Fd>>> {
    let all = KNOWN.lock();
    let known = all.get(&heap).into_iter().flatten().rev();
    let pools: Vec<_> = known.filter_map(|known| known.pool.upgrade()).map(DroppedElsewhere::new).collect();
    drop(all);
    let mut descriptors = Vec::new();
    for pool in &pools {
        let descriptor = Pool(Arc::clone(pool)).descriptor()?;
        if !link::has_hung_up(&descriptor) {
            return Ok(vec![descriptor]);
        }
        descriptors.push(descriptor);
    }
    Ok(descriptors)
}

/// Lets go of the idle imported pools whose owner has gone, whose seat another process wants, or that have
/// lingered for long enough.
pub(crate) fn tidy() {
    let (mut unwanted, mut any_lingers) = (Vec::new(), false);
    let mut stays = |known: &mut Known| {
        let Some((pool, idle_since)) =
            known.kept.as_mut().filter(|(pool, _)| Arc::strong_count(&pool.0) == 1)
        else {
            return known.pool.strong_count() > 0;
        };
        let is_fresh = idle_since.get_or_insert_with(Instant::now).elapsed() < LINGER;
        let is_wanted = is_fresh && !pool.is_abandoned().unwrap_or(true) && !pool.is_seat_wanted();
        if !is_wanted {
            unwanted.push(known.kept.take());
        }
        any_lingers |= is_wanted;
        is_wanted
    };
    KNOWN.lock().retain(|_, known| {
        known.retain_mut(&mut stays);
        !known.is_empty()
    });
    if any_lingers {
        chores::rouse(chores::LATER);
    }
}
