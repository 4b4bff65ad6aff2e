//! IPC handles of memory and events.

use std::ffi::{c_uint, c_void};

use crate::pointers::{Out, check_flags, handle};
use crate::process::runtime;
use crate::thread::current;
use crate::types::*;

entry! {
    "hip_4.2" fn hipIpcGetMemHandle(out: Out<hipIpcMemHandle_t>, pointer: *mut c_void) {
        out.fill(|| Ok(hipIpcMemHandle_t { reserved: runtime()?.memory.ipc_handle(pointer as usize)? }))
    }

    "hip_4.2" fn hipIpcOpenMemHandle(out: Out<*mut c_void>, memory: hipIpcMemHandle_t, flags: c_uint) {
        check_flags(flags, hipIpcMemLazyEnablePeerAccess)?;
        let (runtime, device) = current()?;
        out.fill(|| {
            let address = runtime.memory.open_ipc_handle(device, &memory.reserved, flags == 0)?;
            Ok(address as *mut c_void)
        })
    }

    "hip_4.2" fn hipIpcCloseMemHandle(pointer: *mut c_void) {
        runtime()?.memory.close_ipc_handle(pointer as usize)
    }

    "hip_4.2" fn hipIpcGetEventHandle(out: Out<hipIpcEventHandle_t>, event: hipEvent_t) {
        ensure!(!event.is_null(), InvalidValue, "the event is null");
        out.fill(|| Ok(hipIpcEventHandle_t { reserved: runtime()?.events.ipc_handle(handle(event))? }))
    }

    "hip_4.2" fn hipIpcOpenEventHandle(out: Out<hipEvent_t>, event: hipIpcEventHandle_t) {
        let (runtime, device) = current()?;
        out.fill_handle(|| runtime.events.open_ipc_handle(device, &event.reserved))
    }
}
