// Compiling and linking at run time. No case counts on a compiler's wording.
#include <hip/hiprtc.h>

#include <signal.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "support/peers.hh"
#include "support/results.hh"

#define RTC_FAILS(code, ...) expect(code, (__VA_ARGS__), __LINE__)
#define RTC_OK(...) RTC_FAILS(HIPRTC_SUCCESS, __VA_ARGS__)

using Words = std::vector<const char*>;

static void expect(hiprtcResult wanted, hiprtcResult got, int line) {
  if (got == wanted) return;
  std::fprintf(stderr, "rtc.cc:%d: gave %s, not %s\n  %s\n", line, hiprtcGetErrorString(got),
               hiprtcGetErrorString(wanted), hipshareGetLastErrorMessage());
  harness::leave(1);
}

static bool has(const std::string& text, const char* part) { return text.find(part) != text.npos; }

struct Program {
  hiprtcProgram handle;

  explicit Program(const std::string& source, Words headers = {}, Words names = {}) {
    RTC_OK(hiprtcCreateProgram(&handle, source.c_str(), "mine.hip", headers.size(), headers.data(), names.data()));
  }
  ~Program() { RTC_OK(hiprtcDestroyProgram(&handle)); }

  hiprtcResult compile(Words options = {}) { return hiprtcCompileProgram(handle, options.size(), options.data()); }

  template <class Measure, class Copy>
  std::string get(Measure measure, Copy copy) {
    size_t size;
    RTC_OK(measure(handle, &size));
    std::string bytes(size, 'x');
    RTC_OK(copy(handle, bytes.data()));
    return bytes;
  }
  std::string log() { return get(hiprtcGetProgramLogSize, hiprtcGetProgramLog); }
  std::string code() { return get(hiprtcGetCodeSize, hiprtcGetCode); }
  std::string bitcode() { return get(hiprtcGetBitcodeSize, hiprtcGetBitcode); }
};

// What a kernel of one thread stores through its one parameter.
static int result_of(const void* code, const char* name = "store") {
  hipModule_t module;
  hipFunction_t kernel;
  OK(hipModuleLoadData(&module, code));
  OK(hipModuleGetFunction(&kernel, module, name));
  Results<int> results(1);
  int* out = results.device();
  void* arguments[] = {&out};
  OK(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  const int result = results.read()[0];
  OK(hipModuleUnload(module));
  return result;
}

static std::string storing(const std::string& value) {
  return "\nextern \"C\" __global__ void store(int* out) { *out = " + value + "; }\n";
}

CASE(a_source_has_the_language_its_headers_and_its_options) {
  std::filesystem::create_directories("rtc headers");
  std::ofstream("rtc headers/disk.h") << "#define DISK 10000\n";
  Program program(R"(
#include "deep/er/one.h"
#include <../../../../../../../../../../proc/two.h>
#include "/proc/three.h"
#include <disk.h>
#include <math.h>
#include <type_traits>
static_assert(std::is_same<int, int>::value && __cplusplus > 201703 && HIP_VERSION_MAJOR == 7, "");
#ifndef __HIPCC_RTC__
#error
#endif
#warning take care
)" + storing("ONE + TWO + THREE + FOUR + DISK + int(__half2float(__float2half(hipCrealf(make_hipFloatComplex(4, 0)))))"),
                  {"#include \"near.h\"", "#define ONE 1", "#define TWO 20", "#define THREE MATH", "#define MATH 300"},
                  {"deep/er/one.h", "deep/er/near.h", "../../../../../../../../../../proc/two.h", "/proc/three.h",
                   "math.h"});
  // The second comes from the cache. No other call has been made yet.
  for (int time = 0; time < 2; ++time) {
    RTC_OK(program.compile({"-I rtc headers", "-D", "FOUR=times(2)", "-Dtimes(n)=n*T", "-DT=1", "-UT", "-DT=2000", "-std=c++20", "", "-ffp-contract=off"}));
    CHECK(has(program.log(), "take care") && program.log().back() == '\0');
    CHECK(result_of(program.code().data()) == 14325);
  }
}

CASE(name_expressions_give_kernels_and_variables) {
  Program program("namespace space { template <class T, int N> __global__ void size(int* out) { *out = sizeof(T) * N; }\n"
                  "__device__ int counter = 7; } __constant__ const int table[2] = {1, 2}; static __device__ int own;\n"
                  // To a linker, this name is special.
                  "extern \"C\" __device__ __attribute__((noinline, used)) void _init(int* out) { *out = table[own]; }");
  const char *kernel, *variable, *again;
  for (const char* expression : {"space::size<double, 3>", "&space::counter", "&table", "own"}) {
    RTC_OK(hiprtcAddNameExpression(program.handle, expression));
  }
  RTC_FAILS(HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID, hiprtcGetLoweredName(program.handle, "&space::counter", &again));
  hipDeviceProp_t properties;
  OK(hipGetDeviceProperties(&properties, 0));
  const std::string architecture = std::string("--gpu-architecture=") + properties.gcnArchName;
  RTC_OK(program.compile({architecture.c_str()}));
  RTC_OK(hiprtcGetLoweredName(program.handle, "space::size<double, 3>", &kernel));
  RTC_OK(hiprtcGetLoweredName(program.handle, "&space::counter", &variable));
  RTC_FAILS(HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID, hiprtcGetLoweredName(program.handle, "other", &again));
  // The names outlast another compilation.
  RTC_OK(program.compile({architecture.c_str()}));
  CHECK(program.log().empty() && std::string(variable) == "_ZN5space7counterE");
  CHECK(result_of(program.code().data(), kernel) == 24);

  hipModule_t module;
  OK(hipModuleLoadData(&module, program.code().data()));
  for (const char* expression : {"&table", "own"}) {
    hipDeviceptr_t address;
    int sent = 9, back = 0;
    RTC_OK(hiprtcGetLoweredName(program.handle, expression, &variable));
    OK(hipModuleGetGlobal(&address, nullptr, module, variable));
    OK(hipMemcpyHtoD(address, &sent, sizeof sent));
    OK(hipMemcpyDtoH(&back, address, sizeof back));
    CHECK(back == sent);
  }
  OK(hipModuleUnload(module));
}

CASE(a_source_may_define_what_the_standard_libraries_do) {
  Program program(R"(
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef unsigned char uint8_t;
namespace std {
template <class A, class B> struct is_same { static const int value = 0; };
template <class A> struct is_same<A, A> { static const int value = 5; };
template <class T> struct complex { T mine; };
}
__device__ int index = 30;
extern "C" __global__ void div(int* out) { *out = std::is_same<int64_t, long long>::value + std::complex<int>{index}.mine; }
)");
  RTC_OK(program.compile());
  CHECK(result_of(program.code().data(), "div") == 35);
}

CASE(an_error_is_a_log_with_the_users_names_and_lines) {
  Program program("#include \"part/bad.h\"\n\n\nint wrong = first_unknown;\n", {"\n\n\n\n\n\nint x = second_unknown;"},
                  {"part/bad.h"});
  RTC_FAILS(HIPRTC_ERROR_COMPILATION, program.compile());
  const std::string log = program.log();
  CHECK(has(log, "mine.hip:4") || has(log, "mine.hip(4)"));
  CHECK(has(log, "part/bad.h:7") || has(log, "part/bad.h(7)"));
  CHECK(has(log, "first_unknown") && !has(log, "hipshare-") && program.code().empty());
  OK(hipGetLastError());
  for (const char* option : {"-E", "-oelsewhere", "-MD", "@options", "other.hip", "-lm", "-I"}) {
    RTC_FAILS(HIPRTC_ERROR_INVALID_OPTION, program.compile({option}));
    CHECK(has(program.log(), option));
  }
}

CASE(threads_compile_parts_that_both_linkers_join) {
  Program caller("__device__ int part();" + storing("part() + 1")), part("__device__ int part() { return 41; }");
  std::thread other([&] { RTC_OK(part.compile({"-fgpu-rdc"})); });
  RTC_OK(caller.compile({"-fgpu-rdc"}));
  other.join();
  std::string first = caller.bitcode();
  std::ofstream("rtc-part") << part.bitcode();
  CHECK(caller.code().empty());

  char log[4096] = "x";
  hiprtcJIT_option options[] = {HIPRTC_JIT_ERROR_LOG_BUFFER, HIPRTC_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, reinterpret_cast<void*>(sizeof log)}, *code;
  size_t size;
  hiprtcLinkState link;
  const auto kind = HIPRTC_JIT_INPUT_LLVM_BITCODE;
  RTC_OK(hiprtcLinkCreate(2, options, values, &link));
  RTC_FAILS(HIPRTC_ERROR_LINKING, hiprtcLinkComplete(link, &code, &size));
  RTC_FAILS(HIPRTC_ERROR_PROGRAM_CREATION_FAILURE,
            hiprtcLinkAddData(link, kind, first.data(), first.size() - 1, "short", 0, nullptr, nullptr));
  CHECK(has(log, "cut off"));
  RTC_OK(hiprtcLinkAddData(link, kind, first.data(), first.size(), nullptr, 0, nullptr, nullptr));
  RTC_FAILS(HIPRTC_ERROR_LINKING, hiprtcLinkComplete(link, &code, &size));
  CHECK(has(log, "part"));
  RTC_OK(hiprtcLinkAddFile(link, kind, "rtc-part", 0, nullptr, nullptr));
  RTC_OK(hiprtcLinkComplete(link, &code, &size));
  CHECK(result_of(code) == 42);
  RTC_OK(hiprtcLinkDestroy(link));

  hipLinkState_t state;
  FAILS(hipErrorInvalidValue, hipLinkCreate(2, options, values, &state));
  OK(hipLinkCreate(0, nullptr, nullptr, &state));
  FAILS(hipErrorInvalidImage, hipLinkAddData(state, kind, nullptr, 0, nullptr, 0, nullptr, nullptr));
  FAILS(hipErrorInvalidConfiguration, hipLinkAddFile(state, kind, "rtc-missing", 0, nullptr, nullptr));
  (void)hipGetLastError();
  OK(hipLinkAddData(state, kind, first.data(), first.size(), nullptr, 0, nullptr, nullptr));
  OK(hipLinkAddFile(state, kind, "rtc-part", 0, nullptr, nullptr));
  OK(hipLinkComplete(state, &code, &size));
  CHECK(result_of(code) == 42);
  OK(hipLinkDestroy(state));
  FAILS(hipErrorInvalidValue, hipLinkDestroy(state));
}

CASE(bad_handles_and_null_pointers_are_errors) {
  hiprtcProgram stale, program;
  hiprtcLinkState link;
  size_t size;
  const char* nothing = nullptr;
  RTC_OK(hiprtcCreateProgram(&stale, "int x;", nullptr, 0, nullptr, nullptr));
  RTC_OK(hiprtcDestroyProgram(&stale));
  RTC_OK(hiprtcCreateProgram(&program, "int x;", "", 0, nullptr, nullptr));
  RTC_OK(hiprtcLinkCreate(0, nullptr, nullptr, &link));
  for (void* bad : {(void*)stale, (void*)link, (void*)&size, (void*)nullptr}) {
    RTC_FAILS(HIPRTC_ERROR_INVALID_PROGRAM, hiprtcCompileProgram(hiprtcProgram(bad), 0, nullptr));
    RTC_FAILS(HIPRTC_ERROR_INVALID_PROGRAM, hiprtcGetCodeSize(hiprtcProgram(bad), &size));
    RTC_FAILS(HIPRTC_ERROR_INVALID_PROGRAM, hiprtcAddNameExpression(hiprtcProgram(bad), "x"));
  }
  RTC_FAILS(HIPRTC_ERROR_INVALID_PROGRAM, hiprtcDestroyProgram(&stale));
  RTC_FAILS(HIPRTC_ERROR_INVALID_PROGRAM, hiprtcGetBitcodeSize(program, &size));
  RTC_FAILS(HIPRTC_ERROR_INVALID_PROGRAM, hiprtcCreateProgram(nullptr, "int x;", "", 0, nullptr, nullptr));
  for (hiprtcResult result : {
           hiprtcCreateProgram(&stale, nullptr, "", 0, nullptr, nullptr),
           hiprtcCreateProgram(&stale, "int x;", "", -1, nullptr, nullptr),
           hiprtcCreateProgram(&stale, "int x;", "", 1, &nothing, &nothing), hiprtcCompileProgram(program, 1, nullptr),
           hiprtcCompileProgram(program, 1, &nothing), hiprtcGetCode(program, nullptr), hiprtcDestroyProgram(nullptr),
           hiprtcGetLoweredName(program, nullptr, &nothing), hiprtcVersion(nullptr, nullptr),
           hiprtcLinkCreate(1, nullptr, nullptr, &link), hiprtcLinkDestroy(hiprtcLinkState(program)),
           hiprtcLinkAddFile(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, nullptr, 0, nullptr, nullptr)}) {
    RTC_FAILS(HIPRTC_ERROR_INVALID_INPUT, result);
  }
  RTC_FAILS(HIPRTC_ERROR_PROGRAM_CREATION_FAILURE,
            hiprtcLinkAddData(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, (void*)8, 100, "wild", 0, nullptr, nullptr));
}

CASE(processes_race_whatever_they_have_done_to_signals_and_streams) {
  const auto compile_and_run = [] {
    Program program(storing("77"));
    RTC_OK(program.compile());
    CHECK(result_of(program.code().data()) == 77);
  };
  const Peer ignores = Peer::fork_running([&](const Peer&) {
    signal(SIGCHLD, SIG_IGN);
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    compile_and_run();
  });
  const Peer closes = Peer::fork_running([&](const Peer&) {
    for (int stream = 0; stream < 3; ++stream) close(stream);
    compile_and_run();
  });
  ignores.join();
  closes.join();
  compile_and_run();
}
