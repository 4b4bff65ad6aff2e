//! The queues that this process has a part in, which it keeps for a while after the program has closed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;
use hipshare_os::{sabotaged, stdio};

use super::member::Member;
use crate::message::HasBacklog;
use crate::wait::Deadline;
use crate::{Result, chores, exit, passing};

/// By name. No member is dropped under this lock.
static MEMBERS: PerProcess<Mutex<BTreeMap<String, Membership>>> = PerProcess::new();

struct Membership {
    member: Arc<Member>,
    /// When it was first seen that nobody has it open.
    closed_since: Option<Instant>,
}

/// This process's part in a queue, which it joins or creates if need be.
pub(super) fn join(name: &str, deadline: Deadline) -> Result<Arc<Member>> {
    let reopen = |known: &mut Membership| {
        known.closed_since = None;
        known.member.clone()
    };
    if let Some(known) = MEMBERS.lock().get_mut(name) {
        return Ok(reopen(known));
    }
    passing::pin_time()?;
    let member = Member::join(name, deadline)?;
    exit::watch();
    let new = || Membership { member: member.clone(), closed_since: None };
    let member = reopen(MEMBERS.lock().entry(name.into()).or_insert_with(new));
    chores::rouse(chores::LATER);
    Ok(member)
}

fn all() -> Vec<Arc<Member>> {
    MEMBERS.lock().values().map(|known| known.member.clone()).collect()
}

/// Lets go of the memory of the items that are done.
pub(crate) fn release_finished_items() {
    all().iter().for_each(|member| member.release_finished());
}

/// The chores of each round. Any member may be the last, so they go on for as long as there is one.
pub(crate) fn tidy() {
    for member in all() {
        let _ = member.tidy();
        leave_if_unwanted(member);
    }
    if !MEMBERS.lock().is_empty() {
        chores::rouse(chores::LATER);
    }
}

/// Leaves a queue that the program has finished with, once it is empty or nobody has had it open for long enough.
pub(super) fn leave_if_unwanted(member: Arc<Member>) {
    // The table and the caller have it, and nobody else.
    let is_closed = || Arc::strong_count(&member) == 2;
    if !is_closed() {
        return;
    }
    if !member.dismiss_idle_successor() {
        let is_open = member.is_open_anywhere();
        let mut members = MEMBERS.lock();
        let Some(known) = members.get_mut(&member.name) else { return };
        known.closed_since = (!is_open).then(|| known.closed_since.unwrap_or_else(Instant::now));
        let closed_for = known.closed_since.map(|since| since.elapsed());
        drop(members);
        if closed_for < passing::pin_time().ok() {
            return;
        }
        member.withdraw();
    }
    member.release_finished();
    let mut members = MEMBERS.lock();
    if is_closed() && !member.has_own_items() {
        members.remove(&member.name);
    }
}

/// For the exit: leaves a small process for each queue that has items.
pub(crate) fn leave_successors() {
    let members = std::mem::take(&mut *MEMBERS.lock());
    for Membership { member, .. } in members.values().filter(|_| !sabotaged("leave-no-successor")) {
        if let Err(error) = passing::pin_time().and_then(|time| member.leave_successor(time)) {
            stdio::complain(format_args!(
                "hipshare: the items of the queue {:?} are lost unless another process has it: {error}",
                member.name
            ));
        }
    }
    // To drop a member would free its items' memory.
    std::mem::forget(members);
}
