//! `hipshare cc`: the compiler.

use std::ffi::OsString;
use std::path::Path;

use hipshare_backend::Kind;
use hipshare_compiler::{Driver, Installation, Request, Result, Route, files};
use hipshare_os::Context;

use crate::{bundle, choose_backend, data, show};

const HELP: &str = "\
Compile and link, with hipcc's arguments

Usage: hipshare cc [--backend cpu|cuda|amd] [--genco] [--relocatable] ARGS...

Options:
      --backend NAME        Where kernels run [default: HIPSHARE_BACKEND, else cpu]
      --genco               Make a code object for hipModuleLoad, of the device code alone
      --relocatable         Put the library beside the output, so that the two can be copied elsewhere
      --offload-arch=sm_NN  The NVIDIA GPU to compile for [default: this machine's]
      --offload-arch=gfxNNN The AMD GPU to compile for [default: this machine's, else gfx90a]
      --offload-arch=x86-64[-v3|-v4]
                            The processors that get vector code [default: this machine's; all with
                            --genco or --relocatable]
      --version             Print the versions of HIP, hipshare and the host compiler
  -h, --help                Print help

Files ending in .hip, .cu, .cc, .cpp or .cxx, and those after `-x hip`, are HIP. Other arguments mean what
they do to g++ or clang++, and only the amd back end heeds those for AMD GPUs. HIPSHARE_CXX and HIPSHARE_NVCC name
the compilers, HIPSHARE_ROCM names ROCm's folder, and HIPSHARE_ROUTE=vector|portable says how kernels for the cpu
back end are compiled.
";

pub fn main(arguments: Vec<OsString>) -> Result<()> {
    let request = Request::parse(arguments)?;
    if request.help {
        show(HELP)
    } else if request.version {
        let (hip, backend) = (bundle::hip_version(), choose_backend(request.backend)?);
        let (own, host) = (env!("CARGO_PKG_VERSION"), Route::choose(&request, backend)?.1.version);
        show(&format!("HIP version: {hip}\nhipshare {own}, {backend} back end\n{host}\n"))
    } else {
        compile(&request, files::scratch()?.path(), false)
    }
}

/// Carries out `request`. Set `for_now` if its output is not to outlive `scratch`.
pub fn compile(request: &Request, scratch: &Path, for_now: bool) -> Result<()> {
    let backend = choose_backend(request.backend)?;
    let (route, host) = &Route::choose(request, backend)?;
    let mut installation = match &request.sdk {
        Some(sdk) => Installation { root: sdk.canonicalize().to_file("find", sdk)?, temporary: false },
        None => data::installation(scratch)?,
    };
    installation.temporary &= !for_now;
    if request.verbose {
        // CMake reads this line to find the prefix.
        let (root, version) = (installation.root.display(), bundle::hip_version());
        eprintln!("Found HIP installation: {root}, version {version}");
    }
    Driver { request, backend, installation: &installation, host, route, scratch, gpus }.run()
}

fn gpus() -> Vec<u32> {
    let Ok(cuda) = hipshare_backend::open(Kind::Cuda) else { return Vec::new() };
    cuda.devices().iter().map(|device| device.capability.0 * 10 + device.capability.1).collect()
}
