//! The streams that may have work on one buffer.
//!
//! Other libraries' work is invisible, so a stream that has had the buffer counts until the buffer goes.
//! Their streams may be destroyed at any time, so those are never touched again: the whole device's work
//! stands in for theirs.

use hipshare_os::sync::Mutex;

use crate::process::runtime;
use crate::stream::Queue;
use crate::{Device, Result};

/// Past this many users, a new foreign stream counts as [`User::Anyone`].
const MOST_USERS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) enum User {
    Ours(Queue),
    /// Another library's stream, by a handle that is only ever compared.
    Foreign(usize),
    /// Any stream of the device.
    Anyone,
}

impl User {
    fn is_same_stream(self, other: Self) -> bool {
        match (self, other) {
            (Self::Ours(one), Self::Ours(other)) => std::ptr::eq(one, other),
            (Self::Foreign(one), Self::Foreign(other)) => one == other,
            _ => false,
        }
    }
}

/// Each user, and whether it may write.
pub(crate) struct Users(Mutex<Vec<(User, bool)>>);

impl Users {
    /// The default stream is always a user, because libraries take to it without saying.
    pub(crate) fn new(default: Queue, writes: bool) -> Self {
        Self(Mutex::new(vec![(User::Ours(default), writes)]))
    }

    pub(crate) fn take(&mut self) -> Self {
        Self(std::mem::take(&mut self.0))
    }

    /// Whether all are streams that we can name, and can ask without spoiling a graph capture.
    pub(crate) fn may_all_be_asked(&self) -> bool {
        self.0.lock().iter().all(|(user, _)| matches!(user, User::Ours(queue) if queue.may_be_asked()))
    }

    /// Says that all the work on the buffer's own device is done.
    pub(crate) fn forget_those_on(&mut self, device: Device) {
        self.0.get_mut().retain(|(user, _)| matches!(user, User::Ours(queue) if queue.device() != device.0));
    }

    pub(crate) fn add(&self, user: User, writes: bool) {
        let mut users = self.0.lock();
        let user =
            if matches!(user, User::Foreign(_)) && users.len() >= MOST_USERS { User::Anyone } else { user };
        let is_it =
            |known: User| known.is_same_stream(user) || matches!((known, user), (User::Anyone, User::Anyone));
        match users.iter_mut().find(|(known, _)| is_it(*known)) {
            Some((_, wrote)) => *wrote |= writes,
            None => users.push((user, writes)),
        }
    }

    pub(crate) fn add_all(&self, others: &Self) {
        for &(user, writes) in others.0.lock().iter() {
            self.add(user, writes);
        }
    }

    pub(crate) fn take_fault(&self) -> Result<()> {
        self.0.lock().iter().try_for_each(|user| match user {
            (User::Ours(queue), true) => Ok(queue.take_fault()?),
            _ => Ok(()),
        })
    }

    /// The streams that `user` must come after. They are behind all the work that it could race with.
    pub(crate) fn ahead_of(&self, user: User, writes: bool, device: Device) -> Result<Vec<Queue>> {
        let runtime = runtime()?;
        let (mut ours, mut foreign) = (Vec::new(), false);
        for &(other, other_writes) in self.0.lock().iter() {
            match other {
                _ if other.is_same_stream(user) || !(writes || other_writes) => {}
                User::Ours(queue) => ours.push(queue),
                User::Foreign(_) | User::Anyone => foreign = true,
            }
        }
        let mut busy = Vec::from_iter(if foreign { device.follow_all()? } else { None });
        for queue in ours {
            if !(foreign && queue.device() == device.0) && runtime.streams.is_busy(queue)? {
                busy.push(queue);
            }
        }
        Ok(busy)
    }
}
