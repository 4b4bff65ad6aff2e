//! Finds and opens NVIDIA's compiler libraries, so that hipshare builds and runs without them.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::tools::toolkits;
use crate::{Error, Nvcc, Result};

const MAJORS: [u32; 2] = [13, 12];
/// Where NVIDIA's installers, conda and Debian put libraries in a prefix.
const FOLDERS: [&str; 3] = ["lib64", "lib", "lib/x86_64-linux-gnu"];

/// An open library. It is never closed, since its threads and exit handlers may outlive a call.
pub struct Library {
    handle: &'static libloading::Library,
    /// The file itself, and not a link to it.
    pub path: PathBuf,
    pub major: u32,
    /// Where it was sought, the place where it was found included.
    pub tried: Vec<PathBuf>,
}

impl Library {
    /// Opens `lib{name}`, which has `function`, and which conda's `package` installs.
    pub fn open(name: &str, function: &str, package: &str) -> Result<Self> {
        let folders = prefixes().into_iter().flat_map(|prefix| FOLDERS.map(|folder| prefix.join(folder)));
        let (mut tried, mut causes) = (Vec::new(), String::new());
        // A name without a folder is for the loader to find.
        for folder in folders.chain([PathBuf::new()]) {
            for major in MAJORS {
                let path = folder.join(format!("lib{name}.so.{major}"));
                tried.extend(path.is_absolute().then(|| path.clone()));
                // SAFETY: NVIDIA's libraries ask nothing of whoever loads them.
                match unsafe { libloading::Library::new(&path) } {
                    Ok(handle) => {
                        let mut library = Self { handle: Box::leak(handle.into()), path, major, tried };
                        library.path = library.file_of(function)?;
                        library.tried.push(library.path.clone());
                        return Ok(library);
                    }
                    Err(cause) if path.exists() => causes += &format!(" ({cause})"),
                    Err(_) => {}
                }
            }
        }
        Err(Error::Refused(format!(
            "found no lib{name}.so.13 or .12 beside nvcc, in CUDA_HOME, in Python's packages or through the \
             loader{causes}: install NVIDIA's CUDA toolkit or conda's {package}, and name its folder in CUDA_HOME"
        )))
    }

    /// # Safety
    /// `Function` is the type of a pointer to it.
    pub unsafe fn function<Function: Copy>(&self, name: &str) -> Result<Function> {
        // The first releases of nvJitLink have only the numbered names.
        let numbered = format!("__{name}_{}_0", self.major);
        // SAFETY: the caller vouches for the type, and the library stays open.
        let found =
            unsafe { self.handle.get(name.as_bytes()).or_else(|_| self.handle.get(numbered.as_bytes())) };
        found.map(|function| *function).map_err(|cause| Error::Refused(format!("{cause}: install it again")))
    }

    fn file_of(&self, function: &str) -> Result<PathBuf> {
        // SAFETY: the address is only looked up, and the loader's name for its file outlives the copy.
        let name = unsafe {
            let mut place: libc::Dl_info = std::mem::zeroed();
            let is_known = libc::dladdr(self.function(function)?, &mut place) != 0;
            is_known.then(|| Path::new(OsStr::from_bytes(CStr::from_ptr(place.dli_fname).to_bytes())))
        };
        Ok(name.and_then(|name| name.canonicalize().ok()).unwrap_or_else(|| self.path.clone()))
    }

    /// Opens the libraries beside it whose names start so, which it will ask the loader for.
    pub fn open_neighbours(&self, start: &str) {
        for path in starting_with(self.path.parent().unwrap_or(&self.path), start) {
            // SAFETY: as in `open`.
            std::mem::forget(unsafe { libloading::Library::new(path) });
        }
    }

    /// The folders that may have the headers of its toolkit. pip's packages for CUDA 12 have one each.
    pub fn header_folders(&self) -> Vec<PathBuf> {
        let mut above =
            self.path.ancestors().skip_while(|folder| !FOLDERS.iter().any(|end| folder.ends_with(end)));
        let prefix = above.find(|folder| !folder.ends_with("x86_64-linux-gnu")).and_then(Path::parent);
        let folders = ["include", "include/cccl", "../cuda_runtime/include", "../cuda_cccl/include"];
        prefix.map(|prefix| folders.map(|folder| prefix.join(folder)).into()).unwrap_or_default()
    }
}

/// The toolkit that `hipshare cc` would use, the others, and then pip's packages.
fn prefixes() -> Vec<PathBuf> {
    let prefix_of = |program: PathBuf| Some(program.parent()?.parent()?.to_owned());
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let environments: Vec<_> = named.chain(env::current_exe().ok().and_then(prefix_of)).collect();
    let pythons = environments.iter().flat_map(|prefix| starting_with(&prefix.join("lib"), "python3"));
    let wheels = pythons.flat_map(|python| {
        ["cu13", "cuda_nvrtc", "nvjitlink"].map(|name| python.join("site-packages/nvidia").join(name))
    });
    let beside_nvcc = Nvcc::find().ok().and_then(|nvcc| prefix_of(nvcc.path));
    let all = beside_nvcc.into_iter().chain(toolkits()).chain(wheels).chain(environments.clone());
    all.filter_map(|prefix| std::path::absolute(prefix).ok()).collect()
}

fn starting_with(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(start.as_bytes()))
        .map(|entry| entry.path())
        .collect()
}

/// What each function of these libraries returns, which is 0 for success.
pub type Status = c_int;

/// Calls a library's function with arguments of the types that it declares, and gives its [`Status`].
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $kind:ty)*) => {
        $library.function::<unsafe extern "C" fn($($kind),*) -> super::library::Status>($name)?($($argument),*)
    };
}
pub(super) use call;

/// The bytes that a handle gives through the functions `{getter}Size` and `{getter}`.
///
/// # Safety
/// The library has such a pair, and `handle` is one that they take.
pub unsafe fn fetch(library: &Library, getter: &str, handle: Handle) -> Result<Vec<u8>> {
    let mut size = 0;
    // SAFETY: the first call writes a size, and the second that many bytes.
    unsafe {
        check(call!(library, &format!("{getter}Size"), handle => Handle, &mut size => *mut usize), getter)?;
        let mut bytes = vec![0; size];
        if size > 0 {
            check(call!(library, getter, handle => Handle, bytes.as_mut_ptr() => *mut u8), getter)?;
        }
        Ok(bytes)
    }
}

/// A program or a link. None is destroyed, as this process does one job and ends.
pub type Handle = *mut std::ffi::c_void;

pub fn check(status: Status, function: &str) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::Refused(format!("NVIDIA's {function} failed with status {status}"))),
    }
}

/// A log, which ends in a NUL.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}
