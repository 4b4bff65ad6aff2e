//! Devices, waiting for them, and peer access.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hipshare_backend::{Access, DeviceInfo, Limit, Link, MemoryInfo, Uuid};
use hipshare_os::sync::Mutex;

use crate::memory::Role;
use crate::{Result, Runtime, Stream, ensure, error};

#[derive(Default)]
pub(crate) struct Device {
    pub(crate) null_stream: OnceLock<&'static Stream>,
    /// Whether it has memory or streams. Waiting for one that has not would start it for nothing.
    pub(crate) in_use: AtomicBool,
    /// Counts work queued on its blocking streams.
    pub(crate) blocking_work: AtomicU64,
    /// What that count was when the null stream last waited for them.
    pub(crate) blocking_work_joined: AtomicU64,
    preferences: Mutex<Preferences>,
    /// What each limit was before the program changed it.
    first_limits: Mutex<Vec<(Limit, usize)>>,
}

/// Hints about a device, in the caller's own terms. They are kept until a reset, and nothing acts on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Preferences {
    pub flags: u32,
    pub cache: u32,
}

impl Runtime {
    /// How many devices there are.
    #[inline]
    pub fn device_count(&self) -> usize {
        self.devices.len()
    }

    /// Checks a device's number.
    #[inline]
    pub fn device(&self, number: i32) -> Result<usize> {
        let count = self.device_count();
        let unknown = || error!(InvalidDevice, "there is no device {number}; use 0 to {}", count - 1);
        usize::try_from(number).ok().filter(|&device| device < count).ok_or_else(unknown)
    }

    /// What does not change about a device.
    #[inline]
    pub fn info(&self, device: usize) -> &DeviceInfo {
        &self.backend.devices()[device]
    }

    /// Whether this process has had memory or streams on the device.
    pub fn is_in_use(&self, device: usize) -> bool {
        self.devices[device].in_use.load(Relaxed)
    }

    /// The device's hints, locked.
    pub fn preferences(&self, device: usize) -> impl std::ops::DerefMut<Target = Preferences> {
        self.devices[device].preferences.lock()
    }

    /// Changes a limit until the device is reset.
    pub fn set_limit(&self, device: usize, limit: Limit, value: usize) -> Result<()> {
        let mut first = self.devices[device].first_limits.lock();
        if first.iter().all(|&(changed, _)| changed != limit) {
            first.push((limit, self.backend.limit(device, limit)?));
        }
        Ok(self.backend.set_limit(device, limit, value)?)
    }

    pub(crate) fn restore_settings(&self, device: usize) {
        *self.preferences(device) = Preferences::default();
        // NVIDIA's driver fixes a buffer's size once a kernel has used it.
        self.devices[device]
            .first_limits
            .lock()
            .retain(|&(limit, value)| self.backend.set_limit(device, limit, value).is_err());
    }

    /// The device that a peer means, whatever its number there.
    pub(crate) fn device_with_uuid(&self, uuid: [u8; 16]) -> Result<usize> {
        (0..self.device_count()).find(|&device| self.info(device).uuid.0 == uuid).ok_or_else(|| {
            error!(
                InvalidDevice,
                "this memory is on device {}, which this process's {} back end does not see; use the \
                 exporter's back end, and do not hide the device (HIP_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES, \
                 HIPSHARE_CPU_DEVICES)",
                Uuid(uuid),
                self.backend.kind()
            )
        })
    }

    /// The device's memory. What `hipMalloc` has cached counts as free.
    pub fn memory_info(&'static self, device: usize) -> Result<MemoryInfo> {
        let MemoryInfo { free, total } = self.backend.memory_info(device)?;
        let memory = self.memory();
        let cached = memory.heaps[memory.heap_for(device, Role::Malloc)].unoccupied();
        Ok(MemoryInfo { free: (free + cached).min(total).saturating_sub(self.settings.hidden_free), total })
    }

    /// Waits for all work on the device, and reports what went wrong in any of its streams.
    pub fn synchronize_device(&'static self, device: usize) -> Result<()> {
        self.forbid_device_wait(device)?;
        self.drain_device(device)?;
        self.settle();
        let failures = self.streams.on(device).map(|stream| self.take_failure(stream));
        // Every stream's failure is taken, and the first is reported.
        failures.collect::<Vec<_>>().into_iter().collect()
    }

    /// Waits for all work on every device, since any of them may use memory that is about to go.
    pub(crate) fn drain_devices(&self) -> Result<()> {
        let mut in_use = (0..self.device_count()).filter(|&device| self.is_in_use(device));
        in_use.try_for_each(|device| self.drain_device(device))
    }

    pub(crate) fn drain_device(&self, device: usize) -> Result<()> {
        let busy = self.streams.on(device).filter_map(|stream| Some((stream, stream.unfinished()?)));
        let busy: Vec<_> = busy.collect();
        self.backend.synchronize(device)?;
        busy.into_iter().for_each(|(stream, ticket)| stream.reached(ticket));
        Ok(())
    }

    /// Whether `device` can be given access to the memory of `peer`. No device is its own peer.
    pub fn can_access_peer(&self, device: usize, peer: usize) -> Result<bool> {
        Ok(device != peer && self.backend.can_access(device, peer)?)
    }

    /// How two devices are joined.
    pub fn link(&self, device: usize, peer: usize) -> Result<Link> {
        ensure!(device != peer, InvalidDevice, "device {device} has no link to itself; name two devices");
        Ok(self.backend.link(device, peer)?)
    }

    pub(crate) fn check_reachable(&self, device: usize, owner: usize) -> Result<()> {
        ensure!(
            device == owner || self.backend.can_access(device, owner)?,
            InvalidDevice,
            "device {device} cannot reach the memory of device {owner}; copy between them instead"
        );
        Ok(())
    }

    /// Gives or takes `device`'s access to all that `hipMalloc` has made, or will make, on `peer`.
    pub fn set_peer_access(&'static self, device: usize, peer: usize, enable: bool) -> Result<()> {
        ensure!(device != peer, InvalidDevice, "device {device} is not its own peer; name another device");
        let (heap, enabled) = {
            let memory = self.memory();
            let heap = memory.heap_for(peer, Role::Malloc);
            (heap, memory.heaps[heap].access[device] != Access::None)
        };
        ensure!(
            !(enable && enabled),
            PeerAccessAlreadyEnabled,
            "device {device} can reach device {peer} already"
        );
        ensure!(
            enable || enabled,
            PeerAccessNotEnabled,
            "device {device} was not given access to device {peer}"
        );
        self.set_heap_access(heap, &[(device, if enable { Access::ReadWrite } else { Access::None })])
    }
}
