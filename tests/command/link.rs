//! `hipshare cc`, from the object file on.

use std::fs;

use crate::sandbox::{Expect, FIRST_CALL, SQUARE, SQUARE_MAIN, Sandbox, with_each_toolchain};

#[test]
fn kernels_work_from_shared_and_static_libraries() {
    with_each_toolchain(|sandbox| {
        sandbox.write("square.cc", SQUARE);
        sandbox.write("main.c", SQUARE_MAIN);
        sandbox.hipshare("cc -c -fPIC square.cc").succeeds();
        sandbox.hipshare("cc -shared square.o -o libshared.so").succeeds();
        sandbox.hipshare("cc --emit-static-lib square.o -o libstatic.a").succeeds();
        for library in ["shared", "static"] {
            sandbox
                .hipshare(&format!("cc main.c -L. -l{library} -Wl,-rpath,$ORIGIN -o {library}"))
                .succeeds();
            sandbox.check_square(library);
        }
    });
}

#[test]
fn device_code_calls_across_files_with_gpu_rdc() {
    with_each_toolchain(|sandbox| {
        sandbox.write("times.hip", "__device__ int times(int a, int b) { return a * b; }");
        let caller = SQUARE.replace("*value *= *value", "*value = times(*value, *value)");
        sandbox.write("square.hip", format!("__device__ int times(int, int);{caller}"));
        sandbox.write("main.c", SQUARE_MAIN);
        sandbox.shell(r#""$0" cc -fgpu-rdc -c times.hip; ar rc libtimes.a times.o"#).succeeds();
        sandbox.hipshare("cc -fgpu-rdc --hip-link -L . -ltimes main.c square.hip").succeeds();
        sandbox.check_square("a.out");
    });
}

#[test]
fn a_relocatable_program_runs_wherever_its_folder_goes() {
    let sandbox = Sandbox::new();
    sandbox.write("out/first.c", FIRST_CALL);
    sandbox.hipshare("cc --relocatable out/first.c -o out/first").succeeds();
    fs::rename(sandbox.path("out"), sandbox.path("moved")).unwrap();
    fs::remove_dir_all(sandbox.path("../data")).unwrap();
    assert_eq!(sandbox.program("moved/first").succeeds(), "hipSuccess\n");
}

#[test]
fn a_c_program_for_cuda_does_not_fall_back_to_the_cpu() {
    let sandbox = Sandbox::new();
    sandbox.write("first.c", FIRST_CALL);
    sandbox.hipshare("cc --backend cuda first.c").succeeds();
    let output = sandbox.program("a.out").env("CUDA_VISIBLE_DEVICES", "").succeeds();
    assert!(output.contains("cuda") && output.contains("hipError"), "{output}");
}

#[test]
fn objects_for_two_back_ends_do_not_link() {
    let sandbox = Sandbox::new();
    sandbox.write("a.hip", "int main() {}");
    sandbox.hipshare("cc -c a.hip").succeeds();
    sandbox.hipshare("cc --backend cuda a.o").fails_with("cpu and cuda back ends are mixed");
}

#[test]
fn a_library_for_another_back_end_fails_the_first_call() {
    let sandbox = Sandbox::new();
    sandbox.write("first.c", FIRST_CALL);
    sandbox.write("other.c", "int other;");
    sandbox.hipshare("cc --backend cuda -shared -fPIC other.c -o other.so").succeeds();
    sandbox.hipshare("cc first.c -Wl,--no-as-needed ./other.so").succeeds();
    let output = sandbox.program("a.out").succeeds();
    assert!(["cpu", "cuda", "hipError"].iter().all(|word| output.contains(word)), "{output}");
}

#[test]
fn coverage_counts_the_lines_of_a_kernel() {
    let sandbox = Sandbox::new();
    sandbox.write("square.hip", SQUARE);
    sandbox.write("main.c", SQUARE_MAIN);
    sandbox.hipshare("cc --coverage -O0 square.hip main.c -o app").succeeds();
    sandbox.check_square("app");
    assert!(!sandbox.list("").iter().any(|name| name.ends_with(".o")));
    let report = sandbox.tool("gcov").args(["--stdout", "--relative-only", "app-square.gcda"]).succeeds();
    let kernel = report.lines().find(|line| line.contains("__global__ void multiply")).unwrap();
    assert!(kernel.trim_start().starts_with(|digit| ('1'..='9').contains(&digit)), "{report}");
}

#[test]
fn a_sanitizer_finds_a_mistake_in_a_kernel() {
    let sandbox = Sandbox::new();
    sandbox.write("a.hip", "__global__ void k(int by) {\n  printf(\"%d\", 1 << by);\n}\nint main() { k<<<1, 1>>>(40); return hipDeviceSynchronize(); }");
    sandbox.hipshare("cc -include stdio.h -fsanitize=undefined -fno-sanitize-recover a.hip").succeeds();
    sandbox.program("a.out").fails_with("a.hip:2:");
}

#[test]
fn an_object_records_its_back_end_whatever_links_it() {
    with_each_toolchain(|sandbox| {
        sandbox.write("first.hip", FIRST_CALL);
        sandbox
            .shell(
                r#""$0" sdk sdk; "$0" cc -c first.hip; g++ first.o -Lsdk/lib -lamdhip64 -Wl,-rpath,sdk/lib"#,
            )
            .succeeds();
        let other = if sandbox.toolchain.backend == "cpu" { "cuda" } else { "cpu" };
        sandbox.write("other.c", "int other;");
        sandbox.hipshare(&format!("cc --backend {other} -shared -fPIC other.c -o other.so")).succeeds();
        let output = sandbox.program("a.out").env("LD_PRELOAD", "./other.so").succeeds();
        assert!(["cpu", "cuda", "hipError"].iter().all(|word| output.contains(word)), "{output}");
    });
}

#[test]
fn several_hip_sources_survive_link_time_optimisation() {
    with_each_toolchain(|sandbox| {
        sandbox.write("square.hip", SQUARE);
        sandbox.write("main.hip", SQUARE_MAIN);
        sandbox.hipshare("cc -flto square.hip main.hip").succeeds();
        sandbox.check_square("a.out");
    });
}
