// Code objects: loading them, what they have, unloading them under work, and images that must be refused.
#include "support/graphs.hh"
#include "support/harness.hh"
#include "support/processes.hh"
#include "support/sharing.hh"

#include <hip/hiprtc.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>
#include <set>
#include <string>
#include <thread>

static const char kSource[] = R"(
__device__ int total = 5;
__constant__ int weights[3] = {1, 2, 3};
__managed__ int seen;
struct alignas(32) Wide { int amount; };

extern "C" __global__ void __launch_bounds__(128) tally(char small, int* out, Wide wide, short other) {
  atomicAdd(out, small + wide.amount + other);
}
extern "C" __global__ void bump(int* out) {
  total += weights[1];
  *out = seen = total;
}
namespace rows {
__global__ void reverse(int* words) {
  __shared__ int fixed[64];
  extern __shared__ int sized[];
  fixed[threadIdx.x] = sized[threadIdx.x] = words[threadIdx.x];
  __syncthreads();
  words[threadIdx.x] = fixed[63 - threadIdx.x] + sized[63 - threadIdx.x];
}
}
)";
static const char kReverse[] = "_ZN4rows7reverseEPi";

static const std::string& image() {
  static const std::string made = [] {
    hiprtcProgram program;
    size_t size;
    CHECK(hiprtcCreateProgram(&program, kSource, "kernels.hip", 0, nullptr, nullptr) == HIPRTC_SUCCESS);
    CHECK(hiprtcCompileProgram(program, 0, nullptr) == HIPRTC_SUCCESS);
    CHECK(hiprtcGetCodeSize(program, &size) == HIPRTC_SUCCESS);
    std::string code(size, 0);
    CHECK(hiprtcGetCode(program, code.data()) == HIPRTC_SUCCESS);
    CHECK(hiprtcDestroyProgram(&program) == HIPRTC_SUCCESS);
    return code;
  }();
  return made;
}

// The image is spoilt afterwards, since a module must not need it.
static hipModule_t loaded() {
  std::string copy = image();
  hipModule_t module;
  OK(hipModuleLoadData(&module, copy.data()));
  std::memset(copy.data(), 0xff, copy.size());
  return module;
}

static hipFunction_t function(hipModule_t module, const char* name) {
  hipFunction_t found;
  OK(hipModuleGetFunction(&found, module, name));
  return found;
}

static int* variable(hipModule_t module, const char* name) {
  hipDeviceptr_t found;
  OK(hipModuleGetGlobal(&found, nullptr, module, name));
  return static_cast<int*>(found);
}

static hipError_t launch(hipFunction_t kernel, int* argument, hipStream_t stream = nullptr, int threads = 1) {
  void* listed[] = {&argument};
  return hipModuleLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, threads * sizeof(int), stream, listed, nullptr);
}

static std::string written(const std::string& bytes) {
  const std::string path = "a file; $of ü " + std::to_string(getpid());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

CASE(a_function_takes_its_arguments_listed_or_packed) {
  struct {
    char small = 1;
    int* out = from_malloc(KiB, 0);
    alignas(32) int wide[8] = {20};
    short other = 300;
  } values;
  void* listed[] = {&values.small, &values.out, &values.wide, &values.other};
  size_t size = sizeof values;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &values, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   HIP_LAUNCH_PARAM_END};
  const hipFunction_t tally = function(loaded(), "tally");
  OK(hipModuleLaunchKernel(tally, 2, 1, 1, 5, 1, 1, 0, nullptr, listed, nullptr));
  OK(hipModuleLaunchKernel(tally, 1, 3, 1, 1, 1, 2, 0, nullptr, nullptr, extra));
  OK(hipLaunchKernel(tally, 1, 4, listed, 0, nullptr));
  CHECK(first_word(values.out) == 321 * (10 + 6 + 4));
  size = 16;
  FAILS(hipErrorInvalidValue, hipModuleLaunchKernel(tally, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
}

struct alignas(32) Wide {
  int amount;
};
__global__ void linked(int* out, Wide wide) { *out = wide.amount; }

CASE(a_linked_kernels_packed_arguments_are_right_or_refused) {
  struct {
    int* out = from_malloc(KiB, 0);
    Wide wide{20};
  } values;
  size_t size = sizeof values;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &values, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   HIP_LAUNCH_PARAM_END};
  hipFunction_t kernel;
  OK(hipGetFuncBySymbol(&kernel, reinterpret_cast<const void*>(linked)));
  const hipError_t result = hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra);
  CHECK(result == hipSuccess ? first_word(values.out) == 20 : message_has("the driver does not tell"));
}

CASE(a_function_has_a_name_attributes_and_occupancy) {
  hipModule_t module;
  OK(hipModuleLoad(&module, written(image()).c_str()));
  const hipFunction_t tally = function(module, "tally");
  CHECK(tally == function(module, "tally") && std::string(hipKernelNameRef(tally)) == "tally");
  int most, blocks, threads;
  OK(hipFuncGetAttribute(&most, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, tally));
  OK(hipModuleOccupancyMaxPotentialBlockSize(&blocks, &threads, tally, 0, 0));
  CHECK(most == 128 && blocks > 0 && threads > 0 && threads <= 128);
  OK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, tally, 256, 0));
  CHECK(blocks == 0);

  int* words = from_malloc(KiB, 21);
  OK(launch(function(module, kReverse), words, nullptr, 64));
  CHECK(first_word(words + 63) == 42);
  hipFunction_t absent;
  FAILS(hipErrorNotFound, hipModuleGetFunction(&absent, module, "reverse"));
  CHECK(message_has(kReverse));
  FAILS(hipErrorNotFound, hipModuleGetFunction(&absent, module, "total"));
}

CASE(each_load_has_variables_of_its_own) {
  const hipModule_t one = loaded(), other = loaded();
  int* out = from_malloc(KiB, 0);
  const int weights[4] = {0, 10};
  size_t size;
  OK(hipModuleGetGlobal(nullptr, &size, one, "weights"));
  CHECK(size == 12);
  FAILS(hipErrorInvalidValue, hipMemcpyHtoD(variable(one, "weights"), weights, 16));
  OK(hipMemcpyHtoD(variable(one, "weights"), weights, 12));
  for (hipModule_t module : {one, other, one}) OK(launch(function(module, "bump"), out));
  CHECK(first_word(variable(one, "total")) == 25 && first_word(variable(other, "total")) == 7);

  hipPointerAttribute_t attributes;
  OK(hipPointerGetAttributes(&attributes, variable(other, "seen")));
  CHECK(attributes.isManaged && *variable(other, "seen") == 7);
  FAILS(hipErrorNotFound, hipModuleGetGlobal(nullptr, &size, one, "bump"));
  OK(hipModuleUnload(one));
  CHECK(first_word(variable(loaded(), "total")) == 5);
}

CASE(a_library_is_a_module) {
  char log[8] = "unset";
  hipJitOption options[] = {hipJitOptionErrorLogBuffer, hipJitOptionErrorLogBufferSizeBytes};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log)};
  hipLibrary_t library, owner;
  OK(hipLibraryLoadData(&library, image().data(), options, values, 2, nullptr, nullptr, 0));
  CHECK(!*log);

  unsigned count;
  hipKernel_t kernels[4] = {}, bump;
  OK(hipLibraryGetKernelCount(&count, library));
  OK(hipLibraryEnumerateKernels(kernels, 4, library));
  CHECK(count == 3 && !kernels[3]);
  std::set<std::string> names;
  for (unsigned index = 0; index < count; ++index) {
    const char* name;
    OK(hipKernelGetName(&name, kernels[index]));
    names.insert(name);
  }
  CHECK(names == std::set<std::string>{"bump", "tally", kReverse});

  hipFunction_t handle;
  hipModule_t module;
  void* seen;
  OK(hipLibraryGetKernel(&bump, library, "bump"));
  OK(hipKernelGetFunction(&handle, bump));
  OK(hipKernelGetLibrary(&owner, bump));
  OK(hipLibraryGetModule(&module, library));
  CHECK(owner == library && function(module, "bump") == handle);
  OK(launch(handle, from_malloc(KiB, 0)));
  OK(hipLibraryGetManaged(&seen, nullptr, library, "seen"));
  CHECK(first_word(seen) == 7);
  FAILS(hipErrorNotFound, hipLibraryGetManaged(&seen, nullptr, library, "total"));
  OK(hipLibraryUnload(library));
  FAILS(hipErrorInvalidHandle, hipKernelGetLibrary(&owner, bump));
}

CASE(work_that_is_queued_outlives_an_unload) {
  const hipModule_t module = loaded();
  const hipFunction_t bump = function(module, "bump");
  const hipStream_t stream = new_stream();
  int *out = from_malloc(KiB, 0), *copy = from_malloc(KiB, 0), *total = variable(module, "total");
  Gate gate;
  gate.block(stream);
  for (int round = 0; round < 3; ++round) OK(launch(bump, out, stream));
  OK(hipMemcpyAsync(copy, total, sizeof(int), hipMemcpyDeviceToDevice, stream));
  OK(hipModuleUnload(module));
  linger();
  gate.open();
  OK(hipStreamSynchronize(stream));
  CHECK(first_word(out) == 11 && first_word(copy) == 11);
}

CASE(a_graph_keeps_its_kernels_and_their_variables) {
  const hipModule_t module = loaded();
  const hipFunction_t bump = function(module, "bump");
  const hipStream_t stream = new_stream();
  int* out = from_malloc(KiB, 0);
  const hipGraph_t graph = captured(stream, [&] { OK(launch(bump, out, stream)); });
  hipKernelNodeParams node;
  OK(hipGraphKernelNodeGetParams(listed(hipGraphGetNodes, graph)[0], &node));
  CHECK(node.func == bump);
  OK(hipModuleUnload(module));
  linger();
  loaded();
  replay(executable(graph), stream, 4);
  CHECK(first_word(out) == 13);
}

CASE(the_handles_of_an_unloaded_module_name_nothing) {
  const hipModule_t module = loaded();
  hipFunction_t bump = function(module, "bump");
  int *out = from_malloc(KiB, 0), most;
  OK(hipModuleUnload(module));
  function(loaded(), "bump");
  FAILS(hipErrorInvalidHandle, launch(bump, out));
  FAILS(hipErrorInvalidHandle, hipFuncGetAttribute(&most, HIP_FUNC_ATTRIBUTE_NUM_REGS, bump));
  CHECK(!hipKernelNameRef(bump));
  for (hipModule_t gone : {module, wild<hipModule_t>()}) {
    FAILS(hipErrorNotFound, hipModuleGetFunction(&bump, gone, "bump"));
    FAILS(hipErrorNotFound, hipModuleUnload(gone));
  }
  FAILS(hipErrorInvalidHandle, hipModuleUnload(nullptr));
}

CASE(threads_load_launch_and_unload_and_nothing_piles_up) {
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  };
  const auto churn = [](int rounds) {
    const auto one_thread = [rounds] {
      const hipStream_t stream = new_stream();
      int* words = from_malloc(KiB, 0);
      for (int round = 0; round < rounds; ++round) {
        const hipModule_t module = loaded();
        OK(launch(function(module, "bump"), words, stream));
        OK(launch(function(module, kReverse), words, stream, 64));
        OK(hipModuleUnload(module));
        OK(hipMemsetAsync(words, 0, 63 * sizeof(int), stream));
        OK(hipStreamSynchronize(stream));
        CHECK(first_word(words + 63) == 14);
      }
      OK(hipStreamDestroy(stream));
    };
    std::thread other(one_thread);
    one_thread();
    other.join();
  };
  churn(10);
  const auto before = mappings();
  const size_t descriptors = open_descriptors();
  churn(is_full_length() ? 5000 : 150);
  while (mappings() > before + 50) linger();
  CHECK(open_descriptors() <= descriptors + 4);
}

CASE(more_modules_can_be_loaded_than_files_can_be_open) {
  int* out = from_malloc(KiB, 0);
  std::vector<hipModule_t> modules = {loaded()};
  limit_descriptors(open_descriptors() + 50);
  while (modules.size() < 200) modules.push_back(loaded());
  for (hipModule_t module : modules) {
    OK(launch(function(module, "bump"), out));
    CHECK(first_word(out) == 7);
  }
}

// Puts bytes where the page after them cannot be read.
static const char* before_a_wall(const std::string& bytes) {
  const size_t room = (bytes.size() / 4096 + 1) * 4096;
  char* start =
      static_cast<char*>(mmap(nullptr, room + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK(start != MAP_FAILED && mprotect(start + room, 4096, PROT_NONE) == 0);
  return static_cast<char*>(std::memcpy(start + room - bytes.size(), bytes.data(), bytes.size()));
}

static void check_refused(const std::string& bytes, hipError_t code, const char* cause) {
  hipModule_t module;
  FAILS(code, hipModuleLoadData(&module, before_a_wall(bytes)));
  CHECK(message_has(cause));
  FAILS(code, hipModuleLoad(&module, written(bytes).c_str()));
  CHECK(message_has(cause) && message_has("a file; $of ü"));
}

CASE(a_bad_image_is_refused_with_the_cause) {
  const auto flipped = [](size_t at) {
    std::string bytes = image();
    bytes[at] ^= 2;
    return bytes;
  };
  for (size_t length : {size_t{3}, size_t{31}, size_t{32}, image().size() - 1}) {
    check_refused(image().substr(0, length), hipErrorInvalidImage, "cut off");
  }
  for (size_t at : {size_t{12}, size_t{19}, size_t{24}, size_t{32}, image().size() - 1}) {
    check_refused(flipped(at), hipErrorInvalidImage, "damaged");
  }
  check_refused(flipped(9), hipErrorInvalidImage, "format 51");
  check_refused("", hipErrorInvalidImage, "not a code object");
  check_refused(kSource, hipErrorInvalidImage, "not a code object");
  check_refused("__CLANG_OFFLOAD_BUNDLE__" + std::string(64, 1), hipErrorInvalidImage, "AMD GPU");
  check_refused("\177ELF" + std::string(14, 1) + "\340" + std::string(64, 0), hipErrorInvalidImage, "AMD GPU");

  hipModule_t module;
  // Sound bundles of hipcc's: for a GPU that nobody has, and with SPIR-V alone.
  const std::string bundles[][2] = {{"hipv4-amdgcn-amd-amdhsa--gfx600", ""},
                                    {"hip-spirv64-amd-amdhsa--amdgcnspirv", "\3\2\43\7"}};
  for (const auto& [target, code] : bundles) {
    const uint64_t entry[] = {1, 56 + target.size(), code.size(), target.size()};
    const std::string bundle =
        "__CLANG_OFFLOAD_BUNDLE__" + std::string(reinterpret_cast<const char*>(entry), sizeof entry) + target + code;
    check_refused(bundle.substr(0, bundle.size() - 1), hipErrorInvalidImage, "cut off");
    FAILS(hipErrorNoBinaryForGpu, hipModuleLoadData(&module, before_a_wall(bundle)));
    CHECK(message_has("compile"));
  }
  OK(hipModuleLoadData(&module, before_a_wall(image())));
  FAILS(hipErrorInvalidImage, hipModuleLoadData(&module, wild()));
  FAILS(hipErrorInvalidImage, hipModuleLoad(&module, "/proc/self/exe"));
  FAILS(hipErrorInvalidImage, hipModuleLoad(&module, "/dev/zero"));
  FAILS(hipErrorFileNotFound, hipModuleLoad(&module, "absent.code"));
  FAILS(hipErrorFileNotFound, hipModuleLoad(&module, "."));
  const std::string pipe = "pipe " + std::to_string(getpid());
  CHECK(mkfifo(pipe.c_str(), 0600) == 0);
  FAILS(hipErrorInvalidImage, hipModuleLoad(&module, pipe.c_str()));
}
