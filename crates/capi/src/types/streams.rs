//! Streams and events.

use super::*;

mirror! {
    const c_uint {
        hipStreamDefault = 0x0,
        hipStreamNonBlocking = 0x1,
    }

    const c_uint {
        hipEventDefault = 0x0,
        hipEventBlockingSync = 0x1,
        hipEventDisableTiming = 0x2,
        hipEventInterprocess = 0x4,
        hipEventRecordDefault = 0x0,
        hipEventRecordExternal = 0x1,
        hipEventWaitDefault = 0x0,
        hipEventWaitExternal = 0x1,
        hipEventDisableSystemFence = 0x20000000,
        hipEventReleaseToDevice = 0x40000000,
        hipEventReleaseToSystem = 0x80000000,
    }

    const c_uint {
        hipStreamWaitValueGte = 0x0,
        hipStreamWaitValueEq = 0x1,
        hipStreamWaitValueAnd = 0x2,
        hipStreamWaitValueNor = 0x3,
    }

    enum hipStreamBatchMemOpType {
        hipStreamMemOpWaitValue32 = 1,
        hipStreamMemOpWriteValue32 = 2,
        hipStreamMemOpFlushRemoteWrites = 3,
        hipStreamMemOpWaitValue64 = 4,
        hipStreamMemOpWriteValue64 = 5,
        hipStreamMemOpBarrier = 6,
    }

    enum hipSynchronizationPolicy {
        hipSyncPolicyAuto = 1,
        hipSyncPolicySpin = 2,
        hipSyncPolicyYield = 3,
        hipSyncPolicyBlockingSync = 4,
    }
}

pub const hipStreamLegacy: hipStream_t = std::ptr::without_provenance_mut(1);
pub const hipStreamPerThread: hipStream_t = std::ptr::without_provenance_mut(2);

pub type hipHostFn_t = Option<unsafe extern "C" fn(*mut c_void)>;
pub type hipStreamCallback_t = Option<unsafe extern "C" fn(hipStream_t, hipError_t, *mut c_void)>;

/// The union `hipStreamBatchMemOpParams`, as its waits and writes both lay it out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BatchElement {
    pub operation: hipStreamBatchMemOpType,
    pub address: hipDeviceptr_t,
    /// A 32-bit operation sets only the low half.
    pub value: u64,
    pub flags: c_uint,
    pub unused: [u64; 2],
}
