//! The calls of libdrm and libdrm_amdgpu that ROCr and its callers make, with their contracts. Handles are numbers.

use std::ffi::{c_char, c_int, c_ulong};
use std::os::fd::IntoRawFd;

use rustix::io::{Errno, Result};

use crate::driver::{self, Driver, Node, failures, page_table::Access, topology};
use crate::hooks::or_errno;

/// `struct amdgpu_bo_metadata`.
type Metadata = [u8; 280];

/// `struct amdgpu_bo_info`.
#[repr(C)]
struct Info {
    size: u64,
    alignment: u64,
    heap: u32,
    flags: u64,
    metadata: Metadata,
}

const KMS_HANDLE: u32 = 1;
const DMA_BUF: u32 = 2;
const MAP: u32 = 1;
const UNMAP: u32 = 2;
const REPLACE: u32 = 4;
const READABLE: u64 = 2;
const WRITABLE: u64 = 4;

/// libdrm gives errors as negative numbers.
fn call(work: impl FnOnce(&'static Driver) -> Result<()>) -> c_int {
    Driver::current().and_then(work).map_or_else(|error| -error.raw_os_error(), |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn drmOpenRender(minor: c_int) -> c_int {
    let node = Node::at(format!("/dev/dri/renderD{minor}").as_bytes()).ok_or(Errno::NOENT);
    node.and_then(driver::open).unwrap_or_else(|error| -error.raw_os_error())
}

#[unsafe(no_mangle)]
extern "C" fn drmCommandWriteRead(_fd: c_int, command: c_ulong, data: &mut u64, _size: c_ulong) -> c_int {
    const GEM_MMAP: c_ulong = 1;
    call(|driver| {
        if command != GEM_MMAP {
            return Err(Errno::INVAL);
        }
        *data = driver.gem_buffer(*data as u32 as u64)?.mmap_offset();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_initialize(
    fd: c_int,
    major: &mut u32,
    minor: &mut u32,
    device: &mut usize,
) -> c_int {
    call(|driver| {
        (*major, *minor, *device) = (3, 59, driver.gpu_of_render_node(fd)? + 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_deinitialize(_device: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_get_fd(_device: usize) -> c_int {
    or_errno(Driver::current().map(Driver::descriptor), -1)
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_get_marketing_name(_device: usize) -> *const c_char {
    c"Stand-in for gfx90a".as_ptr()
}

/// `info` is `struct amdgpu_gpu_info`.
#[unsafe(no_mangle)]
extern "C" fn amdgpu_query_gpu_info(_device: usize, info: &mut [u32; 104]) -> c_int {
    const FAMILY: usize = 3;
    const COUNTER_KHZ: usize = 18;
    *info = [0; 104];
    info[FAMILY] = 141;
    info[COUNTER_KHZ] = topology::COUNTER_KHZ;
    0
}

/// `result` is the handle and the size.
#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_import(device: usize, kind: u32, fd: c_int, result: &mut [u64; 2]) -> c_int {
    call(|driver| {
        if kind != DMA_BUF {
            return Err(Errno::INVAL);
        }
        let handle = driver.gem_import(device - 1, fd)?;
        *result = [handle, driver.gem_buffer(handle)?.size];
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_export(handle: u64, kind: u32, shared: &mut u32) -> c_int {
    call(|driver| {
        *shared = match kind {
            KMS_HANDLE => handle as u32,
            DMA_BUF => driver.gem_buffer(handle)?.export(true)?.into_raw_fd() as u32,
            _ => return Err(Errno::INVAL),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_free(handle: u64) -> c_int {
    call(|driver| driver.gem_free(handle))
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_cpu_map(handle: u64, address: &mut u64) -> c_int {
    call(|driver| {
        *address = driver.gem_buffer(handle)?.host;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_query_info(handle: u64, info: &mut Info) -> c_int {
    call(|driver| {
        let buffer = driver.gem_buffer(handle)?;
        let heap = if buffer.is_vram() { 4 } else { 2 };
        *info = Info { size: buffer.size, alignment: 4096, heap, flags: 0, metadata: buffer.metadata()? };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_set_metadata(handle: u64, metadata: &Metadata) -> c_int {
    call(|driver| driver.gem_buffer(handle)?.set_metadata(*metadata))
}

/// libdrm ignores the flags, and asks the kernel for every access.
#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_va_op(
    handle: u64,
    offset: u64,
    size: u64,
    address: u64,
    _flags: u64,
    op: u32,
) -> c_int {
    amdgpu_bo_va_op_raw(0, handle, offset, size.next_multiple_of(4096), address, READABLE | WRITABLE, op)
}

/// Only a whole mapping of the same buffer can be replaced.
#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_va_op_raw(
    _device: usize,
    handle: u64,
    offset: u64,
    size: u64,
    address: u64,
    flags: u64,
    op: u32,
) -> c_int {
    let access = match flags & (READABLE | WRITABLE) {
        0 => Access::None,
        READABLE => Access::Read,
        _ => Access::Write,
    };
    call(|driver| {
        // A replacement that fails leaves the old mapping.
        if op != UNMAP {
            failures::check("map")?;
        }
        let map = || driver.gem_map(handle, offset, size, address, access);
        match op {
            MAP => map(),
            UNMAP => driver.gem_unmap(handle, address),
            REPLACE => driver.gem_unmap(handle, address).and_then(|()| map()),
            _ => Err(Errno::INVAL),
        }
    })
}
