//! Finds NVIDIA's driver at run time, and says what is wrong when it cannot be used.

use std::env;
use std::ffi::{c_int, c_uint};
use std::path::Path;
use std::sync::OnceLock;

use hipshare_os::SystemError;
use libloading::Library;

use super::status::Status;
use super::sys::Driver;
use crate::gpu::{inheritance, lack_of_descriptors};
use crate::{Error, ErrorKind, Result, visible};

const LIBRARY: &str = "libcuda.so.1";
/// CUDA 12.4 brought `cuKernelGetParamInfo`.
const OLDEST_VERSION: c_int = 12040;
const UPGRADE: &str = "install driver 550 (CUDA 12.4) or later";
const AFTER_FORK: &str = "it says that in a child that was forked after its parent had used the GPU, so fork \
                          before that, or start the child with exec (spawn or forkserver in Python)";

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// The driver, if it has been loaded.
pub(super) fn loaded() -> Option<&'static Driver> {
    DRIVER.get()
}

/// The driver, loaded and initialised.
pub(super) fn start() -> Result<&'static Driver> {
    let started = loaded().map_or_else(load_for_good, Ok).and_then(initialise);
    // A GPU that the process is not meant to see may be as broken as it likes.
    let is_hidden = || visible::hides_every_gpu(|name| env::var_os(name));
    started.map_err(|error| if is_hidden() { Error { kind: ErrorKind::NoDevice, ..error } } else { error })
}

/// A failure is not remembered, since a lack of descriptors may pass.
fn load_for_good() -> Result<&'static Driver> {
    let driver = load()?;
    Ok(DRIVER.get_or_init(|| driver))
}

fn initialise(driver: &'static Driver) -> Result<&'static Driver> {
    // SAFETY: it takes no pointer.
    match inheritance::withhold(|| unsafe { (driver.cuInit)(0) }) {
        Status::SUCCESS => Ok(driver),
        Status::NO_DEVICE => Err(no_device()),
        status => Err(match status.error("start the cuda back end") {
            error if error.kind == ErrorKind::OutOfDescriptors => error,
            error if status == Status::NOT_INITIALIZED => {
                Error::new(ErrorKind::Unavailable, format!("{error}; {AFTER_FORK}"))
            }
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
    unavailable(false, "NVIDIA's driver sees no GPU", "check CUDA_VISIBLE_DEVICES and nvidia-smi")
}

fn unavailable(has_gpu: bool, cause: &str, remedy: &str) -> Error {
    let message = format!("the cuda back end is unavailable: {cause}; {remedy}, or use the cpu back end");
    Error::new(if has_gpu { ErrorKind::Unavailable } else { ErrorKind::NoDevice }, message)
}

/// Whether the kernel offers a GPU. It decides when the library is too broken to ask: images for machines
/// with no GPU often carry a stub or an empty file in its place.
fn has_device_file() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

/// Whether a driver that we cannot use may have a GPU.
fn may_have_gpu(library: &Library) -> bool {
    // SAFETY: every driver has this signature.
    let status = unsafe {
        let start = library.get::<unsafe extern "C" fn(c_uint) -> Status>(b"cuInit");
        start.map(|start| inheritance::withhold(|| start(0)))
    };
    status.map_or_else(|_| has_device_file(), |status| status != Status::NO_DEVICE)
}

fn load() -> Result<Driver> {
    // SAFETY: the driver's initialisers have no preconditions.
    let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
        if let Some(shortage) = lack_of_descriptors() {
            return SystemError::new("look for NVIDIA's driver", shortage).into();
        }
        let cause = format!("no NVIDIA GPU driver could be loaded ({error})");
        unavailable(has_device_file(), &cause, "install the driver (in a container, pass the GPU in)")
    })?;
    // The driver starts threads, so it can never be unloaded.
    let library = Box::leak(Box::new(library));
    check_version(library)?;
    // SAFETY: it answered as the driver does, and stays loaded.
    unsafe { Driver::resolve(library) }.map_err(|name| {
        unavailable(may_have_gpu(library), &format!("NVIDIA's driver ({LIBRARY}) lacks {name}"), UPGRADE)
    })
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
            let cause = format!("NVIDIA's driver is too old (CUDA {major}.{minor})");
            Err(unavailable(may_have_gpu(library), &cause, UPGRADE))
        }
        Ok(Status::STUB_LIBRARY) => Err(unavailable(
            has_device_file(),
            &format!("the {LIBRARY} that was found is a CUDA toolkit's stub, not the GPU driver"),
            "take its `stubs` folder out of LD_LIBRARY_PATH",
        )),
        _ => {
            let cause = format!("the {LIBRARY} that was found is not NVIDIA's driver");
            Err(unavailable(has_device_file(), &cause, UPGRADE))
        }
    }
}
