//! A mapping of a GPU's memory, and what each GPU may do with it.

use std::ffi::c_int;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::fork;
use hipshare_os::sync::Mutex;

use super::device::{self, Gpu};
use super::memory::{Memory, TABLES, check_descriptors, handle_at};
use super::protection;
use super::status::{call, fetch};
use super::sys::AccessDescription;
use crate::{Access, Address, Error, ErrorKind, Result};

const ACTION: &str = "give a GPU access to a mapping";

pub(super) struct DeviceMapping {
    address: Address,
    pub memory: Arc<Memory>,
    /// One for each GPU.
    views: Mutex<Box<[View]>>,
}

#[derive(Clone, Copy, Default)]
struct View {
    /// `None` until the mapping is in the GPU's page table.
    access: Option<Access>,
    /// Our copies may need more than the program gives this GPU, so nothing is taken away.
    is_kept: bool,
    /// The last change failed before the GPU was sure to see it.
    is_stale: bool,
}

impl DeviceMapping {
    /// # Safety
    /// `memory` is mapped at `address` for as long as the other methods are called.
    pub unsafe fn new(memory: Arc<Memory>, address: Address) -> Self {
        Self { address, memory, views: Mutex::new(vec![View::default(); device::all().len()].into()) }
    }

    pub fn owner(&self) -> &'static Gpu {
        self.memory.gpu
    }

    pub fn set_access(&self, gpu: &Gpu, access: Access) -> Result<()> {
        let view = &mut self.views.lock()[gpu.index()];
        let now = view.access.unwrap_or(Access::None);
        if access == now && !view.is_stale || access < now && view.is_kept {
            Ok(())
        } else {
            self.change(gpu, view, access)
        }
    }

    /// Lets a GPU take part in a copy. A change breaks off the copies under way, so the first gives all access.
    pub fn open_to(&self, gpu: &Gpu, needed: Access) -> Result<()> {
        let view = &mut self.views.lock()[gpu.index()];
        let is_short = view.access < Some(needed) || view.is_stale;
        view.is_kept |= is_short || gpu.index() != self.owner().index();
        if is_short { self.change(gpu, view, Access::ReadWrite) } else { Ok(()) }
    }

    fn change(&self, gpu: &Gpu, view: &mut View, access: Access) -> Result<()> {
        if !gpu.reaches(self.owner().index())? {
            let (index, owner) = (gpu.index(), self.owner().index());
            let message = format!(
                "device {index} cannot reach the memory of device {owner}; use a stream of device {owner}"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        check_descriptors(ACTION)?;
        let locks = (TABLES.lock(), fork::exclude());
        view.is_stale = true;
        if view.access.is_none() {
            self.enter(gpu)?;
            view.access = Some(Access::ReadWrite);
        }
        if view.access != Some(access) {
            let handle = handle_at(self.address).unwrap_or_default();
            // SAFETY: ROCr checks the handle, and writes a new descriptor of the memory that it has mapped.
            unsafe {
                let export = fetch(ACTION, |driver, out| {
                    (driver.hsa_amd_vmem_export_shareable_handle)(out, handle, 0)
                });
                protection::set(
                    gpu,
                    OwnedFd::from_raw_fd(export?).as_fd(),
                    self.address,
                    self.memory.size,
                    access,
                )?;
            }
            view.access = Some(access);
        }
        drop(locks);
        flush_translations(gpu)?;
        view.is_stale = false;
        // Its kernels miss a new mapping for up to 2 ms, whatever is queued first (7.2; ROCm/rocm-systems 11693).
        if gpu.info.architecture.starts_with("gfx12") {
            std::thread::sleep(Duration::from_millis(4));
        }
        Ok(())
    }

    /// Puts it in a GPU's page table. `hipMemSetAccess` refuses blocks of unequal sizes in one reservation (7.0 to
    /// 7.2), so ROCr is asked.
    fn enter(&self, gpu: &Gpu) -> Result<()> {
        const READ_WRITE: c_int = 3;
        let access = AccessDescription { permissions: READ_WRITE, agent: gpu.agent };
        // SAFETY: it is mapped, as `new` was promised.
        call(|driver| unsafe { (driver.hsa_amd_vmem_set_access)(self.address, self.memory.size, &access, 1) })
            .check(ACTION)
    }
}

/// ROCr changes a GPU's page table through amdgpu, which neither waits for that nor has the GPU forget what it knew of
/// the addresses (Linux 6.12). amdkfd does both whenever it maps, so it is given a page to map.
fn flush_translations(gpu: &Gpu) -> Result<()> {
    let pool = gpu.host_pool()?;
    // SAFETY: ROCr writes one address, which nothing else learns.
    unsafe {
        let page = fetch(ACTION, |driver, out| (driver.hsa_amd_memory_pool_allocate)(pool, 4096, 0, out))?;
        let status = call(|driver| (driver.hsa_amd_agents_allow_access)(1, &gpu.agent, 0, page));
        let _ = call(|driver| (driver.hsa_amd_memory_pool_free)(page));
        status.check(ACTION)
    }
}
