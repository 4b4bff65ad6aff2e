//! `hipshare cc`, from the object file on.

use std::fs;

use crate::sandbox::{Expect, FIRST_CALL, SQUARE, SQUARE_MAIN, Sandbox, Toolchain, with_each_toolchain};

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

/// Each function leaves work queued that needs the library, and that ends by storing `ANSWER`.
const PLUGIN: &str = r#"
#include <hip/hip_runtime.h>
#include <unistd.h>
__device__ int answer = ANSWER;
__global__ void store(int* out) {
  __shared__ int value;
  value = answer;
  __syncthreads();
  *out = value;
}
extern "C" void launch(int* out, hipStream_t stream) { store<<<4, 64, 0, stream>>>(out); }
extern "C" void copy(int* out, hipStream_t stream) {
  (void)hipMemcpyFromSymbolAsync(out, HIP_SYMBOL(answer), 4, 0, hipMemcpyDeviceToDevice, stream);
}
extern "C" void call(int* out, hipStream_t stream) {
  launch(out, stream);
  (void)hipLaunchHostFunc(stream, [](void*) { usleep(100000); }, nullptr);
}
extern "C" void replay(int* out, hipStream_t stream) {
  hipGraph_t graph;
  hipGraphExec_t exec;
  (void)hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
  launch(out, stream);
  (void)hipStreamEndCapture(stream, &graph);
  (void)hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0);
  (void)hipGraphLaunch(exec, stream);
  (void)hipGraphExecDestroy(exec);
  (void)hipGraphDestroy(graph);
}
"#;

/// Runs a function of each plug-in behind slow work, and unloads the plug-in at once. On cpu it exits
/// with a plug-in's work behind a wait that never ends; NVIDIA's driver would wait for that itself.
const PLUGIN_HOST: &str = r#"
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <unistd.h>
typedef void Function(int*, hipStream_t);
static void dawdle(void* unused) { usleep(200000); }
int main(int count, char** arguments) {
  int *out, *never, got;
  hipStream_t stream;
  if (hipMalloc((void**)&out, 4) || hipHostMalloc((void**)&never, 4, 0) || hipStreamCreate(&stream)) return 2;
  for (int i = 2; i < count; ++i) {
    void* plugin = dlopen(arguments[i], RTLD_NOW);
    if (!plugin || hipLaunchHostFunc(stream, dawdle, NULL)) return 3;
    ((Function*)dlsym(plugin, arguments[1]))(out, stream);
    if (dlclose(plugin) || dlopen(arguments[i], RTLD_NOW | RTLD_NOLOAD)) return 4;
    if (hipMemcpy(&got, out, 4, hipMemcpyDeviceToHost)) return 5;
    printf("%d\n", got);
  }
#ifdef __HIPSHARE_CPU__
  *never = 0;
  if (hipStreamWaitValue32(stream, never, 1, hipStreamWaitValueEq, ~0u)) return 6;
  ((Function*)dlsym(dlopen(arguments[2], RTLD_NOW), arguments[1]))(out, stream);
#endif
  return 0;
}
"#;

#[test]
fn a_library_can_be_unloaded_while_its_work_is_queued() {
    let sandbox = Sandbox::with(Toolchain::under_test());
    sandbox.write("plugin.hip", PLUGIN);
    sandbox.write("host.c", PLUGIN_HOST);
    for answer in [7, 8] {
        sandbox.hipshare(&format!("cc -shared -fPIC -DANSWER={answer} plugin.hip -o {answer}.so")).succeeds();
    }
    sandbox.hipshare("cc host.c -ldl").succeeds();
    // Only the cpu back end waits for a library's host functions.
    let on_cpu = (sandbox.toolchain == Toolchain::CPU).then_some("call");
    for function in ["launch", "copy", "replay"].into_iter().chain(on_cpu) {
        let output = sandbox.program("a.out").args([function, "./7.so", "./8.so", "./7.so"]).succeeds();
        assert_eq!(output, "7\n8\n7\n", "{function}");
    }
}

/// Leaves a kernel queued. With an argument it gives up, and its work would then crash.
const LAST_KERNEL: &str = r#"
#include <thread>
#include <unistd.h>
__global__ void greet() { printf("hello\n"); }
int main(int count, char** arguments) {
  const hipHostFn_t dawdle = [](void*) { usleep(50000); }, crash = [](void*) { usleep(900000), abort(); };
  if (hipLaunchHostFunc(nullptr, count == 1 ? dawdle : crash, nullptr)) return 1;
  greet<<<1, 1>>>();
  if (count > 1 && *arguments[1] == 't') std::thread([] { exit(0); }).join();
  return count == 1 ? 0 : 3;
}
"#;

#[test]
fn queued_work_still_runs_when_main_succeeds_and_at_no_other_exit() {
    let sandbox = Sandbox::new();
    sandbox.write("a.hip", LAST_KERNEL);
    sandbox.hipshare("cc a.hip").succeeds();
    assert_eq!(sandbox.program("a.out").succeeds(), "hello\n");
    assert_eq!(sandbox.shell("./a.out thread; ./a.out main || echo $?").succeeds(), "3\n");
}

/// Loads the library that it is given, blocks a stream, and then exits, or first unloads the library.
const BLOCKED: &str = r#"
#include <dlfcn.h>
#include <hip/hip_runtime.h>
__global__ void nothing() {}
int main(int count, char** words) {
  hipStream_t stream;
  int* go;
  nothing<<<1, 1>>>();
  if (hipDeviceSynchronize() || hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) || hipHostMalloc(&go, 4)) return 1;
  void* library = dlopen(words[1], RTLD_NOW);
  *go = 0;
  if (!library || hipStreamWaitValue32(stream, go, 1, hipStreamWaitValueEq, ~0u)) return 2;
  if (count < 3) return 0;
  if (dlclose(library)) return 3;
  *go = 1;
  return hipDeviceSynchronize();
}
"#;

#[test]
fn a_managed_variable_and_a_blocked_stream_hold_up_no_exit_or_unloading() {
    let sandbox = Sandbox::with(Toolchain::under_test());
    sandbox.write("a.hip", BLOCKED);
    sandbox.write("b.hip", "#include <hip/hip_runtime.h>\n__managed__ int counter = 5;\n");
    sandbox.hipshare("cc a.hip b.hip -ldl").succeeds();
    sandbox.hipshare("cc -shared -fPIC b.hip -o b.so").succeeds();
    sandbox.shell("./a.out libm.so.6; ./a.out ./b.so; ./a.out ./b.so unload").succeeds();
}

/// Launches its own kernel after its code's destructor has run, and then those of plug-ins that it loads and unloads.
const LATE_LAUNCHES: &str = r#"
#include <dlfcn.h>
static int* out;
__global__ void set(int* out, int value) { *out = value; }
static void print() { (void)hipDeviceSynchronize(), printf("%d\n", *out); }
__attribute__((destructor)) static void at_the_end() {
  set<<<1, 1>>>(out, 2), print();
  for (const char* path : {"./7.so", "./8.so"}) {
    void* plugin = dlopen(path, RTLD_NOW);
    ((void (*)(int*, hipStream_t))dlsym(plugin, "launch"))(out, nullptr);
    dlclose(plugin), print();
  }
}
int main() {
  if (hipHostMalloc(&out, 4)) return 1;
  set<<<1, 1>>>(out, 1), print();
}
"#;

#[test]
fn kernels_can_be_launched_on_cpu_until_the_exit_ends() {
    let sandbox = Sandbox::new();
    sandbox.write("plugin.hip", PLUGIN);
    sandbox.write("a.hip", LATE_LAUNCHES);
    for answer in [7, 8] {
        sandbox.hipshare(&format!("cc -shared -fPIC -DANSWER={answer} plugin.hip -o {answer}.so")).succeeds();
    }
    sandbox.hipshare("cc a.hip -ldl").succeeds();
    assert_eq!(sandbox.program("a.out").succeeds(), "1\n2\n7\n8\n");
}

/// Unloads a plug-in beside work that waits for it, and another from a destructor with its work queued.
const UNLOADING_HOST: &str = r#"
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
typedef void Function(int*, hipStream_t);
static void* plugin;
static int *out, *go;
static hipStream_t stream;
static void dawdle(void* unused) { usleep(200000); }
static void launch(void) { ((Function*)dlsym(plugin, "launch"))(out, stream); }
static void at_exit(void) { dlclose(plugin), (void)hipStreamSynchronize(stream), printf("%d\n", *out); }
int main(void) {
  hipGraph_t graph;
  hipGraphExec_t exec;
  if (hipHostMalloc((void**)&out, 4, 0) || hipHostMalloc((void**)&go, 4, 0) || hipStreamCreate(&stream)) return 2;
  atexit(at_exit);
  plugin = dlopen("./7.so", RTLD_NOW), *go = 0;
  if (hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal) || (launch(), hipStreamEndCapture(stream, &graph))) return 3;
  if (hipGraphInstantiate(&exec, graph, NULL, NULL, 0) || hipGraphLaunch(exec, stream) || hipStreamSynchronize(stream)) return 4;
  if (hipStreamWaitValue32(stream, go, 1, hipStreamWaitValueEq, ~0u) || hipMemsetAsync(out, 0, 4, stream)) return 5;
  dlclose(plugin), *go = 1;
  if (hipGraphLaunch(exec, stream) != hipErrorNoBinaryForGpu || hipLaunchHostFunc(stream, dawdle, NULL)) return 6;
  plugin = dlopen("./7.so", RTLD_NOW), launch();
}
"#;

#[test]
fn unloading_waits_for_no_other_work_and_leaves_nothing_that_would_crash() {
    let sandbox = Sandbox::new();
    sandbox.write("plugin.hip", PLUGIN);
    sandbox.write("host.c", UNLOADING_HOST);
    sandbox.hipshare("cc -shared -fPIC -DANSWER=7 plugin.hip -o 7.so").succeeds();
    sandbox.hipshare("cc host.c -ldl").succeeds();
    assert_eq!(sandbox.program("a.out").succeeds(), "7\n");
    assert!(sandbox.hipshare("check --allow leak -- ./a.out").succeeds().contains("7\n"));
}

#[test]
fn a_library_can_wait_for_its_kernel_while_it_is_being_loaded() {
    let sandbox = Sandbox::new();
    sandbox.write("early.hip", format!("{SQUARE}int early = square(7);"));
    let host = "#include <dlfcn.h>\nint main(void) { return *(int*)dlsym(dlopen(\"./early.so\", RTLD_NOW), \"early\") != 49; }";
    sandbox.write("host.c", host);
    sandbox.shell(r#""$0" cc -shared -fPIC early.hip -o early.so; cc host.c -ldl; ./a.out"#).succeeds();
}

/// Its constructor waits for a host function. It is unloaded with a kernel running on the last device, and
/// another behind a slow host function.
const BUSY_PLUGIN: &str = r#"
#include <hip/hip_runtime.h>
#include <unistd.h>
__managed__ int answer = 7;
__global__ void store(int* out, volatile int* go) {
  while (!*go) {}
  *out = static_cast<volatile int&>(answer);
}
static int early = hipLaunchHostFunc(nullptr, [](void*) {}, nullptr) || hipStreamSynchronize(nullptr);
extern "C" int launch(int* words, hipHostFn_t slow) {
  int count;
  hipStream_t other;
  if (early || hipGetDeviceCount(&count) || hipSetDevice(count - 1) || hipStreamCreate(&other)) return 1;
  store<<<1, 1, 0, other>>>(words, words + 1);
  if (hipLaunchHostFunc(other, slow, nullptr)) return 1;
  store<<<1, 1, 0, other>>>(words + 2, words + 1);
  return 0;
}
"#;

const BUSY_HOST: &str = r#"
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <thread>
#include <unistd.h>
int main() {
  int* words;
  if (hipHostMalloc((void**)&words, 12, 0)) return 2;
  words[0] = words[1] = words[2] = 0;
  void* plugin = dlopen("./plugin.so", RTLD_NOW);
  if (((int (*)(int*, hipHostFn_t))dlsym(plugin, "launch"))(words, [](void*) { usleep(1500000); })) return 3;
  std::thread releaser([=] { usleep(200000), words[1] = 1; });
  if (dlclose(plugin) || hipDeviceSynchronize()) return 4;
  releaser.join();
  printf("%d %d\n", words[0], words[2]);
}
"#;

#[test]
fn a_library_with_a_managed_variable_waits_while_it_is_loaded_and_unloaded() {
    let sandbox = Sandbox::with(Toolchain::under_test());
    sandbox.write("plugin.hip", BUSY_PLUGIN);
    sandbox.write("host.cc", BUSY_HOST);
    sandbox
        .shell(r#""$0" cc -shared -fPIC plugin.hip -o plugin.so; "$0" cc host.cc -ldl -pthread"#)
        .succeeds();
    assert_eq!(sandbox.program("a.out").succeeds(), "7 7\n");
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
    sandbox.hipshare("cc --backend cuda a.o").fails_with("different back ends are mixed");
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
        let words = [sandbox.toolchain.backend, other, "hipError"];
        assert!(words.iter().all(|word| output.contains(word)), "{output}");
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

#[test]
fn each_file_has_its_own_copy_of_a_headers_device_definitions() {
    let header = r#"#include <hip/hip_runtime.h>
        __constant__ int scale;
        __device__ int declared();
        struct S {
          __device__ S();
          __device__ int operator()() const;
          friend __device__ int befriended(S) { return scale; }
          int value;
        };
        __device__ S::S() : value(scale) {}
        __device__ int S::operator()() const { return value + scale; }
        template <class T> __device__ T generic() { return scale; }
        class Closed { template <class T> friend __device__ T peek(Closed); };
        template <class T> __device__ T peek(Closed) { return 0; }
        template <> __device__ long generic<long>() { return scale; }
        __device__ int declared() { return S()() + befriended(S()) + generic<int>() + generic<long>(); }
        static __global__ void k(int* out) { *out = declared(); }
        static int run(int* out, int value) {
          if (hipMemcpyToSymbol(HIP_SYMBOL(scale), &value, sizeof value)) return -1;
          k<<<1, 1>>>(out);
          return hipDeviceSynchronize() ? -1 : *out;
        }"#;
    let main = r#"int other(int*);
        int main() {
          int* out;
          if (hipMallocManaged(&out, sizeof *out)) return 1;
          const int first = run(out, 1);
          printf("%d %d\n", first, other(out));
        }"#;
    for toolchain in [Toolchain::PORTABLE, Toolchain::PORTABLE_CLANG, Toolchain::VECTOR] {
        if toolchain.is_installed() {
            let sandbox = Sandbox::with(toolchain);
            sandbox.write("a.hip", format!("{header}{main}"));
            sandbox.write("b.hip", format!("{header} int other(int* out) {{ return run(out, 2); }}"));
            assert_eq!(sandbox.hipshare("run a.hip b.hip -O0").succeeds(), "5 10\n", "{toolchain:?}");
        }
    }
}
