//! Finds AMD's runtime at run time, and says what is wrong when it cannot be used.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{env, fmt, io};

use hipshare_os::{SystemError, linkage};
use libloading::Library;
use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};

use super::protection::Libdrm;
use super::rocm::{self, Rocm};
use super::status::{Status, call};
use super::sys::Driver;
use super::{child, relink};
use crate::gpu::{inheritance, lack_of_descriptors};
use crate::{Error, ErrorKind, Result, visible};

const INSTALL: &str = "install ROCm 6.3 to 7.2, and name its folder in HIPSHARE_ROCM if that is unusual";
const OLDEST: Version = Version(6, 3, 0);
const FIRST_UNKNOWN: Version = Version(7, 3, 0);

/// HIP's. Its first two numbers are those of ROCm, and the last counts builds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub c_int, pub c_int, pub c_int);

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

pub(super) struct Runtime {
    pub driver: Driver,
    pub libdrm: Libdrm,
    pub version: Version,
}

impl Runtime {
    /// An address in its library.
    pub fn inside(&self) -> NonNull<c_void> {
        NonNull::new(self.driver.hipInit as *mut c_void).expect("a function has an address")
    }
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static PREFERRED: OnceLock<Option<PathBuf>> = OnceLock::new();

/// The runtime, after [`start`].
#[inline]
pub(super) fn loaded() -> &'static Runtime {
    RUNTIME.get().expect("AMD's runtime has been loaded")
}

/// Loads and initialises the runtime. A failure to load it is not remembered, since a lack of descriptors may pass.
pub(super) fn start() -> Result<()> {
    if visible::hides_every_gpu(|name| env::var_os(name).filter(|_| is_obeyed(name))) {
        return Err(no_device());
    }
    inheritance::withhold(|| {
        if RUNTIME.get().is_none() {
            let runtime = load()?;
            RUNTIME.get_or_init(|| runtime);
        }
        // SAFETY: it takes no pointer.
        match call(|driver| unsafe { (driver.hipInit)(0) }) {
            Status::SUCCESS => Ok(()),
            Status::NO_DEVICE => Err(no_device()),
            status => Err(match status.error("start the amd back end") {
                error if error.kind == ErrorKind::OutOfDescriptors => error,
                error => Error { kind: ErrorKind::Unavailable, ..error },
            }),
        }
    })
}

/// The runtime reads CUDA's list only if HIP's is not set.
fn is_obeyed(variable: &str) -> bool {
    variable != visible::CUDA || env::var_os(visible::HIP).is_none()
}

pub(super) fn no_device() -> Error {
    unavailable(
        false,
        "AMD's runtime sees no GPU",
        "check HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES and rocminfo",
    )
}

fn unavailable(is_broken: bool, cause: impl fmt::Display, remedy: &str) -> Error {
    let message = format!("the amd back end is unavailable: {cause}; {remedy}, or use the cpu back end");
    Error::new(if is_broken { ErrorKind::Unavailable } else { ErrorKind::NoDevice }, message)
}

/// Puts AMD's GPU before NVIDIA's, since the process has code for it. `runtime` is the library that such code will
/// load, if it has one of its own.
pub fn prefer(runtime: Option<PathBuf>) {
    let _ = PREFERRED.set(runtime);
}

pub(crate) fn is_preferred() -> bool {
    PREFERRED.get().is_some() || in_process().is_some()
}

/// The copy of the runtime that another library, such as PyTorch, has loaded. Two copies would not know each
/// other's memory or streams.
fn in_process() -> Option<PathBuf> {
    let is_amds = |name: &CStr| {
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        // Our own C library has the same name, and does not stand on ROCr.
        let has_rocr = || linkage::Library::loaded(name)?.symbol(c"hsa_init");
        (path.file_name()?.as_bytes().starts_with(b"libamdhip64") && has_rocr().is_some())
            .then(|| path.into())
    };
    linkage::loaded_libraries().iter().find_map(|name| is_amds(name))
}

fn load() -> Result<Runtime> {
    let device_file = File::options().read(true).write(true).open("/dev/kfd").map(drop);
    if device_file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Err(unavailable(
            false,
            "there is no /dev/kfd",
            "load amdgpu (in a container, pass the GPU in)",
        ));
    }
    let library = match in_process().or_else(|| PREFERRED.get()?.clone()) {
        Some(path) => open(&path),
        None => open_installed(),
    };
    // The runtime starts threads, so it can never be unloaded.
    let library = Box::leak(Box::new(library?));
    device_file.map_err(|error| match lack_of_descriptors() {
        Some(shortage) => SystemError::new("open /dev/kfd", shortage).into(),
        None => {
            let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
            let remedy = if is_denied { "join the group that owns it" } else { "see what dmesg says" };
            unavailable(true, format!("cannot open /dev/kfd: {error}"), remedy)
        }
    })?;
    if !relink::beside_our_library(library) {
        return Err(unavailable(
            true,
            "AMD's library could not be read and relinked",
            "check that it is readable",
        ));
    }
    let version = version_of(library)?;
    let lacks = |name| unavailable(true, format!("ROCm {version} lacks {name}"), INSTALL);
    // SAFETY: it answered as the runtime does, and stays loaded. libdrm is found where ROCr finds it.
    let (driver, libdrm) = unsafe {
        let libdrm = Libdrm::resolve(&unix::Library::this().into()).or_else(|_| Libdrm::resolve(library));
        (Driver::resolve(library).map_err(lacks)?, libdrm.map_err(lacks)?)
    };
    Ok(Runtime { driver, libdrm, version })
}

/// Any desktop with AMD's graphics has the driver, so one without ROCm counts as having no GPU.
fn open_installed() -> Result<Library> {
    let is_named = env::var_os("HIPSHARE_ROCM").is_some_and(|root| !root.is_empty());
    let Rocm { libraries, .. } = Rocm::find().map_err(|cause| unavailable(is_named, cause, INSTALL))?;
    let missing = || unavailable(is_named, format!("{} has no libamdhip64", libraries.display()), INSTALL);
    let path = rocm::library(&libraries, "libamdhip64").ok_or_else(missing)?;
    // A distribution's library does not say where its ROCr is.
    let _rocr = rocm::library(&libraries, rocm::ROCR).map(|path| open(&path)).transpose()?;
    open(&path)
}

fn open(path: &Path) -> Result<Library> {
    // SAFETY: the runtime's initialisers have no preconditions.
    let library =
        child::limit_destructors(|| unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) });
    library.map(Library::from).map_err(|error| match lack_of_descriptors() {
        Some(shortage) => SystemError::new("load AMD's runtime", shortage).into(),
        None => unavailable(true, format!("AMD's runtime could not be loaded ({error})"), INSTALL),
    })
}

fn version_of(library: &Library) -> Result<Version> {
    let mut number = 0;
    // SAFETY: every release has this signature.
    let get = unsafe { library.get::<unsafe extern "C" fn(&mut c_int) -> Status>(b"hipRuntimeGetVersion") };
    if let Ok(get) = get {
        // SAFETY: it writes one integer, even if there is no GPU.
        let _ = unsafe { get(&mut number) };
    }
    match Version(number / 10_000_000, number / 100_000 % 100, number % 100_000) {
        version if (OLDEST..FIRST_UNKNOWN).contains(&version) => Ok(version),
        version => Err(unavailable(true, format!("the runtime that was found is ROCm {version}"), INSTALL)),
    }
}
