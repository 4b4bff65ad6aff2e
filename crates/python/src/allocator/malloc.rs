//! Has all of PyTorch's CUDA segments come from hipshare.
//!
//! A `torch.cuda.MemPool` serves one thread, and frees nothing while it lives. So this stands in for the
//! `cudaMalloc` and `cudaFree` that PyTorch's caching allocator calls, and leaves that allocator as it is.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::time::Duration;

use hipshare::Backend;
use hipshare_os::{exit, fork};
use pyo3::prelude::*;

use super::{cuda, loans};
use hipshare_os::linkage::{self, Library};

type Status = c_int;
const SUCCESS: Status = 0;
/// Like `cudaFree`, a free waits for the device's work. After this long the memory goes back in the background.
const PATIENCE: Duration = Duration::from_secs(30);

/// The functions of NVIDIA's runtime that PyTorch has loaded.
struct Nvidia {
    malloc: unsafe extern "C" fn(*mut *mut u8, usize) -> Status,
    free: unsafe extern "C" fn(*mut u8) -> Status,
    current_device: extern "C" fn(&mut c_int) -> Status,
    device_count: extern "C" fn(&mut c_int) -> Status,
    can_access_peer: extern "C" fn(&mut c_int, c_int, c_int) -> Status,
}

static NVIDIA: OnceLock<Nvidia> = OnceLock::new();

/// It starts nothing. False if this PyTorch does not call NVIDIA's shared runtime for its memory.
#[pyfunction]
pub fn take_over_cuda_malloc(_attached: Python<'_>) -> bool {
    NVIDIA.get().is_some() || take_over().is_some()
}

fn take_over() -> Option<()> {
    let library = Library::loaded(c"libc10_cuda.so")?;
    let inside = library.symbol(c"_ZN3c104cuda14current_deviceEv")?;
    let slots = linkage::slots(inside, |name| name == b"cudaMalloc" || name == b"cudaFree")?;
    let (mallocs, frees): (Vec<_>, Vec<_>) = slots.iter().partition(|slot| *slot.name == *c"cudaMalloc");
    if mallocs.is_empty() || frees.is_empty() {
        return None;
    }
    // SAFETY: each field has the signature of the function of that name.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    let nvidia = unsafe {
        let find = |name| library.unrivalled_symbol(name).map(NonNull::as_ptr);
        Nvidia {
            malloc: transmute(find(c"cudaMalloc")?),
            free: transmute(find(c"cudaFree")?),
            current_device: transmute(find(c"cudaGetDevice")?),
            device_count: transmute(find(c"cudaGetDeviceCount")?),
            can_access_peer: transmute(find(c"cudaDeviceCanAccessPeer")?),
        }
    };
    NVIDIA.get_or_init(|| nvidia);
    // SAFETY: `free` takes the memory of either `malloc`, and is in place first.
    let is_done = unsafe {
        frees.iter().all(|slot| slot.redirect(free as *mut c_void))
            && mallocs.iter().all(|slot| slot.redirect(malloc as *mut c_void))
    };
    is_done.then_some(())
}

/// What hipshare cannot give, NVIDIA's runtime gives or refuses.
unsafe extern "C" fn malloc(address: *mut *mut u8, size: usize) -> Status {
    let nvidia = NVIDIA.wait();
    // SAFETY: PyTorch keeps `cudaMalloc`'s contract.
    unsafe {
        let Some(segment) = new_segment(nvidia, size) else { return (nvidia.malloc)(address, size) };
        address.write(segment);
    }
    SUCCESS
}

/// A segment is freed only after all the work on it, so any stream can use a new one at once.
fn new_segment(nvidia: &Nvidia, size: usize) -> Option<*mut u8> {
    let device = nvidia.device_to_serve().filter(|_| size > 0)?;
    let buffer = cuda::allocate(size, device).ok()?;
    // By the time of the first send, PyTorch's cache may have all of the device.
    loans::receipts(buffer.device()).ok()?;
    Some(cuda::add_segment(buffer, cuda::Purpose::Malloc))
}

unsafe extern "C" fn free(address: *mut u8) -> Status {
    let mut status = SUCCESS;
    // During the exit nothing waits for the device's work, and the memory goes with the process.
    exit::unless_exiting(|| {
        if fork::in_child() || !cuda::free_segment(address, PATIENCE) {
            // SAFETY: PyTorch keeps `cudaFree`'s contract.
            status = unsafe { (NVIDIA.wait().free)(address) };
        }
    });
    status
}

impl Nvidia {
    /// Between GPUs that are not peers, PyTorch copies by a call that takes only `cudaMalloc`'s own memory.
    fn device_to_serve(&self) -> Option<usize> {
        let ask = |question: &dyn Fn(&mut c_int) -> Status| {
            let mut answer = 0;
            (question(&mut answer) == SUCCESS).then_some(answer)
        };
        let (device, count) =
            (ask(&|out| (self.current_device)(out))?, ask(&|out| (self.device_count)(out))?);
        let is_peer =
            |other| other == device || ask(&|out| (self.can_access_peer)(out, other, device)) == Some(1);
        ((0..count).all(is_peer) && hipshare::backend().ok()? == Backend::Cuda).then_some(device as usize)
    }
}
