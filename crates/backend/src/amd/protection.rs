//! Less than all access to a mapping.
//!
//! ROCr asks for it through a call of libdrm that ignores the flags, so a kernel can write to a mapping that is
//! read-only or closed (6.3 to 7.2). The mapping is made again here, with the call that obeys them. libdrm has one
//! handle for each GPU and each buffer in a process, so these are ROCr's, and ROCr removes the mapping as its own.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use hipshare_os::Context as _;

use super::device::Gpu;
use super::loader;
use super::status::fetch;
use super::sys::Handle;
use super::topology::AmdNode;
use crate::gpu::entry_points;
use crate::{Access, Address, Result};

/// A negative `errno`, or 0.
type Status = c_int;

entry_points! {
    amdgpu_device_initialize(c_int, *mut u32, *mut u32, *mut Handle);
    amdgpu_device_deinitialize(Handle);
    amdgpu_bo_import(Handle, c_int, c_int, *mut [Handle; 2]);
    amdgpu_bo_free(Handle);
    amdgpu_bo_va_op_raw(Handle, Handle, u64, usize, Address, u64, u32);
}
pub(super) type Libdrm = Driver;

/// # Safety
/// ROCr has mapped all of `buffer`, which has `size` bytes, at `address` for the GPU.
pub(super) unsafe fn set(
    gpu: &Gpu,
    buffer: BorrowedFd<'_>,
    address: Address,
    size: usize,
    access: Access,
) -> Result<()> {
    const ACTION: &str = "change a GPU's access to a mapping";
    const DMA_BUF: c_int = 2;
    const REPLACE: u32 = 4;
    // The bits are for reading, writing and running.
    let flags = match access {
        Access::None => 0,
        Access::Read => 2 | 8,
        Access::ReadWrite => 2 | 4 | 8,
    };
    let check = |status: c_int| if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-status)) };
    let (libdrm, node) = (&loader::loaded().libdrm, render_node(gpu)?);
    let (mut device, mut imported) = (Handle::NULL, [Handle::NULL; 2]);
    // SAFETY: as the caller promises. Each handle is used between the calls that take and give up a reference to it.
    let changed = unsafe {
        check((libdrm.amdgpu_device_initialize)(node.as_raw_fd(), &mut 0, &mut 0, &mut device)).to(ACTION)?;
        let changed = check((libdrm.amdgpu_bo_import)(device, DMA_BUF, buffer.as_raw_fd(), &mut imported))
            .and_then(|()| {
                let status =
                    (libdrm.amdgpu_bo_va_op_raw)(device, imported[0], 0, size, address, flags, REPLACE);
                (libdrm.amdgpu_bo_free)(imported[0]);
                check(status)
            });
        (libdrm.amdgpu_device_deinitialize)(device);
        changed
    };
    Ok(changed.to(ACTION)?)
}

/// ROCr numbers only the nodes that the process may use, so the GPU's is found by amdkfd's id for it.
fn render_node(gpu: &Gpu) -> Result<File> {
    const ACTION: &str = "open a GPU's render node";
    const DRIVER_UID: c_int = 0xa112;
    // SAFETY: ROCr writes one integer.
    let id: u32 = fetch(ACTION, |driver, out: *mut u32| unsafe {
        (driver.hsa_agent_get_info)(gpu.agent, DRIVER_UID, out.cast())
    })?;
    let minor = AmdNode::all().find(|node| node.id == id).and_then(|node| node.property("drm_render_minor"));
    let minor = minor.ok_or(io::Error::from(io::ErrorKind::NotFound)).to(ACTION)?;
    Ok(File::options().read(true).write(true).open(format!("/dev/dri/renderD{minor}")).to(ACTION)?)
}
