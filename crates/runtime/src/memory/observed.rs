//! For an observer that gives the program other addresses than the runtime's, as `hipshare check` does.

use std::sync::{Arc, OnceLock};

use hipshare_backend::Address;

use super::{Located, Memory, Region};
use crate::streams::Stream;
use crate::{Result, observer};

/// See [`observer::Observer::free`].
#[inline(always)]
pub(super) fn free(
    address: Address,
    stream: Option<&Stream>,
    free: impl Fn(Address) -> Result<()> + Copy,
) -> Result<()> {
    match observer::get() {
        Some(observer) => observer.free(address, stream.map(Stream::number), &{ free }),
        None => free(address),
    }
}

/// See [`observer::Observer::export`].
#[inline(always)]
pub(super) fn export(
    address: Address,
    export: impl Fn(Address) -> Result<[u8; 64]> + Copy,
) -> Result<[u8; 64]> {
    match observer::get() {
        Some(observer) => observer.export(address, &{ export }),
        None => export(address),
    }
}

/// See [`observer::Observer::imported`].
#[inline(always)]
pub(super) fn imported(address: Address, token: &[u8; 64]) -> Address {
    observer::get().map_or(address, |observer| observer.imported(address, token))
}

/// The fast paths under an observer. They are kept apart so that a caller has one copy of each, and inlines it whole.
impl Memory {
    #[cold]
    pub(super) fn free_observed(&'static self, address: Address, stream: &'static Stream) -> Result<()> {
        free(address, Some(stream), |address| self.release_in_order(address, stream))
    }

    #[cold]
    pub(super) fn export_observed(&'static self, address: Address) -> Result<[u8; 64]> {
        export(address, |address| self.pool_token(address))
    }
}

impl Memory {
    /// Lets copies and queries use `alias`, a second mapping of the allocation that `located` describes, until
    /// [`Self::remove_region`].
    pub fn add_alias(&'static self, alias: Address, located: Located) {
        let located = Located { base: alias, device_base: alias, ..located };
        self.lock().regions.insert(alias, (located.size, Region::Single(located)));
    }

    /// Waits as a free with no stream does.
    pub fn wait_to_free(&'static self) -> Result<()> {
        self.captures.forbid("freeing without a stream")?;
        self.streams.drain_devices()
    }

    /// Runs `action` at once if `stream` has no work, and else when the stream gets here. Whatever the
    /// caller goes on to free on the stream is released at that same point.
    pub fn in_order(
        &'static self,
        stream: &'static Stream,
        action: impl Fn() + Send + Sync + 'static,
    ) -> Result<()> {
        self.streams.order(stream)?;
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
        let _ = ticket.set(self.streams.call_on_host(stream, work)?.proves);
        Ok(())
    }
}
