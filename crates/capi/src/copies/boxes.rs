//! Copies of rectangles and boxes.

use std::ffi::c_void;

use super::{NOW, PER_THREAD, Timing, describe, later, submit};
use crate::call::Result;
use crate::pointers::In;
use crate::thread::or_per_thread;
use crate::types::*;

fn copy_3d(copy: In<hipMemcpy3DParms>, timing: Timing) -> Result<()> {
    submit(describe::from_3d(&copy.get("the copy's description")?)?, timing)
}

fn copy_driver_2d(copy: In<hip_Memcpy2D>, timing: Timing) -> Result<()> {
    submit(describe::from_driver_2d(&copy.get("the copy's description")?)?, timing)
}

fn copy_driver_3d(copy: In<HIP_MEMCPY3D>, timing: Timing) -> Result<()> {
    submit(describe::from_driver_3d(&copy.get("the copy's description")?)?, timing)
}

/// The forms of `hipMemcpy2D`, which differ in their timing and in whether they take a stream.
macro_rules! rectangles {
    ($($version:literal $name:ident($($stream:ident)?) $timing:expr;)*) => {
        entry! {$(
            $version unsafe fn $name(
                to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize,
                width: usize, height: usize, kind: hipMemcpyKind, $($stream: hipStream_t)?
            ) {
                submit(describe::rectangle((to, to_pitch), (from, from_pitch), [width, height], kind)?, $timing)
            }
        )*}
    };
}

rectangles! {
    "hip_4.2" hipMemcpy2D() NOW;
    "hip_5.2" hipMemcpy2D_spt() PER_THREAD;
    "hip_4.2" hipMemcpy2DAsync(stream) later(stream);
    "hip_5.3" hipMemcpy2DAsync_spt(stream) later(or_per_thread(stream));
}

entry! {
    "hip_4.2" unsafe fn hipMemcpy3D(copy: In<hipMemcpy3DParms>) { copy_3d(copy, NOW) }
    "hip_5.2" unsafe fn hipMemcpy3D_spt(copy: In<hipMemcpy3DParms>) { copy_3d(copy, PER_THREAD) }
    "hip_4.2" unsafe fn hipMemcpy3DAsync(copy: In<hipMemcpy3DParms>, stream: hipStream_t)
    and "hip_5.3" hipMemcpy3DAsync_spt {
        copy_3d(copy, later(stream))
    }

    "hip_4.2" unsafe fn hipMemcpyParam2D(copy: In<hip_Memcpy2D>) { copy_driver_2d(copy, NOW) }
    "hip_4.3" unsafe fn hipDrvMemcpy2DUnaligned(copy: In<hip_Memcpy2D>) { copy_driver_2d(copy, NOW) }
    "hip_4.2" unsafe fn hipMemcpyParam2DAsync(copy: In<hip_Memcpy2D>, stream: hipStream_t) {
        copy_driver_2d(copy, later(stream))
    }
    "hip_4.2" unsafe fn hipDrvMemcpy3D(copy: In<HIP_MEMCPY3D>) { copy_driver_3d(copy, NOW) }
    "hip_4.2" unsafe fn hipDrvMemcpy3DAsync(copy: In<HIP_MEMCPY3D>, stream: hipStream_t) {
        copy_driver_3d(copy, later(stream))
    }
}
