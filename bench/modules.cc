// Times a module's launches beside `<<<>>>`, and compiling and loading one: hipshare run bench/modules.cc -O2
#include <hip/hip_runtime.h>
#include <hip/hiprtc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define OK(...)                                          \
  if (int(__VA_ARGS__) != 0) {                           \
    std::fprintf(stderr, "failed: %s\n", #__VA_ARGS__);  \
    std::exit(1);                                        \
  }

// One text for both ways.
#define BOTH(...) \
  __VA_ARGS__     \
  static const char kSource[] = #__VA_ARGS__;
BOTH(extern "C" __global__ void add(int* words, int amount) { words[blockIdx.x * blockDim.x + threadIdx.x] += amount; })

template <class Work> static double microseconds(Work work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
}

static double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

// From the source's text to its code. A source with a new mark is not in the cache.
static std::string compile(const std::string& mark) {
  const std::string source = kSource + ("// " + mark);
  hiprtcProgram program;
  size_t size;
  OK(hiprtcCreateProgram(&program, source.c_str(), "add.hip", 0, nullptr, nullptr));
  OK(hiprtcCompileProgram(program, 0, nullptr));
  OK(hiprtcGetCodeSize(program, &size));
  std::string code(size, 0);
  OK(hiprtcGetCode(program, code.data()));
  OK(hiprtcDestroyProgram(&program));
  return code;
}

static void time_launches(hipFunction_t function) {
  constexpr int kRounds = 101, kWords = 1 << 20;
  hipStream_t stream;
  int *words, one = 1, expected = 0, found;
  OK(hipStreamCreate(&stream));
  OK(hipMalloc(&words, kWords * sizeof *words));
  OK(hipMemset(words, 0, kWords * sizeof *words));
  void* arguments[] = {&words, &one};
  const struct {
    const char* name;
    unsigned blocks, threads, launches, for_a_wait;
  } rows[] = {{"one thread, queued", 1, 1, 500, 500},
              {"one thread, and a wait", 1, 1, 100, 1},
              {"a million threads, and a wait", kWords / 256, 256, 10, 1}};
  std::printf("%-32s %10s %10s\n", "launch, in µs", "<<<>>>", "module");
  for (const auto& row : rows) {
    std::vector<double> times[2];
    for (int turn = 0; turn < 2 * kRounds; ++turn) {
      times[turn % 2].push_back(microseconds([&] {
        for (unsigned count = 1; count <= row.launches; ++count, ++expected) {
          if (turn % 2 == 0) {
            add<<<row.blocks, row.threads, 0, stream>>>(words, one);
          } else {
            OK(hipModuleLaunchKernel(function, row.blocks, 1, 1, row.threads, 1, 1, 0, stream, arguments, nullptr));
          }
          if (count % row.for_a_wait == 0) OK(hipStreamSynchronize(stream));
        }
      }) / row.launches);
    }
    const double linked = median(times[0]), loaded = median(times[1]);
    std::printf("%-31s %10.2f %10.2f %6.2fx\n", row.name, linked, loaded, loaded / linked);
  }
  OK(hipMemcpy(&found, words, sizeof found, hipMemcpyDeviceToHost));
  OK(found != expected);
}

int main(int count, char** arguments) {
  OK(hipFree(nullptr));
  if (count > 1) {
    const double took = microseconds([&] { compile(arguments[1]); });
    return std::printf("%-31s %10.2f\n", "cached, first in a process", took / 1000) < 0;
  }
  const std::string mark = std::to_string(std::chrono::system_clock::now().time_since_epoch().count());
  const std::string code = compile(mark);
  std::vector<double> cold, cached, loads;
  hipModule_t module;
  hipFunction_t function;
  const auto load = [&] {
    OK(hipModuleLoadData(&module, code.data()));
    OK(hipModuleGetFunction(&function, module, "add"));
  };
  for (int round = 0; round < 101; ++round) {
    if (round < 5) cold.push_back(microseconds([&] { compile(mark + std::to_string(round)); }));
    cached.push_back(microseconds([&] { compile(mark); }));
    loads.push_back(microseconds(load));
    OK(hipModuleUnload(module));
  }
  load();
  time_launches(function);
  std::printf("\nin ms\n%-31s %10.2f\n%-31s %10.2f\n%-31s %10.2f\n", "load, with one function", median(loads) / 1000,
              "compile", median(cold) / 1000, "cached", median(cached) / 1000);
  std::fflush(stdout);
  execl("/proc/self/exe", arguments[0], mark.c_str(), nullptr);
  return 1;
}
