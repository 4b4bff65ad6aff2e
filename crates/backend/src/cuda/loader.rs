//! Finds NVIDIA's driver at run time, and says what is wrong when it cannot be used.

use std::ffi::c_int;
use std::sync::OnceLock;

use libloading::Library;

use super::inheritance;
use super::status::Status;
use super::sys::Driver;
use crate::{Error, ErrorKind, Result};

const LIBRARY: &str = "libcuda.so.1";
/// CUDA 12.4 brought `cuKernelGetParamInfo`.
const OLDEST_VERSION: c_int = 12040;
const UPGRADE: &str = "install driver 550 (CUDA 12.4) or later";

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

/// The driver, if it has been loaded.
pub(super) fn loaded() -> Option<&'static Driver> {
    DRIVER.get()?.as_ref().ok()
}

/// The driver, loaded and initialised.
pub(super) fn start() -> Result<&'static Driver> {
    let driver = DRIVER.get_or_init(load).as_ref().map_err(Error::clone)?;
    // SAFETY: it takes no pointer.
    match inheritance::withhold(|| unsafe { (driver.cuInit)(0) }) {
        Status::SUCCESS => Ok(driver),
        Status::NO_DEVICE => Err(no_device()),
        status => Err(match status.error("start the cuda back end") {
            error if error.kind == ErrorKind::OutOfDescriptors => error,
            error => Error { kind: ErrorKind::Unavailable, ..error },
        }),
    }
}

/// A function that only newer drivers have.
///
/// # Safety
/// The driver has been loaded, and `F` is the function's type.
pub(super) unsafe fn optional<F: Copy>(name: &[u8]) -> Option<F> {
    // SAFETY: as the caller promises. The library stays loaded when this second handle is closed.
    unsafe { Library::new(LIBRARY).ok()?.get::<F>(name).ok().map(|function| *function) }
}

pub(super) fn no_device() -> Error {
    unavailable("NVIDIA's driver sees no GPU", "check CUDA_VISIBLE_DEVICES and nvidia-smi")
}

fn unavailable(cause: &str, remedy: &str) -> Error {
    let message = format!("the cuda back end is unavailable: {cause}; {remedy}, or use the cpu back end");
    Error::new(ErrorKind::Unavailable, message)
}

fn load() -> Result<Driver> {
    // SAFETY: the driver's initialisers have no preconditions.
    let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
        let cause = format!("no NVIDIA GPU driver could be loaded ({error})");
        unavailable(&cause, "install the driver (in a container, pass the GPU in)")
    })?;
    // The driver starts threads, so it can never be unloaded.
    let library = Box::leak(Box::new(library));
    check_version(library)?;
    // SAFETY: it answered as the driver does, and stays loaded.
    unsafe { Driver::resolve(library) }
        .map_err(|name| unavailable(&format!("NVIDIA's driver ({LIBRARY}) lacks {name}"), UPGRADE))
}

fn check_version(library: &Library) -> Result<()> {
    let mut version = 0;
    // SAFETY: every driver has this signature, and it may be called before `cuInit`.
    let status = unsafe {
        let get = library.get::<unsafe extern "C" fn(*mut c_int) -> Status>(b"cuDriverGetVersion");
        get.map(|get| get(&mut version))
    };
    match status {
        Ok(Status::SUCCESS) if version >= OLDEST_VERSION => Ok(()),
        Ok(Status::SUCCESS) => {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            Err(unavailable(&format!("NVIDIA's driver is too old (CUDA {major}.{minor})"), UPGRADE))
        }
        Ok(Status::STUB_LIBRARY) => Err(unavailable(
            &format!("the {LIBRARY} that was found is a CUDA toolkit's stub, not the GPU driver"),
            "take its `stubs` folder out of LD_LIBRARY_PATH",
        )),
        _ => Err(unavailable(&format!("the {LIBRARY} that was found is not NVIDIA's driver"), UPGRADE)),
    }
}
