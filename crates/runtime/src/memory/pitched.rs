//! Allocations of rows.

use hipshare_backend::Address;

use crate::{Result, Runtime, error};

/// What the pitch of such an allocation is a multiple of.
const PITCH_ALIGNMENT: usize = 256;

impl Runtime {
    /// Memory for slices of rows that each start aligned: its address, and the bytes from row to row.
    /// An empty extent gives address 0.
    pub fn malloc_pitched(&'static self, device: usize, extent: [usize; 3]) -> Result<(Address, usize)> {
        let [width, rows, slices] = if extent.contains(&0) { [0; 3] } else { extent };
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT);
        let pitch =
            pitch.ok_or_else(|| error!(InvalidValue, "rows of {width} bytes are wider than all memory"))?;
        Ok((self.malloc(device, pitch.saturating_mul(rows).saturating_mul(slices))?, pitch))
    }
}
