//! User objects.

use std::ffi::{c_uint, c_void};

use crate::pointers::{Out, check_flags, handle};
use crate::process::runtime;
use crate::types::*;

entry! {
    "hip_5.3" fn hipUserObjectCreate(
        out: Out<hipUserObject_t>, data: *mut c_void, destructor: hipHostFn_t, count: c_uint, flags: c_uint,
    ) {
        let (runtime, data) = (runtime()?, data as usize);
        let is_known = flags == hipUserObjectNoDestructorSync;
        ensure!(is_known, InvalidValue, "the flags are {flags:#x}; pass hipUserObjectNoDestructorSync");
        let destructor = destructor.ok_or_else(|| error!(InvalidValue, "the destructor is null"))?;
        // SAFETY: the C caller asked for this call, on any thread.
        let destroy = Box::new(move || unsafe { destructor(data as *mut c_void) });
        out.fill_handle(|| runtime.graphs.create_object(destroy, count))
    }

    "hip_5.3" fn hipUserObjectRetain(object: hipUserObject_t, count: c_uint) {
        runtime()?.graphs.retain_object(handle(object), count)
    }
    "hip_5.3" fn hipUserObjectRelease(object: hipUserObject_t, count: c_uint) {
        runtime()?.graphs.release_object(handle(object), count)
    }

    "hip_5.3" fn hipGraphRetainUserObject(
        graph: hipGraph_t, object: hipUserObject_t, count: c_uint, flags: c_uint,
    ) {
        check_flags(flags, hipGraphUserObjectMove)?;
        runtime()?.graphs.give_object(handle(graph), handle(object), count, flags == hipGraphUserObjectMove)
    }

    "hip_5.3" fn hipGraphReleaseUserObject(graph: hipGraph_t, object: hipUserObject_t, count: c_uint) {
        runtime()?.graphs.take_object(handle(graph), handle(object), count)
    }
}
