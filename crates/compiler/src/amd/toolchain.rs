//! Finds ROCm's device libraries, and a clang that can read them and has the tools that it will run.

use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use hipshare_backend::Rocm;
use hipshare_rewrite::Family;

use crate::tools::{ask, on_path};
use crate::{Error, Host, Result};

/// The versions that folders and programs are sought under. ROCm 6.3 has the first.
const VERSIONS: RangeInclusive<u32> = 18..=30;
/// Where AMD, conda, Debian and Fedora keep the device libraries. N is LLVM's version.
const BITCODE: &str = "amdgcn/bitcode lib/llvm/amdgcn/bitcode lib/llvm/lib/clang/N/lib/amdgcn/bitcode \
    lib/amdgcn/bitcode lib/llvm-N/lib/clang/N/amdgcn/bitcode lib/x86_64-linux-gnu/amdgcn/bitcode \
    lib64/rocm/llvm/lib/clang/N/amdgcn/bitcode";
/// And the clang that goes with them.
const CLANG: &str = "llvm/bin/clang++ lib/llvm/bin/clang++ lib64/rocm/llvm/bin/clang++ lib/llvm-N/bin/clang++ \
    bin/clang++-N bin/clang++";

/// What compiling for AMD's GPUs needs beside the host compiler, which is clang.
#[derive(Debug)]
pub struct Toolchain {
    /// The folder of the device libraries.
    pub bitcode: PathBuf,
    /// conda's libraries. Its ROCm needs the C++ library among them, and the system's may be too old.
    pub(crate) conda: Option<PathBuf>,
    /// The folder of clang's own tools.
    folder: PathBuf,
    /// The places that were looked at. The choice holds while they stay as they are.
    pub(crate) tried: Vec<PathBuf>,
}

impl Toolchain {
    pub(crate) fn find() -> Result<(Self, Host)> {
        let Rocm { root, libraries } = Rocm::find().map_err(|why| {
            Error::Refused(format!("{why}: install ROCm, or name its folder in HIPSHARE_ROCM"))
        })?;
        let within = |places: &str, version: u32| -> Vec<PathBuf> {
            places.split(' ').map(|place| root.join(place.replace('N', &version.to_string()))).collect()
        };
        let mut tried = Vec::new();
        let places = VERSIONS.rev().flat_map(|version| within(BITCODE, version));
        let mut places = places.inspect(|folder| tried.push(folder.join("ockl.bc")));
        let bitcode = places.find(|folder| folder.join("ockl.bc").is_file()).ok_or_else(|| {
            Error::Refused(format!(
                "the ROCm in {} has no device libraries: install rocm-device-libs",
                root.display()
            ))
        })?;

        let oldest = producer(&bitcode.join("ockl.bc")).unwrap_or(0).max(*VERSIONS.start());
        let candidates = match Host::chosen()? {
            Some(chosen) => vec![chosen],
            None => {
                let numbered = (oldest..=*VERSIONS.end()).map(|version| format!("clang++-{version}"));
                let others = numbered.chain(["clang++".into()]).filter_map(on_path);
                within(CLANG, oldest).into_iter().chain(others).collect()
            }
        };
        let conda = root.join("conda-meta").is_dir().then_some(libraries);
        let mut objection = None;
        for path in candidates {
            tried.push(path.clone());
            if !path.is_file() {
                continue;
            }
            let about = ask(&path, "--version")?;
            let folder =
                about.lines().find_map(|line| line.strip_prefix("InstalledDir: ")).unwrap_or_default();
            let toolchain = Self {
                bitcode: bitcode.clone(),
                conda: conda.clone(),
                folder: folder.into(),
                tried: tried.clone(),
            };
            let version = about.lines().next().unwrap_or_default().into();
            let host = Host { path, version, family: Family::Clang };
            match toolchain.objection(&host, oldest) {
                Some(why) => objection = objection.or(Some(why)),
                None => return Ok((toolchain, host)),
            }
        }
        let why =
            objection.unwrap_or_else(|| format!("there is no clang++ in {} or on PATH", root.display()));
        Err(Error::Refused(format!(
            "{why}: install ROCm's compiler (rocm-llvm), or else clang, lld and clang-tools of version {oldest} or \
             later; HIPSHARE_CXX chooses among several"
        )))
    }

    fn objection(&self, host: &Host, oldest: u32) -> Option<String> {
        let why = match host.clang_major() {
            None => "is not clang".into(),
            Some(major) if major < oldest => {
                format!("is version {major}, too old for the device libraries in {}", self.bitcode.display())
            }
            _ => format!("has no {}", ["lld", "clang-offload-bundler"].iter().find(|it| !self.has(it))?),
        };
        Some(format!("{} {why}", host.path.display()))
    }

    /// Whether clang would find a tool.
    fn has(&self, tool: &str) -> bool {
        self.folder.join(tool).is_file() || on_path(tool).is_some()
    }

    /// Refuses unless there is a tool that clang runs only for `-fgpu-rdc`.
    pub(super) fn require_for_rdc(&self, tool: &str) -> Result<()> {
        self.has(tool).then_some(()).ok_or_else(|| {
            Error::Refused(format!(
                "-fgpu-rdc needs {tool}, in {} or on PATH: install LLVM's tools (llvm, or conda's llvm-tools)",
                self.folder.display()
            ))
        })
    }

    /// Whether the device libraries serve a GPU such as `gfx90a`.
    pub(super) fn knows(&self, gpu: &str) -> bool {
        self.bitcode.join(format!("oclc_isa_version_{}.bc", gpu.trim_start_matches("gfx"))).is_file()
    }
}

/// The major version of the LLVM that wrote a bitcode file. Its first record, at byte 16, is a length and then a text
/// such as `LLVM19.1.7`, all in six bits each, where the digits start at 52.
fn producer(file: &Path) -> Option<u32> {
    let mut start = [0; 24];
    std::fs::File::open(file).ok()?.read_exact(&mut start).ok()?;
    let record = u64::from_le_bytes(*start.last_chunk()?);
    let digit = |index: u32| ((record >> (6 * index)) as u32 & 63).checked_sub(52).filter(|&it| it < 10);
    Some(digit(5)? * 10 + digit(6)?)
}
