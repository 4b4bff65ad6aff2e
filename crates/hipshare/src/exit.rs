//! What a process that exits leaves behind for others.

use std::sync::Once;

use hipshare_os::stdio;

use crate::process::started;
use crate::{passing, queue};

/// Has [`before_exit`] run at the exit. The driver has started, so that comes before the driver's own end.
pub(crate) fn watch() {
    extern "C" fn at_exit() {
        before_exit();
    }
    static ONCE: Once = Once::new();
    hipshare_os::exit::once_at_exit(&ONCE, at_exit);
}

/// Does what a normal exit does for the bytes of [`Tensor::to_bytes`](crate::Tensor::to_bytes) that nobody
/// has opened yet, and for the items of a [`Queue`](crate::Queue). Call it just before `_exit`, which runs no
/// exit handlers.
pub fn before_exit() {
    if started().is_none() {
        return;
    }
    queue::leave_successors();
    if let Err(error) = passing::leave_successor() {
        stdio::complain(format_args!(
            "hipshare: the tensors that this process sent and nobody has opened are lost: {error}"
        ));
    }
}
