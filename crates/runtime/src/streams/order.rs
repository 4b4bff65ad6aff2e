//! Queuing work, under the null stream's rules.
//!
//! Back ends' queues are independent, so the runtime adds the waits that the rules call for, and
//! only where the other stream has unfinished work.

use std::sync::atomic::Ordering::{Acquire, Release};

use hipshare_backend::{Command, HostFunction};

use super::{Stream, Streams, Submitted};
use crate::Result;
use crate::capture::{Action, StreamKind};
use crate::collections::Map;

impl Streams {
    /// Queues work behind all that it must follow, and gives it its ticket. On a capturing stream it becomes a
    /// node instead, with the ticket 0, or spoils the capture if no graph can have it.
    ///
    /// # Safety
    /// As for [`hipshare_backend::Queue::submit`], and in a capture at every launch of the graph.
    #[inline(always)]
    pub unsafe fn submit(&self, stream: &Stream, command: Command<'_>) -> Result<Submitted> {
        if stream.is_capturing() {
            // SAFETY: the caller's promise.
            return unsafe { self.capture(stream, command) };
        }
        self.order(stream)?;
        let counter =
            (stream.kind() == StreamKind::Blocking).then(|| &self.of_device[stream.device()].blocking_work);
        // SAFETY: the caller's promise.
        unsafe { stream.push(command, counter) }
    }

    /// # Safety
    /// As for [`Self::submit`].
    #[cold]
    unsafe fn capture(&self, stream: &Stream, command: Command<'_>) -> Result<Submitted> {
        // SAFETY: the caller's promise.
        let Some(work) = (unsafe { command.to_work() }) else {
            return Err(self
                .captures
                .refusal(&stream.capturable, &format!("this work ({})", command.name())));
        };
        self.captures.add(&stream.capturable, Action::Work(work)).map(|_| Submitted::default())
    }

    /// Makes the stream's next work follow what the null stream's rules say that it follows.
    #[inline]
    pub(crate) fn order(&self, stream: &Stream) -> Result<()> {
        let device = &self.of_device[stream.device()];
        match stream.kind() {
            StreamKind::NonBlocking => Ok(()),
            StreamKind::Blocking => {
                match device.null.get().and_then(|null| Some((*null, null.unfinished()?))) {
                    Some((null, ticket)) if ticket > stream.null_joined.load(Acquire) => {
                        follow_if_busy(stream, null)?;
                        stream.null_joined.fetch_max(ticket, Release);
                        Ok(())
                    }
                    _ => Ok(()),
                }
            }
            StreamKind::Null => {
                self.captures.forbid_null_stream(stream.device())?;
                let count = device.blocking_work.load(Acquire);
                if count != device.blocking_work_joined.load(Acquire) {
                    let has_joined_all = self.join_blocking_streams(stream)?;
                    if has_joined_all {
                        device.blocking_work_joined.fetch_max(count, Release);
                    }
                }
                Ok(())
            }
        }
    }

    /// Returns false if some work that has been counted may not have been queued yet.
    fn join_blocking_streams(&self, null: &Stream) -> Result<bool> {
        let mut has_joined_all = true;
        for other in
            self.active_on(null.device()).into_iter().filter(|other| other.kind() == StreamKind::Blocking)
        {
            has_joined_all &= !other.is_submitting();
            if other.unfinished().is_some_and(|ticket| ticket > null.awaited(other.index)) {
                follow_if_busy(null, other)?;
            }
        }
        Ok(has_joined_all)
    }

    /// Queues host code.
    pub fn call_on_host(&self, stream: &Stream, function: HostFunction) -> Result<Submitted> {
        // SAFETY: it uses no address.
        unsafe { self.submit(stream, Command::Call(&function)) }
    }

    /// Fails, and spoils the capture, if the stream is in one.
    #[inline]
    pub fn refuse_capture(&self, stream: &Stream, what: &str) -> Result<()> {
        if stream.is_capturing() { Err(self.captures.refusal(&stream.capturable, what)) } else { Ok(()) }
    }

    /// For each stream with unfinished work that `stream` has waited for, the ticket that it waited for.
    pub(crate) fn awaited_by(&self, stream: &Stream) -> Map<u32, u64> {
        let mut awaited = stream.awaited.lock();
        awaited.retain(|&other, ticket| *ticket > self.at(other).done());
        let unfinished = awaited.len();
        awaited.shrink_to(4 * unfinished + 8);
        awaited.clone()
    }

    /// Holds each stream's later work back until all of them have done what they have now.
    pub fn join(&self, streams: &[&'static Stream]) -> Result<()> {
        for stream in streams {
            self.refuse_capture(stream, "a launch on several devices")?;
            self.order(stream)?;
        }
        let Some((first, others)) = streams.split_first() else { return Ok(()) };
        others.iter().try_for_each(|other| follow_if_busy(first, other))?;
        others.iter().try_for_each(|other| follow_if_busy(other, first))
    }
}

fn follow_if_busy(waiter: &Stream, other: &Stream) -> Result<()> {
    if other.is_idle()? { Ok(()) } else { waiter.follow(other) }
}
