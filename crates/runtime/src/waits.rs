//! The host's waits for streams and devices, and what follows one: memory comes back, and failures are reported.

use crate::Result;
use crate::capture::{Captures, StreamKind};
use crate::events::Events;
use crate::memory::Memory;
use crate::streams::{Stream, Streams};

/// The waits that involve more than one part.
pub struct Waits {
    pub(crate) captures: &'static Captures,
    pub(crate) streams: &'static Streams,
    pub(crate) memory: &'static Memory,
    pub(crate) events: &'static Events,
}

impl Waits {
    /// Waits for the stream's work, and reports what went wrong in it.
    pub fn synchronize_stream(&self, stream: &Stream) -> Result<()> {
        self.prepare(stream)?;
        stream.drain()?;
        self.memory.settle();
        self.events.take_failure(stream)
    }

    /// Whether the stream's work is done. If so, it reports what went wrong in it.
    pub fn query_stream(&self, stream: &Stream) -> Result<bool> {
        self.prepare(stream)?;
        let idle = stream.is_idle()?;
        if idle {
            self.memory.release_finished();
        }
        self.events.take_failure(stream).map(|()| idle)
    }

    #[inline]
    fn prepare(&self, stream: &Stream) -> Result<()> {
        self.streams.refuse_capture(stream, "the host's wait for a stream")?;
        match stream.kind() {
            StreamKind::Null => self.streams.order(stream),
            _ => self.captures.forbid("waiting for a stream, or asking about one,"),
        }
    }

    /// Waits for all work on the device, and reports what went wrong in any of its streams.
    pub fn synchronize_device(&self, device: usize) -> Result<()> {
        self.captures.forbid_device_wait(device)?;
        self.streams.drain_device(device)?;
        self.memory.settle();
        let mut first_failure = Ok(());
        for stream in self.streams.active_on(device) {
            first_failure = first_failure.and(self.events.take_failure(stream));
        }
        first_failure
    }
}
