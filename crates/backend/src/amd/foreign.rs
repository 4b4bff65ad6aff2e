//! Waits for all of a GPU's work, other libraries' too.
//!
//! HIP has no event for that, and `hipDeviceSynchronize` ends every graph capture in the process. Freeing pinned
//! memory waits for every stream in turn and leaves captures alone (6.3 to 7.2), so a helper does that. It may take in
//! later work too. That must not be waiting for it, so no gate closes until it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use hipshare_os::sync::Mutex;

use super::device::{self, Executor, Gpu};
use super::fence::Mark;
use super::{gate, host};
use crate::gpu::followers::{Followers, Then};
use crate::{ForeignWork, HostKind, Result};

/// What each GPU's waits run on.
static WAITS: Mutex<BTreeMap<usize, Arc<Executor>>> = Mutex::new(BTreeMap::new());

fn finish_streams(gpu: &Gpu) -> Result<()> {
    let page = host::allocate(gpu, 1, HostKind::Pinned)?;
    // SAFETY: nothing else has learnt the address.
    unsafe { host::free(gpu, page, HostKind::Pinned) }
}

/// Marks after the work that our queues have yet to give to the runtime.
fn mark_held_work(gpu: &Gpu) -> Result<Vec<Mark>> {
    gpu.private_queues().iter().filter(|queue| queue.is_held()).map(|queue| queue.mark()).collect()
}

/// Marks that together stand for the GPU's work so far.
pub(super) fn mark_device(gpu: &Gpu) -> Result<Vec<Mark>> {
    let mut marks = mark_held_work(gpu)?;
    let _turn = gate::take_turn();
    let new = || Executor::apart(device::gpu(gpu.index()));
    let executor = WAITS.lock().entry(gpu.index()).or_insert_with(new).clone();
    let ticket = executor.push(finish_streams)?;
    marks.push(Mark { job: Some((executor, ticket)), ..Mark::default() });
    Ok(marks)
}

/// The latest of the waits that [`mark_device`] has begun, unless all have ended.
pub(super) fn pending_wait(gpu: &Gpu) -> Option<Mark> {
    let executor = WAITS.lock().get(&gpu.index()).filter(|executor| !executor.is_idle())?.clone();
    Some(Mark { job: Some((executor.clone(), executor.last_ticket())), ..Mark::default() })
}

/// No stream waits for this one's waits, so gates need not.
pub(super) struct Waiter {
    executor: Arc<Executor>,
    followers: &'static Mutex<Followers>,
}

impl Waiter {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { executor: Executor::apart(gpu), followers: Box::leak(Box::default()) }
    }
}

fn release(followers: &Mutex<Followers>, count: u64) {
    let due = followers.lock().take_due(count);
    due.into_iter().for_each(|then| then());
}

impl ForeignWork for Waiter {
    fn after(&self, then: Then) {
        let followers = self.followers;
        followers.lock().add(then);
        // After a failure the function stays listed, and the next wait serves it.
        let _ = self.executor.push(move |gpu| {
            let waiting = Some(followers.lock()).filter(|it| !it.functions.is_empty()).map(|it| it.count);
            if let Some(count) = waiting {
                mark_held_work(gpu)?.iter().try_for_each(Mark::wait)?;
                finish_streams(gpu)?;
                hipshare_os::exit::unless_exiting(|| release(followers, count));
            }
            Ok(())
        });
    }

    fn count(&self) -> u64 {
        self.followers.lock().count
    }

    fn reached(&self, count: u64) {
        release(self.followers, count);
    }
}
