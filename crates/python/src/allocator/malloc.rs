//! Has all of PyTorch's CUDA segments come from hipshare.
//!
//! A `torch.cuda.MemPool` serves one thread, and frees nothing while it lives. So this stands in for the
//! `cudaMalloc` and `cudaFree` that PyTorch's caching allocator calls, and leaves that allocator as it is.
//! On ROCm they are `hipMalloc` and `hipFree`.

use std::ffi::{CStr, CString, c_int, c_void};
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

/// The functions of the vendor's runtime that PyTorch has loaded.
struct Vendor {
    backend: Backend,
    malloc: unsafe extern "C" fn(*mut *mut u8, usize) -> Status,
    free: unsafe extern "C" fn(*mut u8) -> Status,
    current_device: extern "C" fn(&mut c_int) -> Status,
    device_count: extern "C" fn(&mut c_int) -> Status,
    can_access_peer: extern "C" fn(&mut c_int, c_int, c_int) -> Status,
}

static VENDOR: OnceLock<Vendor> = OnceLock::new();

/// It starts nothing. False if this PyTorch does not call the vendor's shared runtime for its memory.
#[pyfunction]
pub fn take_over_cuda_malloc(_attached: Python<'_>) -> bool {
    VENDOR.get().is_some() || BUILDS.iter().any(|build| take_over(build).is_some())
}

/// A back end, the library that has PyTorch's allocator for it, and how the names of the vendor's functions start.
type Build = (Backend, &'static CStr, &'static str);

const BUILDS: [Build; 2] =
    [(Backend::Cuda, c"libc10_cuda.so", "cuda"), (Backend::Amd, c"libc10_hip.so", "hip")];

fn take_over(&(backend, library, prefix): &Build) -> Option<()> {
    let library = Library::loaded(library)?;
    // On ROCm its namespace depends on PyTorch's version.
    let own_names = [c"_ZN3c104cuda14current_deviceEv", c"_ZN3c103hip14current_deviceEv"];
    let inside = own_names.into_iter().find_map(|name| library.symbol(name))?;
    let name_of = |function| CString::new(format!("{prefix}{function}")).expect("it has no zero");
    let names = ["Malloc", "Free"].map(name_of);
    let slots = linkage::slots(inside, |name| names.iter().any(|wanted| wanted.as_bytes() == name))?;
    let (mallocs, frees): (Vec<_>, Vec<_>) = slots.iter().partition(|slot| slot.name == names[0]);
    if mallocs.is_empty() || frees.is_empty() {
        return None;
    }
    // SAFETY: each field has the signature of the function of that name.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    let vendor = unsafe {
        let find = |function| library.unrivalled_symbol(&name_of(function)).map(NonNull::as_ptr);
        Vendor {
            backend,
            malloc: transmute(find("Malloc")?),
            free: transmute(find("Free")?),
            current_device: transmute(find("GetDevice")?),
            device_count: transmute(find("GetDeviceCount")?),
            can_access_peer: transmute(find("DeviceCanAccessPeer")?),
        }
    };
    VENDOR.get_or_init(|| vendor);
    // SAFETY: `free` takes the memory of either `malloc`, and is in place first.
    let is_done = unsafe {
        frees.iter().all(|slot| slot.redirect(free as *mut c_void))
            && mallocs.iter().all(|slot| slot.redirect(malloc as *mut c_void))
    };
    is_done.then_some(())
}

/// What hipshare cannot give, the vendor's runtime gives or refuses.
unsafe extern "C" fn malloc(address: *mut *mut u8, size: usize) -> Status {
    let vendor = VENDOR.wait();
    // SAFETY: PyTorch keeps `cudaMalloc`'s contract.
    unsafe {
        let Some(segment) = new_segment(vendor, size) else { return (vendor.malloc)(address, size) };
        address.write(segment);
    }
    SUCCESS
}

/// A segment is freed only after all the work on it, so any stream can use a new one at once.
fn new_segment(vendor: &Vendor, size: usize) -> Option<*mut u8> {
    let device = vendor.device_to_serve().filter(|_| size > 0)?;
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
            status = unsafe { (VENDOR.wait().free)(address) };
        }
    });
    status
}

impl Vendor {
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
        ((0..count).all(is_peer) && hipshare::backend().ok()? == self.backend).then_some(device as usize)
    }
}
