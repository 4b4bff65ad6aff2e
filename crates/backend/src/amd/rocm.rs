//! Finds an installation of ROCm.

use std::env;
use std::path::{Path, PathBuf};

/// Where AMD's packages, conda, Debian and Fedora keep libraries.
const FOLDERS: [&str; 3] = ["lib", "lib/x86_64-linux-gnu", "lib64"];
/// The layer below HIP. hipshare's own prefix, which `ROCM_PATH` may well name, has none.
pub(super) const ROCR: &str = "libhsa-runtime64";

/// An installation of ROCm.
#[derive(Clone, Debug)]
pub struct Rocm {
    /// Such as `/opt/rocm` or `/usr`.
    pub root: PathBuf,
    /// The folder of its runtime's libraries.
    pub libraries: PathBuf,
}

impl Rocm {
    /// The one that `HIPSHARE_ROCM` names, else the first of `ROCM_PATH`, `CONDA_PREFIX`, `/opt/rocm` and `/usr`
    /// that has a runtime. The error says where it looked.
    pub fn find() -> Result<Self, String> {
        let variable = |name| env::var_os(name).filter(|root| !root.is_empty()).map(PathBuf::from);
        if let Some(root) = variable("HIPSHARE_ROCM") {
            let missing = || format!("HIPSHARE_ROCM is {root:?}, which has no lib/{ROCR}.so");
            return Self::at(&root).ok_or_else(missing);
        }
        let named = ["ROCM_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
        let found = named.chain(["/opt/rocm".into(), "/usr".into()]).find_map(|root| Self::at(&root));
        found.ok_or_else(|| "there is no ROCm in ROCM_PATH, CONDA_PREFIX, /opt/rocm or /usr".into())
    }

    fn at(root: &Path) -> Option<Self> {
        let root = std::path::absolute(root).ok()?;
        let libraries =
            FOLDERS.iter().map(|folder| root.join(folder)).find(|it| library(it, ROCR).is_some())?;
        Some(Self { root, libraries })
    }
}

/// The library with this name in a folder. PyTorch's copies have no number, and the newest supported comes first.
pub(super) fn library(folder: &Path, name: &str) -> Option<PathBuf> {
    let endings = [".7", ".6", ".1", "", ".5", ".4", ".8"];
    endings.iter().map(|ending| folder.join(format!("{name}.so{ending}"))).find(|path| path.is_file())
}
