//! What `hipshare check` needs of memory: second addresses for allocations, and actions in a stream's order.

use std::sync::{Arc, OnceLock};

use hipshare_backend::Address;

use super::{Located, Region};
use crate::{Result, Runtime, Stream};

impl Runtime {
    /// Lets copies and queries use `alias`, a second mapping of the allocation that `located` describes.
    pub fn add_alias(&'static self, alias: Address, located: Located) {
        let located = Located { base: alias, device_base: alias, ..located };
        self.memory().regions.insert(alias, (located.size, Region::Single(located)));
    }

    /// Undoes [`Self::add_alias`].
    pub fn remove_alias(&'static self, alias: Address) {
        self.memory().regions.remove(&alias);
    }

    /// Waits as a free with no stream does.
    pub fn wait_to_free(&'static self) -> Result<()> {
        self.forbid_during_capture("freeing without a stream")?;
        self.drain_devices()
    }

    /// Runs `action` at once if `stream` has no work, and else when the stream gets here. Whatever the
    /// caller goes on to free on the stream is released at that same point.
    pub fn in_order(
        &'static self,
        stream: &'static Stream,
        action: impl Fn() + Send + Sync + 'static,
    ) -> Result<()> {
        self.order(stream)?;
        if stream.unfinished().is_none() {
            action();
            return Ok(());
        }
        let ticket = Arc::new(OnceLock::new());
        let own = ticket.clone();
        let work = Arc::new(move || {
            action();
            if let Some(&ticket) = own.get() {
                stream.reached(ticket);
                self.release_finished();
            }
        });
        let _ = ticket.set(self.enqueue(stream, |queue| queue.call(work))?.proves);
        Ok(())
    }
}
