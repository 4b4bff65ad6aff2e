//! Fills of rows, rectangles and boxes.

use std::ffi::{c_int, c_void};

use hipshare_runtime::backend::Fill;

use super::{NOW, PER_THREAD, Timing, describe, later};
use crate::call::Result;
use crate::thread::{self, or_per_thread};
use crate::types::*;

/// Fills rows of `count` values.
#[inline]
fn fill<T: Into<u32>>(
    (to, row_pitch): (*mut c_void, usize),
    value: T,
    [count, rows]: [usize; 2],
    (stream, wait): Timing,
) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    let fill =
        Fill { address: to as usize, value: value.into(), element: size_of::<T>(), count, rows, row_pitch };
    runtime.copies.fill(stream, fill, wait)
}

fn fill_box(to: hipPitchedPtr, value: c_int, extent: hipExtent, (stream, wait): Timing) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    let to = describe::volume(to, hipPos::default());
    runtime.copies.fill_box(stream, to, describe::sizes(extent), value as u8, wait)
}

/// Fills of one row, from the type of value that C passes and that of the elements.
macro_rules! rows {
    ($($version:literal $name:ident($value:ty => $element:ty $(, $stream:ident)?) $timing:expr;)*) => {
        entry! {$(
            $version fn $name(to: *mut c_void, value: $value, count: usize, $($stream: hipStream_t)?) {
                fill((to, 0), value as $element, [count, 1], $timing)
            }
        )*}
    };
}

/// Like [`rows`], for rectangles.
macro_rules! rectangles {
    ($($version:literal $name:ident($value:ty => $element:ty $(, $stream:ident)?) $timing:expr;)*) => {
        entry! {$(
            $version fn $name(
                to: *mut c_void, pitch: usize, value: $value, width: usize, height: usize,
                $($stream: hipStream_t)?
            ) {
                fill((to, pitch), value as $element, [width, height], $timing)
            }
        )*}
    };
}

rows! {
    "hip_4.2" hipMemset(c_int => u8) NOW;
    "hip_5.2" hipMemset_spt(c_int => u8) PER_THREAD;
    "hip_4.2" hipMemsetAsync(c_int => u8, stream) later(stream);
    "hip_5.3" hipMemsetAsync_spt(c_int => u8, stream) later(or_per_thread(stream));
    "hip_4.2" hipMemsetD8(u8 => u8) NOW;
    "hip_4.2" hipMemsetD16(u16 => u16) NOW;
    "hip_4.2" hipMemsetD32(c_int => u32) NOW;
    "hip_4.2" hipMemsetD8Async(u8 => u8, stream) later(stream);
    "hip_4.2" hipMemsetD16Async(u16 => u16, stream) later(stream);
    "hip_4.2" hipMemsetD32Async(c_int => u32, stream) later(stream);
}

rectangles! {
    "hip_4.2" hipMemset2D(c_int => u8) NOW;
    "hip_5.2" hipMemset2D_spt(c_int => u8) PER_THREAD;
    "hip_4.2" hipMemset2DAsync(c_int => u8, stream) later(stream);
    "hip_5.3" hipMemset2DAsync_spt(c_int => u8, stream) later(or_per_thread(stream));
    "hip_7.1" hipMemsetD2D8(u8 => u8) NOW;
    "hip_7.1" hipMemsetD2D16(u16 => u16) NOW;
    "hip_7.1" hipMemsetD2D32(u32 => u32) NOW;
    "hip_7.1" hipMemsetD2D8Async(u8 => u8, stream) later(stream);
    "hip_7.1" hipMemsetD2D16Async(u16 => u16, stream) later(stream);
    "hip_7.1" hipMemsetD2D32Async(u32 => u32, stream) later(stream);
}

entry! {
    "hip_4.2" fn hipMemset3D(to: hipPitchedPtr, value: c_int, extent: hipExtent) {
        fill_box(to, value, extent, NOW)
    }
    "hip_5.2" fn hipMemset3D_spt(to: hipPitchedPtr, value: c_int, extent: hipExtent) {
        fill_box(to, value, extent, PER_THREAD)
    }
    "hip_4.2" fn hipMemset3DAsync(to: hipPitchedPtr, value: c_int, extent: hipExtent, stream: hipStream_t)
    and "hip_5.3" hipMemset3DAsync_spt {
        fill_box(to, value, extent, later(stream))
    }
}
