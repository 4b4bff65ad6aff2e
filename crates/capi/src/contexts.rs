//! Contexts. As in HIP each device has one, so a context is another name for its device.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint};

use crate::call::Result;
use crate::devices::{check_device_flags, set_peer_access};
use crate::pointers::{Out, check_flags};
use crate::process::runtime;
use crate::thread::{current, device, set_device};
use crate::types::*;

/// Sets contexts apart from other handles, from null and from real addresses.
const TAG: usize = 0x50 << 56;
const MAX_DEPTH: usize = 1 << 16;

/// A context that a thread has pushed.
#[derive(Clone, Copy)]
struct Entry {
    device: usize,
    /// The device that was current before.
    before: usize,
}

thread_local! {
    static STACK: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

pub fn context_of(device: usize) -> hipCtx_t {
    (TAG | device) as hipCtx_t
}

fn device_of(context: hipCtx_t) -> Result<usize> {
    let (device, count) = (context as usize ^ TAG, runtime()?.devices.count());
    ensure!(device < count, InvalidContext, "{context:?} is no context; pass one that this process made");
    Ok(device)
}

fn with_stack<T>(action: impl FnOnce(&mut Vec<Entry>) -> Result<T>) -> Result<T> {
    let exiting = |_| Err(error!(InvalidContext, "this thread is exiting, and has no stack of contexts"));
    STACK.try_with(|stack| action(&mut stack.borrow_mut())).unwrap_or_else(exiting)
}

fn push(device: usize) -> Result<()> {
    with_stack(|stack| {
        ensure!(
            stack.len() < MAX_DEPTH,
            OutOfMemory,
            "this thread has pushed {MAX_DEPTH} contexts; pop some"
        );
        stack.push(Entry { device, before: current()?.1 });
        set_device(device as c_int)
    })
}

/// Pops the top context if it is a `chosen` device's, and returns that device.
fn pop(chosen: impl FnOnce(usize) -> bool) -> Result<Option<usize>> {
    let popped = with_stack(|stack| Ok(stack.pop_if(|top| chosen(top.device))))?;
    popped.map(|Entry { device, before }| set_device(before as c_int).map(|()| device)).transpose()
}

entry! {
    "hip_4.2" fn hipCtxCreate(out: Out<hipCtx_t>, flags: c_uint, number: hipDevice_t) {
        let runtime = runtime()?;
        let device = runtime.devices.index(number).map_err(|error| error!(InvalidValue, "{error}"))?;
        check_device_flags(flags)?;
        out.fill(|| push(device).map(|()| context_of(device)))?;
        runtime.devices.preferences(device).flags = flags;
        Ok(())
    }

    "hip_4.2" fn hipCtxDestroy(context: hipCtx_t) {
        ensure!(!context.is_null(), InvalidValue, "the context is null");
        let device = device_of(context)?;
        pop(|top| top == device).map(drop)
    }

    "hip_4.2" fn hipCtxPushCurrent(context: hipCtx_t) { push(device_of(context)?) }

    "hip_4.2" fn hipCtxPopCurrent(out: Out<hipCtx_t>) {
        let device =
            pop(|_| true)?.ok_or_else(|| error!(InvalidContext, "this thread has pushed no context"))?;
        out.offer(context_of(device));
        Ok(())
    }

    "hip_4.2" fn hipCtxSetCurrent(context: hipCtx_t) {
        let device = (!context.is_null()).then(|| device_of(context)).transpose()?;
        pop(|_| true)?;
        device.map_or(Ok(()), push)
    }

    "hip_4.2" fn hipCtxGetCurrent(out: Out<hipCtx_t>) { out.set(context_of(current()?.1)) }
    "hip_4.2" fn hipCtxGetDevice(out: Out<hipDevice_t>) { out.set(current()?.1 as hipDevice_t) }

    "hip_4.2" fn hipCtxGetApiVersion(context: hipCtx_t, out: Out<c_uint>) {
        (!context.is_null()).then(|| device_of(context)).transpose()?;
        out.set(HIP_VERSION as c_uint)
    }

    "hip_4.2" fn hipCtxEnablePeerAccess(peer: hipCtx_t, flags: c_uint) {
        check_flags(flags, 0)?;
        set_peer_access(device_of(peer)? as c_int, true)
    }

    "hip_4.2" fn hipCtxDisablePeerAccess(peer: hipCtx_t) { set_peer_access(device_of(peer)? as c_int, false) }

    "hip_4.2" fn hipDevicePrimaryCtxRetain(out: Out<hipCtx_t>, number: hipDevice_t) {
        out.set(context_of(device(number)?.1))
    }

    /// A device's context lasts as long as the process.
    "hip_4.2" fn hipDevicePrimaryCtxRelease(number: hipDevice_t) { device(number).map(drop) }

    "hip_4.2" fn hipDevicePrimaryCtxReset(number: hipDevice_t) {
        let (runtime, device) = device(number)?;
        runtime.reset_device(device)
    }

    "hip_4.2" fn hipDevicePrimaryCtxGetState(number: hipDevice_t, flags: Out<c_uint>, active: Out<c_int>) {
        let (runtime, device) = device(number)?;
        flags.offer(runtime.devices.preferences(device).flags);
        active.offer(runtime.devices.is_in_use(device).into());
        Ok(())
    }

    "hip_4.2" fn hipDevicePrimaryCtxSetFlags(number: hipDevice_t, flags: c_uint) {
        let (runtime, device) = device(number)?;
        check_device_flags(flags)?;
        ensure!(
            !runtime.devices.is_in_use(device),
            ContextAlreadyInUse,
            "device {device} is in use; call hipSetDeviceFlags"
        );
        runtime.devices.preferences(device).flags = flags;
        Ok(())
    }
}
