//! Lets queued work finish when the process exits, as on a GPU. A program that only launches a kernel then prints.

use std::sync::{Arc, Once, Weak};

use hipshare_os::exit;
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::Mutex;

use super::device::Device;

static DEVICES: PerProcess<Mutex<Vec<Weak<Device>>>> = PerProcess::new();

pub(super) fn watch(devices: &[Arc<Device>]) {
    extern "C" fn at_exit() {
        let is_idle = |device: &Weak<Device>| device.upgrade().is_none_or(|it| it.executors.are_idle());
        exit::wait_until(|| DEVICES.try_lock().is_some_and(|devices| devices.iter().all(is_idle)));
    }
    static ONCE: Once = Once::new();
    DEVICES.lock().extend(devices.iter().map(Arc::downgrade));
    exit::once_at_exit(&ONCE, at_exit);
}
