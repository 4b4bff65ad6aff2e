//! Random kernels must give what they give on the portable route: in each form that the vector compiler makes
//! of them, and on a GPU. `GENERATED_KERNELS` and `GENERATED_SEED` say how many there are and which.

mod kernels;
#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;
use std::path::Path;
use std::process::{Command, ExitCode};

use hipshare_backend::Kind;
use hipshare_testing::{Test, skip_without};
use support::{Finished, checkout, command_path, finish};

const KERNELS_PER_PROGRAM: u64 = 20;

/// A way to compile, and the warp sizes that it is then run with.
#[derive(Clone, Copy)]
struct Form {
    name: &'static str,
    flags: &'static str,
    compiled_for: u32,
    sizes: &'static [u32],
}

const PORTABLE: Form = Form { name: "portable", flags: "--backend cpu -O1", compiled_for: 64, sizes: &[] };
const GPU: Form = Form { name: "gpu", flags: "--backend cuda", compiled_for: 32, sizes: &[32] };
const AMD_GPU: Form = Form { flags: "--backend amd", ..GPU };
/// What the processor lacks, and a warp that is too large for its vectors, run one thread at a time.
const FORMS: [Form; 5] = [
    Form { name: "avx512", flags: "--offload-arch=x86-64-v4", compiled_for: 64, sizes: &[64, 32] },
    Form { name: "avx2", flags: "--offload-arch=x86-64-v3", compiled_for: 64, sizes: &[64, 32] },
    Form { name: "baseline", flags: "--offload-arch=x86-64", compiled_for: 64, sizes: &[64, 32] },
    Form { name: "narrow_and_threads", flags: "", compiled_for: 32, sizes: &[32, 64] },
    Form { name: "for_debugger", flags: "-O0 -g", compiled_for: 64, sizes: &[64] },
];

fn output(command: &mut Command, warp_size: u32) -> String {
    let Finished { status, output } = finish(command.env("HIPSHARE_CPU_WARP_SIZE", warp_size.to_string()));
    assert!(status.success(), "{command:?}: {status}\n{output}");
    output
}

/// What the program in `folder` prints at each warp size.
fn results(folder: &Path, form: Form, route: &str, sizes: &[u32]) -> Vec<String> {
    let mut compiler = Command::new(command_path());
    compiler.current_dir(folder).env("XDG_DATA_HOME", folder).env("HIPSHARE_ROUTE", route);
    // With its optimiser, nvcc 13.0 makes some of these kernels read a bad address, under NVIDIA's runtime too.
    compiler.env("NVCC_APPEND_FLAGS", "-G");
    compiler.arg("cc").arg("-I").arg(checkout().join("tests/generated"));
    output(
        compiler.args(["-w", "kernels.hip", "-o", form.name]).args(form.flags.split_whitespace()),
        form.compiled_for,
    );
    sizes
        .iter()
        .map(|&size| output(Command::new(folder.join(form.name)).env_remove("HIPSHARE_BACKEND"), size))
        .collect()
}

fn compare(seeds: Range<u64>, form: Form) {
    if form.name != GPU.name && support::vector_clang().is_none() {
        return skip_without("a clang for the vector route");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernels.hip"), kernels::program(seeds.clone())).unwrap();
    let expected = results(folder.path(), PORTABLE, "portable", form.sizes);
    let found = results(folder.path(), form, "vector", form.sizes);
    for ((expected, found), size) in expected.iter().zip(&found).zip(form.sizes) {
        assert_eq!(found.lines().count(), seeds.clone().count());
        for (seed, (expected, found)) in seeds.clone().zip(expected.lines().zip(found.lines())) {
            if expected != found || !found.starts_with("hipSuccess") {
                panic!(
                    "kernel_{seed} in {} gives {found} with warps of {size}, and not {expected}",
                    folder.keep().display()
                );
            }
        }
    }
}

fn main() -> ExitCode {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (first, count) = (setting("GENERATED_SEED", 0), setting("GENERATED_KERNELS", 200));
    let gpu = match std::env::var("HIPSHARE_BACKEND").as_deref() {
        Ok("cuda") => Some(GPU),
        Ok("amd") if hipshare_backend::open(Kind::Amd).unwrap().devices()[0].warp_size == 32 => Some(AMD_GPU),
        Ok("amd") => Some(Form { compiled_for: 64, sizes: &[64], ..AMD_GPU }),
        _ => None,
    };
    let starts = (first..first + count).step_by(KERNELS_PER_PROGRAM as usize);
    hipshare_testing::run(starts.map(|start| {
        let form = gpu.unwrap_or(FORMS[(start / KERNELS_PER_PROGRAM) as usize % FORMS.len()]);
        Test::new(format!("{}_from_{start}", form.name), move || {
            compare(start..start + KERNELS_PER_PROGRAM, form)
        })
    }))
}
