//! External semaphores. None can be imported, so every handle that these calls are given is a bad one.

use crate::call::Result;

fn unknown() -> Result<()> {
    bail!(
        InvalidValue,
        "this is no external semaphore, since hipshare imports none; use an interprocess event"
    )
}

entry! {
    "hip_4.3" fn hipSignalExternalSemaphoresAsync() { unknown() }
    "hip_4.3" fn hipWaitExternalSemaphoresAsync() { unknown() }
    "hip_4.3" fn hipDestroyExternalSemaphore() { unknown() }
}
