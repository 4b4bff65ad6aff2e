//! `hipshare cc` on the vector route: its choice, its flags, what it refuses, and its objects beside others.

use hipshare_testing::has;

use crate::sandbox::{Expect, SQUARE, SQUARE_MAIN, Sandbox, Toolchain};

const HEADER: &str = "#include <hip/hip_runtime.h>\n";
/// Prints what the kernel `k` leaves in its argument.
const MAIN: &str = r#"
int main() {
  int* out;
  if (hipMallocManaged(&out, 64 * sizeof *out)) return 1;
  k<<<1, 64>>>(out);
  const hipError_t launch = hipGetLastError(), run = hipDeviceSynchronize();
  if (launch || run) return puts(hipGetErrorName(launch ? launch : run)), 1;
  printf("%d\n", *out);
}
"#;

const VOTER: &str = "__device__ int vote() { return __any(1); }\n__device__ int (*pointer)() = vote;";

fn on_vector_route(test: impl Fn(&Sandbox)) {
    if Toolchain::VECTOR.is_installed() {
        test(&Sandbox::with(Toolchain::VECTOR));
    }
}

#[test]
fn the_route_follows_the_compiler_the_flags_and_the_variable() {
    on_vector_route(|sandbox| {
        sandbox.write("a.hip", "#ifdef __HIPSHARE_VECTOR__\nseen vector\n#else\nseen portable\n#endif\n");
        for (flags, variable, expected) in [
            ("", ("HIPSHARE_ROUTE", ""), "seen vector"),
            ("", ("HIPSHARE_ROUTE", "portable"), "seen portable"),
            ("", ("HIPSHARE_CXX", "g++"), "seen portable"),
            ("-fsanitize=address", ("HIPSHARE_ROUTE", ""), "seen portable"),
            ("--coverage", ("HIPSHARE_ROUTE", ""), "seen portable"),
        ] {
            let mut command = sandbox.hipshare(&format!("cc -E -P a.hip {flags}"));
            let output = command.env_remove("HIPSHARE_ROUTE").envs([variable]).succeeds();
            assert!(output.contains(expected), "{flags} {variable:?}");
        }
        sandbox.hipshare("cc -c a.hip --coverage").fails_with("--coverage needs the portable route");
        sandbox.hipshare("cc -c a.hip").env("HIPSHARE_ROUTE", "fast").fails_with("use vector or portable");
        assert!(sandbox.hipshare("info").succeeds().contains("HIPSHARE_ROUTE=portable gives"));
        let info =
            sandbox.hipshare("info").env_remove("HIPSHARE_ROUTE").env("HIPSHARE_CXX", "g++").succeeds();
        assert!(info.contains("g++ is not clang") && info.contains("is taken if clang 18 to"), "{info}");
    });
}

#[test]
fn a_clang_is_found_under_its_number_and_one_that_is_too_old_is_passed_over() {
    on_vector_route(|sandbox| {
        let script = r#"mkdir bin; printf '#!/bin/sh\necho clang version 14.0.6\n' >bin/clang++; chmod +x bin/clang++
            ln -s "$(command -v g++)" bin/; real=$HIPSHARE_CXX; unset HIPSHARE_CXX HIPSHARE_ROUTE
            PATH=$PWD/bin "$0" info; ln -s "$real" bin/clang++-20; PATH=$PWD/bin "$0" info"#;
        let output = sandbox.shell(script).succeeds();
        let (before, after) = output.rsplit_once("Back ends").unwrap();
        assert!(before.contains("clang++ is version 14.0.6") && after.contains("vector, with"), "{output}");
    });
}

#[test]
fn what_cannot_run_is_refused_with_its_line() {
    on_vector_route(|sandbox| {
        for (source, line, cause) in [
            ("int f() { return 1; }\n__global__ void k(int* p) { *p = f(); }", 3, "no matching function"),
            ("__device__ int f() { return 1; }\nint g() { return f(); }", 3, "no matching function"),
            (
                "__global__ void k(int* p) {\n  asm(\"v_mov_b32 %0, 1\" : \"=v\"(*p));\n}",
                3,
                "inline assembly",
            ),
            (
                "__global__ void k(int* p) {\n  *p = __builtin_amdgcn_s_getreg(1);\n}",
                3,
                "__builtin_amdgcn_s_getreg",
            ),
            (
                "__global__ void k(int* p) {\n  *p = *(int*)__builtin_amdgcn_dispatch_ptr();\n}",
                3,
                "not have __builtin_amdgcn_dispatch_ptr",
            ),
            (
                "#pragma pack(8)\nstruct S { long a; __int128 b; };\n__global__ void k(S* p) { p->b = 1; }",
                4,
                "__int128",
            ),
            ("__device__ int f(int);\n__global__ void k(int* p) { *p = f(1); }", 3, "does not define f(int)"),
            ("extern __device__ int v;\n__global__ void k(int* p) { *p = v; }", 3, "-fgpu-rdc"),
            (
                "__global__ void k(int* p) { __shared__ int s[20000]; s[*p] = 1; *p = s[p[1]]; }",
                2,
                "the limit is 65536",
            ),
        ] {
            sandbox.write("a.hip", format!("{HEADER}{source}\n"));
            sandbox.hipshare("cc -c a.hip").fails_with(cause);
            sandbox.hipshare("cc -c a.hip").fails_with(&format!("a.hip:{line}:"));
            assert_eq!(sandbox.list(""), ["a.hip"]);
        }
        // As in rocPRIM, which defines such functions whether or not they are used.
        sandbox
            .write("a.hip", "__device__ int f() { int v; asm(\"v_mov_b32 %0, 1\" : \"=v\"(v)); return v; }");
        sandbox.hipshare("cc -c a.hip").succeeds();
    });
}

#[test]
fn a_warning_is_shown_once_and_each_pass_gets_its_own_flags() {
    on_vector_route(|sandbox| {
        let source = "#warning twice\n#if defined(__HIP_DEVICE_COMPILE__) != defined(DEVICE) || defined(HOST) == defined(DEVICE)\n#error\n#endif\n";
        sandbox.write(
            "a.hip",
            format!("{source}#if __has_include(<own.h>) == defined(DEVICE)\n#error\n#endif\n"),
        );
        sandbox.write("host/own.h", "");
        let output = sandbox
            .hipshare("cc -c a.hip -Xarch_device -DDEVICE -Xarch_host -DHOST -Xarch_host -Ihost")
            .succeeds();
        assert_eq!(output.matches("warning: twice").count(), 1, "{output}");
        sandbox.hipshare("cc -c a.hip -Xarch_device -include -Xarch_device a.h").fails_with("in one word");
    });
}

#[test]
fn each_file_has_its_own_device_code_unless_it_is_compiled_separately() {
    on_vector_route(|sandbox| {
        sandbox.write(
            "both.h",
            format!("{HEADER}__device__ int v = OWN;\n__device__ int f() {{ return v; }}\n"),
        );
        sandbox.write(
            "a.hip",
            format!("#define OWN 1\n#include \"both.h\"\n__global__ void k(int* p) {{ *p = f(); }}{MAIN}"),
        );
        sandbox.write(
            "b.hip",
            "#define OWN 2\n#include \"both.h\"\n__global__ void other(int* p) { *p = f(); }",
        );
        assert_eq!(sandbox.hipshare("run a.hip b.hip").succeeds(), "1\n");

        let turn = "__device__ int v = 5;\n__device__ int turn(int own) {\n  __shared__ int s[64];\n  s[threadIdx.x] = own;\n  __syncthreads();\n  return s[63 - threadIdx.x];\n}";
        let caller = "extern __device__ int v;\n__device__ int turn(int);\n__global__ void k(int* p) { p[threadIdx.x] = turn(threadIdx.x) + v; }";
        sandbox.write("a.hip", format!("{HEADER}{caller}{MAIN}"));
        sandbox.write("b.hip", format!("{HEADER}{turn}"));
        assert_eq!(sandbox.hipshare("run a.hip b.hip -fgpu-rdc").succeeds(), "68\n");
    });
}

#[test]
fn separately_compiled_code_has_weak_functions_and_static_variables_that_the_host_sets() {
    const SOURCE: &str = r#"
static __device__ int own = 1;
namespace { __constant__ int unnamed = 2; }
__attribute__((weak)) __device__ int hook(int) { return 0; }
__global__ void k(int* p) { p[threadIdx.x] = own + unnamed + hook(threadIdx.x); }
const int five = 5, failed = hipMemcpyToSymbol(own, &five, 4) || hipMemcpyToSymbol(unnamed, &five, 4);
"#;
    on_vector_route(|sandbox| {
        sandbox.write("a.hip", format!("{HEADER}{SOURCE}{MAIN}"));
        sandbox.write("b.hip", format!("{HEADER}__device__ int hook(int own) {{ return __shfl(own, 30); }}"));
        assert_eq!(sandbox.hipshare("run a.hip -fgpu-rdc").succeeds(), "10\n");
        assert_eq!(sandbox.hipshare("run a.hip b.hip -fgpu-rdc").succeeds(), "40\n");
    });
}

#[test]
fn a_linker_that_folds_equal_functions_keeps_kernels_apart() {
    on_vector_route(|sandbox| {
        if !has("ld.gold") {
            return;
        }
        let kernels = (1..4).map(|n| format!("__global__ void k{n}(int* p) {{ *p = {n}; }}\n"));
        sandbox.write("a.hip", format!("{HEADER}{}{MAIN}", kernels.collect::<String>()));
        for n in 1..4 {
            let command = format!("run a.hip -Dk=k{n} -O2 -ffunction-sections -fuse-ld=gold -Wl,--icf=all");
            assert_eq!(sandbox.hipshare(&command).succeeds(), format!("{n}\n"));
        }
    });
}

#[test]
fn files_with_enough_code_to_be_generated_in_parts_keep_their_own_variables() {
    const MANY: &str = r#"
static __device__ int calls;
inline __device__ int step = 1;
struct TYPE {
  __host__ __device__ TYPE(int n);
  int n;
};
__host__ __device__ TYPE::TYPE(int n) : n(n) {}
static __device__ int count(int n) { return n < 2 ? OWN : count(n - 1) + count(n - 2); }
template <int N> static __global__ void many(int* p) {
  const int own = p[threadIdx.y * N + threadIdx.x * 5 % 8] * p[threadIdx.x * 7 % 61] * p[threadIdx.x * 3];
  atomicAdd(&calls, count(TYPE(own).n + step));
}
template <int... N> static int launch_all(int* p) {
  (many<N><<<1, dim3(16, 2)>>>(p), ...);
  int total = 0;
  return hipMemcpyFromSymbol(&total, calls, sizeof total) ? -1 : total;
}
int NAME() {
  int* p;
  return hipMalloc(&p, 256) || hipMemset(p, 0, 256) ? -1 : launch_all<1, 2, 3, 4, 5, 6, 7, 8>(p);
}
"#;
    on_vector_route(|sandbox| {
        sandbox.write("a.hip", format!("{HEADER}#define OWN 1\n#define TYPE A\n#define NAME first{MANY}"));
        sandbox.write("b.hip", format!("{HEADER}#define OWN 2\n#define TYPE B\n#define NAME second{MANY}"));
        let main =
            "#include <cstdio>\nint first(), second();\nint main() { printf(\"%d %d\", first(), second()); }";
        sandbox.write("main.cc", main);
        assert_eq!(sandbox.hipshare("run a.hip b.hip main.cc").succeeds(), "256 512");
        sandbox.hipshare("cc a.hip b.hip -fgpu-rdc -fPIC -shared -o libboth.so").succeeds();
        assert_eq!(sandbox.hipshare("run main.cc ./libboth.so").succeeds(), "256 512");

        sandbox.hipshare("cc -c a.hip -fcf-protection -o one.o").succeeds();
        sandbox.hipshare("cc -c a.hip -fcf-protection -o other.o").succeeds();
        assert!(sandbox.shell("cmp one.o other.o && readelf -n one.o").succeeds().contains("IBT"));
    });
}

#[test]
fn a_file_launches_the_kernels_of_one_from_the_other_route() {
    on_vector_route(|sandbox| {
        sandbox.write("k.hip", format!("{HEADER}__global__ void kernel(int* p) {{ *p = 7; }}"));
        sandbox.write(
            "main.hip",
            format!("{HEADER}__global__ void kernel(int*);\nvoid (*volatile k)(int*) = kernel;{MAIN}"),
        );
        for (one, other) in [("k", "main"), ("main", "k")] {
            sandbox.hipshare(&format!("cc -c {one}.hip")).env("HIPSHARE_ROUTE", "portable").succeeds();
            sandbox.hipshare(&format!("cc {one}.o {other}.hip")).succeeds();
            assert_eq!(sandbox.program("a.out").succeeds(), "7\n");
        }
    });
}

#[test]
fn code_that_asks_for_its_warp_size_runs_at_that_size_alone() {
    on_vector_route(|sandbox| {
        let with = |mut command: std::process::Command, size: &str| {
            command.env("HIPSHARE_CPU_WARP_SIZE", size).env("HIPSHARE_LOG", "warn");
            command
        };
        sandbox.write("a.hip", format!("{HEADER}__global__ void k(int* p) {{ *p = SIZE; }}{MAIN}"));
        for (own, other) in [("64", "32"), ("32", "64")] {
            with(sandbox.hipshare("cc a.hip -DSIZE=__AMDGCN_WAVEFRONT_SIZE"), own).succeeds();
            assert_eq!(with(sandbox.program("a.out"), own).succeeds().trim(), own);
            with(sandbox.program("a.out"), other)
                .fails_with(&format!("compile it with HIPSHARE_CPU_WARP_SIZE={other}"));
            with(sandbox.hipshare("cc a.hip -DSIZE=warpSize"), own).succeeds();
            assert_eq!(with(sandbox.program("a.out"), other).succeeds().trim(), other);
        }
    });
}

#[test]
fn vector_code_is_for_the_processors_named_and_programs_need_no_llvm() {
    on_vector_route(|sandbox| {
        sandbox.write("a.hip", format!("{HEADER}__global__ void k(float* p) {{ p[threadIdx.x] *= 3; }}"));
        for (flags, registers) in [
            ("--offload-arch=x86-64", [false, false]),
            ("--offload-arch=x86-64-v3", [true, false]),
            ("--relocatable", [true, true]),
        ] {
            sandbox.hipshare(&format!("cc -S a.hip {flags}")).succeeds();
            assert_eq!(["%ymm", "%zmm"].map(|name| sandbox.read("a.s").contains(name)), registers, "{flags}");
        }
        sandbox.hipshare("cc -c a.hip --offload-arch=x86-64-v9").fails_with("use x86-64, x86-64-v3");
        sandbox.write("square.hip", SQUARE);
        sandbox.write("main.c", SQUARE_MAIN);
        sandbox.shell(r#""$0" cc -S square.hip; "$0" cc square.s main.c"#).succeeds();
        sandbox.check_square("a.out");
        assert!(!sandbox.program("a.out").env("LD_DEBUG", "files").succeeds().contains("LLVM"));
    });
}

#[test]
fn a_kernel_that_gets_no_vectors_is_named_on_request() {
    on_vector_route(|sandbox| {
        sandbox.write("a.hip", format!("{HEADER}__global__ void k(int (**f)()) {{\n  (*f)();\n}}{VOTER}"));
        assert_eq!(sandbox.hipshare("cc -c a.hip").succeeds(), "");
        let output = sandbox.hipshare("cc -c a.hip -v").succeeds();
        assert!(output.contains("a.hip:3") && output.contains(") runs one thread at a time"), "{output}");
    });
}

#[test]
fn a_debugger_stops_at_a_kernels_line() {
    on_vector_route(|sandbox| {
        if !has("gdb") {
            return;
        }
        let kernel =
            "__global__ void k(int* p) {\n  int twice = 2 * threadIdx.x;\n  p[threadIdx.x] = twice;\n}";
        sandbox.write("a.hip", format!("{HEADER}{kernel}{MAIN}"));
        for (flags, stop, seen) in
            [("-O0 -g", "break a.hip:4 if twice == 10", "twice = 10"), ("-g", "break a.hip:4", "at a.hip:4")]
        {
            sandbox.hipshare(&format!("cc a.hip {flags}")).succeeds();
            let steps = [stop, "run", "backtrace 1", "info locals"].map(|step| ["-ex", step]).concat();
            let output = sandbox.tool("gdb").args(["-batch", "-nx"]).args(steps).arg("a.out").succeeds();
            assert!(output.contains(seen) && output.contains("#0 "), "{output}");
        }
    });
}

#[test]
fn flags_for_the_host_do_not_change_what_kernels_give() {
    on_vector_route(|sandbox| {
        let kernel = "__global__ void k(int* p) { p[threadIdx.x] = N + (1 / (1 + expf(200 + p[threadIdx.x] % 2)) < 0.5f); }";
        sandbox.write("a.hip", format!("{HEADER}{kernel}{MAIN}"));
        let flags = "-ffast-math -fcf-protection -mfpmath=sse -DN=3 -Xarch_host -DN=3";
        assert_eq!(sandbox.hipshare(&format!("run a.hip {flags}")).succeeds(), "4\n");
    });
}

#[test]
fn passes_report_on_device_code() {
    on_vector_route(|sandbox| {
        let source = "__device__ int helper(int x) { return x + 1; }\n__global__ void k(int* out) { *out = helper(*out); }";
        sandbox.write("a.hip", source);
        let said = sandbox.hipshare("cc --genco -Rpass=inline a.hip -o a.co").succeeds();
        assert!(said.lines().any(|line| line.contains("a.hip:2") && line.contains("helper")), "{said}");
    });
}
