//! Where the bytes of a copy or fill lie.

use hipshare_backend::Address;

use super::Direction;
use crate::{Result, ensure, error};

/// The most bytes from one row to the next, which devices report as their `memPitch`.
pub const LARGEST_PITCH: usize = i32::MAX as usize;

/// A copy whose addresses have not been checked yet.
#[derive(Clone, Copy, Debug)]
pub struct CopyPlan {
    /// The destination and the source.
    pub sides: (Rows, Rows),
    /// Bytes in a row, rows in a slice, and slices.
    pub extent: [usize; 3],
    pub direction: Direction,
}

impl CopyPlan {
    /// One run of bytes.
    #[inline]
    pub fn linear(to: Address, from: Address, size: usize, direction: Direction) -> Self {
        Self { sides: (Rows::linear(to), Rows::linear(from)), extent: [size, 1, 1], direction }
    }

    /// A box, from one volume to another.
    pub fn boxed(to: Volume, from: Volume, extent: [usize; 3], direction: Direction) -> Result<Self> {
        Ok(Self { sides: (to.rows(extent)?, from.rows(extent)?), extent, direction })
    }
}

/// Where the rows of one side of a copy are.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub address: Address,
    /// Bytes from one row to the next.
    pub row_pitch: usize,
    /// Bytes from one slice to the next: a multiple of `row_pitch`.
    pub slice_pitch: usize,
}

impl Rows {
    /// One row.
    #[inline]
    pub fn linear(address: Address) -> Self {
        Self { address, row_pitch: 0, slice_pitch: 0 }
    }

    /// One slice, whose rows have `width` bytes.
    pub fn pitched(address: Address, row_pitch: usize, width: usize) -> Result<Self> {
        check_pitch(width, row_pitch)?;
        Ok(Self { address, row_pitch, slice_pitch: 0 })
    }

    /// The bytes from the first of a box to its last. No part of the extent is 0.
    #[inline(always)]
    pub(super) fn span(&self, extent: [usize; 3]) -> Result<usize> {
        match extent {
            [width, 1, 1] if self.can_hold(width) => Ok(width),
            _ => self.span_of_box(extent),
        }
    }

    /// Whether this many bytes end within the address space.
    #[inline(always)]
    fn can_hold(&self, span: usize) -> bool {
        self.address.checked_add(span).is_some_and(|end| isize::try_from(end).is_ok())
    }

    #[inline(never)]
    fn span_of_box(&self, [width, rows, slices]: [usize; 3]) -> Result<usize> {
        let (row_pitch, slice_pitch) = (self.row_pitch, self.slice_pitch);
        if rows > 1 || slices > 1 {
            check_pitch(width, row_pitch)?;
            ensure!(
                row_pitch <= LARGEST_PITCH,
                InvalidValue,
                "the pitch is {row_pitch} bytes, and the limit is {LARGEST_PITCH}"
            );
        }
        let slice = (rows - 1).checked_mul(row_pitch).and_then(|bytes| bytes.checked_add(width));
        let fits = |slice: &usize| slices == 1 || *slice <= slice_pitch;
        let span =
            slice.filter(fits).and_then(|slice| (slices - 1).checked_mul(slice_pitch)?.checked_add(slice));
        span.filter(|&span| self.can_hold(span)).ok_or_else(|| {
            error!(InvalidValue, "{slices} x {rows} rows of {width} bytes do not fit at {:#x}", self.address)
        })
    }
}

#[inline]
fn check_pitch(width: usize, pitch: usize) -> Result<()> {
    ensure!(width <= pitch, InvalidPitchValue, "rows of {width} bytes do not fit a pitch of {pitch}");
    Ok(())
}

/// Slices of rows, and the corner of a box in them.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub address: Address,
    /// Bytes from one row to the next; 0 for the box's own width.
    pub pitch: usize,
    /// Rows in a slice; 0 for the box's own height.
    pub height: usize,
    /// In bytes, rows and slices.
    pub origin: [usize; 3],
}

impl Volume {
    /// The rows of a box with this extent.
    pub fn rows(self, extent @ [width, rows, slices]: [usize; 3]) -> Result<Rows> {
        let Self { address, origin: origin @ [x, y, z], .. } = self;
        if extent.contains(&0) {
            return Ok(Rows::linear(address));
        }
        ensure!(address != 0, InvalidValue, "a pointer to copy or fill is null");
        let row_pitch = if self.pitch == 0 { width } else { self.pitch };
        let height = if self.height == 0 { rows } else { self.height };
        // Within the first slice the height places nothing.
        let flat = slices == 1 && z == 0;
        ensure!(
            x.saturating_add(width) <= row_pitch || rows == 1 && self.pitch == 0 && flat && y == 0,
            InvalidValue,
            "{width} bytes from byte {x} of a row do not fit a pitch of {row_pitch}"
        );
        ensure!(
            flat || y.saturating_add(rows) <= height,
            InvalidValue,
            "{rows} rows from row {y} do not fit slices of {height} rows"
        );
        let place = || {
            let slice_pitch = if flat { 0 } else { row_pitch.checked_mul(height)? };
            let offset =
                z.checked_mul(slice_pitch)?.checked_add(y.checked_mul(row_pitch)?)?.checked_add(x)?;
            Some(Rows { address: address.checked_add(offset)?, row_pitch, slice_pitch })
        };
        place().ok_or_else(|| {
            error!(InvalidValue, "the position {origin:?} from {address:#x} is past all memory")
        })
    }
}
