//! The streams whose work may still be using something.

use crate::Result;
use crate::streams::Stream;

/// For each such stream, the ticket of its last use.
#[derive(Default)]
pub(super) struct Uses(Vec<(&'static Stream, u64)>);

impl Uses {
    /// Notes that the work queued on `stream` so far uses it.
    pub(super) fn note(&mut self, stream: &'static Stream) {
        self.0.retain(|&(other, ticket)| other.index != stream.index && ticket > other.done());
        self.0.push((stream, stream.ticket()));
    }

    /// The streams that are not known to have finished with it.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (&'static Stream, u64)> {
        self.0.iter().copied().filter(|(stream, ticket)| *ticket > stream.done())
    }

    /// Whether all are known to have finished with it.
    pub(super) fn are_over(&self) -> bool {
        self.unfinished().next().is_none()
    }

    /// Asks the devices how far they have got.
    pub(super) fn poll(&self) {
        self.unfinished().for_each(|(stream, _)| stream.poll());
    }

    /// The streams whose use is not over, and need not come before what `stream` queues next.
    pub(super) fn rivals(&self, stream: &Stream) -> impl Iterator<Item = &'static Stream> {
        let is_rival = |&(other, ticket): &(&Stream, u64)| {
            other.index != stream.index && ticket > stream.awaited(other.index) && {
                other.poll();
                ticket > other.done()
            }
        };
        self.unfinished().filter(is_rival).map(|(other, _)| other)
    }

    /// Waits until they are over.
    pub(super) fn wait(&self) -> Result<()> {
        self.unfinished().try_for_each(|(stream, _)| stream.drain())
    }
}
