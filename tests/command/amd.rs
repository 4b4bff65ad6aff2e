//! What only the amd back end's compiler does, and programs from AMD's own.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use hipshare_code::{Content, Object, expand, unbundle};
use hipshare_testing::skip;

use crate::sandbox::{Expect, Sandbox, Toolchain};

const EMPTY: &str = "#include <hip/hip_runtime_api.h>\nextern \"C\" __device__ int one() { return 1; }";

fn with_rocm(test: impl FnOnce(&Sandbox)) {
    if Toolchain::AMD.is_installed() {
        test(&Sandbox::with(Toolchain::AMD));
    }
}

#[test]
fn amds_flags_and_architectures_steer_the_gpus_code() {
    with_rocm(|sandbox| {
        let source = "#include <hip/hip_runtime.h>\n\
                      __global__ void k(float* x) { atomicAdd(x, __shfl_xor(x[threadIdx.x + 1], 1)); x[-1] = warpSize; }";
        sandbox.write("a.hip", source);
        let has = |flags: &str, parts: &[&str]| {
            let assembly = sandbox.hipshare(&format!("cc --genco -S -o - a.hip {flags}")).succeeds();
            assert!(parts.iter().all(|part| assembly.contains(part)), "{flags}: {assembly}");
        };
        // 32 and 64 as floats.
        let (narrow, wide) = ("0x42000000", "0x42800000");
        has("--offload-arch=gfx90a", &["ds_bpermute", "atomic_cmpswap", wide, "code_object_version 5"]);
        has(
            "--offload-arch=gfx90a:xnack- -munsafe-fp-atomics -fgpu-flush-denormals-to-zero",
            &["gfx90a:xnack-", "atomic_add_f32", "float_denorm_mode_32 0"],
        );
        has("--offload-arch=gfx1100", &["wavefront_size: 32", narrow]);
        has("--offload-arch=gfx1100 -Xarch_device -mwavefrontsize64", &["wavefront_size: 64", wide]);
        sandbox.write("b.hip", EMPTY);
        sandbox.hipshare("cc -c b.hip -mllvm -no-such-option").fails_with("no-such-option");
        sandbox.hipshare("cc -c b.hip --offload-arch=gfx99").fails_with("gfx99");
    });
}

#[test]
fn a_link_is_for_the_gpus_that_all_inputs_have_code_for() {
    with_rocm(|sandbox| {
        sandbox.write("a.hip", EMPTY);
        sandbox.write("b.hip", "");
        let compile = |line: &str| sandbox.hipshare(&format!("cc --genco -fgpu-rdc {line}"));
        compile("-c a.hip -o a.o --offload-arch=gfx942,gfx1100 --offload-compress").succeeds();
        compile("a.o b.hip -o all.co --offload-arch=gfx1100").succeeds();
        let code = Object::read_file(&sandbox.path("all.co")).unwrap().code;
        assert!(unbundle(&code).unwrap().iter().map(|(target, _)| target).eq(["gfx1100"]));
        compile("a.o b.hip --offload-arch=gfx908").fails_with("no GPU in common");
    });
}

#[test]
fn amds_own_forms_are_read_to_their_end_and_no_further() {
    with_rocm(|sandbox| {
        sandbox.write("a.hip", EMPTY);
        let code = |flags: &str| {
            sandbox.hipshare(&format!("cc --genco --offload-arch=gfx90a a.hip -o a.co {flags}")).succeeds();
            Object::read_file(&sandbox.path("a.co")).unwrap().code
        };
        let (bundle, compressed, bitcode) = (code(""), code("--offload-compress"), code("-fgpu-rdc -c"));
        let at = |bytes: &[u8], mark: &[u8]| bytes.windows(mark.len()).position(|it| it == mark).unwrap();
        let elf = bundle[at(&bundle, b"\x7fELF")..].to_vec();
        // The first version has no size, and so is measured by its zstd frame.
        let unmeasured =
            [b"CCOB\x01\0\x01\0", &[0; 12][..], &compressed[at(&compressed, b"\x28\xb5\x2f\xfd")..]].concat();
        let loadable =
            [bundle, compressed, elf, unmeasured].map(|code| Object { content: Content::Amd, code });
        for object in loadable.into_iter().chain([Object { content: Content::AmdBitcode, code: bitcode }]) {
            let mut bytes = [&object.code[..], &[0xff; 64]].concat();
            assert_eq!(Object::read_memory(bytes.as_ptr().addr()).unwrap(), object);
            let refusal = Object::read(&bytes[..object.code.len() - 1]).unwrap_err();
            assert!(refusal.to_string().contains("cut off"), "{refusal}");
            for at in 0..200 {
                bytes[at] ^= 0xff;
                assert!(Object::read(&bytes[..]).ok().is_none_or(|read| bytes.starts_with(&read.code)));
                bytes[at] ^= 0xff;
            }
        }
    });
}

#[test]
fn a_compressed_bundle_is_expanded_whole_or_refused() {
    with_rocm(|sandbox| {
        sandbox.write("a.hip", EMPTY);
        sandbox.hipshare("cc --genco --offload-arch=gfx90a --offload-compress a.hip -o a.co").succeeds();
        let compressed = Object::read_file(&sandbox.path("a.co")).unwrap().code;
        let bundle = expand(&compressed).unwrap();
        assert_eq!(unbundle(&bundle).unwrap()[0].0, "gfx90a");
        assert_eq!(expand(&bundle).unwrap(), bundle);

        for at in (4..compressed.len()).step_by(7) {
            let mut damaged = compressed.clone();
            damaged[at] ^= 1 << (at % 8);
            assert!(expand(&damaged).ok().is_none_or(|code| code == bundle), "byte {at}");
        }

        let (header, data) =
            compressed.split_at(compressed.windows(4).position(|it| it == b"\x28\xb5\x2f\xfd").unwrap());
        let hash = &header[header.len() - 8..];
        let pack = |version: u8, size: usize, data: &[u8]| {
            let sizes = match version {
                1 => (size as u32).to_le_bytes().to_vec(),
                2 => [24 + data.len(), size].map(|it| (it as u32).to_le_bytes()).concat(),
                _ => [32 + data.len(), size].map(usize::to_le_bytes).concat(),
            };
            [b"CCOB", &[version, 0, 1, 0][..], &sizes, hash, data].concat()
        };
        let refusal = |code: Vec<u8>| expand(&code).unwrap_err().to_string();
        for version in 1..=3 {
            assert_eq!(expand(&pack(version, bundle.len(), data)).unwrap(), bundle);
            assert!(refusal(pack(version, bundle.len() + 1, data)).contains("damaged"));
            assert!(refusal(pack(version, bundle.len(), &data[..data.len() / 2])).contains("damaged"));
            assert!(refusal(pack(version, 3 << 30, data)).contains("the limit is 2 GiB"));
        }
        assert!(refusal(pack(4, bundle.len(), data)).contains("does not know"));
    });
}

const FOR_HIPCC: &str = r#"
#include <hip/hip_runtime.h>
#include <dlfcn.h>
#include <cstdio>
__device__ int factor = 2;
__managed__ int total = 1;
__global__ void add(const int* values) { atomicAdd(&total, factor * values[threadIdx.x]); }
int main() {
  int *values, seven = 7;
  hipIpcMemHandle_t handle;
  if (hipMalloc(&values, 12) || hipMemsetD32(values, 5, 3) || hipIpcGetMemHandle(&handle, values)) return 1;
  if (hipMemcpyToSymbol(factor, &seven, 4)) return 2;
  add<<<1, 3>>>(values);
  if (hipDeviceSynchronize()) return 3;
  std::printf("%d on %s\n", total, dlsym(RTLD_DEFAULT, "hipshareGetLastErrorMessage") ? "hipshare" : "ROCm");
}
"#;

#[test]
fn a_program_from_amds_hipcc_runs_on_our_library_as_it_is() {
    let Some(hipcc) = env::var_os("AMD_HIPCC").filter(|_| Toolchain::under_test() == Toolchain::AMD) else {
        return skip("needs the amd back end, and AMD's hipcc in AMD_HIPCC");
    };
    let sandbox = Sandbox::with(Toolchain::AMD);
    sandbox.write("a.hip", FOR_HIPCC);
    sandbox
        .shell("\"$AMD_HIPCC\" -O2 a.hip ${AMD_STAND_IN:+--offload-arch=gfx90a}")
        .env("AMD_HIPCC", hipcc)
        .succeeds();
    sandbox.hipshare("sdk prefix --backend amd").succeeds();
    let mut program = sandbox.program("a.out");
    let output =
        program.env("LD_LIBRARY_PATH", sandbox.path("prefix/lib")).env_remove("HIPSHARE_BACKEND").succeeds();
    assert_eq!(output, "106 on hipshare\n");
}

#[test]
fn what_rocm_lacks_is_named() {
    let sandbox = Sandbox::new();
    let fails_with = |cause: &str| {
        let mut command = sandbox.hipshare("cc --backend amd --version");
        command.env("HIPSHARE_ROCM", "rocm").env("PATH", "/nowhere").env_remove("HIPSHARE_CXX");
        command.fails_with(cause);
    };
    let write_clang = |version: u32| {
        let folder = sandbox.path("rocm/llvm/bin");
        let script = format!(
            "#!/bin/sh\necho 'AMD clang version {version}.0.0git'\necho 'InstalledDir: {}'",
            folder.display()
        );
        sandbox.write(folder.join("clang++"), script);
        fs::set_permissions(folder.join("clang++"), Permissions::from_mode(0o755)).unwrap();
    };
    fails_with("HIPSHARE_ROCM");
    sandbox.write("rocm/lib/libhsa-runtime64.so.1", "");
    fails_with("install rocm-device-libs");
    // How LLVM 22 starts a file.
    sandbox.write(
        "rocm/amdgcn/bitcode/ockl.bc",
        b"BC\xc0\xde\x35\x14\x00\x00\x05\x00\x00\x00\x62\x0c\x30\x24\x4a\x59\xbe\xa6\x6d\xfb\xb5\xaf",
    );
    fails_with("of version 22 or later");
    write_clang(19);
    fails_with("is version 19, too old for the device libraries");
    write_clang(22);
    fails_with("has no lld");
    sandbox.write("rocm/llvm/bin/lld", "");
    fails_with("has no clang-offload-bundler");
}
